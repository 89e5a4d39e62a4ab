//! Errors as `{error, message}`: a name that programs can rely on, and the cause with its remedy.

use axum::Json;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use weir_broker::{Error, ErrorKind};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Why a request was not carried out.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Failure {
    #[serde(skip)]
    status: StatusCode,
    /// A name that programs can rely on.
    error: &'static str,
    /// The cause, and its remedy.
    pub message: String,
    /// Under /registry, Confluent's code for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    error_code: Option<u32>,
}

impl Failure {
    pub fn new(status: StatusCode, error: &'static str, message: impl ToString) -> Self {
        const LONGEST: usize = 4096;
        let mut message = message.to_string();
        // A parser's error may quote all of its input.
        message.truncate(message.floor_char_boundary(LONGEST));
        Self { status, error, message, error_code: None }
    }

    pub fn unknown_route(uri: &Uri) -> Self {
        let is_for_a_key = uri.path().starts_with("/v1/topics/") && uri.path().split('/').nth(4) == Some("keys");
        let remedy = if is_for_a_key {
            "percent-encode the key, or use keys?key_base64="
        } else if uri.path().starts_with("/registry") {
            "percent-encode the subject; docs/registry.md lists the registry's routes"
        } else {
            "/openapi.json lists the routes"
        };
        let message = format!("there is nothing at {}; {remedy}", uri.path());
        Self::new(StatusCode::NOT_FOUND, "unknown_route", message)
    }

    pub fn invalid_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    pub fn invalid_record(message: impl ToString) -> Self {
        Error::new(ErrorKind::InvalidRecord, message.to_string()).into()
    }

    pub fn invalid_policy(message: impl ToString) -> Self {
        Error::new(ErrorKind::InvalidPolicy, message.to_string()).into()
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn code(&self) -> Option<u32> {
        self.error_code
    }

    pub fn with_code(self, error_code: Option<u32>) -> Self {
        Self { error_code, ..self }
    }

    /// Says which part of the request was at fault.
    pub fn at(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (status, name) = match error.kind() {
            ErrorKind::InvalidName => (StatusCode::BAD_REQUEST, "invalid_name"),
            ErrorKind::InvalidConfig => (StatusCode::BAD_REQUEST, "invalid_config"),
            ErrorKind::InvalidPolicy => (StatusCode::BAD_REQUEST, "invalid_policy"),
            ErrorKind::InvalidSchema => (StatusCode::BAD_REQUEST, "invalid_schema"),
            ErrorKind::InvalidOffset | ErrorKind::Member | ErrorKind::Transaction => {
                (StatusCode::BAD_REQUEST, "invalid_request")
            }
            ErrorKind::InvalidRecord | ErrorKind::InvalidTimestamp => (StatusCode::BAD_REQUEST, "invalid_record"),
            ErrorKind::Unwritten => (StatusCode::BAD_REQUEST, "offset_out_of_range"),
            ErrorKind::Unauthenticated => (StatusCode::UNAUTHORIZED, "unauthenticated"),
            ErrorKind::Forbidden => (StatusCode::FORBIDDEN, "forbidden"),
            ErrorKind::UnknownTopic => (StatusCode::NOT_FOUND, "unknown_topic"),
            ErrorKind::UnknownPartition => (StatusCode::NOT_FOUND, "unknown_partition"),
            ErrorKind::UnknownGroup => (StatusCode::NOT_FOUND, "unknown_group"),
            ErrorKind::UnknownPolicy => (StatusCode::NOT_FOUND, "unknown_policy"),
            ErrorKind::UnknownPlugin => (StatusCode::NOT_FOUND, "unknown_plugin"),
            ErrorKind::UnknownSchema => (StatusCode::NOT_FOUND, "unknown_schema"),
            ErrorKind::UnknownHold => (StatusCode::NOT_FOUND, "unknown_hold"),
            ErrorKind::UnknownErasure => (StatusCode::NOT_FOUND, "unknown_erasure"),
            ErrorKind::NothingToUndo => (StatusCode::NOT_FOUND, "nothing_to_undo"),
            ErrorKind::Outdated => (StatusCode::PRECONDITION_FAILED, "outdated"),
            ErrorKind::UnknownKey => (StatusCode::NOT_FOUND, "unknown_key"),
            ErrorKind::NotCompacted => (StatusCode::BAD_REQUEST, "not_compacted"),
            ErrorKind::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            ErrorKind::CatchingUp => (StatusCode::SERVICE_UNAVAILABLE, "catching_up"),
            ErrorKind::InUse => (StatusCode::CONFLICT, "in_use"),
            ErrorKind::Held => (StatusCode::CONFLICT, "held"),
            ErrorKind::TopicExists => (StatusCode::CONFLICT, "topic_exists"),
            ErrorKind::SetByFile => (StatusCode::CONFLICT, "set_by_file"),
            ErrorKind::Blocked => (StatusCode::CONFLICT, "blocked"),
            ErrorKind::Interrupted => (StatusCode::CONFLICT, "interrupted"),
            ErrorKind::Inconsistent => (StatusCode::INTERNAL_SERVER_ERROR, "damaged"),
            ErrorKind::Offline => (StatusCode::SERVICE_UNAVAILABLE, "offline"),
            ErrorKind::DiskFull => (StatusCode::SERVICE_UNAVAILABLE, "disk_full"),
            ErrorKind::NotLeader => (StatusCode::SERVICE_UNAVAILABLE, "no_leader"),
            ErrorKind::TooFewReplicas => (StatusCode::SERVICE_UNAVAILABLE, "not_enough_replicas"),
            ErrorKind::Unreachable => (StatusCode::SERVICE_UNAVAILABLE, "unreachable"),
            ErrorKind::InDoubt | ErrorKind::TooFewReplicasAfterAppend => (StatusCode::SERVICE_UNAVAILABLE, "in_doubt"),
            ErrorKind::Log => error.log().map_or(STORAGE_FAILED, of_log),
        };
        Self::new(status, name, error)
    }
}

const STORAGE_FAILED: (StatusCode, &str) = (StatusCode::SERVICE_UNAVAILABLE, "storage_failed");

fn of_log(error: &weir_log::Error) -> (StatusCode, &'static str) {
    use weir_log::Error as Log;
    match error {
        Log::InvalidBatch(_) | Log::Misorder(_) => (StatusCode::BAD_REQUEST, "invalid_record"),
        Log::OutOfRange { .. } => (StatusCode::BAD_REQUEST, "offset_out_of_range"),
        Log::TooLarge { .. } => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
        Log::Damaged(_) | Log::BadFile { .. } | Log::NewerFormat { .. } => {
            (StatusCode::INTERNAL_SERVER_ERROR, "damaged")
        }
        Log::ReadFailed { .. } => (StatusCode::SERVICE_UNAVAILABLE, "offline"),
        _ if error.is_full() => (StatusCode::SERVICE_UNAVAILABLE, "disk_full"),
        Log::Io { .. } | Log::Full { .. } | Log::Locked { .. } | Log::Foreign { .. } | Log::Stopped { .. } => {
            STORAGE_FAILED
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Basic realm=\"weir\", charset=\"UTF-8\"")]),
            StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, "1")]),
            _ => None,
        };
        (self.status, advice, Json(self)).into_response()
    }
}
