//! Records in and out.

mod chunk;
mod decode;
mod encode;
mod encoders;
mod fetch;
mod keys;
mod page;
mod table;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_broker::access::Caller;
use weir_broker::schema::SchemaId;
use weir_broker::{Broker, IdempotencyKey, Prepared, blocking};
use weir_log::Offset;

pub use encoders::Encoders;
pub use fetch::fetch;
pub use keys::{get_by_bytes, get_by_text, versions};
pub use table::table;

use crate::error::{Failure, Result};
use crate::registry::need_to_read;
use crate::request::{Body, By, IdempotencyHeader, Path, Query, text};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProduceQuery {
    /// Write all the records or none. A request with an Idempotency-Key header always does, and its retries write nothing.
    atomic: Option<bool>,
    /// A subject, with whose latest schema each key is encoded.
    key_schema: Option<String>,
    /// The same for each value.
    value_schema: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Produced {
    /// In the records' order.
    offsets: Vec<Placed>,
}

#[derive(Serialize, JsonSchema)]
struct Placed {
    partition: u32,
    offset: Offset,
}

/// Adds one record, written as the produce route takes it.
pub fn read_record(json: &[u8], encoders: &Encoders, prepared: &mut Prepared) -> Result<(), String> {
    decode::record(json, encoders, prepared).map_err(|failure| failure.message)
}

pub async fn produce(
    State(broker): State<Arc<Broker>>,
    Path(topic): Path<String>,
    Query(query): Query<ProduceQuery>,
    Extension(caller): By,
    IdempotencyHeader(key): IdempotencyHeader,
    headers: HeaderMap,
    body: Body<decode::Records>,
) -> Result<Json<Produced>> {
    let mut prepared = Prepared::new(&broker.topics().get(&topic)?);
    let content_type = text(&headers, header::CONTENT_TYPE).to_ascii_lowercase();
    let decode =
        if content_type.contains("ndjson") || content_type.contains("jsonl") { decode::lines } else { decode::list };
    if key.is_some() && query.atomic == Some(false) {
        return Err(Failure::invalid_request("a request with an Idempotency-Key is atomic; leave out atomic=false"));
    }
    let key_schema = latest_id(&broker, &caller, query.key_schema).await?;
    let encoders = Encoders::new(&broker, key_schema, latest_id(&broker, &caller, query.value_schema).await?);
    let prepare = move || -> Result<(Prepared, Option<IdempotencyKey>)> {
        decode(&body, &encoders, &mut prepared)?;
        let key = key.map(|key| IdempotencyKey::new(caller.name(), prepared.topic().id(), key.as_bytes(), &body.bytes));
        Ok((prepared, key))
    };
    let (prepared, key) = blocking(prepare).await?;
    let placed = match key.is_some() || query.atomic == Some(true) {
        true => broker.transactions().produce(prepared, key).await?,
        false => prepared.produce().await?,
    };
    Ok(Json(Produced { offsets: placed.into_iter().map(|(partition, offset)| Placed { partition, offset }).collect() }))
}

async fn latest_id(broker: &Broker, caller: &Caller, subject: Option<String>) -> Result<Option<SchemaId>> {
    let Some(subject) = subject else { return Ok(None) };
    caller.check(need_to_read(&subject))?;
    Ok(Some(broker.registry().latest_id(subject).await?))
}
