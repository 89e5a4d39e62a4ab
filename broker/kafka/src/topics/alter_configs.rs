//! Changing a topic's settings.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
    alter_configs_response, incremental_alter_configs_response,
};
use weir_broker::access::{Need, Right};
use weir_broker::settings::{ConfigType, Described, list_items};
use weir_broker::{TopicChange, quoted};

use super::describe_configs::{BROKER, TOPIC};
use crate::call::Call;
use crate::fault::{Fault, Outcome, Result};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// The older request, which resets whatever it leaves out.
pub async fn replace(call: &Call, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let mut response = AlterConfigsResponse::default();
    for asked in request.resources {
        let config =
            asked.configs.iter().map(|it| (it.name.to_string(), it.value.as_deref().map(String::from))).collect();
        let change = TopicChange { config, resets_others: true, ..TopicChange::default() };
        let result = match check_is_topic(asked.resource_type) {
            Ok(()) => apply(call, &asked.resource_name, change, request.validate_only).await,
            refused => refused,
        };
        let answer = alter_configs_response::AlterConfigsResourceResponse::default();
        let answer = answer.with_resource_type(asked.resource_type).with_resource_name(asked.resource_name);
        response.responses.push(answer.with_error_code(result.code()).with_error_message(result.message()));
    }
    response
}

pub async fn alter(call: &Call, request: IncrementalAlterConfigsRequest) -> IncrementalAlterConfigsResponse {
    let mut response = IncrementalAlterConfigsResponse::default();
    for asked in request.resources {
        let result = match alteration(call, &asked) {
            _ if only_clears_throttles(&asked) => call.check(Need::Broker),
            Ok(change) => apply(call, &asked.resource_name, change, request.validate_only).await,
            Err(fault) => Err(fault),
        };
        let answer = incremental_alter_configs_response::AlterConfigsResourceResponse::default();
        let answer = answer.with_error_code(result.code()).with_error_message(result.message());
        response.responses.push(answer.with_resource_type(asked.resource_type).with_resource_name(asked.resource_name));
    }
    response
}

/// `kafka-reassign-partitions.sh --verify` ends with this. No throttle can have been set that way, so there is nothing to do.
fn only_clears_throttles(asked: &AlterConfigsResource) -> bool {
    const THROTTLES: [&str; 3] = [
        "leader.replication.throttled.rate",
        "follower.replication.throttled.rate",
        "replica.alter.log.dirs.io.max.bytes.per.second",
    ];
    let clears = |it: &AlterableConfig| it.config_operation == DELETE && THROTTLES.contains(&it.name.as_str());
    asked.resource_type == BROKER && !asked.configs.is_empty() && asked.configs.iter().all(clears)
}

fn alteration(call: &Call, asked: &AlterConfigsResource) -> Result<TopicChange> {
    check_is_topic(asked.resource_type)?;
    call.check(Need::Topic(Right::Admin, &asked.resource_name))?;
    let current = call.broker().topics().get(&asked.resource_name)?.settings().describe(&call.broker().settings());
    let mut config = BTreeMap::new();
    for operation in &asked.configs {
        if config.insert(operation.name.to_string(), new_value(operation, &current)?).is_some() {
            return Err(Fault::invalid_request(format!(
                "{:?} is changed twice; name each setting once",
                operation.name
            )));
        }
    }
    Ok(TopicChange { config, ..TopicChange::default() })
}

fn new_value(operation: &AlterableConfig, current: &[Described]) -> Result<Option<String>> {
    let name = &operation.name;
    let setting = current.iter().find(|setting| name == setting.name && setting.config_type == ConfigType::List);
    let list = setting.and_then(|setting| setting.value.as_deref()).map(list_items);
    match (operation.config_operation, operation.value.as_deref(), list) {
        (DELETE, ..) => Ok(None),
        (SET, Some(value), _) => Ok(Some(value.into())),
        (APPEND, Some(value), Some(mut list)) => {
            let mut added = list_items(value);
            added.retain(|item| !list.contains(item));
            list.extend(added);
            Ok(Some(list.join(",")))
        }
        (SUBTRACT, Some(value), Some(mut list)) => {
            let removed = list_items(value);
            list.retain(|item| !removed.contains(item));
            Ok(Some(list.join(",")))
        }
        (APPEND | SUBTRACT, _, None) => {
            Err(Fault::new(ResponseError::InvalidConfig, format!("{name:?} is not a list; set it")))
        }
        _ => Err(Fault::invalid_request(format!("the change to {name:?} has no value, or an unknown operation"))),
    }
}

fn check_is_topic(kind: i8) -> Result<()> {
    let refusal = "only a topic's settings can be changed here; the broker's are in its configuration file";
    if kind == TOPIC { Ok(()) } else { Err(Fault::invalid_request(refusal)) }
}

pub async fn apply(call: &Call, topic: &str, change: TopicChange, is_trial: bool) -> Result<()> {
    call.check(Need::Topic(Right::Admin, topic))?;
    if is_trial {
        return Ok(call.broker().admin().check_alteration(topic, change).await?);
    }
    call.caller.audit(format_args!("alter topic {} with {change}", quoted(topic)));
    Ok(call.broker().admin().alter(topic, change).await.map(drop)?)
}
