//! Reads the records of a produce request, borrowing from the body wherever it can.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use weir_broker::schema::Part;
use weir_broker::{Prepared, Submitted};
use weir_log::{Header, Timestamp};

use super::encoders::{Encoders, Named};
use crate::error::{Failure, Result};
use crate::openapi::{Form, Schemas};
use crate::request::{BYTE_ORDER_MARK, Body, check_depth, object};

/// The body of a produce request.
pub struct Records;

impl Form for Records {
    fn content(schemas: &mut Schemas) -> Value {
        let mut content = List::content(schemas);
        content["application/x-ndjson"] = json!({"schema": {"type": "string", "description": "One record a line."}});
        content
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct List<'a> {
    #[serde(borrow)]
    #[schemars(with = "Vec<Record>")]
    records: Vec<&'a RawValue>,
}

/// A string is stored as its UTF-8, null as null, and other JSON as the text that was sent. It needs
/// `value` or `value_base64`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Record<'a> {
    #[serde(borrow, default, deserialize_with = "present")]
    key: Option<&'a RawValue>,
    key_base64: Option<String>,
    #[serde(borrow, default, deserialize_with = "present")]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
    #[serde(borrow)]
    headers: Option<Vec<RecordHeader<'a>>>,
    timestamp: Option<Timestamp>,
    partition: Option<i64>,
    /// The id or GUID of a schema to encode the key with, which is then JSON.
    key_schema_id: Option<Value>,
    /// Its Protobuf message. By default, the schema's first.
    key_message: Option<String>,
    /// The same for the value.
    value_schema_id: Option<Value>,
    value_message: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a header such as {\"key\": \"name\", \"value\": \"text\"}")]
struct RecordHeader<'a> {
    #[serde(borrow)]
    key: Cow<'a, str>,
    #[serde(borrow, default, deserialize_with = "present")]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
}

/// Keeps a null apart from a missing field.
fn present<'a, D: Deserializer<'a>>(field: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

/// `{"records": [...]}`
pub fn list(
    Body { bytes: body, max_depth, .. }: &Body<Records>,
    encoders: &Encoders,
    prepared: &mut Prepared,
) -> Result<()> {
    let list =
        object(body).and_then(|json| serde_json::from_slice::<List<'_>>(json).map_err(|error| error.to_string()));
    let remedy = "send {\"records\": [...]}, or one record a line as application/x-ndjson";
    let list = list.map_err(|cause| Failure::invalid_record(format!("{cause}; {remedy}")))?;
    (0..).zip(list.records).try_for_each(|(index, json): (usize, _)| {
        record_within(*max_depth, json.get().as_bytes(), encoders, prepared)
            .map_err(|failure| failure.at(format_args!("records[{index}]")))
    })
}

/// One record a line.
pub fn lines(
    Body { bytes: body, max_depth, .. }: &Body<Records>,
    encoders: &Encoders,
    prepared: &mut Prepared,
) -> Result<()> {
    // Files that were joined each bring their own byte-order mark.
    let unmarked = body.split(|&byte| byte == b'\n').map(|line| line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line));
    let mut lines = (1usize..).zip(unmarked).filter(|(_, line)| !line.trim_ascii().is_empty());
    lines.try_for_each(|(number, line)| {
        record_within(*max_depth, line, encoders, prepared).map_err(|failure| failure.at(format_args!("line {number}")))
    })
}

fn record_within(max_depth: u64, json: &[u8], encoders: &Encoders, prepared: &mut Prepared) -> Result<()> {
    check_depth(json, max_depth).map_err(Failure::invalid_record)?;
    record(json, encoders, prepared)
}

pub fn record(json: &[u8], encoders: &Encoders, prepared: &mut Prepared) -> Result<()> {
    let record: Record<'_> =
        serde_json::from_slice(object(json).map_err(Failure::invalid_record)?).map_err(|error| {
            // The caller gives the place in the request, and a place within the record would mislead.
            let place = format!(" at line {} column {}", error.line(), error.column());
            let cause = error.to_string().replace(&place, "");
            Failure::invalid_record(match error.is_data() {
                true => cause,
                false if json.trim_ascii().contains(&b'\r') => {
                    format!("{cause}; end lines with LF or CRLF, not CR alone")
                }
                false => format!("it is not valid JSON: {cause} at column {}", error.column()),
            })
        })?;
    let mut key = bytes(
        "key",
        record.key.or(record.key_base64.is_none().then_some(RawValue::NULL)),
        record.key_base64.as_deref(),
    )?;
    let mut value = bytes("value", record.value, record.value_base64.as_deref())?;

    let sent = record.headers.as_deref().unwrap_or_default();
    let values = sent.iter().map(|header| bytes("value", header.value, header.value_base64.as_deref()));
    let values = values.collect::<Result<Vec<_>>>().map_err(|failure| failure.at("in a header"))?;
    let mut headers: Vec<Header<'_>> = sent
        .iter()
        .zip(&values)
        .map(|(header, value)| Header { key: header.key.as_bytes(), value: value.as_deref() })
        .collect();

    let of_key = Named { id: record.key_schema_id.as_ref(), message: record.key_message.as_deref() };
    let of_value = Named { id: record.value_schema_id.as_ref(), message: record.value_message.as_deref() };
    for (part, bytes, named, base64) in
        [(Part::Key, &mut key, of_key, &record.key_base64), (Part::Value, &mut value, of_value, &record.value_base64)]
    {
        if let Some(bytes) = bytes
            && let Some(id) = encoders.schema_of(part, &named, base64.is_some())?
        {
            *bytes = encoders.encode(part, id, &named, bytes)?;
            // Readers would go by such a header, and take the prefix for data.
            headers.retain(|header| !part.is_framed_by(header.key));
        }
    }

    let Record { partition, timestamp, .. } = record;
    Ok(prepared.push(Submitted {
        partition,
        timestamp,
        key: key.as_deref(),
        value: value.as_deref(),
        headers: &headers,
    })?)
}

/// A string is its UTF-8, null is null, and other JSON is its text as sent.
fn bytes<'a>(field: &str, json: Option<&'a RawValue>, base64: Option<&str>) -> Result<Option<Cow<'a, [u8]>>> {
    let bytes = match (json.map(RawValue::get), base64) {
        (Some("null"), None) => return Ok(None),
        (Some(json), None) if !json.starts_with('"') => Ok(json.as_bytes().into()),
        (Some(json), None) if !json.contains('\\') => Ok(json.as_bytes()[1..json.len() - 1].into()),
        (Some(json), None) => (serde_json::from_str::<String>(json).map(|text| text.into_bytes().into()))
            .map_err(|_| format!("{field} has half of a surrogate pair, which UTF-8 cannot hold; use {field}_base64")),
        (None, Some(text)) => BASE64_STANDARD
            .decode(text)
            .map(Cow::from)
            .map_err(|error| format!("{field}_base64 is not base64: {error}")),
        (None, None) => Err(format!("{field} is missing; if null is meant, send \"{field}\": null")),
        (Some(_), Some(_)) => Err(format!("it has both {field} and {field}_base64; send one")),
    };
    bytes.map(Some).map_err(Failure::invalid_record)
}
