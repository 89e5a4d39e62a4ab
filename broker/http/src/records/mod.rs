//! Records in and out.

mod decode;
mod encode;
mod fetch;
mod page;

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use schemars::JsonSchema;
use serde::Serialize;
use weir_core::{Broker, blocking};
use weir_log::Offset;

pub use fetch::fetch;

use crate::error::Result;
use crate::request::{Body, Empty, Path, Query, text};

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
pub fn read_record(json: &[u8], prepared: &mut weir_core::Prepared) -> Result<(), String> {
    decode::record(json, prepared).map_err(|failure| failure.message)
}

pub async fn produce(
    State(broker): State<Arc<Broker>>,
    Path(topic): Path<String>,
    _: Query<Empty>,
    headers: HeaderMap,
    body: Body<decode::Records>,
) -> Result<Json<Produced>> {
    let mut prepared = broker.topic(&topic)?.prepare()?;
    let content_type = text(&headers, header::CONTENT_TYPE).to_ascii_lowercase();
    let decode =
        if content_type.contains("ndjson") || content_type.contains("jsonl") { decode::lines } else { decode::list };
    let prepared = blocking(move || decode(&body, &mut prepared).map(|()| prepared)).await?;
    let offsets = prepared.produce().await?.into_iter().map(|(partition, offset)| Placed { partition, offset });
    Ok(Json(Produced { offsets: offsets.collect() }))
}
