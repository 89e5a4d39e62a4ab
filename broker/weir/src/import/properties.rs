//! Reads Kafka's `server.properties`.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use weir_broker::settings::from_properties;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// weir's configuration file for the same settings.
pub fn to_toml(path: &Path) -> Result<String> {
    let name = path.display();
    if path.extension().is_some_and(|extension| extension == "log") {
        bail!("{name} is one segment; give the folder that it is in");
    }
    let text = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
    ensure!(!text.contains(&0), "{name} is not a Java properties file; if it is UTF-16, save it as UTF-8");
    let text = tidied(&text).with_context(|| name.to_string())?;
    let properties = java_properties::read(&*text).with_context(|| format!("{name} is not a Java properties file"))?;
    ensure!(!properties.is_empty(), "{name} has no settings; give Kafka's server.properties");
    from_properties(&properties.into_iter().collect())
        .map_err(|faults| anyhow!("{faults}\n{name} was not converted; change those lines in a copy, and import that"))
}

/// The file without what `java_properties` reads otherwise than Java does.
fn tidied(text: &[u8]) -> Result<Vec<u8>> {
    let mut tidy = Vec::new();
    let mut is_continued = false;
    for (number, marked) in (1..).zip(text.split_inclusive(|&byte| byte == b'\n')) {
        let line = marked.strip_prefix(BYTE_ORDER_MARK).unwrap_or(marked);
        // To Kafka a mark is part of the name that follows, so it ignored the line. Where that is about logs,
        // what its author meant and what Kafka did keep different records.
        ensure!(
            line == marked || !line.trim_ascii_start().starts_with(b"log."),
            "line {number} starts with a byte-order mark, so Kafka ignored it; remove the mark, or the line"
        );
        // Java reads no escapes in a comment, such as the `\u` of `C:\users`.
        let is_comment = !is_continued && matches!(line.trim_ascii_start(), [b'#' | b'!', ..]);
        let is_one_line = !line.trim_ascii_end().contains(&b'\r');
        tidy.extend_from_slice(if is_comment && is_one_line { b"\n" } else { line });
        is_continued = !is_comment && line.trim_ascii_end().ends_with(b"\\");
    }
    // Otherwise a last line that ends in a backslash would be dropped.
    tidy.extend_from_slice(b"\n\n");
    Ok(tidy)
}
