//! Routes for consumer groups: their members, their offsets and their lag.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_core::access::{Need, Right};
use weir_core::{Broker, Error, GroupInfo, GroupOffset, MemberInfo, quoted};
use weir_log::Offset;

use crate::error::{Failure, Result};
use crate::request::{Body, By, Empty, Path, Query};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Offsets {
    offsets: Vec<GroupOffset>,
}

/// How far a group has come in a partition that it has an offset in, or is assigned.
#[derive(Serialize)]
struct Progress<'a> {
    topic: &'a str,
    partition: i64,
    offset: Option<Offset>,
    high_watermark: Offset,
    lag: Option<i64>,
    member: Option<&'a str>,
}

fn progress<'a>(broker: &Broker, group: &'a GroupInfo) -> Vec<Progress<'a>> {
    let offsets: BTreeMap<(&str, i64), Offset> =
        group.offsets.iter().map(|it| ((it.topic.as_str(), it.partition), it.offset)).collect();
    let mut readers: BTreeMap<(&str, i64), Option<&str>> = offsets.keys().map(|&place| (place, None)).collect();
    for member in &group.members {
        for (topic, partitions) in &member.assignment.partitions {
            readers.extend(partitions.iter().map(|&index| ((topic.as_str(), index.into()), Some(member.id.as_str()))));
        }
    }
    let progress = |((topic, partition), member): ((&'a str, i64), Option<&'a str>)| {
        let log = broker.topic(topic).ok()?.partition(partition).ok()?;
        let (offset, high_watermark) = (offsets.get(&(topic, partition)).copied(), log.high_watermark());
        let lag = offset.map(|offset| (high_watermark - offset).max(0));
        Some(Progress { topic, partition, offset, high_watermark, lag, member })
    };
    readers.into_iter().filter_map(progress).collect()
}

fn description(broker: &Broker, name: &str, group: &GroupInfo) -> Value {
    let member = |MemberInfo { id, instance_id, client_id, client_host, .. }: &MemberInfo| json!({"id": id, "instance_id": instance_id, "client_id": client_id, "client_host": client_host});
    let partitions = progress(broker, group);
    json!({
        "name": name,
        "state": group.state,
        "protocol": Some(&group.protocol).filter(|protocol| !protocol.is_empty()),
        "members": Vec::from_iter(group.members.iter().map(member)),
        "offsets": group.offsets,
        "lag": partitions.iter().filter_map(|partition| partition.lag).fold(0, i64::saturating_add),
        "partitions": partitions,
    })
}

pub async fn list(State(broker): State<Arc<Broker>>, caller: By) -> Result<Json<Value>> {
    let groups = broker.groups_of(&caller, |_| true)?;
    Ok(Json(json!({"groups": Vec::from_iter(groups.iter().map(|(name, group)| description(&broker, name, group)))})))
}

pub async fn describe(State(broker): State<Arc<Broker>>, caller: By, Path(name): Path<String>) -> Result<Json<Value>> {
    let group = broker.groups_of(&caller, |other| other == name)?.remove(&name);
    Ok(Json(description(&broker, &name, &group.ok_or_else(|| Error::UnknownGroup(quoted(&name)))?)))
}

pub async fn delete(
    State(broker): State<Arc<Broker>>,
    caller: By,
    Path(name): Path<String>,
    _: Query<Empty>,
) -> Result<Json<Value>> {
    broker.check_may_delete_group(&caller, &name)?;
    caller.audit(format_args!("delete group {}", quoted(&name)));
    broker.delete_group(&name).await?;
    Ok(Json(json!({"name": name, "deleted": true})))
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
    body: Body,
) -> Result<Json<Offsets>> {
    let committed: Offsets = body.json().map_err(Failure::invalid_request)?;
    committed.offsets.iter().try_for_each(|offset| caller.check(Need::Topic(Right::Read, &offset.topic)))?;
    broker.commit_offsets(&group, &committed.offsets).await?;
    Ok(Json(committed))
}
