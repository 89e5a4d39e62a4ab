//! Routes for consumer groups: their members, their offsets and their lag.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::access::{Need, Right};
use weir_core::{Broker, Error, GroupInfo, GroupOffset, GroupState, Lags, MemberInfo, quoted};
use weir_log::Offset;

use crate::error::{Failure, Result};
use crate::reply::{Deleted, deleted};
use crate::request::{Body, By, Empty, Path, Query};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Offsets {
    offsets: Vec<GroupOffset>,
}

#[derive(Serialize, JsonSchema)]
pub struct Groups {
    groups: Vec<Group>,
}

#[derive(Serialize, JsonSchema)]
pub struct Group {
    name: String,
    state: GroupState,
    protocol: Option<String>,
    members: Vec<Member>,
    offsets: Vec<GroupOffset>,
    /// The records that it has yet to read. Removed records do not count.
    lag: u64,
    partitions: Vec<GroupPartition>,
}

#[derive(Serialize, JsonSchema)]
struct Member {
    id: String,
    instance_id: Option<String>,
    client_id: String,
    client_host: String,
}

/// How far a group has come in a partition that it has an offset in, or is assigned.
#[derive(Serialize, JsonSchema)]
struct GroupPartition {
    topic: String,
    partition: i64,
    offset: Option<Offset>,
    high_watermark: Offset,
    lag: Option<u64>,
    member: Option<String>,
}

fn progress(lags: &Lags, group: &GroupInfo) -> Vec<GroupPartition> {
    let offsets: BTreeMap<(&str, i64), &GroupOffset> =
        group.offsets.iter().map(|it| ((it.topic.as_str(), it.partition), it)).collect();
    let mut readers: BTreeMap<(&str, i64), Option<&str>> = offsets.keys().map(|&place| (place, None)).collect();
    for member in &group.members {
        for (topic, partitions) in &member.assignment.partitions {
            readers.extend(partitions.iter().map(|&index| ((topic.as_str(), index.into()), Some(member.id.as_str()))));
        }
    }
    let progress = |((topic, partition), member): ((&str, i64), Option<&str>)| {
        let committed = offsets.get(&(topic, partition));
        Some(GroupPartition {
            topic: topic.into(),
            partition,
            offset: committed.map(|committed| committed.offset),
            high_watermark: lags.high_watermark(topic, partition)?,
            lag: committed.and_then(|committed| lags.of(committed)),
            member: member.map(String::from),
        })
    };
    readers.into_iter().filter_map(progress).collect()
}

fn description(lags: &Lags, name: String, group: GroupInfo) -> Group {
    let member =
        |MemberInfo { id, instance_id, client_id, client_host, .. }| Member { id, instance_id, client_id, client_host };
    let partitions = progress(lags, &group);
    Group {
        name,
        state: group.state,
        protocol: Some(group.protocol).filter(|protocol| !protocol.is_empty()),
        members: group.members.into_iter().map(member).collect(),
        offsets: group.offsets,
        lag: partitions.iter().filter_map(|partition| partition.lag).fold(0, u64::saturating_add),
        partitions,
    }
}

pub async fn list(State(broker): State<Arc<Broker>>, caller: By) -> Result<Json<Groups>> {
    let groups = broker.groups_of(&caller, |_| true)?;
    let lags = broker.lags(groups.values()).await;
    Ok(Json(Groups { groups: groups.into_iter().map(|(name, group)| description(&lags, name, group)).collect() }))
}

pub async fn describe(State(broker): State<Arc<Broker>>, caller: By, Path(name): Path<String>) -> Result<Json<Group>> {
    let group = broker.groups_of(&caller, |other| other == name)?.remove(&name);
    let group = group.ok_or_else(|| Error::UnknownGroup(quoted(&name)))?;
    Ok(Json(description(&broker.lags([&group]).await, name, group)))
}

pub async fn delete(
    State(broker): State<Arc<Broker>>,
    caller: By,
    Path(name): Path<String>,
    _: Query<Empty>,
) -> Result<Json<Deleted>> {
    broker.check_may_delete_group(&caller, &name)?;
    caller.audit(format_args!("delete group {}", quoted(&name)));
    broker.delete_group(&name).await?;
    Ok(deleted(name))
}

pub async fn offsets(
    State(broker): State<Arc<Broker>>,
    caller: By,
    Path(group): Path<String>,
) -> Result<Json<Offsets>> {
    let group = broker.groups_of(&caller, |name| name == group)?.remove(&group).unwrap_or_default();
    Ok(Json(Offsets { offsets: group.offsets }))
}

pub async fn commit(
    State(broker): State<Arc<Broker>>,
    caller: By,
    Path(group): Path<String>,
    _: Query<Empty>,
    body: Body<Offsets>,
) -> Result<Json<Offsets>> {
    let committed = body.json().map_err(Failure::invalid_request)?;
    for offset in &committed.offsets {
        caller.check(Need::Topic(Right::Read, &offset.topic))?;
        let topic = broker.topic(&offset.topic)?;
        caller.check(Need::to_commit(&group, &topic))?;
    }
    broker.commit_offsets(&group, &committed.offsets).await?;
    Ok(Json(committed))
}
