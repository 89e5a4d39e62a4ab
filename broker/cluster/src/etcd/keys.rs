//! What a cluster keeps in etcd, and under which keys.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use weir_base::{NodeId, TopicId};

use crate::{ClusterError, Lease, Step, Stored};

/// Starts the key of each of the catalog's entries. By itself it has the format, and is written with each commit.
pub const CATALOG: &str = "catalog/";
pub const BLOBS: &str = "blobs/";
/// There while a single broker's metadata is being copied in, when nobody else may commit.
pub const ADOPTING: &str = "adopting";

pub const STATE: &str = "state/";
/// Written with each commit to the catalog, so that a read of the state says which catalog goes with it.
pub const CATALOG_COMMIT: &str = "state/catalog";
/// Written with each transaction on the state or the catalog, so that one small read says whether a view is current.
pub const LATEST: &str = "state/latest";
pub const CONTROLLER: &str = "state/controller";
pub const DRAINED: &str = "state/drained";
pub const MEMBERS: &str = "state/members/";
pub const WRITTEN_OFF: &str = "state/written-off/";
pub const PLACEMENTS: &str = "state/placements/";

pub fn member(node: NodeId) -> String {
    format!("{MEMBERS}{node}")
}

pub fn written_off(node: NodeId) -> String {
    format!("{WRITTEN_OFF}{node}")
}

pub fn placements(topic: &TopicId) -> String {
    format!("{PLACEMENTS}{topic}")
}

/// The disks that a broker had in each of its disk epochs.
pub fn disks(node: NodeId) -> String {
    format!("disks/{node}")
}

pub fn put(key: impl Into<String>, value: &impl Serialize, lease: Option<Lease>) -> Step {
    Step::Put(key.into(), json!(value).to_string().into_bytes(), lease)
}

pub fn decode<T: DeserializeOwned>(stored: &Stored) -> Result<T, ClusterError> {
    serde_json::from_slice(&stored.value)
        .map_err(|cause| ClusterError::UnreadableKey { key: stored.key.clone(), cause })
}
