//! The shape of a fetch's reply, which is written straight from the log, and never built as such.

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
}

#[derive(JsonSchema)]
struct Record {
    offset: Offset,
    timestamp: Timestamp,
    #[serde(flatten)]
    pair: Pair,
    headers: Vec<Pair>,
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
