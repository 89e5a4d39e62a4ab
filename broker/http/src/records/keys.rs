//! A key's live records, and all its versions.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use weir_broker::{Broker, KeyVersions, blocking, look_up};

use super::encode::{Format, FormatQuery, RecordWriter};
use super::page::KeyRecords;
use crate::error::{Failure, Result};
use crate::reply::Encoded;
use crate::request::{Path, Query};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyQuery {
    /// The key's bytes, for one that is empty or is not text.
    key_base64: String,
    #[serde(default)]
    format: Format,
    /// Show what has a schema id as JSON. By default, only under `format=json`.
    decode: Option<bool>,
}

pub async fn get_by_text(
    State(broker): State<Arc<Broker>>,
    Path((topic, key)): Path<(String, String)>,
    Query(query): Query<FormatQuery>,
) -> Result<Encoded<KeyRecords>> {
    get(&broker, &topic, key.as_bytes(), query).await
}

pub async fn get_by_bytes(
    State(broker): State<Arc<Broker>>,
    Path(topic): Path<String>,
    Query(query): Query<KeyQuery>,
) -> Result<Encoded<KeyRecords>> {
    let key = key_of(&query.key_base64)?;
    get(&broker, &topic, &key, FormatQuery { format: query.format, decode: query.decode }).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VersionsQuery {
    /// The key's bytes.
    key_base64: String,
}

pub async fn versions(
    State(broker): State<Arc<Broker>>,
    Path(topic): Path<String>,
    Query(query): Query<VersionsQuery>,
) -> Result<Json<KeyVersions>> {
    let key = key_of(&query.key_base64)?;
    Ok(Json(broker.cleaning().keys.versions(&broker.topics().get(&topic)?, &key).await?))
}

fn key_of(base64: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(base64).map_err(|error| {
        Failure::invalid_request(format!("key_base64 is not base64 ({error}); in a query, write + as %2B"))
    })
}

async fn get(broker: &Broker, topic: &str, key: &[u8], query: FormatQuery) -> Result<Encoded<KeyRecords>> {
    let found = look_up(&broker.topics().get(topic)?, key).await?;
    let writer = RecordWriter::new(broker, query);
    let body = if query.decodes() { blocking(move || body_of(&found, writer)).await } else { body_of(&found, writer) };
    Ok(Encoded::new(([(header::CONTENT_TYPE, "application/json")], body)))
}

fn body_of(found: &weir_broker::KeyRecords, mut writer: RecordWriter) -> Vec<u8> {
    let mut body = br#"{"records":["#.to_vec();
    for (partition, record) in found.iter() {
        writer.write(Some(partition), &record, &mut body);
        body.push(b',');
    }
    body.pop_if(|last| *last == b',');
    body.push(b']');
    if !found.unjudged.is_empty() {
        let places = found.unjudged.iter().map(|(partition, offset)| json!({"partition": partition, "offset": offset}));
        body.extend(format!(r#","unjudged":{}"#, Value::from_iter(places)).bytes());
    }
    body.push(b'}');
    body
}
