//! Writes a record as JSON, without losing a byte of it unless it is to be decoded.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use weir_broker::Broker;
use weir_broker::schema::{Decoders, Part, SchemaId, Style, Undecoded, Wanted};
use weir_log::{Header, Record, Size};

/// A record can be thousands of times larger once it is decoded. A page has room for this much.
const MAX_DECODED_RECORD: Size = Size::mib(16);
const MAX_DECODED_PAGE: Size = Size::mib(128);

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

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FormatQuery {
    #[serde(default)]
    pub format: Format,
    /// Show what has a schema id as JSON. By default, only under `format=json`.
    pub decode: Option<bool>,
}

impl FormatQuery {
    pub fn decodes(self) -> bool {
        self.decode.unwrap_or(self.format == Format::Json)
    }
}

/// Writes the records of one page. If it decodes them, it may block on the registry.
pub struct RecordWriter {
    format: Format,
    decoders: Option<Decoders>,
    decoded_size: Size,
}

/// What came of decoding a key or a value that has a schema.
enum Decoded {
    Json { json: Vec<u8>, id: SchemaId, message: Option<String> },
    Failed(String),
}

impl RecordWriter {
    pub fn new(broker: &Broker, query: FormatQuery) -> Self {
        let style = Style { limit: MAX_DECODED_RECORD, marks_types: false, keeps_keys_apart: false };
        let decoders =
            || Decoders::new(broker.registry().writers().for_request(), Arc::new(Wanted::all().clone()), style);
        Self { format: query.format, decoders: query.decodes().then(decoders), decoded_size: Size(0) }
    }

    pub fn write(&mut self, partition: Option<u32>, record: &Record<'_>, out: &mut Vec<u8>) {
        let decoded = [Part::Key, Part::Value].map(|part| self.decode(record, part));
        let shown = ShownRecord { partition, record, decoded, format: self.format };
        serde_json::to_writer(out, &shown).expect("writing to memory cannot fail");
    }

    fn decode(&mut self, record: &Record<'_>, part: Part) -> Option<Decoded> {
        let mut json = Vec::new();
        let decoded = match self.decoders.as_mut()?.decode(record, part, &mut json) {
            Ok(None) | Err(Undecoded::NoSchema(_)) => return None,
            Ok(Some(writer)) => (writer.id(), writer.message().map(String::from)),
            Err(error) => return Some(Decoded::Failed(error.to_string())),
        };
        self.decoded_size += Size::of(&json);
        if self.decoded_size > MAX_DECODED_PAGE {
            return Some(Decoded::Failed("the page is too large once decoded; ask for fewer records".into()));
        }
        let (id, message) = decoded;
        Some(Decoded::Json { json, id, message })
    }
}

/// Embedded JSON may have line breaks between its tokens, and one would end a line or an event.
pub fn join_lines(json: &mut [u8]) {
    json.iter_mut().filter(|byte| b"\r\n".contains(byte)).for_each(|byte| *byte = b' ');
}

struct ShownRecord<'a> {
    partition: Option<u32>,
    record: &'a Record<'a>,
    /// The key and the value.
    decoded: [Option<Decoded>; 2],
    format: Format,
}

impl Serialize for ShownRecord<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let &Self { partition, record, decoded: [ref key, ref value], format } = self;
        let header_format = if format == Format::Json { Format::Text } else { format };
        let mut map = serializer.serialize_map(None)?;
        if let Some(partition) = partition {
            map.serialize_entry("partition", &partition)?;
        }
        map.serialize_entry("offset", &record.offset)?;
        map.serialize_entry("timestamp", &record.timestamp)?;
        part(&mut map, ["key", "key_base64"], record.key, key.as_ref(), format)?;
        part(&mut map, ["value", "value_base64"], record.value, value.as_ref(), format)?;
        map.serialize_entry("headers", &Vec::from_iter(record.headers.map(|it| ShownHeader(it, header_format))))?;
        map.end()
    }
}

fn part<M: SerializeMap>(
    map: &mut M,
    names @ [name, _]: [&str; 2],
    stored: Option<&[u8]>,
    decoded: Option<&Decoded>,
    format: Format,
) -> Result<(), M::Error> {
    match decoded {
        None => entry(map, names, stored, format),
        Some(Decoded::Failed(cause)) => {
            entry(map, names, stored, Format::Base64)?;
            map.serialize_entry(&format!("{name}_error"), cause)
        }
        Some(Decoded::Json { json, id, message }) => {
            entry(map, names, Some(json), format)?;
            match id {
                SchemaId::Id(id) | SchemaId::Global(id) => map.serialize_entry(&format!("{name}_schema_id"), id)?,
                SchemaId::Guid(_) => map.serialize_entry(&format!("{name}_schema_id"), &id.to_string())?,
            }
            message.iter().try_for_each(|message| map.serialize_entry(&format!("{name}_message"), message))
        }
    }
}

struct ShownHeader<'a>(Header<'a>, Format);

impl Serialize for ShownHeader<'_> {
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
