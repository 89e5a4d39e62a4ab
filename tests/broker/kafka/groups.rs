//! Groups as Kafka's clients, HTTP and `weir group` see them.

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use rustix::process::Signal;
use serde_json::json;

use super::wire::{Wire, text};
use crate::harness::{Broker, MANUAL};

/// A subscription to topic `t`, and an assignment of its partition 0.
const SUBSCRIPTION: &[u8] = b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff";
const ASSIGNMENT: &[u8] = b"\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0\xff\xff\xff\xff";

pub fn joining(group: &str, member: &str, instance: Option<&str>) -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(text(group))
        .with_member_id(text(member))
        .with_group_instance_id(instance.map(text))
        .with_session_timeout_ms(600_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![
            JoinGroupRequestProtocol::default().with_name(text("range")).with_metadata(SUBSCRIPTION.into()),
        ])
}

pub fn committing(group: &str, member: &str, generation: i32, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default()
        .with_committed_offset(offset)
        .with_committed_metadata(Some(text("note")));
    OffsetCommitRequest::default()
        .with_group_id(text(group))
        .with_member_id(text(member))
        .with_generation_id_or_member_epoch(generation)
        .with_topics(vec![OffsetCommitRequestTopic::default().with_name(text("t")).with_partitions(vec![partition])])
}

impl Wire {
    /// Becomes the only member of group `g`, and returns its id.
    fn lead(&mut self, instance: Option<&str>) -> String {
        let mut joined = self.call(9, joining("g", "", instance));
        if instance.is_none() {
            assert_eq!(joined.error_code, 79);
            joined = self.call(9, joining("g", &joined.member_id, None));
        }
        let id = joined.member_id;
        assert_eq!((joined.error_code, joined.generation_id, &joined.leader), (0, 1, &id));
        let share = SyncGroupRequestAssignment::default().with_member_id(id.clone()).with_assignment(ASSIGNMENT.into());
        let sync =
            SyncGroupRequest::default().with_group_id(text("g")).with_generation_id(1).with_member_id(id.clone());
        assert_eq!(self.call(5, sync.with_assignments(vec![share])).assignment, ASSIGNMENT);
        id.to_string()
    }

    fn commit(&mut self, member: &str, generation: i32, offset: i64) -> i16 {
        self.call(9, committing("g", member, generation, offset)).topics[0].partitions[0].error_code
    }

    fn heartbeat(&mut self, member: &str, instance: Option<&str>) -> i16 {
        let request =
            HeartbeatRequest::default().with_group_id(text("g")).with_generation_id(1).with_member_id(text(member));
        self.call(4, request.with_group_instance_id(instance.map(text))).error_code
    }
}

#[test]
fn only_current_members_move_the_offsets_of_a_group_that_has_any() {
    let broker = Broker::for_kafka("[topics.t]");
    broker.produce_keys("t", "abcde");
    let mut wire = Wire::to(&broker.kafka);
    let id = wire.lead(None);
    let codes = [wire.commit(&id, 1, 2), wire.commit(&id, 0, 3), wire.commit("other", 1, 3), wire.commit("", -1, 3)];
    assert_eq!(codes, [0, 22, 25, 25]);

    let group = broker.get("/groups/g");
    assert_eq!((&group["state"], &group["members"][0]["client_id"]), (&json!("stable"), &json!("test")));
    assert_eq!(
        group["partitions"],
        json!([{"topic": "t", "partition": 0, "offset": 2, "high_watermark": 5, "lag": 3, "member": id}])
    );
    assert_eq!(
        broker.weir("group list", "").ok(),
        "GROUP  STATE   MEMBERS  LAG  TOPICS\ng      stable  1        3    t\n"
    );
    broker.weir("group reset g --to earliest", "").fails_with("has members; stop its consumers first");
    broker.weir("group delete g", "").fails_with("has members");

    let topic = OffsetDeleteRequestTopic::default()
        .with_name(text("t"))
        .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
    let deleting = OffsetDeleteRequest::default().with_group_id(text("g")).with_topics(vec![topic]);
    assert_eq!(wire.call(0, deleting.clone()).topics[0].partitions[0].error_code, 86);
    assert_eq!(
        wire.call(2, DeleteGroupsRequest::default().with_groups_names(vec![text("g")])).results[0].error_code,
        68
    );

    wire.call(0, LeaveGroupRequest::default().with_group_id(text("g")).with_member_id(text(&id)));
    assert_eq!(wire.call(0, deleting).topics[0].partitions[0].error_code, 0);
    assert_eq!(broker.get("/groups/g/offsets"), json!({"offsets": []}));
}

#[test]
fn members_and_offsets_outlive_the_broker_without_a_rebalance() {
    let mut broker = Broker::for_kafka("[topics.t]");
    let id = Wire::to(&broker.kafka).lead(None);
    Wire::to(&broker.kafka).commit(&id, 1, 7);
    broker.stop(Signal::KILL);
    broker.start();

    let mut wire = Wire::to(&broker.kafka);
    assert_eq!(wire.heartbeat(&id, None), 0);
    let fetched = wire.call(7, OffsetFetchRequest::default().with_group_id(text("g")).with_topics(None));
    let fetched = &fetched.topics[0].partitions[0];
    assert_eq!((fetched.committed_offset, fetched.metadata.as_deref()), (7, Some("note")));
}

