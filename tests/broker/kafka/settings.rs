//! Kafka's settings: which are taken, what they do, and how they read back. `peers` compares them with Kafka's own.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::{DescribeConfigsRequest, RequestHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request};
use serde_json::json;

use super::admin::{altering, creating, delete_records, describing};
use super::wire::{Wire, text};
use crate::harness::{Broker, MANUAL};

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;

pub type Settings = BTreeMap<String, DescribeConfigsResourceResult>;

impl Wire {
    /// The settings of a topic or a broker, by name.
    pub fn settings(&mut self, kind: i8, name: &str) -> Settings {
        let request = describing(kind, name).with_include_synonyms(true).with_include_documentation(true);
        let configs = self.call(4, request).results.remove(0).configs;
        configs.into_iter().map(|setting| (setting.name.to_string(), setting)).collect()
    }
}

/// What a topic itself sets.
pub fn own(settings: &Settings) -> BTreeMap<String, String> {
    let own = settings.iter().filter(|(_, setting)| setting.config_source == 1);
    own.map(|(name, _)| (name.clone(), value(settings, name).into())).collect()
}

#[track_caller]
pub fn value<'a>(settings: &'a Settings, name: &str) -> &'a str {
    settings[name].value.as_deref().unwrap()
}

/// Each synonym as `NAME=VALUE@SOURCE`.
pub fn synonyms(setting: &DescribeConfigsResourceResult) -> Vec<String> {
    let synonyms = setting.synonyms.iter();
    synonyms
        .map(|it| format!("{}={}@{}", it.name.as_str(), it.value.as_deref().unwrap_or_default(), it.source))
        .collect()
}

#[test]
fn values_read_back_as_they_were_given_after_a_restart_too() {
    let mut broker = Broker::for_kafka("");
    let given = [
        ("cleanup.policy", "delete,compact"),
        ("follower.replication.throttled.replicas", "1:2,0:1"),
        ("min.cleanable.dirty.ratio", "1.0"),
        ("retention.bytes", "-5"),
        ("segment.jitter.ms", "5"),
    ];
    assert_eq!(Wire::to(&broker.kafka).call(7, creating("t", 1, 1, &given)).topics[0].error_code, 0);
    broker.restart();
    let given = BTreeMap::from(given.map(|(name, value)| (name.to_owned(), value.to_owned())));
    assert_eq!(own(&Wire::to(&broker.kafka).settings(TOPIC, "t")), given);
    assert_eq!(broker.get("/topics/t")["config"], json!(given));
}

#[test]
fn an_empty_cleanup_policy_keeps_everything_until_records_are_deleted_on_request() {
    let mut broker = Broker::for_kafka(&format!("{MANUAL}log.cleanup.policy = []\nlog.retention.ms = 1\n[topics.t]"));
    broker.produce("t", [Some("a"), Some("a"), None].map(|key| json!({"key": key, "value": null, "timestamp": 5})));
    broker.clean("t");
    assert_eq!(broker.offsets("t"), [0, 1, 2]);

    // Leaving the line out must not bring the default of deleting back.
    broker.configure(MANUAL);
    broker.restart();
    broker.clean("t");
    assert_eq!(broker.offsets("t"), [0, 1, 2]);

    assert_eq!(delete_records(&broker.kafka, "t", 3), (0, 3));
    broker.clean("t");
    assert_eq!(broker.state("t")["bytes"], 0);
}

#[test]
fn a_list_grows_from_nothing_and_shrinks_to_nothing() {
    let broker = Broker::for_kafka("[topics.t]");
    let mut wire = Wire::to(&broker.kafka);
    let mut after = |operation: i8, name: &str, items: &str| {
        assert_eq!(wire.call(1, altering("t", operation, name, items)).responses[0].error_code, 0);
        value(&wire.settings(TOPIC, "t"), name).to_owned()
    };
    assert_eq!(after(3, "cleanup.policy", "delete"), "");
    assert_eq!(after(2, "cleanup.policy", "delete"), "delete");
    assert_eq!(after(2, "cleanup.policy", "compact, delete"), "delete,compact");
    assert_eq!(after(2, "leader.replication.throttled.replicas", "0:1,0:2"), "0:1,0:2");
    assert_eq!(after(3, "leader.replication.throttled.replicas", "0:1"), "0:2");
}

