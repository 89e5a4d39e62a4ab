//! Errors as `{error, message}`: a name that programs can rely on, and the cause with its remedy.

use axum::Json;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use weir_core::Error;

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
}

impl Failure {
    pub fn new(status: StatusCode, error: &'static str, message: impl ToString) -> Self {
        const LONGEST: usize = 4096;
        let mut message = message.to_string();
        // A parser's error may quote all of its input.
        message.truncate(message.floor_char_boundary(LONGEST));
        Self { status, error, message }
    }

    pub fn unknown_route(uri: &Uri) -> Self {
        let message = format!("there is nothing at {}; /openapi.json lists the routes", uri.path());
        Self::new(StatusCode::NOT_FOUND, "unknown_route", message)
    }

    pub fn invalid_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    pub fn invalid_record(message: impl ToString) -> Self {
        Error::InvalidRecord(message.to_string()).into()
    }

    /// Says which part of the request was at fault.
    pub fn at(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use weir_log::Error as Log;
        let (status, name) = match &error {
            Error::InvalidName(_) => (StatusCode::BAD_REQUEST, "invalid_name"),
            Error::InvalidConfig(_) => (StatusCode::BAD_REQUEST, "invalid_config"),
            Error::InvalidPolicy(_) => (StatusCode::BAD_REQUEST, "invalid_policy"),
            Error::InvalidOffset(_) | Error::Member(_) => (StatusCode::BAD_REQUEST, "invalid_request"),
            Error::InvalidRecord(_)
            | Error::InvalidTimestamp(_)
            | Error::Log(Log::InvalidBatch(_) | Log::Misorder(_)) => (StatusCode::BAD_REQUEST, "invalid_record"),
            Error::Unwritten { .. } | Error::Log(Log::OutOfRange { .. }) => {
                (StatusCode::BAD_REQUEST, "offset_out_of_range")
            }
            Error::Unauthenticated(_) => (StatusCode::UNAUTHORIZED, "unauthenticated"),
            Error::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
            Error::UnknownTopic(_) => (StatusCode::NOT_FOUND, "unknown_topic"),
            Error::UnknownPartition { .. } => (StatusCode::NOT_FOUND, "unknown_partition"),
            Error::UnknownGroup(_) => (StatusCode::NOT_FOUND, "unknown_group"),
            Error::UnknownPolicy(_) => (StatusCode::NOT_FOUND, "unknown_policy"),
            Error::UnknownPlugin(_) => (StatusCode::NOT_FOUND, "unknown_plugin"),
            Error::UnknownHold(_) => (StatusCode::NOT_FOUND, "unknown_hold"),
            Error::UnknownErasure(_) => (StatusCode::NOT_FOUND, "unknown_erasure"),
            Error::InUse(_) => (StatusCode::CONFLICT, "in_use"),
            Error::Held(_) => (StatusCode::CONFLICT, "held"),
            Error::TopicExists(_) => (StatusCode::CONFLICT, "topic_exists"),
            Error::SetByFile(_) => (StatusCode::CONFLICT, "set_by_file"),
            Error::Blocked(_) => (StatusCode::CONFLICT, "blocked"),
            Error::Interrupted(_) => (StatusCode::CONFLICT, "interrupted"),
            Error::Log(Log::TooLarge { .. }) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Error::Inconsistent(_) | Error::Log(Log::Damaged(_) | Log::BadFile { .. } | Log::NewerFormat { .. }) => {
                (StatusCode::INTERNAL_SERVER_ERROR, "damaged")
            }
            Error::Offline(_) => (StatusCode::SERVICE_UNAVAILABLE, "offline"),
            Error::NotLeader(_) => (StatusCode::SERVICE_UNAVAILABLE, "no_leader"),
            Error::TooFewReplicas { is_written: false, .. } => (StatusCode::SERVICE_UNAVAILABLE, "not_enough_replicas"),
            Error::Unreachable(_) => (StatusCode::SERVICE_UNAVAILABLE, "unreachable"),
            Error::InDoubt(_) | Error::TooFewReplicas { .. } => (StatusCode::SERVICE_UNAVAILABLE, "in_doubt"),
            Error::Log(error) if error.is_full() => (StatusCode::SERVICE_UNAVAILABLE, "disk_full"),
            Error::Log(
                Log::Io { .. } | Log::Full { .. } | Log::Locked { .. } | Log::Foreign { .. } | Log::Stopped { .. },
            ) => (StatusCode::SERVICE_UNAVAILABLE, "storage_failed"),
        };
        Self::new(status, name, error)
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
