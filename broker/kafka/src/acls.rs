//! The rights in the configuration file, as Kafka's ACLs.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};
use weir_broker::access::{Grant, Need, Right};

use crate::call::Call;
use crate::fault::{Fault, Outcome, Result};
use crate::wire::text;

/// In a filter, of any of the kinds below.
const ANY: i8 = 1;

mod resource {
    pub const TOPIC: i8 = 2;
    pub const GROUP: i8 = 3;
    pub const CLUSTER: i8 = 4;
    pub const TRANSACTIONAL_ID: i8 = 5;
}

mod pattern {
    /// In a filter, all that apply to its name.
    pub const MATCH: i8 = 2;
    pub const LITERAL: i8 = 3;
    pub const PREFIXED: i8 = 4;
}

mod operation {
    pub const ALL: i8 = 2;
    pub const READ: i8 = 3;
    pub const WRITE: i8 = 4;
}

const ALLOW: i8 = 3;
const WILDCARD: &str = "*";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Resource {
    kind: i8,
    name: String,
    pattern: i8,
}

impl Resource {
    /// The resource, and the operation on it. A pattern that Kafka cannot express is a literal name, which grants nothing.
    fn of(grant: Grant, text: &str) -> (Self, i8) {
        let (kind, operation) = match grant {
            Grant::Topics(Right::Read) => (resource::TOPIC, operation::READ),
            Grant::Topics(Right::Write) => (resource::TOPIC, operation::WRITE),
            Grant::Topics(Right::Admin) => (resource::TOPIC, operation::ALL),
            Grant::Groups => (resource::GROUP, operation::READ),
            Grant::TransactionalIds => (resource::TRANSACTIONAL_ID, operation::WRITE),
            Grant::Broker => (resource::CLUSTER, operation::ALL),
        };
        let (name, pattern) = match text.strip_suffix(WILDCARD) {
            _ if kind == resource::CLUSTER => ("kafka-cluster", pattern::LITERAL),
            Some(prefix) if !prefix.is_empty() && !prefix.contains(['*', '?']) => (prefix, pattern::PREFIXED),
            _ => (text, pattern::LITERAL),
        };
        (Self { kind, name: name.into(), pattern }, operation)
    }

    fn passes(&self, filter: &DescribeAclsRequest) -> bool {
        let has_name = |name: &str| match (filter.pattern_type_filter, self.pattern) {
            (pattern::MATCH, pattern::PREFIXED) => name.starts_with(&self.name),
            (pattern::MATCH, _) => self.name == name || self.name == WILDCARD,
            _ => self.name == name,
        };
        [ANY, self.kind].contains(&filter.resource_type_filter)
            && [ANY, pattern::MATCH, self.pattern].contains(&filter.pattern_type_filter)
            && filter.resource_name_filter.as_deref().is_none_or(has_name)
    }
}

pub async fn describe(call: &Call, filter: DescribeAclsRequest) -> DescribeAclsResponse {
    let found = find(call, &filter);
    let acl = |(principal, operation): (String, i8)| {
        let acl = AclDescription::default().with_principal(text(principal)).with_host(text(WILDCARD));
        acl.with_operation(operation).with_permission_type(ALLOW)
    };
    let resource = |(Resource { kind, name, pattern }, acls): (Resource, BTreeSet<(String, i8)>)| {
        let resource = DescribeAclsResource::default().with_resource_type(kind).with_resource_name(text(name));
        resource.with_pattern_type(pattern).with_acls(acls.into_iter().map(acl).collect())
    };
    let response = DescribeAclsResponse::default().with_error_code(found.code()).with_error_message(found.message());
    response.with_resources(found.into_iter().flatten().map(resource).collect())
}

/// Each resource, with its principals and their operations.
fn find(call: &Call, filter: &DescribeAclsRequest) -> Result<BTreeMap<Resource, BTreeSet<(String, i8)>>> {
    call.check(Need::Broker)?;
    let settings = call.broker().settings();
    // As a Kafka without an authorizer answers, which tells MirrorMaker that there is nothing to copy.
    if settings.users.is_empty() {
        return Err(Fault::new(ResponseError::SecurityDisabled, "this broker has no users, so anyone may do anything"));
    }
    let allows = [ANY, ALLOW].contains(&filter.permission_type);
    let may_have_any = allows && filter.host_filter.as_deref().is_none_or(|host| host == WILDCARD);
    let mut found: BTreeMap<Resource, BTreeSet<(String, i8)>> = BTreeMap::new();
    for (name, user) in settings.users.iter().filter(|_| may_have_any) {
        let principal = format!("User:{name}");
        let is_wanted = filter.principal_filter.as_deref().is_none_or(|wanted| wanted == principal);
        for (resource, operation) in user.grants().iter().map(|(grant, text)| Resource::of(*grant, text)) {
            if is_wanted && resource.passes(filter) && [ANY, operation].contains(&filter.operation) {
                found.entry(resource).or_default().insert((principal.clone(), operation));
            }
        }
    }
    Ok(found)
}
