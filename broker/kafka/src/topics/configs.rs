//! Describing and changing settings.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
    incremental_alter_configs_response,
};
use weir_core::access::{Need, Right};
use weir_core::settings::{Described, Source, Value};
use weir_core::{TopicChange, quoted};

use crate::call::Call;
use crate::fault::{Fault, Outcome, Result};
use crate::wire::text;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// The only setting that is a list.
const CLEANUP_POLICY: &str = "cleanup.policy";

pub fn source_code(source: Source) -> i8 {
    match source {
        Source::Topic => 1,
        Source::Broker => 4,
        Source::Default => 5,
    }
}

fn type_code(setting: &Described) -> i8 {
    match setting.value {
        Value::Text(_) if setting.name.ends_with(CLEANUP_POLICY) => 7,
        Value::Text(_) => 2,
        Value::Number(_) => 5,
        Value::Ratio(_) => 6,
    }
}

pub async fn describe(call: &Call, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let describe = |asked: &DescribeConfigsResource| {
        let settings = settings_of(call, asked.resource_type, &asked.resource_name);
        let result =
            DescribeConfigsResult::default().with_error_code(settings.code()).with_error_message(settings.message());
        let keys = asked.configuration_keys.as_deref().unwrap_or_default();
        let is_asked = |setting: &Described| keys.is_empty() || keys.iter().any(|key| key == setting.name);
        let entry = |setting: Described| {
            entry(&setting, request.include_synonyms).with_read_only(asked.resource_type == BROKER)
        };
        let configs = settings.into_iter().flatten().filter(is_asked).map(entry).collect();
        result
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone())
            .with_configs(configs)
    };
    let mut seen = BTreeSet::new();
    let resources = request.resources.iter().filter(|asked| seen.insert((asked.resource_type, &asked.resource_name)));
    DescribeConfigsResponse::default().with_results(resources.map(describe).collect())
}

fn settings_of(call: &Call, kind: i8, name: &str) -> Result<Vec<Described>> {
    call.check(if kind == TOPIC { Need::Describe(name) } else { Need::Broker })?;
    let broker = call.broker().settings();
    match kind {
        TOPIC => Ok(call.broker().topic(name)?.settings().describe(&broker)),
        // What has been set for all brokers while they ran.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER if name.parse() == Ok(call.broker().node().0) => Ok(broker.describe()),
        BROKER => Err(Fault::invalid_request(format!("this broker is {}", call.broker().node()))),
        _ => Err(Fault::invalid_request("only topics and the broker have settings")),
    }
}

fn entry(setting: &Described, with_synonyms: bool) -> DescribeConfigsResourceResult {
    let (name, value, source) = (setting.name, Some(text(setting.value.to_string())), source_code(setting.source));
    let itself = DescribeConfigsSynonym::default().with_name(text(name)).with_value(value.clone()).with_source(source);
    DescribeConfigsResourceResult::default()
        .with_name(text(name))
        .with_value(value)
        .with_config_source(source)
        .with_config_type(type_code(setting))
        .with_documentation(None)
        .with_synonyms(with_synonyms.then_some(itself).into_iter().collect())
}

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
            Ok(change) => apply(call, &asked.resource_name, change, request.validate_only).await,
            Err(fault) => Err(fault),
        };
        let answer = incremental_alter_configs_response::AlterConfigsResourceResponse::default();
        let answer = answer.with_error_code(result.code()).with_error_message(result.message());
        response.responses.push(answer.with_resource_type(asked.resource_type).with_resource_name(asked.resource_name));
    }
    response
}

fn alteration(call: &Call, asked: &AlterConfigsResource) -> Result<TopicChange> {
    check_is_topic(asked.resource_type)?;
    call.check(Need::Topic(Right::Admin, &asked.resource_name))?;
    let (current, mut config) =
        (call.broker().topic(&asked.resource_name)?.settings().effective.to_text(), BTreeMap::new());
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

fn new_value(operation: &AlterableConfig, current: &BTreeMap<String, String>) -> Result<Option<String>> {
    const SET: i8 = 0;
    const DELETE: i8 = 1;
    const APPEND: i8 = 2;
    const SUBTRACT: i8 = 3;
    let (name, list) = (&operation.name, current.get(CLEANUP_POLICY).filter(|_| operation.name == *CLEANUP_POLICY));
    match (operation.config_operation, operation.value.as_deref(), list) {
        (DELETE, ..) => Ok(None),
        (SET, Some(value), _) => Ok(Some(value.into())),
        (APPEND, Some(value), Some(list)) => Ok(Some(format!("{list},{value}"))),
        (SUBTRACT, Some(value), Some(list)) => {
            let kept: Vec<&str> =
                list.split(',').filter(|item| value.split(',').all(|gone| gone.trim() != *item)).collect();
            Ok(Some(kept.join(",")))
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
        return Ok(call.broker().check_alteration(topic, change).await?);
    }
    call.caller.audit(format_args!("alter topic {} with {change}", quoted(topic)));
    Ok(call.broker().alter_topic(topic, change).await.map(drop)?)
}
