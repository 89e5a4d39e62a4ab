//! Who gets to a route: checked before any of the body is read.

pub mod origin;

use std::collections::BTreeMap;
use std::time::Instant;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, RequestExt};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use weir_broker::access::{Caller, Need, Right};
use weir_broker::{Broker, Error, ErrorKind};

use crate::error::Result;
use crate::forward;
use crate::request::Path;
use crate::visit::{PROTOCOL, Visit};

/// A [`Need`], of the topic or the group that the path names.
#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Open,
    Login,
    Any,
    Somewhere(Right),
    /// The handler asks for it on each topic that the request is about.
    Each(Right),
    Describe,
    Topic(Right),
    Group,
    Broker,
    Metrics,
}

impl Rule {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Open => "no login",
            Self::Login => "a login",
            Self::Any => "any right on some topic",
            Self::Somewhere(_) => "the right to read some topic",
            Self::Each(Right::Admin) => "the admin right on each topic that it is about",
            Self::Each(_) => "the right to read each topic that it is about",
            Self::Describe => "any right on the topic",
            Self::Topic(Right::Read) => "the right to read the topic",
            Self::Topic(Right::Write) => "the right to write to the topic",
            Self::Topic(Right::Admin) => "the admin right on the topic",
            Self::Group => "the group among the user's groups, and a right on its topics",
            Self::Broker => "the admin right on all topics",
            Self::Metrics => "the right to see metrics",
        }
    }
}

pub async fn by_rule(
    State((route, rule)): State<(&'static str, Rule)>,
    Extension(visit): Extension<Visit>,
    mut request: Request,
    next: Next,
) -> Response {
    let started = Instant::now();
    let response = match admit(rule, &visit, &mut request).await {
        Ok(()) => {
            let response = forward::to_owner(route, &visit, request, next).await.into_response();
            if response.status() == StatusCode::FORBIDDEN {
                visit.gate.note_refusal(
                    "rights",
                    visit.peer,
                    format_args!("{route} names a topic that it has no right on"),
                );
            }
            response
        }
        Err(failure) if route.contains(" /registry") => crate::registry::refusal(failure),
        Err(failure) => failure.into_response(),
    };
    visit.gate.broker().metrics().count_request(PROTOCOL, route, started.elapsed());
    response
}

async fn admit(rule: Rule, visit: &Visit, request: &mut Request) -> Result<()> {
    if rule == Rule::Open {
        return Ok(());
    }
    let broker = visit.gate.broker();
    let caller = identify(broker, request.headers(), visit).await?;
    let Path(names): Path<BTreeMap<String, String>> = request.extract_parts().await?;
    let named = |name: &str| names.get(name).map_or("", String::as_str);
    let need = match rule {
        Rule::Open | Rule::Login => None,
        Rule::Any => Some(Need::Any),
        Rule::Somewhere(right) | Rule::Each(right) => Some(Need::Somewhere(right)),
        Rule::Describe => Some(Need::Describe(named("topic"))),
        Rule::Topic(right) => Some(Need::Topic(right, named("topic"))),
        Rule::Group => Some(Need::Group(named("group"))),
        Rule::Broker => Some(Need::Broker),
        Rule::Metrics => Some(Need::Metrics),
    };
    if let Some(need) = need {
        caller.check(need).inspect_err(|refusal| visit.gate.note_refusal("rights", visit.peer, refusal))?;
    }
    request.extensions_mut().insert(caller);
    Ok(())
}

async fn identify(broker: &Broker, headers: &HeaderMap, visit: &Visit) -> Result<Caller, Error> {
    if let Some(anyone) = broker.access().admit_anonymous(visit.peer) {
        return Ok(anyone);
    }
    let how = "log in with Authorization: Bearer NAME:SECRET, or Basic; weir's commands take --user and WEIR_SECRET";
    let (name, secret) = credentials(headers).ok_or_else(|| Error::new(ErrorKind::Unauthenticated, how))?;
    broker.access().log_in(&name, &secret, visit.peer).await
}

fn credentials(headers: &HeaderMap) -> Option<(String, Vec<u8>)> {
    let split = |bytes: &[u8], at: u8| {
        let (first, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == at)?);
        Some((String::from_utf8_lossy(first).into_owned(), rest[1..].to_vec()))
    };
    let (scheme, token) = split(headers.get(header::AUTHORIZATION)?.as_bytes(), b' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "basic" => split(&BASE64_STANDARD.decode(token.trim_ascii()).ok()?, b':'),
        "bearer" => split(token.trim_ascii(), b':'),
        _ => None,
    }
}
