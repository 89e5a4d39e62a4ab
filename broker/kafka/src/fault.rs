//! Errors as Kafka's codes, with the cause and remedy for the responses that have room for a message.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;
use weir_core::{Error, MemberError};
use weir_log::Misorder;
use weir_log::batch::Flaw;

use crate::wire::text;

pub type Result<T, E = Fault> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Fault {
    pub code: Code,
    pub message: String,
}

impl Fault {
    pub fn new(code: Code, message: impl ToString) -> Self {
        const LONGEST: usize = 4096;
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(LONGEST));
        Self { code, message }
    }

    pub fn invalid_request(message: impl ToString) -> Self {
        Self::new(Code::InvalidRequest, message)
    }

    /// Of all codes, only this one makes both the Java client and librdkafka stop at once.
    pub fn no_transactions() -> Self {
        Self::new(Code::TransactionalIdAuthorizationFailed, "weir has no transactions; unset transactional.id")
    }

    /// For a request about a group, where `in_use` is the code for one that has members.
    pub fn of_group(error: Error, in_use: Code) -> Self {
        match error {
            Error::InvalidName(_) => Self::new(Code::InvalidGroupId, error),
            Error::InUse(_) => Self::new(in_use, error),
            Error::Log(weir_log::Error::TooLarge { .. }) => Self::new(Code::InvalidCommitOffsetSize, error),
            Error::Forbidden(_) => Self::new(Code::GroupAuthorizationFailed, error),
            Error::NotLeader(_) => Self::new(Code::NotCoordinator, error),
            Error::Log(_)
            | Error::Offline(_)
            | Error::Interrupted(_)
            | Error::TooFewReplicas { .. }
            | Error::Unreachable(_)
            | Error::InDoubt(_) => Self::new(Code::CoordinatorNotAvailable, error),
            other => other.into(),
        }
    }
}

/// How a result goes into a response.
pub trait Outcome {
    fn code(&self) -> i16;
    fn message(&self) -> Option<StrBytes>;
}

impl<T> Outcome for Result<T> {
    fn code(&self) -> i16 {
        self.as_ref().err().map_or(0, |fault| fault.code.code())
    }

    fn message(&self) -> Option<StrBytes> {
        self.as_ref().err().map(|fault| text(&fault.message))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::UnknownTopic(_) | Error::UnknownPartition { .. } => Code::UnknownTopicOrPartition,
            Error::UnknownGroup(_) => Code::GroupIdNotFound,
            Error::Member(error) => member_code(error),
            Error::UnknownPolicy(_) | Error::UnknownPlugin(_) | Error::InvalidPolicy(_) | Error::InvalidConfig(_) => {
                Code::InvalidConfig
            }
            Error::UnknownHold(_) | Error::UnknownErasure(_) => Code::InvalidRequest,
            Error::Unwritten { .. } | Error::InvalidOffset(_) => Code::OffsetOutOfRange,
            Error::InUse(_) | Error::Held(_) | Error::SetByFile(_) | Error::Blocked(_) => Code::PolicyViolation,
            Error::TopicExists(_) => Code::TopicAlreadyExists,
            Error::InvalidName(_) => Code::InvalidTopicException,
            Error::InvalidRecord(_) => Code::InvalidRecord,
            Error::InvalidTimestamp(_) => Code::InvalidTimestamp,
            Error::Interrupted(_) | Error::Unreachable(_) | Error::InDoubt(_) => Code::RequestTimedOut,
            Error::NotLeader(_) => Code::NotLeaderOrFollower,
            Error::TooFewReplicas { is_written: false, .. } => Code::NotEnoughReplicas,
            Error::TooFewReplicas { is_written: true, .. } => Code::NotEnoughReplicasAfterAppend,
            Error::Inconsistent(_) => Code::UnknownServerError,
            Error::Offline(_) => Code::KafkaStorageError,
            Error::Unauthenticated(_) => Code::SaslAuthenticationFailed,
            Error::Forbidden(_) => Code::TopicAuthorizationFailed,
            Error::Log(error) => log_code(error),
        };
        Self::new(code, error)
    }
}

fn member_code(error: &MemberError) -> Code {
    match error {
        MemberError::Unknown => Code::UnknownMemberId,
        MemberError::OldGeneration => Code::IllegalGeneration,
        MemberError::Rebalancing => Code::RebalanceInProgress,
        MemberError::Fenced => Code::FencedInstanceId,
        MemberError::NeedsId(_) => Code::MemberIdRequired,
        MemberError::NoCommonProtocol => Code::InconsistentGroupProtocol,
        MemberError::SessionTimeout => Code::InvalidSessionTimeout,
    }
}

fn log_code(error: &weir_log::Error) -> Code {
    use weir_log::Error as Log;
    match error {
        Log::OutOfRange { .. } => Code::OffsetOutOfRange,
        Log::Damaged(_) | Log::InvalidBatch(Flaw::Checksum) => Code::CorruptMessage,
        Log::InvalidBatch(_) => Code::InvalidRecord,
        Log::Misorder(Misorder::Epoch { .. }) => Code::InvalidProducerEpoch,
        Log::Misorder(Misorder::Sequence { .. }) => Code::OutOfOrderSequenceNumber,
        Log::TooLarge { setting: "segment.bytes", .. } => Code::RecordListTooLarge,
        Log::TooLarge { .. } => Code::MessageTooLarge,
        Log::Io { .. }
        | Log::Full { .. }
        | Log::BadFile { .. }
        | Log::NewerFormat { .. }
        | Log::Locked { .. }
        | Log::Foreign { .. }
        | Log::Stopped { .. } => Code::KafkaStorageError,
    }
}