#[test]
fn a_setting_without_effect_says_so_and_a_promise_that_cannot_be_kept_is_refused_with_its_reason() {
    let broker = Broker::for_kafka("log.preallocate = true\n[topics.t]\nlocal.retention.ms = 1\npreallocate = false");
    let warning = "topic t: local.retention.ms has no effect, since weir has no tiered storage";
    assert_eq!(broker.get("/topics/t")["warnings"], json!([warning]));
    broker.logs(warning);
    broker.logs("log.preallocate has no effect");

    let mut wire = Wire::to(&broker.kafka);
    let settings = wire.settings(TOPIC, "t");
    assert!(settings["local.retention.ms"].documentation.as_ref().unwrap().contains("no effect"));
    assert_eq!(settings["retention.ms"].documentation, None);

    for (name, reason) in [("remote.storage.enable", "tiered storage"), ("unclean.leader.election.enable", "lacks")] {
        let refusal = wire.call(1, altering("t", 0, name, "true")).responses.remove(0);
        assert!(refusal.error_code == 40 && refusal.error_message.unwrap().contains(reason));
        assert_eq!(wire.call(1, altering("t", 0, name, "false")).responses[0].error_code, 0);
    }
}

#[test]
fn the_broker_describes_itself_in_kafkas_terms_and_in_the_units_of_each_name() {
    let broker = Broker::for_kafka("log.retention.hours = 72\nlog.roll.hours = '90m'\n[topics.t]\nretention.ms = 5");
    let mut wire = Wire::to(&broker.kafka);
    let settings = wire.settings(BROKER, "1");
    for (name, expected) in [
        ("default.replication.factor", "1"),
        ("listeners", &format!("PLAINTEXT://{}", broker.kafka)),
        ("log.retention.hours", "72"),
        ("log.retention.ms", "259200000"),
        ("log.roll.hours", "2"),
        ("log.roll.ms", "5400000"),
        ("node.id", "1"),
        ("offsets.topic.replication.factor", "1"),
    ] {
        assert_eq!(value(&settings, name), expected, "{name}");
    }
    assert_eq!(
        synonyms(&wire.settings(TOPIC, "t")["retention.ms"]),
        ["retention.ms=5@1", "log.retention.ms=259200000@4", "log.retention.ms=604800000@5"]
    );
}

/// What MirrorMaker would set on a topic's mirror.
fn mirrored(broker: &Broker, topic: &str) -> BTreeMap<String, String> {
    let header = RequestHeader::default()
        .with_request_api_key(DescribeConfigsRequest::KEY)
        .with_request_api_version(4)
        .with_client_id(Some(text("a->b|MirrorSourceConnector|replication-source-admin")));
    let mut frame = Vec::new();
    header.encode(&mut frame, DescribeConfigsRequest::header_version(4)).unwrap();
    describing(TOPIC, topic).encode(&mut frame, 4).unwrap();
    let mut wire = Wire::to(&broker.kafka);
    wire.send_frame(&frame);
    let configs = wire.receive::<DescribeConfigsRequest>(4).results.remove(0).configs;
    own(&configs.into_iter().filter(|it| !it.read_only).map(|it| (it.name.to_string(), it)).collect())
}

#[test]
fn mirrormaker_is_told_only_what_kafka_takes_and_to_keep_all_of_a_topic_with_a_policy() {
    let broker = Broker::for_kafka("policies.p.key = 'value.id'");
    broker.create("ruled", json!({"cleanup.policy": "compact", "weir.policy": "p", "retention.ms": 5}));
    let keeps_all = json!({"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"});
    assert_eq!(json!(mirrored(&broker, "ruled")), keeps_all);
    assert_eq!(value(&Wire::to(&broker.kafka).settings(TOPIC, "ruled"), "cleanup.policy"), "compact");

    broker.create("paused", json!({"retention.ms": 5, "weir.cleaner.mode": "paused"}));
    assert_eq!(json!(mirrored(&broker, "paused")), keeps_all);

    let plain = json!({"cleanup.policy": "compact", "segment.bytes": 1024, "weir.cleaner.mode": "auto"});
    broker.create("plain", plain);
    assert_eq!(json!(mirrored(&broker, "plain")), json!({"cleanup.policy": "compact", "segment.bytes": "1048576"}));
}
