//! The route that tells users what they may do, so that a page offers only that.

use axum::Json;
use schemars::JsonSchema;
use serde::Serialize;
use weir_broker::access::{Need, Right};

use crate::request::By;

/// Each list has patterns of topics, with * for any text.
#[derive(Serialize, JsonSchema)]
pub struct User {
    /// Null if the broker has no users.
    name: Option<String>,
    read: Vec<String>,
    write: Vec<String>,
    admin: Vec<String>,
    /// Whether the user may change policies, plugins and the cluster.
    broker: bool,
    metrics: bool,
}

pub async fn describe(caller: By) -> Json<User> {
    Json(User {
        name: (!caller.is_anonymous()).then(|| caller.name().into()),
        read: caller.patterns(Right::Read),
        write: caller.patterns(Right::Write),
        admin: caller.patterns(Right::Admin),
        broker: caller.may(Need::Broker),
        metrics: caller.may(Need::Metrics),
    })
}
