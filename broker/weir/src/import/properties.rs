//! Reads Kafka's `server.properties`.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use weir_core::settings::from_properties;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// weir's configuration file for the same settings.
pub fn to_toml(path: &Path) -> Result<String> {
    let name = path.display();
    if path.extension().is_some_and(|extension| extension == "log") {
        bail!("{name} is one segment; give the folder that it is in");
    }
    let text = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
    ensure!(!text.contains(&0), "{name} is not a Java properties file; if it is UTF-16, save it as UTF-8");
    let text = without_byte_order_marks(&text).with_context(|| name.to_string())?;
    let properties = java_properties::read(&*text).with_context(|| format!("{name} is not a Java properties file"))?;
    ensure!(!properties.is_empty(), "{name} has no settings; give Kafka's server.properties");
    from_properties(&properties.into_iter().collect())
        .map_err(|faults| anyhow!("{faults}\n{name} was not converted; change those lines in a copy, and import that"))
}

/// To Kafka a mark is part of the name that follows, so it ignores that line. Where the line is
/// about logs, what its author meant and what Kafka did keep different records.
fn without_byte_order_marks(text: &[u8]) -> Result<Vec<u8>> {
    let mut clean = Vec::new();
    for (number, line) in (1..).zip(text.split_inclusive(|&byte| byte == b'\n')) {
        let unmarked = line.strip_prefix(BYTE_ORDER_MARK);
        ensure!(
            !unmarked.is_some_and(|line| line.starts_with(b"log.")),
            "line {number} starts with a byte-order mark, so Kafka ignored it; remove the mark, or the line"
        );
        clean.extend_from_slice(unmarked.unwrap_or(line));
    }
    Ok(clean)
}
