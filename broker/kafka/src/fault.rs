//! Errors as Kafka's codes, with the cause and remedy for the responses that have room for a message.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;
use weir_broker::{Error, ErrorKind, MemberError, TransactionError};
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

    /// For a list of groups or transactions. Clients ask every broker, and add up the answers.
    pub fn of_listing(error: Error) -> Self {
        match error.kind() {
            ErrorKind::NotLeader => Self::new(Code::CoordinatorLoadInProgress, error),
            _ => Self::of_group(error, Code::NonEmptyGroup),
        }
    }

    /// For a request to a transaction's coordinator. A client that is too old for `PRODUCER_FENCED` gets its forerunner.
    pub fn of_transaction(error: Error, knows_fencing: bool) -> Self {
        match Self::of_group(error, Code::InvalidTxnState) {
            fault if fault.code == Code::ProducerFenced && !knows_fencing => {
                Self { code: Code::InvalidProducerEpoch, ..fault }
            }
            fault => fault,
        }
    }

    /// For a request about a group, where `in_use` is the code for one that has members.
    pub fn of_group(error: Error, in_use: Code) -> Self {
        match error.kind() {
            ErrorKind::InvalidName => Self::new(Code::InvalidGroupId, error),
            ErrorKind::InUse => Self::new(in_use, error),
            ErrorKind::Log if matches!(error.log(), Some(weir_log::Error::TooLarge { .. })) => {
                Self::new(Code::InvalidCommitOffsetSize, error)
            }
            ErrorKind::Forbidden => Self::new(Code::GroupAuthorizationFailed, error),
            ErrorKind::NotLeader => Self::new(Code::NotCoordinator, error),
            ErrorKind::Log
            | ErrorKind::Offline
            | ErrorKind::DiskFull
            | ErrorKind::Interrupted
            | ErrorKind::TooFewReplicas
            | ErrorKind::TooFewReplicasAfterAppend
            | ErrorKind::Unreachable
            | ErrorKind::InDoubt => Self::new(Code::CoordinatorNotAvailable, error),
            _ => error.into(),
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
        let code = match error.kind() {
            ErrorKind::UnknownTopic | ErrorKind::UnknownPartition => Code::UnknownTopicOrPartition,
            ErrorKind::UnknownGroup => Code::GroupIdNotFound,
            ErrorKind::Member => error.cause().map_or(Code::UnknownMemberId, member_code),
            ErrorKind::Transaction => error.cause().map_or(Code::InvalidTxnState, transaction_code),
            ErrorKind::UnknownPolicy
            | ErrorKind::UnknownPlugin
            | ErrorKind::InvalidPolicy
            | ErrorKind::InvalidConfig => Code::InvalidConfig,
            ErrorKind::UnknownHold
            | ErrorKind::UnknownErasure
            | ErrorKind::NothingToUndo
            | ErrorKind::Outdated
            | ErrorKind::UnknownKey
            | ErrorKind::UnknownSchema
            | ErrorKind::InvalidSchema
            | ErrorKind::NotCompacted
            | ErrorKind::TooLarge => Code::InvalidRequest,
            ErrorKind::Unwritten | ErrorKind::InvalidOffset => Code::OffsetOutOfRange,
            ErrorKind::InUse | ErrorKind::Held | ErrorKind::SetByFile | ErrorKind::Blocked => Code::PolicyViolation,
            ErrorKind::TopicExists => Code::TopicAlreadyExists,
            ErrorKind::InvalidName => Code::InvalidTopicException,
            ErrorKind::InvalidRecord => Code::InvalidRecord,
            ErrorKind::InvalidTimestamp => Code::InvalidTimestamp,
            ErrorKind::Interrupted | ErrorKind::Unreachable | ErrorKind::InDoubt | ErrorKind::CatchingUp => {
                Code::RequestTimedOut
            }
            ErrorKind::NotLeader => Code::NotLeaderOrFollower,
            ErrorKind::TooFewReplicas => Code::NotEnoughReplicas,
            ErrorKind::TooFewReplicasAfterAppend => Code::NotEnoughReplicasAfterAppend,
            ErrorKind::Inconsistent => Code::UnknownServerError,
            ErrorKind::Offline | ErrorKind::DiskFull => Code::KafkaStorageError,
            ErrorKind::Unauthenticated => Code::SaslAuthenticationFailed,
            ErrorKind::Forbidden => Code::TopicAuthorizationFailed,
            ErrorKind::Log => error.log().map_or(Code::KafkaStorageError, log_code),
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
        MemberError::WrongEpoch => Code::FencedMemberEpoch,
        MemberError::StaleEpoch => Code::StaleMemberEpoch,
        MemberError::InstanceInUse => Code::UnreleasedInstanceId,
        MemberError::IsClassic => Code::GroupIdNotFound,
        MemberError::InvalidPattern(_) => Code::InvalidRegularExpression,
    }
}

fn transaction_code(error: &TransactionError) -> Code {
    match error {
        TransactionError::InvalidId { .. } | TransactionError::KeyReused | TransactionError::PlacesUnknown => {
            Code::InvalidRequest
        }
        TransactionError::InvalidTimeout { .. } => Code::InvalidTransactionTimeout,
        TransactionError::UnknownProducer => Code::InvalidProducerIdMapping,
        TransactionError::Fenced => Code::ProducerFenced,
        TransactionError::NotEnrolled | TransactionError::NothingToEnd => Code::InvalidTxnState,
        TransactionError::Busy => Code::ConcurrentTransactions,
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
        // Every client sends the batch again on this code.
        Log::Misorder(Misorder::Unconfirmed { .. }) => Code::NotEnoughReplicas,
        Log::Misorder(Misorder::Ended { .. } | Misorder::InTransaction { .. }) => Code::InvalidTxnState,
        Log::TooLarge { setting: "segment.bytes", .. } => Code::RecordListTooLarge,
        Log::TooLarge { .. } => Code::MessageTooLarge,
        Log::Io { .. }
        | Log::Full { .. }
        | Log::BadFile { .. }
        | Log::NewerFormat { .. }
        | Log::Locked { .. }
        | Log::Foreign { .. }
        | Log::ReadFailed { .. }
        | Log::Stopped { .. } => Code::KafkaStorageError,
    }
}
