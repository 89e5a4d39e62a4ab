//! A key's live records.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use weir_broker::{Broker, look_up};

use super::encode::{self, Format, FormatQuery};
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
}

pub async fn get_by_text(
    State(broker): State<Arc<Broker>>,
    Path((topic, key)): Path<(String, String)>,
    Query(query): Query<FormatQuery>,
) -> Result<Encoded<KeyRecords>> {
    get(&broker, &topic, key.as_bytes(), query.format).await
}

pub async fn get_by_bytes(
    State(broker): State<Arc<Broker>>,
    Path(topic): Path<String>,
    Query(query): Query<KeyQuery>,
) -> Result<Encoded<KeyRecords>> {
    let key = BASE64_STANDARD.decode(&query.key_base64).map_err(|error| {
        Failure::invalid_request(format!("key_base64 is not base64 ({error}); in a query, write + as %2B"))
    })?;
    get(&broker, &topic, &key, query.format).await
}

async fn get(broker: &Broker, topic: &str, key: &[u8], format: Format) -> Result<Encoded<KeyRecords>> {
    let found = look_up(&broker.topics().get(topic)?, key).await?;
    let mut body = br#"{"records":["#.to_vec();
    for (partition, record) in found.iter() {
        encode::write_with_partition(partition, &record, format, &mut body);
        body.push(b',');
    }
    body.pop_if(|last| *last == b',');
    body.push(b']');
    if !found.unjudged.is_empty() {
        let places = found.unjudged.iter().map(|(partition, offset)| json!({"partition": partition, "offset": offset}));
        body.extend(format!(r#","unjudged":{}"#, Value::from_iter(places)).bytes());
    }
    body.push(b'}');
    Ok(Encoded::new(([(header::CONTENT_TYPE, "application/json")], body)))
}
