//! Writes a record as JSON, without losing a byte of it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use weir_log::{Header, Record};

/// How keys and values are shown. In each, null is null, and nothing else is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// As strings, or in base64 if they are not UTF-8.
    #[default]
    Text,
    /// Embedded if they are JSON, and otherwise as text.
    Json,
    Base64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FormatQuery {
    #[serde(default)]
    pub format: Format,
}

pub fn write(record: &Record<'_>, format: Format, out: &mut Vec<u8>) {
    serde_json::to_writer(out, &Shown((None, record), format)).expect("writing to memory cannot fail");
}

pub fn write_with_partition(partition: u32, record: &Record<'_>, format: Format, out: &mut Vec<u8>) {
    serde_json::to_writer(out, &Shown((Some(partition), record), format)).expect("writing to memory cannot fail");
}

/// Embedded JSON may have line breaks between its tokens, and one would end a line or an event.
pub fn join_lines(json: &mut [u8]) {
    json.iter_mut().filter(|byte| b"\r\n".contains(byte)).for_each(|byte| *byte = b' ');
}

struct Shown<T>(T, Format);

impl Serialize for Shown<(Option<u32>, &Record<'_>)> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let &Self((partition, record), format) = self;
        let header_format = if format == Format::Json { Format::Text } else { format };
        let mut map = serializer.serialize_map(None)?;
        if let Some(partition) = partition {
            map.serialize_entry("partition", &partition)?;
        }
        map.serialize_entry("offset", &record.offset)?;
        map.serialize_entry("timestamp", &record.timestamp)?;
        entry(&mut map, ["key", "key_base64"], record.key, format)?;
        entry(&mut map, ["value", "value_base64"], record.value, format)?;
        map.serialize_entry("headers", &Vec::from_iter(record.headers.map(|header| Shown(header, header_format))))?;
        map.end()
    }
}

impl Serialize for Shown<Header<'_>> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        entry(&mut map, ["key", "key_base64"], Some(self.0.key), Format::Text)?;
        entry(&mut map, ["value", "value_base64"], self.0.value, self.1)?;
        map.end()
    }
}

fn entry<M: SerializeMap>(
    map: &mut M,
    [name, name_base64]: [&str; 2],
    bytes: Option<&[u8]>,
    format: Format,
) -> Result<(), M::Error> {
    let Some(bytes) = bytes else { return map.serialize_entry(name, &()) };
    match (format, str::from_utf8(bytes)) {
        (Format::Base64, _) | (_, Err(_)) => map.serialize_entry(name_base64, &BASE64_STANDARD.encode(bytes)),
        (Format::Text, Ok(text)) => map.serialize_entry(name, text),
        // The text `null`, were it embedded, would read as a tombstone.
        (Format::Json, Ok(text)) => match serde_json::from_str::<&RawValue>(text) {
            Ok(json) if json.get() != "null" => map.serialize_entry(name, json),
            _ => map.serialize_entry(name, text),
        },
    }
}
