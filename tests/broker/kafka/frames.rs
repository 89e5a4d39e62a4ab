//! Versions, and frames that no client should send.

use std::io::Write;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::transactor::Transactor;
use super::wire::{Wire, batch, encode, fetching, producing, text};
use crate::harness::Broker;

/// A request, and its answer as text.
pub struct Exchange {
    pub frame: Vec<u8>,
    pub answer: String,
}

/// Sends a request in each advertised version, and reads its answer.
fn in_every_version<R: Request>(broker: &impl Fn() -> Wire, request: impl Fn(i16) -> R) -> Vec<Exchange>
where
    R::Response: std::fmt::Debug,
{
    let listed = broker().call(0, ApiVersionsRequest::default()).api_keys;
    let listed = listed.iter().find(|api| api.api_key == R::KEY).unwrap();
    let exchange = |version| {
        let answer = format!("{:?}", broker().call(version, request(version)));
        Exchange { frame: encode(version, &request(version)), answer }
    };
    (listed.min_version.max(R::VERSIONS.min)..=listed.max_version).map(exchange).collect()
}

/// A request of each kind, about topic `t` and group `g`, each on a connection that `broker` makes.
pub fn samples(broker: &impl Fn() -> Wire) -> Vec<Vec<Exchange>> {
    macro_rules! one {
        ($module:ident :: $item:ident $(. $with:ident ($value:expr))*) => {
            vec![$module::$item::default()$(.$with($value))*]
        };
    }
    vec![
        in_every_version(broker, |_| ApiVersionsRequest::default()),
        in_every_version(broker, |_| SaslHandshakeRequest::default().with_mechanism(text("PLAIN"))),
        in_every_version(broker, |_| SaslAuthenticateRequest::default()),
        in_every_version(broker, |_| producing("t", batch("a"))),
        in_every_version(broker, |_| fetching("t", &[0, 0], 100)),
        in_every_version(broker, |_| {
            let topics = ["t", "not a name"].map(|name| MetadataRequestTopic::default().with_name(Some(text(name))));
            MetadataRequest::default().with_topics(Some(topics.into()))
        }),
        in_every_version(broker, |_| DescribeAclsRequest::default()),
        in_every_version(broker, |_| DescribeClusterRequest::default()),
        in_every_version(broker, |_| DescribeLogDirsRequest::default().with_topics(None)),
        in_every_version(broker, |version| {
            FindCoordinatorRequest::default().with_coordinator_keys(Vec::from_iter((version > 3).then(|| text("g"))))
        }),
        in_every_version(broker, |_| InitProducerIdRequest::default().with_transactional_id(None)),
        in_every_version(broker, |_| {
            let partitions = one!(list_offsets_request::ListOffsetsPartition);
            ListOffsetsRequest::default().with_topics(one!(
                list_offsets_request::ListOffsetsTopic.with_name(text("t")).with_partitions(partitions)
            ))
        }),
        in_every_version(broker, |_| {
            let partitions = one!(offset_for_leader_epoch_request::OffsetForLeaderPartition);
            OffsetForLeaderEpochRequest::default().with_topics(one!(
                offset_for_leader_epoch_request::OffsetForLeaderTopic.with_topic(text("t")).with_partitions(partitions)
            ))
        }),
        in_every_version(broker, |_| {
            let partitions = one!(delete_records_request::DeleteRecordsPartition);
            DeleteRecordsRequest::default().with_topics(one!(
                delete_records_request::DeleteRecordsTopic.with_name(text("t")).with_partitions(partitions)
            ))
        }),
        in_every_version(broker, |version| {
            super::groups::joining(&format!("g{version}"), "", (version > 4).then_some("static"))
                .with_rebalance_timeout_ms(0)
        }),
        in_every_version(broker, |_| {
            SyncGroupRequest::default().with_assignments(one!(sync_group_request::SyncGroupRequestAssignment))
        }),
        in_every_version(broker, |_| HeartbeatRequest::default()),
        in_every_version(broker, |version| {
            LeaveGroupRequest::default().with_members(if version > 2 {
                one!(leave_group_request::MemberIdentity)
            } else {
                Vec::new()
            })
        }),
        in_every_version(broker, |_| super::groups::committing("g", "", -1, 1)),
        in_every_version(broker, |version| match version {
            ..8 => OffsetFetchRequest::default().with_group_id(text("g")).with_topics((version == 1).then(Vec::new)),
            _ => OffsetFetchRequest::default().with_groups(one!(
                offset_fetch_request::OffsetFetchRequestGroup.with_group_id(text("g")).with_topics(None)
            )),
        }),
        in_every_version(broker, |_| ListGroupsRequest::default()),
        in_every_version(broker, |_| {
            ConsumerGroupHeartbeatRequest::default().with_group_id(text("g")).with_member_epoch(1)
        }),
        in_every_version(broker, |_| ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("g")])),
        in_every_version(broker, |_| Transactor::uninitialised("tx", true).adding("t")),
        in_every_version(broker, |_| AddOffsetsToTxnRequest::default().with_transactional_id(text("tx"))),
        in_every_version(broker, |_| Transactor::uninitialised("tx", true).committing("g", 1)),
        in_every_version(broker, |_| EndTxnRequest::default().with_transactional_id(text("tx"))),
        in_every_version(broker, |_| ListTransactionsRequest::default()),
        in_every_version(broker, |_| DescribeTransactionsRequest::default().with_transactional_ids(vec![text("tx")])),
        in_every_version(broker, |_| {
            DescribeProducersRequest::default().with_topics(one!(
                describe_producers_request::TopicRequest.with_name(text("t")).with_partition_indexes(vec![0])
            ))
        }),
        in_every_version(broker, |_| ListPartitionReassignmentsRequest::default()),
        in_every_version(broker, |_| {
            let partitions = one!(
                alter_partition_reassignments_request::ReassignablePartition.with_replicas(Some(vec![BrokerId(1)]))
            );
            AlterPartitionReassignmentsRequest::default().with_topics(one!(
                alter_partition_reassignments_request::ReassignableTopic
                    .with_name(text("t"))
                    .with_partitions(partitions)
            ))
        }),
        in_every_version(broker, |_| ElectLeadersRequest::default().with_topic_partitions(None)),
        in_every_version(broker, |_| {
            DescribeGroupsRequest::default().with_groups(["g", "g5", "none"].map(text).into())
        }),
        in_every_version(broker, |_| {
            let partitions = one!(offset_delete_request::OffsetDeleteRequestPartition);
            OffsetDeleteRequest::default().with_group_id(text("g")).with_topics(one!(
                offset_delete_request::OffsetDeleteRequestTopic.with_name(text("t")).with_partitions(partitions)
            ))
        }),
        in_every_version(broker, |_| DeleteGroupsRequest::default().with_groups_names(vec![text("g")])),
        in_every_version(broker, |version| super::admin::creating(&format!("new{version}"), 1, 1, &[])),
        in_every_version(broker, |_| {
            CreatePartitionsRequest::default()
                .with_validate_only(true)
                .with_topics(one!(create_partitions_request::CreatePartitionsTopic.with_name(text("t")).with_count(2)))
        }),
        in_every_version(broker, |version| match version {
            ..6 => DeleteTopicsRequest::default().with_topic_names(vec![text(&format!("new{version}"))]),
            _ => DeleteTopicsRequest::default()
                .with_topics(one!(delete_topics_request::DeleteTopicState.with_name(Some(text("new6"))))),
        }),
        in_every_version(broker, |_| super::admin::describing(2, "t")),
        in_every_version(broker, |_| {
            AlterConfigsRequest::default().with_resources(one!(
                alter_configs_request::AlterConfigsResource.with_resource_type(2).with_resource_name(text("t"))
            ))
        }),
        in_every_version(broker, |_| super::admin::altering("t", 0, "segment.ms", "100000")),
    ]
}

