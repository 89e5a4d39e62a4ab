//! Routes for consumer groups: their members, their offsets and their lag.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_broker::access::{Need, Right};
use weir_broker::{
    Broker, Error, GroupError, GroupInfo, GroupOffset, GroupState, Lags, MemberInfo, need_to_commit, quoted,
};
use weir_log::Offset;

use crate::error::{Failure, Result};
use crate::reply::{Deleted, deleted};
use crate::request::{Body, By, Path};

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
    /// Its assignor.
    protocol: Option<String>,
    members: Vec<Member>,
    offsets: Vec<GroupOffset>,
    /// The records that it has yet to read. Removed records do not count.
    lag: u64,
    /// Whether a partition's leader did not answer, so that `lag` leaves that one out.
    lag_is_partial: bool,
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
    /// Unknown if its leader did not answer, and then so is the lag.
    high_watermark: Option<Offset>,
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
        GroupPartition {
            topic: topic.into(),
            partition,
            offset: committed.map(|committed| committed.offset),
            high_watermark: lags.high_watermark(topic, partition),
            lag: committed.and_then(|committed| lags.of(committed)),
            member: member.map(String::from),
        }
    };
    readers.into_iter().filter(|&((topic, partition), _)| lags.has_partition(topic, partition)).map(progress).collect()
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
        lag_is_partial: partitions.iter().any(|partition| partition.high_watermark.is_none()),
        partitions,
    }
}

pub async fn list(State(broker): State<Arc<Broker>>, caller: By) -> Result<Json<Groups>> {
    let groups = broker.groups().list(&caller).await?;
    let lags = broker.groups().lags(groups.values().collect()).await;
    Ok(Json(Groups { groups: groups.into_iter().map(|(name, group)| description(&lags, name, group)).collect() }))
}

pub async fn describe(State(broker): State<Arc<Broker>>, caller: By, Path(name): Path<String>) -> Result<Json<Group>> {
    let group = broker.groups().of(&name).list_for(&caller, |other| other == name)?.remove(&name);
    let group = group.ok_or_else(|| Error::from(GroupError::Unknown { group: name.clone() }))?;
    Ok(Json(description(&broker.groups().lags(vec![&group]).await, name, group)))
}

pub async fn delete(State(broker): State<Arc<Broker>>, caller: By, Path(name): Path<String>) -> Result<Json<Deleted>> {
    broker.groups().of(&name).check_may_delete(&caller, &name)?;
    caller.audit(format_args!("delete group {}", quoted(&name)));
    broker.groups().of(&name).delete(&name).await?;
    Ok(deleted(name))
}

pub async fn offsets(
    State(broker): State<Arc<Broker>>,
    caller: By,
    Path(group): Path<String>,
) -> Result<Json<Offsets>> {
    let group = broker.groups().of(&group).list_for(&caller, |name| name == group)?.remove(&group).unwrap_or_default();
    Ok(Json(Offsets { offsets: group.offsets }))
}

pub async fn commit(
    State(broker): State<Arc<Broker>>,
    caller: By,
    Path(group): Path<String>,
    body: Body<Offsets>,
) -> Result<Json<Offsets>> {
    let committed = body.json().map_err(Failure::invalid_request)?;
    for offset in &committed.offsets {
        caller.check(Need::Topic(Right::Read, &offset.topic))?;
        let topic = broker.topics().get(&offset.topic)?;
        caller.check(need_to_commit(&group, &topic))?;
    }
    broker.groups().of(&group).offsets.set(&group, &committed.offsets).await?;
    Ok(Json(committed))
}
