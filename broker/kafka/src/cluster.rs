//! Where things are: brokers, partitions, coordinators and data folders.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeClusterResponse, DescribeLogDirsRequest, DescribeLogDirsResponse,
    FindCoordinatorRequest, FindCoordinatorResponse, MetadataRequest, MetadataResponse, TopicName,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;
use weir_broker::access::{Need, Right};
use weir_broker::settings::Advertised;
use weir_broker::{ErrorKind, NodeId, Topic, TopicChange, quoted};
use weir_log::Size;

use crate::call::{Call, NONE, id_of};
use crate::fault::{Fault, Outcome, Result};
use crate::wire::text;

/// The most topics that one Metadata request creates. The client asks again for the rest.
const MOST_CREATED: usize = 100;

pub async fn metadata(call: &Call, request: MetadataRequest) -> MetadataResponse {
    let may_create = request.allow_auto_topic_creation && call.broker().settings().creates_topics;
    let topics = match request.topics.filter(|topics| call.version() > 0 || !topics.is_empty()) {
        None => {
            let seen =
                call.broker().topics().list().into_iter().filter(|topic| call.caller.may(Need::Describe(topic.name())));
            seen.map(|topic| describe_topic(call, &topic)).collect()
        }
        Some(asked) => {
            let asked = asked.into_iter().map(|topic| (topic.name.unwrap_or_default(), topic.topic_id));
            describe_topics(call, asked.collect(), may_create).await
        }
    };
    let broker = |(node, Advertised { host, port }): (NodeId, Advertised)| {
        MetadataResponseBroker::default().with_node_id(id(node)).with_host(text(host)).with_port(port.into())
    };
    // Clients send changes to the controller, and any broker can make them.
    MetadataResponse::default()
        .with_brokers(call.brokers().into_iter().map(broker).collect())
        .with_cluster_id(Some(text(call.broker().cluster_id())))
        .with_controller_id(id(call.broker().cluster().node()))
        .with_topics(topics)
}

async fn describe_topics(
    call: &Call,
    asked: BTreeSet<(TopicName, Uuid)>,
    may_create: bool,
) -> Vec<MetadataResponseTopic> {
    let mut described = Vec::new();
    let mut seen = BTreeSet::new();
    let mut created = 0;
    for (name, id) in asked {
        let mut topic = call.topic(&name, id, None);
        if topic.is_err()
            && id.is_nil()
            && may_create
            && created < MOST_CREATED
            && call.caller.may(Need::Topic(Right::Admin, &name))
        {
            topic = create(call, &name).await;
            created += usize::from(topic.is_ok());
        }
        match &topic {
            Ok(topic) => described.extend(seen.insert(id_of(topic)).then(|| describe_topic(call, topic))),
            Err(_) => {
                let unknown = MetadataResponseTopic::default().with_name(Some(name)).with_topic_id(id);
                described.push(unknown.with_error_code(topic.code()));
            }
        }
    }
    described
}

async fn create(call: &Call, name: &str) -> Result<Arc<Topic>> {
    call.caller.audit(format_args!("create topic {} by naming it", quoted(name)));
    match call.broker().admin().create(name, TopicChange::default()).await {
        Err(error) if error.kind() == ErrorKind::TopicExists => call.topic(name, Uuid::nil(), None),
        Err(error) if matches!(error.kind(), ErrorKind::Log | ErrorKind::Unreachable | ErrorKind::InDoubt) => {
            tracing::error!("cannot create topic {name}: {error}");
            Err(Fault::new(ResponseError::LeaderNotAvailable, error))
        }
        created => Ok(created?),
    }
}

fn id(node: NodeId) -> BrokerId {
    BrokerId(node.0)
}

fn describe_topic(call: &Call, topic: &Topic) -> MetadataResponseTopic {
    let brokers = call.brokers();
    let describe = |index: u32| {
        let placement = topic.placement(index);
        let leader = placement.leading().filter(|node| brokers.contains_key(node));
        let replicas = placement.holders();
        let is_offline =
            |node: &&NodeId| !brokers.contains_key(node) || leader.is_none() && placement.in_sync.is_empty();
        MetadataResponsePartition::default()
            .with_partition_index(index as i32)
            .with_error_code(leader.map_or(ResponseError::LeaderNotAvailable.code(), |_| 0))
            .with_leader_id(leader.map_or(BrokerId(NONE.into()), id))
            .with_leader_epoch(placement.epoch.0)
            .with_offline_replicas(replicas.iter().filter(is_offline).copied().map(id).collect())
            .with_isr_nodes(placement.in_sync.iter().copied().map(id).collect())
            .with_replica_nodes(replicas.into_iter().map(id).collect())
    };
    MetadataResponseTopic::default()
        .with_name(Some(text(topic.name())))
        .with_topic_id(id_of(topic))
        .with_partitions((0..topic.partition_count() as u32).map(describe).collect())
}