#[test]
fn every_advertised_version_of_every_request_is_answered() {
    let broker = Broker::for_kafka("[topics.t]");
    assert_eq!(
        samples(&|| Wire::to(&broker.kafka)).len(),
        Wire::to(&broker.kafka).call(0, ApiVersionsRequest::default()).api_keys.len()
    );
    assert_eq!(broker.offsets("t").len(), 10, "version 13 has no name, and the other ten do");
}

#[test]
fn no_damaged_frame_brings_the_broker_down() {
    let (broker, mut rng) =
        (Broker::for_kafka("auto.create.topics.enable = false\n[topics.t]"), fastrand::Rng::with_seed(5));
    let huge_counts: [&[u8]; 2] = [&[0x7f, 0xff, 0xff, 0xff], &[0xff, 0xff, 0xff, 0xff, 0x0f]];
    for frame in samples(&|| Wire::to(&broker.kafka))
        .iter()
        .flat_map(|versions| [&versions[0].frame, &versions[versions.len() - 1].frame])
    {
        for at in 0..frame.len() {
            let spliced = huge_counts.map(|count| [&frame[..at], count, &frame[at + 1..]].concat());
            let scrambled = [&frame[..at], &[rng.u8(..)], &frame[at + 1..]].concat();
            for damaged in spliced.iter().chain([&scrambled, &frame[..at].to_vec()]) {
                let mut wire = Wire::to(&broker.kafka);
                wire.send_frame(damaged);
                // These two may have become requests to wait.
                if ![ApiKey::Fetch, ApiKey::JoinGroup].map(|key| key as u8).contains(&frame[1]) {
                    wire.0.shutdown(std::net::Shutdown::Write).ok();
                    wire.frame();
                }
            }
        }
    }
    assert_eq!(Wire::to(&broker.kafka).produce("t", batch("z")).error_code, 0);
    assert!(broker.log().contains("its request is malformed") && !broker.log().contains("panicked"));
}

#[test]
fn a_client_that_is_too_new_is_told_in_version_0_what_to_ask_for() {
    let broker = Broker::for_kafka("");
    let (mut wire, mut frame) = (Wire::to(&broker.kafka), encode(4, &ApiVersionsRequest::default()));
    frame[3] = 99;
    wire.send_frame(&frame);
    let answer = wire.receive::<ApiVersionsRequest>(0);
    let range =
        |key| answer.api_keys.iter().find(|api| api.api_key == key).map(|api| (api.min_version, api.max_version));
    assert_eq!(
        (answer.error_code, range(18), range(0), range(ApiKey::WriteTxnMarkers as i16)),
        (35, Some((0, 4)), Some((0, 13)), None)
    );
}

#[test]
fn a_hang_up_is_explained_in_the_log() {
    let broker = Broker::for_kafka("");
    let cases: [(&[u8], &str); 3] = [
        (b"GET / HTTP/1.1\r\n\r\n", "is it speaking TLS or HTTP"),
        (b"\0\0\0\x0a\0\0\0\x02\0\0\0\0\0\0", "version 2 of Produce, which weir does not serve"),
        (b"\0\0\0\x0b\0\x1b\0\x01\0\0\0\0\0\0\0", "WriteTxnMarkers, which weir does not serve"),
    ];
    for (bytes, cause) in cases {
        let mut wire = Wire::to(&broker.kafka);
        wire.0.write_all(bytes).unwrap();
        assert!(wire.frame().is_none());
        broker.logs(cause);
    }
}
