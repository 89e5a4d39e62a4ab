//! Topics, settings and DeleteRecords.

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use rustix::process::Signal;
use serde_json::json;

use super::wire::{Wire, text};
use crate::harness::{Broker, MANUAL};

pub fn creating(name: &str, partitions: i32, replicas: i16, settings: &[(&str, &str)]) -> CreateTopicsRequest {
    let setting = |&(name, value)| CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)));
    let topic = CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(replicas);
    CreateTopicsRequest::default().with_topics(vec![topic.with_configs(settings.iter().map(setting).collect())])
}

pub fn describing(kind: i8, name: &str) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(None)])
}

pub fn altering(topic: &str, operation: i8, name: &str, value: &str) -> IncrementalAlterConfigsRequest {
    let change =
        AlterableConfig::default().with_name(text(name)).with_config_operation(operation).with_value(Some(text(value)));
    let resource = AlterConfigsResource::default().with_resource_type(2).with_resource_name(text(topic));
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![change])])
}

/// The error code, and the log's start.
pub fn delete_records(address: &str, topic: &str, offset: i64) -> (i16, i64) {
    let topic = DeleteRecordsTopic::default()
        .with_name(text(topic))
        .with_partitions(vec![DeleteRecordsPartition::default().with_offset(offset)]);
    let response =
        Wire::to(address).call(2, DeleteRecordsRequest::default().with_timeout_ms(30_000).with_topics(vec![topic]));
    (response.topics[0].partitions[0].error_code, response.topics[0].partitions[0].low_watermark)
}

#[test]
fn a_topic_is_created_on_mention_only_if_both_sides_allow_it() {
    let mut broker = Broker::for_kafka("num.partitions = 3\nadvertise.kafka = 'broker.example:1234'");
    let mention = |broker: &Broker, name: &str, may_create| {
        let topics = vec![MetadataRequestTopic::default().with_name(Some(text(name))); 2];
        let request = MetadataRequest::default().with_topics(Some(topics)).with_allow_auto_topic_creation(may_create);
        let response = Wire::to(&broker.kafka).call(12, request);
        let [topic] = &response.topics[..] else { panic!("a topic that is named twice is described once") };
        (topic.error_code, topic.partitions.len(), response.brokers[0].host.to_string())
    };
    assert_eq!(mention(&broker, "t", false), (3, 0, "broker.example".into()));
    assert_eq!(mention(&broker, "t", true).1, 3);
    assert_eq!(mention(&broker, "../t", true).0, 17);

    broker.configure("auto.create.topics.enable = false");
    broker.restart();
    assert_eq!(mention(&broker, "u", true), (3, 0, "127.0.0.2".into()));
}

#[test]
fn creation_takes_what_streams_and_connect_send_and_refuses_the_rest_with_kafkas_codes() {
    let broker = Broker::for_kafka("");
    let mut wire = Wire::to(&broker.kafka);
    let usual = [
        ("cleanup.policy", "compact,delete"),
        ("message.timestamp.type", "CreateTime"),
        ("min.compaction.lag.ms", "86400000"),
        ("min.insync.replicas", "1"),
        ("retention.ms", "-1"),
        ("segment.bytes", "52428800"),
    ];
    let cases = [
        (creating("t", -1, -1, &usual).with_validate_only(true), 0),
        (creating("t", -1, -1, &usual), 0),
        (creating("t", 1, 1, &[]), 36),
        (creating("u", 0, 1, &[]), 37),
        (creating("u", 1, 3, &[]), 38),
        (creating("u", 1, 1, &[("retension.ms", "1")]), 40),
        (creating("u", 1, 1, &[("cleanup.policy", "compact"), ("weir.policy", "none")]).with_validate_only(true), 40),
        (creating("a/b", 1, 1, &[]), 17),
    ];
    for (request, code) in cases {
        let result = wire.call(7, request).topics.remove(0);
        assert_eq!((result.error_code, result.error_message.is_some()), (code, code != 0), "{result:?}");
    }
    assert_eq!(broker.get("/topics")["topics"].as_array().unwrap().len(), 1);
}

