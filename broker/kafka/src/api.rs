//! The requests that weir serves. One table both dispatches and advertises them.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{self, ApiKey, ApiVersionsRequest, ApiVersionsResponse, ProduceRequest};
use kafka_protocol::protocol::{Decodable, Message, VersionRange};
use weir_log::Size;

use crate::call::Call;
use crate::records::admission::Admission;
use crate::records::lane::Lane;
use crate::records::session::SessionSlot;
use crate::wire::{self, Frame, Hangup, Header, Reply, text};
use crate::{acls, cluster, groups, records, replicas, topics, transactions};

/// Clients use KIP-890's transactions and KIP-848's groups by these levels.
const FEATURES: [(&str, i16); 2] = [("group.version", 1), ("transaction.version", 2)];
const FIRST_WITH_FEATURES: i16 = 3;

macro_rules! served {
    ($($key:ident($request:ident) => $answer:path,)*) => {
        const SERVED: &[(ApiKey, &str, VersionRange)] = &[
            (ApiKey::ApiVersions, "ApiVersions", ApiVersionsRequest::VERSIONS),
            (ApiKey::SaslHandshake, "SaslHandshake", messages::SaslHandshakeRequest::VERSIONS),
            (ApiKey::SaslAuthenticate, "SaslAuthenticate", messages::SaslAuthenticateRequest::VERSIONS),
            // Older librdkafka compresses only for a broker that lists version 0, and then sends a later one.
            (ApiKey::Produce, "Produce", VersionRange { min: 0, ..ProduceRequest::VERSIONS }),
            (ApiKey::Fetch, "Fetch", messages::FetchRequest::VERSIONS),
            $((ApiKey::$key, stringify!($key), messages::$request::VERSIONS),)*
        ];

        fn dispatch(call: Call, body: Bytes) -> Result<Reply, Hangup> {
            match call.header.key {
                $(ApiKey::$key => {
                    let request: messages::$request = decode(&call.header, body)?;
                    Ok(async move { call.header.answer(&$answer(&call, request).await) }.boxed())
                })*
                key => Err(Hangup::Unserved(format!("{key:?}"))),
            }
        }
    };
}

served! {
    Metadata(MetadataRequest) => cluster::metadata,
    DescribeCluster(DescribeClusterRequest) => cluster::describe,
    DescribeLogDirs(DescribeLogDirsRequest) => cluster::log_dirs,
    DescribeAcls(DescribeAclsRequest) => acls::describe,
    ListPartitionReassignments(ListPartitionReassignmentsRequest) => replicas::list_moves,
    AlterPartitionReassignments(AlterPartitionReassignmentsRequest) => replicas::alter_moves,
    ElectLeaders(ElectLeadersRequest) => replicas::elect,
    FindCoordinator(FindCoordinatorRequest) => cluster::find_coordinator,
    InitProducerId(InitProducerIdRequest) => transactions::producing::init_producer_id,
    AddPartitionsToTxn(AddPartitionsToTxnRequest) => transactions::producing::add_partitions,
    AddOffsetsToTxn(AddOffsetsToTxnRequest) => transactions::producing::add_offsets,
    TxnOffsetCommit(TxnOffsetCommitRequest) => groups::offsets::commit_in_transaction,
    EndTxn(EndTxnRequest) => transactions::producing::end,
    ListTransactions(ListTransactionsRequest) => transactions::admin::list,
    DescribeTransactions(DescribeTransactionsRequest) => transactions::admin::describe,
    DescribeProducers(DescribeProducersRequest) => transactions::admin::describe_producers,
    ListOffsets(ListOffsetsRequest) => records::offsets::list,
    OffsetForLeaderEpoch(OffsetForLeaderEpochRequest) => records::offsets::for_leader_epoch,
    DeleteRecords(DeleteRecordsRequest) => records::offsets::delete_before,
    JoinGroup(JoinGroupRequest) => groups::members::join,
    SyncGroup(SyncGroupRequest) => groups::members::sync,
    Heartbeat(HeartbeatRequest) => groups::members::heartbeat,
    LeaveGroup(LeaveGroupRequest) => groups::members::leave,
    ConsumerGroupHeartbeat(ConsumerGroupHeartbeatRequest) => groups::consumers::heartbeat,
    ConsumerGroupDescribe(ConsumerGroupDescribeRequest) => groups::consumers::describe,
    OffsetCommit(OffsetCommitRequest) => groups::offsets::commit,
    OffsetFetch(OffsetFetchRequest) => groups::offsets::fetch,
    OffsetDelete(OffsetDeleteRequest) => groups::offsets::delete,
    ListGroups(ListGroupsRequest) => groups::admin::list,
    DescribeGroups(DescribeGroupsRequest) => groups::admin::describe,
    DeleteGroups(DeleteGroupsRequest) => groups::admin::delete,
    CreateTopics(CreateTopicsRequest) => topics::admin::create,
    CreatePartitions(CreatePartitionsRequest) => topics::admin::add_partitions,
    DeleteTopics(DeleteTopicsRequest) => topics::admin::delete,
    DescribeConfigs(DescribeConfigsRequest) => topics::describe_configs::describe,
    AlterConfigs(AlterConfigsRequest) => topics::alter_configs::replace,
    IncrementalAlterConfigs(IncrementalAlterConfigsRequest) => topics::alter_configs::alter,
}

