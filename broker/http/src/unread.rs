//! Refuses a query or a body that a route would not read. Were `dry_run` ignored, the request would do the real thing.

use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use serde::Deserialize;

use crate::error::{Failure, Result};
use crate::request::{Body, Query};

/// Which parts of a request a route's handler reads.
#[derive(Clone, Copy)]
pub struct Reads {
    pub query: bool,
    pub body: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Empty {}

pub async fn refuse(State(reads): State<Reads>, request: Request, next: Next) -> Result<Response> {
    let (mut parts, mut body) = request.into_parts();
    if !reads.query {
        Query::<Empty>::from_request_parts(&mut parts, &()).await?;
    }
    if !reads.body {
        let request = Request::from_parts(parts.clone(), std::mem::take(&mut body));
        let unread = Body::<Empty>::from_request(request, &()).await?;
        unread.json().map_err(|cause| Failure::invalid_request(format!("{cause}; this route takes no body")))?;
    }
    Ok(next.run(Request::from_parts(parts, body)).await)
}