#[test]
fn settings_are_changed_in_both_ways_and_described_with_their_sources() {
    let broker = Broker::for_kafka(
        "log.segment.bytes = '1MiB'\n[policies.p]\nkey = 'value.id'\n[topics.fixed]\nsegment.ms = 5000",
    );
    broker.create("t", json!({"retention.ms": -1}));
    let mut wire = Wire::to(&broker.kafka);
    let changes = [
        (altering("t", 2, "cleanup.policy", "compact"), 0),
        (altering("t", 3, "cleanup.policy", "delete"), 0),
        (altering("t", 0, "weir.policy", "p"), 0),
        (altering("t", 0, "segment.ms", "1").with_validate_only(true), 0),
        (altering("t", 1, "retention.ms", ""), 0),
        (altering("t", 2, "segment.ms", "1"), 40),
        (altering("t", 0, "weir.policy", "none"), 40),
        (altering("fixed", 0, "segment.ms", "1"), 44),
    ];
    for (request, code) in changes {
        assert_eq!(wire.call(1, request.clone()).responses[0].error_code, code, "{request:?}");
    }
    assert_eq!(broker.get("/topics/t")["config"], json!({"cleanup.policy": "compact", "weir.policy": "p"}));

    let mut described = |kind, resource, name: &str| {
        let configs = wire.call(4, describing(kind, resource)).results.remove(0).configs;
        configs
            .into_iter()
            .find(|it| it.name == *name)
            .map(|it| (it.value.unwrap().to_string(), it.config_source))
            .unwrap()
    };
    assert_eq!(described(2, "t", "weir.policy"), ("p".into(), 1));
    assert_eq!(described(2, "t", "segment.bytes"), ("1048576".into(), 4));
    assert_eq!(described(4, "1", "num.partitions"), ("1".into(), 5));

    let only =
        alter_configs_request::AlterableConfig::default().with_name(text("retention.ms")).with_value(Some(text("-1")));
    let resource =
        alter_configs_request::AlterConfigsResource::default().with_resource_type(2).with_resource_name(text("t"));
    wire.call(2, AlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![only])]));
    assert_eq!(broker.get("/topics/t")["config"], json!({"retention.ms": "-1"}));
}

#[test]
fn deleted_records_stay_gone_after_a_kill_and_their_space_is_freed() {
    let mut broker = Broker::for_kafka(&format!("{MANUAL}[topics.t]\n[topics.compacted]\ncleanup.policy = 'compact'"));
    broker.produce_keys("t", "abcdef");
    assert_eq!(delete_records(&broker.kafka, "compacted", 0).0, 44);
    assert_eq!(
        [7, -2, 2, 1].map(|offset| delete_records(&broker.kafka, "t", offset)),
        [(1, -1), (1, -1), (0, 2), (0, 2)]
    );
    broker.stop(Signal::KILL);
    broker.start();
    assert_eq!((broker.offsets("t"), Wire::to(&broker.kafka).fetch("t", 1, 1).error_code), (vec![2, 3, 4, 5], 1));

    assert_eq!(delete_records(&broker.kafka, "t", -1), (0, 6));
    broker.clean("t");
    assert_eq!((&broker.state("t")["bytes"], &broker.state("t")["high_watermark"]), (&json!(0), &json!(6)));
}

#[test]
fn delete_records_removes_nothing_that_a_policy_or_a_hold_keeps() {
    let broker = Broker::for_kafka(&format!(
        "{MANUAL}[policies.p]\nsubject = 'value.who'\n[topics.t]\ncleanup.policy = 'delete'\nretention.ms = -1\nweir.policy = 'p'"
    ));
    let values = [json!({"who": "a"}), json!("the policy fails on this"), json!({"who": "b"}), json!({"who": "c"})];
    broker.produce("t", values.map(|value| json!({"value": value})));
    broker.ok("PUT /v1/topics/t/holds/a", json!(null));
    assert_eq!(delete_records(&broker.kafka, "t", 3).0, 44);
    broker.ok("DELETE /v1/topics/t/holds/a", json!(null));
    assert_eq!((delete_records(&broker.kafka, "t", 3), broker.offsets("t")), ((0, 1), vec![1, 3]));
}

#[test]
fn replacing_a_topics_settings_keeps_those_that_are_shown_as_read_only() {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};

    let broker = Broker::for_kafka("policies.p.key = 'value.id'");
    let own = json!({"cleanup.policy": "compact", "weir.policy": "p", "weir.cleaner.mode": "paused"});
    broker.create("t", own.clone());
    let replace = |name: &str, value: &str| {
        let setting = AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)));
        let topic = AlterConfigsResource::default().with_resource_type(2).with_resource_name(text("t"));
        let request = AlterConfigsRequest::default().with_resources(vec![topic.with_configs(vec![setting])]);
        assert_eq!(Wire::to(&broker.kafka).call(2, request).responses[0].error_message, None);
        broker.get("/topics/t")["config"].take()
    };
    assert_eq!(replace("cleanup.policy", "compact"), own);
    assert_eq!(replace("retention.ms", "5"), json!({"retention.ms": "5", "weir.cleaner.mode": "paused"}));
}