pub async fn describe(call: &Call, request: DescribeClusterRequest) -> DescribeClusterResponse {
    const BROKERS: i8 = 1;
    if let refused @ Err(_) = call.check(Need::Any) {
        return DescribeClusterResponse::default()
            .with_error_code(refused.code())
            .with_error_message(refused.message());
    }
    if request.endpoint_type != BROKERS {
        return DescribeClusterResponse::default()
            .with_error_code(ResponseError::MismatchedEndpointType.code())
            .with_error_message(Some(text("weir has no controllers; use --bootstrap-server")));
    }
    let broker = |(node, Advertised { host, port }): (NodeId, Advertised)| {
        DescribeClusterBroker::default().with_broker_id(id(node)).with_host(text(host)).with_port(port.into())
    };
    DescribeClusterResponse::default()
        .with_cluster_id(text(call.broker().cluster_id()))
        .with_controller_id(id(call.broker().cluster().node()))
        .with_brokers(call.brokers().into_iter().map(broker).collect())
}

pub async fn find_coordinator(call: &Call, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    const GROUP: i8 = 0;
    const TRANSACTION: i8 = 1;
    let find = |key: StrBytes| {
        let found = match request.key_type {
            GROUP => call.check(Need::Group(&key)).and_then(|()| coordinator(call, &key)),
            TRANSACTION => call.check(Need::TransactionalId(&key)).and_then(|()| coordinator(call, &key)),
            _ => Err(Fault::invalid_request("weir has no share groups; use a consumer group")),
        };
        let coordinator = Coordinator::default().with_error_code(found.code()).with_error_message(found.message());
        let nowhere = (BrokerId(NONE.into()), StrBytes::new(), NONE.into());
        let (node, host, port) = found.map_or(nowhere, |(node, at)| (id(node), text(at.host), at.port.into()));
        coordinator.with_key(key).with_node_id(node).with_host(host).with_port(port)
    };
    if call.version() < 4 {
        let Coordinator { error_code, error_message, node_id, host, port, .. } = find(request.key);
        let response = FindCoordinatorResponse::default().with_error_code(error_code).with_error_message(error_message);
        return response.with_node_id(node_id).with_host(host).with_port(port);
    }
    FindCoordinatorResponse::default().with_coordinators(request.coordinator_keys.into_iter().map(find).collect())
}

fn coordinator(call: &Call, name: &str) -> Result<(NodeId, Advertised)> {
    let broker = call.broker();
    let code = ResponseError::CoordinatorNotAvailable;
    let coordinator = broker.groups().of(name);
    let node = coordinator.node().unwrap_or(broker.cluster().node());
    if node == broker.cluster().node() {
        coordinator.check_is_served().map_err(|error| Fault::new(code, error))?;
    }
    call.brokers().remove_entry(&node).ok_or_else(|| Fault::new(code, format!("broker {node} has no listen.kafka")))
}

pub async fn log_dirs(call: &Call, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    if let refused @ Err(_) = call.check(Need::Broker) {
        return DescribeLogDirsResponse::default().with_error_code(refused.code());
    }
    let asked: Option<BTreeSet<(&str, i32)>> = request.topics.as_ref().map(|topics| {
        topics.iter().flat_map(|it| it.partitions.iter().map(|&index| (it.topic.as_str(), index))).collect()
    });
    let mut dirs: BTreeMap<PathBuf, BTreeMap<String, Vec<DescribeLogDirsPartition>>> =
        call.broker().settings().dirs.iter().map(|dir| (dir.clone(), BTreeMap::new())).collect();
    for topic in call.broker().topics().list() {
        for partition in topic.open_partitions() {
            let index = partition.index() as i32;
            if asked.as_ref().is_some_and(|asked| !asked.contains(&(topic.name(), index))) {
                continue;
            }
            let size: Size =
                partition.segments(topic.settings().cleaner.retention).await.iter().map(|it| it.segment.size).sum();
            let entry =
                DescribeLogDirsPartition::default().with_partition_index(index).with_partition_size(size.0 as i64);
            let dir = dirs.entry(partition.path().parent().map(PathBuf::from).unwrap_or_default()).or_default();
            dir.entry(topic.name().into()).or_default().push(entry);
        }
    }
    let result = |(dir, topics): (PathBuf, BTreeMap<String, Vec<DescribeLogDirsPartition>>)| {
        let topic =
            |(name, partitions)| DescribeLogDirsTopic::default().with_name(text(name)).with_partitions(partitions);
        let dir = std::path::absolute(&dir).unwrap_or(dir);
        DescribeLogDirsResult::default()
            .with_log_dir(text(dir.to_string_lossy()))
            .with_topics(topics.into_iter().map(topic).collect())
    };
    DescribeLogDirsResponse::default().with_results(dirs.into_iter().map(result).collect())
}
