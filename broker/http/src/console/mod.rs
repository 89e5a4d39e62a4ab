//! Serves the console's files. They hold no data: the page asks the API for that, as its user.

mod recipes;

use std::sync::LazyLock;

use axum::http::{Uri, header};
use axum::response::{IntoResponse, Response};

use crate::error::{Failure, Result};

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$((concat!("/console/", $name), include_str!(concat!("../../console/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "cluster.js",
    "console.css",
    "groups.js",
    "icon.svg",
    "main.js",
    "orders.js",
    "parts/bytes.js",
    "parts/dom.js",
    "parts/format.js",
    "parts/remedies.js",
    "parts/work.js",
    "policies.js",
    "schemas.js",
    "subjects.js",
    "topic/apply.js",
    "topic/approval.js",
    "topic/cleanup.js",
    "topic/editor.js",
    "topic/explain.js",
    "topic/key.js",
    "topic/orders.js",
    "topic/page.js",
    "topic/policy.js",
    "topic/produce.js",
    "topic/reading.js",
    "topic/recipes.js",
    "topic/record.js",
    "topic/records.js",
    "topic/report.js",
    "topic/rows.js",
    "topic/runs.js",
    "topic/samples.js",
    "topic/segments.js",
    "topic/settings.js",
    "topic/state.js",
    "topic/tail.js",
    "topic/undo.js",
    "topics.js",
    "transactions.js",
    "user.js",
];

/// The page reaches only this broker, no string can become markup, and no other page can frame it.
const CONTENT_POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                              object-src 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

pub async fn page() -> Response {
    served("text/html; charset=utf-8", include_str!("../../console/index.html"))
}

pub async fn file(uri: Uri) -> Result<Response> {
    static RECIPES: LazyLock<String> = LazyLock::new(|| serde_json::json!(recipes::all()).to_string());
    if uri.path() == "/console/recipes.json" {
        return Ok(served("application/json", &RECIPES));
    }
    let (name, text) =
        FILES.iter().find(|(name, _)| *name == uri.path()).ok_or_else(|| Failure::unknown_route(&uri))?;
    let content_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(served(content_type, text))
}

fn served(content_type: &'static str, text: &'static str) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        // After an upgrade, old scripts must not mix with new ones.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}
