//! `weir cluster write-off`. Any broker may store one, and the controller takes that broker out of every placement.

use weir_base::{NodeId, Result};
use weir_partition::Placement;

use crate::ClusterError;
use crate::etcd::Metadata;
use crate::etcd::keys::{self, put};

/// Has the cluster stop waiting for a broker that is down, until that starts again.
pub async fn write_off(metadata: &Metadata, node: NodeId) -> Result<()> {
    let view = metadata.refresh().await?;
    if view.members.contains_key(&node) {
        return Err(ClusterError::StillUp { node }.into());
    }
    let is_waited_for =
        |placement: &Placement| placement.holders().contains(&node) || placement.departed.contains(&node);
    if !view.written_off.contains(&node) && !view.placements.values().flat_map(|topic| topic.iter()).any(is_waited_for)
    {
        return Err(ClusterError::UnknownBroker { node }.into());
    }
    let step = put(keys::written_off(node), &node, None);
    metadata.transact(vec![view.if_member_unchanged(node)], vec![step]).await?.ok_or(ClusterError::StillUp { node })?;
    metadata.refresh().await.map(drop)
}
