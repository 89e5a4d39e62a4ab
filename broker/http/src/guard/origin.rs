//! Keeps a web page from using its visitor's browser to reach a broker that the page cannot.
//!
//! A page on another site gives itself away by `Origin`. One whose own name has been pointed at
//! this machine passes for the same origin, and gives itself away by `Host`.

use std::net::{IpAddr, SocketAddr};

use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use weir_broker::quoted;

use crate::error::{Failure, Result};
use crate::request::text;

pub fn check(headers: &HeaderMap, local: SocketAddr, allowed: &[String]) -> Result<()> {
    let (host, origin) = (text(headers, header::HOST), text(headers, header::ORIGIN));
    let is_listed = |authority: &str| name_in(authority).is_some_and(|name| allowed.contains(&name));
    let refuse = |error: &'static str, what: &str, value: &str| {
        let message = format!(
            "the {what} {} is not this broker's; if it should be, add its name to http.allowed.hosts",
            quoted(value)
        );
        Err(Failure::new(StatusCode::FORBIDDEN, error, message))
    };

    let checks_host =
        headers.contains_key(header::HOST) && (local.ip().to_canonical().is_loopback() || !allowed.is_empty());
    if checks_host && !is_listed(host) && !name_in(host).is_some_and(|name| cannot_be_repointed(&name)) {
        return refuse("forbidden_host", "Host", host);
    }
    let page = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
    if headers.contains_key(header::ORIGIN)
        && !page.is_some_and(|page| page.eq_ignore_ascii_case(host) || is_listed(page))
    {
        return refuse("forbidden_origin", "Origin", origin);
    }
    Ok(())
}

fn name_in(authority: &str) -> Option<String> {
    Some(authority.parse::<Authority>().ok()?.host().to_ascii_lowercase())
}

fn cannot_be_repointed(name: &str) -> bool {
    name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}
