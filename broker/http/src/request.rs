//! The parts of a request, each refused as a [`Failure`] when it is malformed.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use weir_core::{Broker, Partition, Topic};
use weir_log::Size;

use crate::error::{Failure, Result};

const MAX_BODY: Size = Size::mib(64);
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The path's parameters.
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|error| Failure::invalid_request(error.body_text()))
    }
}

/// The query's parameters.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|error| Failure::invalid_request(error.body_text()))
    }
}

/// Refuses any query. Were `?dry_run=true` ignored, the request would do the real thing.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Empty {}

/// The partition that the path names.
#[derive(Clone)]
pub struct TopicPartition {
    pub topic: Arc<Topic>,
    pub partition: Arc<Partition>,
}

impl FromRequestParts<Arc<Broker>> for TopicPartition {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, broker: &Arc<Broker>) -> Result<Self> {
        let Path((topic, index)): Path<(String, String)> = Path::from_request_parts(parts, broker).await?;
        let index = index
            .parse()
            .map_err(|_| Failure::invalid_request(format!("the partition is {index:?}; give its number")))?;
        let topic = broker.topic(&topic)?;
        Ok(Self { partition: topic.partition(index)?, topic })
    }
}

/// The whole body, of any content type, without a byte-order mark.
pub struct Body(pub Bytes);

impl<S: Send + Sync> FromRequest<S> for Body {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let too_large = || {
            let message = format!("the request is larger than {MAX_BODY} bytes; send it in parts");
            Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
        };
        let headers = request.headers();
        if text(headers, header::CONTENT_LENGTH).parse().is_ok_and(|len| Size(len) > MAX_BODY) {
            return Err(too_large());
        }
        if !["", "identity"].contains(&text(headers, header::CONTENT_ENCODING)) {
            return Err(Failure::invalid_request("the body has a Content-Encoding; send it uncompressed"));
        }
        let (mut chunks, mut body) = (request.into_body().into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            body.extend_from_slice(
                &chunk.map_err(|error| Failure::invalid_request(format!("the body is incomplete: {error}")))?,
            );
            if Size::of(&body) > MAX_BODY {
                return Err(too_large());
            }
        }
        let start = if body.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        Ok(Self(Bytes::from(body).slice(start..)))
    }
}

impl Body {
    /// The body as a JSON object; an empty body counts as `{}`.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, String> {
        let json = match self.0.trim_ascii() {
            [] => b"{}",
            json => object(json)?,
        };
        serde_json::from_slice(json).map_err(|error| format!("the body is not as expected: {error}"))
    }
}

/// Insists on an object, since serde would also fill a struct from a list.
pub fn object(json: &[u8]) -> Result<&[u8], String> {
    if json.trim_ascii_start().starts_with(b"{") { Ok(json) } else { Err("expected a JSON object, in UTF-8".into()) }
}

/// A header's value, or nothing.
pub fn text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
