//! What it means when one of etcd's members does not do as it was asked.

use std::fmt;

/// gRPC's status codes.
const INVALID_ARGUMENT: u32 = 3;
const NOT_FOUND: u32 = 5;
const PERMISSION_DENIED: u32 = 7;
const RESOURCE_EXHAUSTED: u32 = 8;
const FAILED_PRECONDITION: u32 = 9;
const OUT_OF_RANGE: u32 = 11;
const UNAUTHENTICATED: u32 = 16;

/// A member says these before it acts. They share their codes with other errors, so only the text tells.
const CANNOT_SERVE: [&str; 4] = ["no leader", "not supported for learner", "too many requests", "not capable"];

/// A token ends when it goes unused, when etcd restarts, and when etcd's users change.
const STALE_TOKEN: [&str; 5] = [
    "invalid auth token",
    "revision of auth store is old",
    "revision in header is old",
    "user name is empty",
    // etcd 3.4 says this of a watch with a stale token.
    "permission denied",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The member did not act, and another might.
    Unavailable,
    /// The member may have acted, and did not finish its answer.
    Silent,
    /// The member answered with an error that leaves open whether it acted.
    Failed,
    /// The member did not act, and might after a new login.
    Unauthorized,
    /// The lease has ended.
    NotFound,
    /// The revision is no longer kept.
    Compacted,
    /// No member would act.
    Refused,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: Kind,
    pub cause: String,
}

impl Failure {
    pub fn unavailable(cause: impl fmt::Display) -> Self {
        Self { kind: Kind::Unavailable, cause: cause.to_string() }
    }

    pub fn silent(cause: impl fmt::Display) -> Self {
        Self { kind: Kind::Silent, cause: cause.to_string() }
    }

    /// From a gRPC status other than OK.
    pub fn from_status(code: u32, message: &str) -> Self {
        let says = |texts: &[&str]| texts.iter().any(|text| message.contains(text));
        if says(&["database space exceeded"]) {
            // etcd stores the change that takes it over its quota, and answers with this error all the same.
            let cause = format!("{message}; compact and defragment etcd, and then disarm its alarm");
            return Self { kind: Kind::Failed, cause };
        }
        let kind = match code {
            _ if says(&CANNOT_SERVE) => Kind::Unavailable,
            _ if says(&STALE_TOKEN) => Kind::Unauthorized,
            UNAUTHENTICATED | PERMISSION_DENIED => Kind::Unauthorized,
            NOT_FOUND => Kind::NotFound,
            OUT_OF_RANGE if says(&["compacted"]) => Kind::Compacted,
            INVALID_ARGUMENT | RESOURCE_EXHAUSTED | FAILED_PRECONDITION | OUT_OF_RANGE => Kind::Refused,
            _ => Kind::Failed,
        };
        Self { kind, cause: message.into() }
    }

    /// From the reason that etcd gives for ending a watch, which comes without a code.
    pub fn from_cancel_reason(reason: &str) -> Self {
        const UNKNOWN: u32 = 2;
        Self::from_status(UNKNOWN, &format!("it ended the watch: {reason}"))
    }
}
