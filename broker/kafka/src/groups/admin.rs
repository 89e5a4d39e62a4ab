//! Listing, describing and deleting groups.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, ListGroupsRequest,
    ListGroupsResponse,
};
use kafka_protocol::protocol::StrBytes;
use weir_broker::access::{Need, Right};
use weir_broker::{GroupInfo, GroupState, MemberInfo, quoted};

use crate::call::Call;
use crate::fault::{Fault, Outcome, Result};
use crate::wire::text;

fn type_name(group: &GroupInfo) -> &'static str {
    if group.epoch.is_some() { "consumer" } else { "classic" }
}

pub fn state_name(state: GroupState) -> &'static str {
    match state {
        GroupState::Empty => "Empty",
        GroupState::Joining => "PreparingRebalance",
        GroupState::Syncing => "CompletingRebalance",
        GroupState::Reconciling => "Reconciling",
        GroupState::Stable => "Stable",
    }
}

pub async fn list(call: &Call, request: ListGroupsRequest) -> ListGroupsResponse {
    let passes =
        |filter: &[StrBytes], name: &str| filter.is_empty() || filter.iter().any(|it| it.eq_ignore_ascii_case(name));

    let listed = |(name, group): (String, GroupInfo)| {
        let state = Some(state_name(group.state)).filter(|state| passes(&request.states_filter, state))?;
        let kind = Some(type_name(&group)).filter(|kind| passes(&request.types_filter, kind))?;
        let listed = ListedGroup::default().with_group_id(text(name)).with_protocol_type(text(group.protocol_type));
        Some(listed.with_group_state(text(state)).with_group_type(text(kind)))
    };
    let groups = call
        .check(Need::Somewhere(Right::Read))
        .and_then(|()| call.broker().groups().list_here(&call.caller).map_err(Fault::of_listing));
    let response = ListGroupsResponse::default().with_error_code(groups.code());
    response.with_groups(groups.into_iter().flatten().filter_map(listed).collect())
}

pub async fn describe(call: &Call, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let names: BTreeSet<&str> = request.groups.iter().map(|name| name.as_str()).collect();
    let describe = |(name, found): (&str, Result<Option<GroupInfo>>)| {
        let described = DescribedGroup::default().with_group_id(text(name));
        let Ok(found) = found else { return described.with_error_code(found.code()) };
        match found.filter(|group| group.epoch.is_none()) {
            Some(group) => described
                .with_group_state(text(state_name(group.state)))
                .with_protocol_type(text(group.protocol_type))
                .with_protocol_data(text(group.protocol))
                .with_members(group.members.into_iter().map(describe_member).collect()),
            None if call.version() < 6 => described.with_group_state(text("Dead")),
            None => described
                .with_group_state(text("Dead"))
                .with_error_code(ResponseError::GroupIdNotFound.code())
                .with_error_message(Some(text(format!("Group {name} not found.")))),
        }
    };
    DescribeGroupsResponse::default().with_groups(find(call, &names).map(describe).collect())
}

/// Each of these groups if it exists, or why the caller is not told.
pub fn find<'a>(call: &Call, names: &BTreeSet<&'a str>) -> impl Iterator<Item = (&'a str, Result<Option<GroupInfo>>)> {
    call.broker().groups().describe(&call.caller, names).into_iter().map(|(name, found)| {
        let found = found.map_err(|error| Fault::of_group(error, ResponseError::NonEmptyGroup));
        (name, call.check(Need::Group(name)).and(found))
    })
}

fn describe_member(member: MemberInfo) -> DescribedGroupMember {
    DescribedGroupMember::default()
        .with_member_id(text(member.id))
        .with_group_instance_id(member.instance_id.map(text))
        .with_client_id(text(member.client_id))
        // As Java prints an address that has no name, which tools have come to expect.
        .with_client_host(text(format!("/{}", member.client_host)))
        .with_member_metadata(member.metadata.0.into())
        .with_member_assignment(member.assignment.bytes.0.into())
}

pub async fn delete(call: &Call, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut response = DeleteGroupsResponse::default();
    for name in request.groups_names {
        let deleted = delete_one(call, &name).await;
        let code = deleted.map_err(|error| Fault::of_group(error, ResponseError::NonEmptyGroup)).code();
        response.results.push(DeletableGroupResult::default().with_group_id(name).with_error_code(code));
    }
    response
}

async fn delete_one(call: &Call, name: &str) -> weir_broker::Result<()> {
    let allowed = call.broker().groups().of(name).check_may_delete(&call.caller, name);
    allowed.inspect_err(|refusal| call.gate.note_refusal("rights", call.peer, refusal))?;
    call.caller.audit(format_args!("delete group {}", quoted(name)));
    call.broker().groups().of(name).delete(name).await
}
