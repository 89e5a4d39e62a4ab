//! The messages of etcd's `rpc.proto` and `kv.proto` that weir uses, with only the fields that it needs.
//!
//! Revisions and counts are `int64` there. They are never negative, so `u64` has the same encoding.

use weir_broker::Revision;

use super::protobuf::{Field, Nested, messages};

/// The `Compare::target` for the revision of a key's last change.
pub const TARGET_MOD: i64 = 2;

/// The `Event::kind` of a removal.
pub const EVENT_DELETE: i64 = 1;

messages! {
    ResponseHeader {
        revision: u64 = 3,
    }
    KeyValue {
        key: Vec<u8> = 1,
        mod_revision: u64 = 3,
        value: Vec<u8> = 5,
        lease: i64 = 6,
    }

    RangeRequest {
        key: Vec<u8> = 1,
        range_end: Vec<u8> = 2,
        limit: u64 = 3,
        /// 0 for the latest.
        revision: u64 = 4,
        keys_only: bool = 8,
    }
    RangeResponse {
        header: Option<ResponseHeader> = 1,
        kvs: Vec<KeyValue> = 2,
        more: bool = 3,
        /// Of the whole range, whatever the limit.
        count: u64 = 4,
    }

    PutRequest {
        key: Vec<u8> = 1,
        value: Vec<u8> = 2,
        lease: i64 = 3,
    }
    DeleteRangeRequest {
        key: Vec<u8> = 1,
        range_end: Vec<u8> = 2,
    }
    /// Exactly one field is set.
    RequestOp {
        put: Option<PutRequest> = 2,
        delete_range: Option<DeleteRangeRequest> = 3,
        txn: Option<TxnRequest> = 4,
    }
    /// Tests for equality, which is the default.
    Compare {
        target: i64 = 2,
        key: Vec<u8> = 3,
        mod_revision: Option<u64> = 6,
    }
    TxnRequest {
        compare: Vec<Compare> = 1,
        success: Vec<RequestOp> = 2,
    }
    TxnResponse {
        header: Option<ResponseHeader> = 1,
        succeeded: bool = 2,
    }

    WatchRequest {
        create: Option<WatchCreateRequest> = 1,
    }
    WatchCreateRequest {
        key: Vec<u8> = 1,
        range_end: Vec<u8> = 2,
        start_revision: u64 = 3,
    }
    WatchResponse {
        header: Option<ResponseHeader> = 1,
        canceled: bool = 4,
        compact_revision: u64 = 5,
        cancel_reason: String = 6,
        events: Vec<Event> = 11,
    }
    Event {
        kind: i64 = 1,
        kv: Option<KeyValue> = 2,
    }

    LeaseGrantRequest {
        ttl: u64 = 1,
    }
    LeaseGrantResponse {
        id: i64 = 2,
    }
    LeaseKeepAliveRequest {
        id: i64 = 1,
    }
    LeaseKeepAliveResponse {
        ttl: i64 = 3,
    }
    LeaseRevokeRequest {
        id: i64 = 1,
    }
    LeaseRevokeResponse {
        header: Option<ResponseHeader> = 1,
    }

    AuthenticateRequest {
        name: String = 1,
        password: String = 2,
    }
    AuthenticateResponse {
        token: String = 2,
    }
}

/// The latest revision when etcd answered.
pub fn revision_of(header: &Option<ResponseHeader>) -> Revision {
    Revision(header.as_ref().map_or(0, |header| header.revision))
}
