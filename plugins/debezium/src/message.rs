//! What a connector writes, as Kafka Connect's JSON converter encodes it.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

#[expect(
    clippy::large_enum_variant,
    reason = "one lives at a time, and a box would cost an allocation for each record"
)]
pub enum Message<'a> {
    /// A delete of the record's key.
    Null,
    Change(Change<'a>),
    /// A flattened row, a heartbeat, a transaction's boundary, or something that is not JSON.
    Other(&'a [u8]),
}

/// Debezium's envelope. A flattened row may have columns of these names, but none that holds a `connector`.
#[derive(Deserialize)]
pub struct Change<'a> {
    pub op: Operation,
    #[serde(borrow)]
    pub source: Source<'a>,
    #[serde(borrow)]
    pub before: Option<&'a RawValue>,
    #[serde(borrow)]
    pub after: Option<&'a RawValue>,
}

/// The rows in an envelope that a transform has left without its `source` or `op`.
#[derive(Default, Deserialize)]
pub struct Images<'a> {
    #[serde(borrow)]
    pub before: Option<&'a RawValue>,
    #[serde(borrow)]
    pub after: Option<&'a RawValue>,
}

impl<'a> Images<'a> {
    /// A flattened row's columns of these names count only if they are objects.
    pub fn of(value: &'a [u8]) -> Self {
        let Self { before, after } = object(value).unwrap_or_default();
        let is_row = |json: &&RawValue| json.get().starts_with('{');
        Self { before: before.filter(is_row), after: after.filter(is_row) }
    }
}

#[derive(Clone, Copy, Deserialize)]
pub enum Operation {
    #[serde(rename = "c")]
    Create,
    #[serde(rename = "u")]
    Update,
    #[serde(rename = "d")]
    Delete,
    #[serde(rename = "r")]
    Read,
    #[serde(rename = "t")]
    Truncate,
    #[serde(rename = "m")]
    LogicalMessage,
}

/// Where a change came from. Other connectors use these names with other types.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Source<'a> {
    #[serde(borrow)]
    pub connector: Cow<'a, str>,
    pub name: Value,
    pub snapshot: Value,
    pub ts_ms: Value,
    pub ts_us: Value,
    pub sequence: Value,
    pub server_id: Value,
    pub gtid: Value,
    pub file: Value,
    pub pos: Value,
}

/// What `schemas.enable` wraps around a key or a value.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WithSchema<'a> {
    #[serde(borrow)]
    schema: &'a RawValue,
    #[serde(borrow)]
    payload: &'a RawValue,
}

impl<'a> Message<'a> {
    pub fn read(value: Option<&'a [u8]>) -> Self {
        let Some(value) = value.map(without_schema) else { return Self::Null };
        // The flattening transform gives a delete a schema and no value, which is encoded as this text.
        if value.trim_ascii() == b"null" {
            return Self::Null;
        }
        match object::<Change<'_>>(value) {
            Some(change) if !change.source.connector.is_empty() => Self::Change(change),
            _ => Self::Other(value),
        }
    }
}

pub fn without_schema(json: &[u8]) -> &[u8] {
    match object::<WithSchema<'_>>(json) {
        Some(WithSchema { schema, payload }) if schema.get().starts_with(['{', 'n']) => payload.get().as_bytes(),
        _ => json,
    }
}

/// serde would also fill a struct from a list.
fn object<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Option<T> {
    json.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(json).ok())?
}
