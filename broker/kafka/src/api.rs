//! The requests that weir serves. One table both dispatches and advertises them.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{self, ApiKey, ApiVersionsRequest, ApiVersionsResponse, ProduceRequest};
use kafka_protocol::protocol::{Decodable, Message, VersionRange};
use weir_log::Size;

use crate::call::Call;
use crate::records::lane::Lane;
use crate::wire::{self, Frame, Hangup, Header};
use crate::{cluster, groups, records, topics};

/// The frame that answers a request, which is empty if it gets no answer.
pub type Reply = BoxFuture<'static, Result<Frame, Hangup>>;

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
    DescribeAcls(DescribeAclsRequest) => cluster::acls,
    FindCoordinator(FindCoordinatorRequest) => cluster::find_coordinator,
    InitProducerId(InitProducerIdRequest) => records::produce::init_producer_id,
    ListOffsets(ListOffsetsRequest) => records::offsets::list,
    OffsetForLeaderEpoch(OffsetForLeaderEpochRequest) => records::offsets::for_leader_epoch,
    DeleteRecords(DeleteRecordsRequest) => records::offsets::delete_before,
    JoinGroup(JoinGroupRequest) => groups::members::join,
    SyncGroup(SyncGroupRequest) => groups::members::sync,
    Heartbeat(HeartbeatRequest) => groups::members::heartbeat,
    LeaveGroup(LeaveGroupRequest) => groups::members::leave,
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
pub async fn start(call: Call, body: Bytes, lane: &Arc<Lane>) -> Result<Reply, Hangup> {
    match call.header.key {
        ApiKey::Produce => {
            let (size, request) = (Size::of(&body), decode(&call.header, body)?);
            Ok(lane.send(call, request, size).await)
        }
        ApiKey::Fetch => {
            let request = decode(&call.header, body)?;
            Ok(async move { call.header.answer_fetch(records::fetch::fetch(&call, request).await) }.boxed())
        }
        _ => dispatch(call, body),
    }
}

pub fn decode<T: Message + Decodable>(header: &Header, mut body: Bytes) -> Result<T, Hangup> {
    if !(T::VERSIONS.min..=T::VERSIONS.max).contains(&header.version) {
        return Err(Hangup::Unserved(format!("version {} of {:?}", header.version, header.key)));
    }
    wire::decode(&mut body, header.version)
}

pub fn name(key: ApiKey) -> &'static str {
    SERVED.iter().find(|(served, ..)| *served == key).map_or("", |(_, name, _)| name)
}

/// Answers ApiVersions.
pub fn versions(mut header: Header, body: Bytes) -> Result<Frame, Hangup> {
    // Every client can read version 0, and asks again in one that is listed there.
    if header.version > ApiVersionsRequest::VERSIONS.max {
        header.version = 0;
        return header.answer(&listing().with_error_code(ResponseError::UnsupportedVersion.code()));
    }
    decode::<ApiVersionsRequest>(&header, body).and_then(|_| header.answer(&listing()))
}

fn listing() -> ApiVersionsResponse {
    let entry = |&(key, _, VersionRange { min, max }): &(ApiKey, &str, VersionRange)| {
        ApiVersion::default().with_api_key(key as i16).with_min_version(min).with_max_version(max)
    };
    ApiVersionsResponse::default().with_api_keys(SERVED.iter().map(entry).collect())
}
