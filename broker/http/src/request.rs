//! The parts of a request, each refused as a [`Failure`] when it is malformed.

use std::marker::PhantomData;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};
use weir_broker::{Broker, Expected, Partition, Topic};
use weir_log::Size;

use crate::error::{Failure, Result};
use crate::visit::{Visit, too_slow};

pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Who is asking, as the guard found.
pub type By = axum::Extension<weir_broker::access::Caller>;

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

/// A client's name for a request, by which its retries are known.
pub struct IdempotencyHeader(pub Option<HeaderValue>);

impl IdempotencyHeader {
    pub const NAME: &str = "Idempotency-Key";
    pub const LONGEST: usize = 255;
}

impl<S: Send + Sync> FromRequestParts<S> for IdempotencyHeader {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        match *Vec::from_iter(parts.headers.get_all(Self::NAME)) {
            [] => Ok(Self(None)),
            [key] if (1..=Self::LONGEST).contains(&key.len()) => Ok(Self(Some(key.clone()))),
            _ => {
                let (name, longest) = (Self::NAME, Self::LONGEST);
                Err(Failure::invalid_request(format!("send one {name} of 1 to {longest} bytes, such as a UUID")))
            }
        }
    }
}

/// What `If-Match` or `If-None-Match` asks of a policy, whose entity tag is its revision in quotes.
pub struct Precondition(pub Expected);

impl<S: Send + Sync> FromRequestParts<S> for Precondition {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let tags_of = |name: HeaderName| {
            let lines = parts.headers.get_all(name).into_iter().map(|line| line.to_str().unwrap_or_default());
            Vec::from_iter(lines.flat_map(|line| line.split(',')).map(str::trim))
        };
        let revision = |tag: &&str| tag.trim_matches('"').parse().ok();
        let expected = match (&tags_of(header::IF_MATCH)[..], &tags_of(header::IF_NONE_MATCH)[..]) {
            ([], []) => Some(Expected::Anything),
            ([], ["*"]) => Some(Expected::Absent),
            (["*"], []) => Some(Expected::Present),
            (tags, []) => tags.iter().map(revision).collect::<Option<_>>().map(Expected::Revisions),
            _ => None,
        };
        let how = "send If-Match with the policy's ETag, such as \"3\", or If-None-Match: * for a new policy";
        expected.map(Self).ok_or_else(|| Failure::invalid_request(how))
    }
}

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
        let topic = broker.topics().get(&topic)?;
        Ok(Self { partition: topic.partition(index)?, topic })
    }
}

/// The whole body, of any content type, without a byte-order mark. It should be a `T`.
pub struct Body<T> {
    pub bytes: Bytes,
    /// `json.max.depth`
    pub max_depth: u64,
    form: PhantomData<fn() -> T>,
}

impl<T, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let visit = request.extensions().get::<Visit>().cloned().expect("the connection adds it to every request");
        let headers = request.headers();
        let limits = visit.gate.limits();
        if !["", "identity"].contains(&text(headers, header::CONTENT_ENCODING)) {
            return Err(Failure::invalid_request("the body has a Content-Encoding; send it uncompressed"));
        }
        visit.make_room(Size(text(headers, header::CONTENT_LENGTH).parse().unwrap_or(0))).await?;

        let mut chunks = request.into_body().into_data_stream();
        let mut body = Vec::new();
        let deadline = Instant::now() + limits.transfer;
        let too_slow = |_| visit.refuse(StatusCode::REQUEST_TIMEOUT, "too_slow", "slow", too_slow(&visit.gate));
        while let Some(chunk) = timeout_at(deadline, chunks.next()).await.map_err(too_slow)? {
            let chunk = chunk.map_err(|error| Failure::invalid_request(format!("the body is incomplete: {error}")))?;
            visit.make_room(Size::of(&body) + Size::of(&chunk)).await?;
            body.extend_from_slice(&chunk);
        }
        let start = if body.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        Ok(Self { bytes: Bytes::from(body).slice(start..), max_depth: limits.json_depth, form: PhantomData })
    }
}

impl<T: DeserializeOwned> Body<T> {
    /// The body as a JSON object; an empty body counts as `{}`.
    pub fn json(&self) -> Result<T, String> {
        let json = match self.bytes.trim_ascii() {
            [] => b"{}",
            json => object(json)?,
        };
        check_depth(json, self.max_depth)?;
        serde_json::from_slice(json).map_err(|error| format!("the body is not as expected: {error}"))
    }
}

/// Keys and values are stored without being parsed, so the parser's own limit never sees them.
pub fn check_depth(json: &[u8], most: u64) -> Result<(), String> {
    if json.iter().filter(|byte| matches!(byte, b'[' | b'{')).count() as u64 <= most {
        return Ok(());
    }
    let mut bytes = json.iter();
    let mut depth = 0u64;
    let mut in_string = false;
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) if depth == most => {
                return Err(format!("it is nested more than {most} deep (json.max.depth); flatten it, or raise that"));
            }
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// Insists on an object, since serde would also fill a struct from a list.
pub fn object(json: &[u8]) -> Result<&[u8], String> {
    if json.trim_ascii_start().starts_with(b"{") { Ok(json) } else { Err("expected a JSON object, in UTF-8".into()) }
}

/// A header's value, or nothing.
pub fn text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
