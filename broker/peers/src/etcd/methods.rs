//! How each of etcd's methods is called.

use std::time::Duration;

use prost::Message;

use super::failure::Failure;
use super::grpc::{self, Call};
use super::member::Traffic;
use super::messages::*;

/// A request, which stands for the method that takes it.
pub trait Method: Message + Sized {
    type Response: Message + Default;

    const PATH: &str;
    const TRAFFIC: Traffic;

    /// Whether it may be sent again when it may have been acted on.
    const IS_REPEATABLE: bool = true;

    const IS_ENDLESS: bool = false;

    /// How long a member may be silent before it is passed over.
    fn patience(&self) -> Duration {
        Duration::from_secs(3)
    }

    /// Finds a failure that etcd reports in a message, and not by a status.
    fn check(_response: &Self::Response) -> Result<(), Failure> {
        Ok(())
    }

    fn to_call(&self) -> Call {
        Call { path: Self::PATH, message: grpc::frame(self), is_endless: Self::IS_ENDLESS, patience: self.patience() }
    }
}

impl Method for RangeRequest {
    type Response = RangeResponse;
    const PATH: &str = "KV/Range";
    const TRAFFIC: Traffic = Traffic::Keys;

    /// etcd sends nothing until it has gathered the whole page.
    fn patience(&self) -> Duration {
        Duration::from_secs(3) + Duration::from_millis(self.limit / 10)
    }
}

impl Method for TxnRequest {
    type Response = TxnResponse;
    const PATH: &str = "KV/Txn";
    const TRAFFIC: Traffic = Traffic::Keys;
    const IS_REPEATABLE: bool = false;

    fn patience(&self) -> Duration {
        Duration::from_secs(5)
    }
}

impl Method for WatchRequest {
    type Response = WatchResponse;
    const PATH: &str = "Watch/Watch";
    const TRAFFIC: Traffic = Traffic::Watches;
    const IS_ENDLESS: bool = true;

    fn check(response: &WatchResponse) -> Result<(), Failure> {
        if response.canceled && response.compact_revision == 0 {
            return Err(Failure::from_cancel_reason(&response.cancel_reason));
        }
        Ok(())
    }
}

/// To repeat it may leave a spare lease, which has no keys and runs out.
impl Method for LeaseGrantRequest {
    type Response = LeaseGrantResponse;
    const PATH: &str = "Lease/LeaseGrant";
    const TRAFFIC: Traffic = Traffic::Leases;
}

impl Method for LeaseKeepAliveRequest {
    type Response = LeaseKeepAliveResponse;
    const PATH: &str = "Lease/LeaseKeepAlive";
    const TRAFFIC: Traffic = Traffic::Leases;

    /// The shortest lease lasts two seconds, and there must be time to try another member.
    fn patience(&self) -> Duration {
        Duration::from_secs(1)
    }
}

impl Method for LeaseRevokeRequest {
    type Response = LeaseRevokeResponse;
    const PATH: &str = "Lease/LeaseRevoke";
    const TRAFFIC: Traffic = Traffic::Leases;
}
