//! Describing the settings of a topic, or of the broker.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use weir_broker::access::Need;
use weir_broker::settings::{ConfigType, Described, Synonym};

use super::mirror;
use crate::call::Call;
use crate::fault::{Fault, Outcome, Result};
use crate::wire::text;

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;

pub async fn describe(call: &Call, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let describe = |asked: &DescribeConfigsResource| {
        let settings = settings_of(call, asked.resource_type, &asked.resource_name);
        let result =
            DescribeConfigsResult::default().with_error_code(settings.code()).with_error_message(settings.message());
        let keys = asked.configuration_keys.as_deref().unwrap_or_default();
        let is_asked = |setting: &Described| keys.is_empty() || keys.iter().any(|key| key == setting.name);
        let entry = |setting: Described| {
            let is_read_only = asked.resource_type == BROKER || mirror::is_weirs_own(&setting);
            entry(setting, &request).with_read_only(is_read_only)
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
        TOPIC => {
            let topic = call.broker().topics().get(name)?.settings();
            let mut settings = topic.describe(&broker);
            if mirror::is_copying_settings(&call.header.client_id) {
                mirror::adapt(&mut settings, topic.has_policy());
            }
            Ok(settings)
        }
        // What has been set for all brokers while they ran.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER if name == call.broker().cluster().node().to_string() => Ok(broker.describe(&call.advertised())),
        BROKER => Err(Fault::invalid_request(format!("this broker is {}", call.broker().cluster().node()))),
        _ => Err(Fault::invalid_request("only topics and the broker have settings")),
    }
}

fn entry(setting: Described, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let synonym = |Synonym { name, value, source }: Synonym| {
        DescribeConfigsSynonym::default().with_name(text(name)).with_value(Some(text(value))).with_source(source as i8)
    };
    let synonyms = if request.include_synonyms { setting.synonyms } else { Vec::new() };
    let no_effect = setting.no_effect.filter(|_| request.include_documentation);
    DescribeConfigsResourceResult::default()
        .with_name(text(setting.name))
        .with_value(setting.value.map(text))
        .with_config_source(setting.source as i8)
        .with_config_type(setting.config_type as i8)
        .with_is_sensitive(setting.config_type == ConfigType::Password)
        .with_documentation(no_effect.map(|reason| text(format!("It has no effect, since {reason}."))))
        .with_synonyms(synonyms.into_iter().map(synonym).collect())
}