/// Decodes a request. Only a Produce is begun before its reply is awaited.
pub async fn start(call: Call, body: Bytes, lane: &Arc<Lane>, session: &SessionSlot) -> Result<Reply, Hangup> {
    match call.header.key {
        ApiKey::Produce => {
            let size = Size::of(&body);
            let request = decode(&call.header, body)?;
            // Before the next request is read, so that batches stay in order.
            let admission = Admission::of(&call, &request, &lane.turned_back).await;
            Ok(lane.send(call, request, admission, size).await)
        }
        ApiKey::Fetch => {
            let request = decode(&call.header, body)?;
            let session = session.clone();
            Ok(async move { call.header.answer_fetch(records::fetch::fetch(&call, request, &session).await) }.boxed())
        }
        _ => dispatch(call, body),
    }
}

pub fn decode<T: Message + Decodable>(header: &Header, mut body: Bytes) -> Result<T, Hangup> {
    if !(T::VERSIONS.min..=highest(header.key, T::VERSIONS.max)).contains(&header.version) {
        return Err(Hangup::Unserved(format!("version {} of {:?}", header.version, header.key)));
    }
    wire::decode(&mut body, header.version)
}

/// The highest version that is served, given the highest that the codec has.
fn highest(key: ApiKey, known: i16) -> i16 {
    // Its later versions are for Kafka's brokers to send each other.
    if key == ApiKey::AddPartitionsToTxn { 3 } else { known }
}

pub fn name(key: ApiKey) -> &'static str {
    SERVED.iter().find(|(served, ..)| *served == key).map_or("", |(_, name, _)| name)
}

/// Answers ApiVersions.
pub fn versions(mut header: Header, body: Bytes) -> Result<Frame, Hangup> {
    // Every client can read version 0, and asks again in one that is listed there.
    if header.version > ApiVersionsRequest::VERSIONS.max {
        header.version = 0;
        return header.answer(&listing(0).with_error_code(ResponseError::UnsupportedVersion.code()));
    }
    decode::<ApiVersionsRequest>(&header, body).and_then(|_| header.answer(&listing(header.version)))
}

fn listing(version: i16) -> ApiVersionsResponse {
    let entry = |&(key, _, VersionRange { min, max }): &(ApiKey, &str, VersionRange)| {
        ApiVersion::default().with_api_key(key as i16).with_min_version(min).with_max_version(highest(key, max))
    };
    let supported = |(name, level)| {
        SupportedFeatureKey::default().with_name(text(name)).with_min_version(1).with_max_version(level)
    };
    let finalized = |(name, level)| {
        FinalizedFeatureKey::default().with_name(text(name)).with_min_version_level(level).with_max_version_level(level)
    };
    let listing = ApiVersionsResponse::default().with_api_keys(SERVED.iter().map(entry).collect());
    if version < FIRST_WITH_FEATURES {
        return listing;
    }
    listing
        .with_supported_features(FEATURES.map(supported).into())
        .with_finalized_features(FEATURES.map(finalized).into())
        .with_finalized_features_epoch(1)
}