#[test]
fn a_static_member_that_restarts_keeps_its_share_and_fences_its_old_self() {
    let broker = Broker::for_kafka("[topics.t]");
    let mut wire = Wire::to(&broker.kafka);
    let mut old = wire.lead(Some("one"));
    for version in [9, 5] {
        let joined = wire.call(version, joining("g", "", Some("one")));
        let would_assign = joined.leader == joined.member_id && !joined.skip_assignment;
        assert_eq!((joined.generation_id, would_assign, wire.heartbeat(&old, Some("one"))), (1, false, 82));
        let sync = SyncGroupRequest::default().with_group_id(text("g")).with_generation_id(1);
        assert_eq!(wire.call(3, sync.with_member_id(joined.member_id.clone())).assignment, ASSIGNMENT);
        old = joined.member_id.to_string();
    }
}

#[test]
fn a_commit_by_a_kafka_client_lets_consumed_segments_go() {
    let broker = Broker::for_kafka(&format!(
        "{MANUAL}[policies.p]\ndelete_segment = \"'g' in groups && groups['g'] >= segment.next_offset\"\n\
         [topics.t]\ncleanup.policy = 'delete'\nretention.ms = -1\nweir.policy = 'p'"
    ));
    for keys in ["ab", "cd"] {
        broker.produce_keys("t", keys);
        broker.clean("t");
    }
    Wire::to(&broker.kafka).commit("", -1, 3);
    broker.clean("t");
    assert_eq!(broker.offsets("t"), [2, 3]);
}

#[test]
fn a_consumer_that_has_named_itself_and_not_joined_commits_while_the_group_has_no_members() {
    let broker = Broker::for_kafka("[topics.t]");
    let mut wire = Wire::to(&broker.kafka);
    assert_eq!(wire.commit("self-named", -1, 0), 0);
    wire.lead(None);
    assert_eq!(wire.commit("self-named", -1, 0), 25);
}

#[test]
fn a_negative_commit_is_stored_and_counts_as_nothing_read() {
    let mut broker = Broker::for_kafka(&format!(
        "{MANUAL}[policies.p]\ndelete_segment = \"'g' in groups && groups['g'] >= segment.next_offset\"\n\
         [topics.t]\ncleanup.policy = 'delete'\nretention.ms = -1\nweir.policy = 'p'"
    ));
    broker.produce_keys("t", "abc");
    for offset in [-1, -2, i64::MIN] {
        let mut wire = Wire::to(&broker.kafka);
        assert_eq!([3, offset].map(|offset| wire.commit("", -1, offset)), [0, 0]);
        broker.restart();
        broker.clean("t");
        assert_eq!(broker.offsets("t"), [0, 1, 2]);
        assert_eq!(broker.get("/groups/g")["lag"], 3);

        let topic = OffsetFetchRequestTopic::default().with_name(text("t")).with_partition_indexes(vec![0]);
        let request = OffsetFetchRequest::default().with_group_id(text("g")).with_topics(Some(vec![topic]));
        let stored = Wire::to(&broker.kafka).call(7, request).topics.remove(0).partitions.remove(0);
        assert_eq!((stored.committed_offset, stored.metadata), (offset, Some(text("note"))));
    }
}

#[test]
fn a_group_has_no_lag_in_a_topic_whose_records_have_all_expired() {
    let broker = Broker::for_kafka(&format!("{MANUAL}[topics.t]"));
    broker.produce("t", vec![json!({"value": "v", "timestamp": 1000}); 1000]);
    Wire::to(&broker.kafka).commit("", -1, 10);
    assert_eq!(broker.get("/groups/g")["lag"], 990);
    broker.clean("t");
    assert!(broker.weir("group describe g", "").ok().contains("t      0          10      1000  0    -"));
    assert_eq!(broker.metric(r#"weir_group_lag{group="g",partition="0",topic="t"}"#), Some(0.0));
}

#[test]
fn a_reset_goes_to_an_end_an_offset_or_a_time_and_stays_within_the_log() {
    let broker = Broker::with("[topics.t]\npartitions = 2\nretention.ms = -1");
    broker.produce("t", [1000, 2000, 3000].map(|time| json!({"partition": 0, "timestamp": time, "value": "v"})));
    let reset = |arguments: &str| {
        broker.weir(&format!("group reset g {arguments}"), "").ok();
        Vec::from_iter(
            broker.get("/groups/g/offsets")["offsets"].as_array().unwrap().iter().map(|it| it["offset"].clone()),
        )
    };
    broker.weir("group reset g --to latest", "").fails_with("give --topic");
    broker.weir("group reset g --to latest -t t -p 2", "").fails_with("from 0 to 1");
    broker.weir("group describe g", "").fails_with("there is no group");
    assert_eq!(reset("--to 1 -t t -p 0"), [1]);
    assert_eq!(reset("--to earliest --dry-run"), [1]);
    assert_eq!(reset("--to 99"), [3]);
    assert_eq!(reset("--to 1970-01-01T00:00:02.5Z -t t"), [2, 0]);
    assert!(broker.weir("group describe g", "").ok().contains("t      0          2       3    1    -"));
    assert_eq!(reset("--to earliest"), [0, 0]);
    broker.weir("group delete g", "").ok();
    assert_eq!(broker.get("/groups"), json!({"groups": []}));
}
