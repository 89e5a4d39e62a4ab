//! The shapes of replies with records, which are written straight from the log, and never built as such.

#![expect(dead_code, reason = "only the schemas are used")]

use schemars::JsonSchema;
use serde_json::{Value, json};
use weir_log::{Offset, Timestamp};

use crate::openapi::{Form, Schemas};

pub enum Fetched {}

impl Form for Fetched {
    fn content(schemas: &mut Schemas) -> Value {
        let events = "Each event's data is a Record and its id the offset, so Last-Event-ID resumes the stream. \
                      It opens with an id that has no data: the offset before its start.";
        let mut content = Page::content(schemas);
        content["text/event-stream"] = json!({"schema": {"type": "string", "description": events}});
        content
    }
}

#[derive(JsonSchema)]
struct Page {
    records: Vec<Record>,
    /// Ask for this next. It moves past gaps.
    next_offset: Offset,
    log_start_offset: Offset,
    high_watermark: Offset,
    /// Pages go no further. It is below the high watermark while a transaction is open.
    last_stable_offset: Offset,
}

#[derive(JsonSchema)]
pub struct KeyRecords {
    /// By partition, and then from the top.
    records: Vec<PlacedRecord>,
    /// Later records that were written with the key, and that the policy failed on.
    #[serde(skip_serializing_if = "Option::is_none")]
    unjudged: Option<Vec<Place>>,
}

#[derive(JsonSchema)]
struct Place {
    partition: u32,
    offset: Offset,
}

pub enum TableLines {}

impl Form for TableLines {
    fn content(_: &mut Schemas) -> Value {
        let lines = "Each line is a PlacedRecord. The last is {next_offsets: [{partition, offset}]}, with a count of \
                     unjudged records if any were left out. A stream without that line is incomplete.";
        json!({"application/x-ndjson": {"schema": {"type": "string", "description": lines}}})
    }
}

#[derive(JsonSchema)]
struct PlacedRecord {
    partition: u32,
    #[serde(flatten)]
    record: Record,
}

#[derive(JsonSchema)]
struct Record {
    offset: Offset,
    timestamp: Timestamp,
    #[serde(flatten)]
    pair: Pair,
    headers: Vec<Pair>,
    #[serde(flatten)]
    decoding: Decoding,
}

/// What came of decoding a key or a value that has a schema.
#[derive(JsonSchema)]
struct Decoding {
    /// The id or GUID of the schema that the key was decoded with.
    #[serde(skip_serializing_if = "Option::is_none")]
    key_schema_id: Option<Value>,
    /// Its Protobuf message, unless that is the schema's first.
    #[serde(skip_serializing_if = "Option::is_none")]
    key_message: Option<String>,
    /// Why it is shown as it is stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    key_error: Option<String>,
    /// The id or GUID of the schema that the value was decoded with.
    #[serde(skip_serializing_if = "Option::is_none")]
    value_schema_id: Option<Value>,
    /// Its Protobuf message, unless that is the schema's first.
    #[serde(skip_serializing_if = "Option::is_none")]
    value_message: Option<String>,
    /// Why it is shown as it is stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    value_error: Option<String>,
}

/// A key and a value, each under one of its two names. Bytes that are not UTF-8 come in base64.
#[derive(JsonSchema)]
struct Pair {
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
}
