//! Creating topics, adding partitions, and deleting topics.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse,
    DeleteTopicsRequest, DeleteTopicsResponse,
};
use uuid::Uuid;
use weir_broker::access::{Need, Right};
use weir_broker::settings::{self, Described};
use weir_broker::{NodeId, Topic, TopicChange, quoted};

use super::alter_configs::apply;
use super::mirror;
use crate::call::{Call, NONE, id_of};
use crate::fault::{Fault, Outcome, Result};
use crate::wire::text;

pub async fn create(call: &Call, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let mut response = CreateTopicsResponse::default();
    for asked in request.topics {
        let created = create_one(call, &asked, request.validate_only).await;
        let (code, message) = (created.code(), created.message());
        response
            .topics
            .push(created.unwrap_or_default().with_name(asked.name).with_error_code(code).with_error_message(message));
    }
    response
}

async fn create_one(call: &Call, asked: &CreatableTopic, is_trial: bool) -> Result<CreatableTopicResult> {
    call.check(Need::Topic(Right::Admin, &asked.name))?;
    let (broker, change) = (call.broker(), creation(call, asked)?);
    let (partitions, factor, settings) = broker.admin().check_creation(&asked.name, change.clone()).await?;
    if !is_trial {
        call.caller.audit(format_args!("create topic {} with {change}", quoted(&asked.name)));
    }
    let id = if is_trial { Uuid::nil() } else { id_of(&*broker.admin().create(&asked.name, change).await?) };
    let config = |setting: Described| {
        CreatableTopicConfigs::default()
            .with_name(text(setting.name))
            .with_read_only(mirror::is_weirs_own(&setting))
            .with_config_source(setting.source as i8)
            .with_value(setting.value.map(text))
    };
    Ok(CreatableTopicResult::default()
        .with_topic_id(id)
        .with_num_partitions(partitions as i32)
        .with_replication_factor(factor as i16)
        .with_configs(Some(settings.describe(&broker.settings()).into_iter().map(config).collect())))
}

fn creation(call: &Call, asked: &CreatableTopic) -> Result<TopicChange> {
    let given = |number: i64| Some(number).filter(|&number| number != i64::from(NONE));
    let (mut partitions, factor) = (given(asked.num_partitions.into()), given(asked.replication_factor.into()));
    if !asked.assignments.is_empty() {
        if partitions.or(factor).is_some() {
            return Err(Fault::invalid_request("give either an assignment, or partitions and a replication factor"));
        }
        let numbers: BTreeSet<i32> = asked.assignments.iter().map(|it| it.partition_index).collect();
        if !numbers.into_iter().eq(0..asked.assignments.len() as i32) {
            return Err(Fault::new(ResponseError::InvalidReplicaAssignment, "number the partitions from 0, each once"));
        }
        asked.assignments.iter().try_for_each(|assignment| check_replicas(call, &assignment.broker_ids))?;
        partitions = Some(asked.assignments.len() as i64);
    }
    partitions.map(check_count).transpose()?;
    let checked = factor.map(|factor| call.broker().admin().check_replication_factor(factor)).transpose();
    checked.map_err(|cause| Fault::new(ResponseError::InvalidReplicationFactor, cause))?;
    let config = asked.configs.iter().map(|it| (it.name.to_string(), it.value.as_deref().map(String::from))).collect();
    Ok(TopicChange { partitions, replication_factor: factor, config, ..TopicChange::default() })
}

fn check_count(count: i64) -> Result<u32> {
    settings::partition_count(count).map_err(|cause| Fault::new(ResponseError::InvalidPartitions, cause))
}

fn check_replicas(call: &Call, brokers: &[BrokerId]) -> Result<()> {
    let replicas = Vec::from_iter(brokers.iter().map(|broker| NodeId(broker.0)));
    let checked = call.broker().cluster().check_assignment(&replicas);
    checked.map_err(|cause| Fault::new(ResponseError::InvalidReplicaAssignment, cause))
}

pub async fn add_partitions(call: &Call, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let mut response = CreatePartitionsResponse::default();
    for asked in request.topics {
        let grown = grow(call, &asked, request.validate_only).await;
        let result = CreatePartitionsTopicResult::default().with_name(asked.name);
        response.results.push(result.with_error_code(grown.code()).with_error_message(grown.message()));
    }
    response
}

async fn grow(call: &Call, asked: &CreatePartitionsTopic, is_trial: bool) -> Result<()> {
    let has = call.topic(&asked.name, Uuid::nil(), Right::Admin)?.partition_count();
    if check_count(asked.count.into())? as usize <= has {
        let cause = format!("topic {} has {has} partitions; ask for more than that", asked.name.as_str());
        return Err(Fault::new(ResponseError::InvalidPartitions, cause));
    }
    asked.assignments.iter().flatten().try_for_each(|assignment| check_replicas(call, &assignment.broker_ids))?;
    apply(call, &asked.name, TopicChange { partitions: Some(asked.count.into()), ..TopicChange::default() }, is_trial)
        .await
}

pub async fn delete(call: &Call, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let by_name = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
    let mut response = DeleteTopicsResponse::default();
    for (name, id) in by_name.chain(request.topics.into_iter().map(|asked| (asked.name, asked.topic_id))) {
        let deleted = delete_one(call, name.as_ref().map(|name| name.as_str()), id).await;
        let result =
            DeletableTopicResult::default().with_error_code(deleted.code()).with_error_message(deleted.message());
        let (name, id) = deleted.map_or((name, id), |topic| (Some(text(topic.name())), id_of(&topic)));
        response.responses.push(result.with_name(name).with_topic_id(id));
    }
    response
}

async fn delete_one(call: &Call, name: Option<&str>, id: Uuid) -> Result<Arc<Topic>> {
    if name.is_some_and(|name| !name.is_empty()) && !id.is_nil() {
        return Err(Fault::invalid_request("give a topic's name or its id, and not both"));
    }
    let topic = call.topic(name.unwrap_or_default(), id, Right::Admin)?;
    call.caller.audit(format_args!("delete topic {}", quoted(topic.name())));
    call.broker().admin().delete(topic.clone()).await?;
    Ok(topic)
}
