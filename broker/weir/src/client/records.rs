//! Prints a record as the broker's JSON has it.

use std::io::Write;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use crate::output::escaped;

/// Prints its value, after its key if there is a `separator`. A pipe gets the bytes exactly, and a terminal gets them
/// escaped.
pub fn print(record: &Value, separator: Option<&str>, is_terminal: bool, out: &mut impl Write) -> Result<()> {
    let shown = |field: &str| -> Result<Vec<u8>> {
        if let Some(cause) = record[format!("{field}_error")].as_str() {
            writeln!(
                std::io::stderr(),
                "warning: offset {} is shown as stored: {}",
                record["offset"],
                escaped(cause.as_bytes())
            )?;
        }
        let bytes = match (record[field].as_str(), record[format!("{field}_base64")].as_str()) {
            (Some(text), _) => text.into(),
            (None, Some(base64)) => BASE64_STANDARD.decode(base64)?,
            (None, None) => b"NULL".into(),
        };
        Ok(if is_terminal { escaped(&bytes).into_bytes() } else { bytes })
    };
    if let Some(separator) = separator {
        out.write_all(&shown("key")?)?;
        out.write_all(separator.as_bytes())?;
    }
    out.write_all(&shown("value")?)?;
    Ok(out.write_all(b"\n")?)
}
