//! What a connection attaches to each of its requests.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::StatusCode;
use weir_log::Size;
use weir_net::{Gate, Share};

use crate::error::{Failure, Result};
use crate::tunnels::Tunnels;

/// This front end's label in the metrics of connections and requests.
pub const PROTOCOL: &str = "http";

/// A request's surroundings.
#[derive(Clone)]
pub struct Visit {
    pub gate: Arc<Gate>,
    pub peer: SocketAddr,
    /// The room that the request's body takes, until the request is answered.
    pub share: Arc<Share>,
    /// `None` if the request came through a tunnel, and so is forwarded no further.
    pub tunnels: Option<Arc<Tunnels>>,
}

impl Visit {
    /// Reserves room for a body of `size`, or refuses the request.
    pub async fn make_room(&self, size: Size) -> Result<()> {
        let most = self.gate.limits().http_request;
        if size > most {
            let cause = format!("the request is larger than {most} bytes (http.request.max.bytes); send it in parts");
            return Err(self.refuse(StatusCode::PAYLOAD_TOO_LARGE, "too_large", "size", cause));
        }
        let reserved = self.share.reserve(size).await;
        reserved.map_err(|busy| self.refuse(StatusCode::SERVICE_UNAVAILABLE, "busy", "busy", busy.to_string()))
    }

    /// Counts a refusal under `reason`, and returns the client's answer.
    pub fn refuse(&self, status: StatusCode, error: &'static str, reason: &'static str, cause: String) -> Failure {
        self.gate.note_refusal(reason, self.peer, &cause);
        Failure::new(status, error, cause)
    }
}

/// Why a client that overran `connections.max.transfer.ms` is turned away.
pub fn too_slow(gate: &Gate) -> String {
    format!("a request or reply took longer to send than connections.max.transfer.ms ({:?})", gate.limits().transfer)
}
