//! Every route and request, tried by those who may not use it.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{ApiKey, DescribeAclsRequest, ListTransactionsRequest, MetadataRequest};
use serde_json::json;

use super::{HASH, SECRET, bearer, guarded, settings};
use crate::harness::Broker;
use crate::importing::contents;
use crate::kafka::frames::samples;
use crate::kafka::groups::committing;
use crate::kafka::transactor::Transactor;
use crate::kafka::wire::{Wire, batch, text};

/// These ask for a right on each topic that their body or their receipt names.
const ACROSS_TOPICS: [&str; 7] = [
    "GET /v1/erasures",
    "POST /v1/erasures",
    "GET /v1/erasures/{id}",
    "POST /v1/holds",
    "POST /v1/holds/release",
    "POST /v1/subject/erasures",
    "POST /v1/subject/records",
];

/// These hold no data.
const OPEN: [&str; 5] = ["GET /", "GET /console/{*file}", "GET /openapi.json", "GET /healthz", "GET /readyz"];

fn filled(route: &str) -> String {
    let names = [("topic", "t"), ("partition", "0"), ("subject", "s"), ("id", "1"), ("name", "p"), ("group", "g")];
    names
        .iter()
        .fold(route.replace("{*file}", "main.js"), |route, (name, value)| route.replace(&format!("{{{name}}}"), value))
}

/// The routes that do not answer `login` with `status`.
fn not_refused(broker: &mut Broker, login: Option<String>, status: u16) -> Vec<&'static str> {
    let is_without_rights = login == bearer("nobody");
    broker.login = login;
    // tests/broker/schemas has the rights within the registry.
    let is_decided_here = |route: &&str| status == 401 || is_without_rights || !route.contains("/registry");
    let passes = |route: &&str| broker.raw(&filled(route), &[], b"").status() != status;
    weir_http::routes()
        .into_iter()
        .filter(is_decided_here)
        .filter(passes)
        .filter(|route| !OPEN.contains(route))
        .collect()
}

fn wire_of(broker: &Broker, user: &str) -> Wire {
    let mut wire = Wire::to(&broker.kafka);
    assert_eq!(wire.log_in(user, SECRET), 0);
    wire
}

#[test]
fn every_route_that_has_data_is_refused_without_a_login_or_without_rights() {
    let mut broker = guarded();
    broker.produce_keys("t", "a");
    let before = contents(&broker.path("data/t-0"));
    for login in [
        None,
        Some("Bearer root:guess".into()),
        bearer("stranger"),
        Some(format!("Bearer {SECRET}")),
        Some("Basic ???".into()),
    ] {
        assert_eq!(not_refused(&mut broker, login, 401), [""; 0]);
    }
    assert_eq!(not_refused(&mut broker, bearer("nobody"), 403), ["GET /v1/user"]);
    let rights = json!({"name": "nobody", "read": [], "write": [], "admin": [], "broker": false, "metrics": false});
    assert_eq!(broker.get("/user"), rights);
    assert_eq!(
        not_refused(&mut broker, bearer("prometheus"), 403),
        ["GET /metrics", "GET /v1/user", "GET /v1/cluster"]
    );
    assert_eq!(
        not_refused(&mut broker, bearer("neighbour"), 403),
        [&["GET /v1/user", "GET /v1/topics"], &ACROSS_TOPICS[..], &["GET /v1/transactions", "GET /v1/groups"]].concat()
    );
    assert_eq!(broker.get("/topics")["topics"], json!([]));
    assert!(contents(&broker.path("data/t-0")).iter().map(|it| &it.2).eq(before.iter().map(|it| &it.2)));

    broker.login = None;
    assert_eq!(OPEN.map(|route| broker.raw(&filled(route), &[], b"").status().as_u16()), [200; 5]);
    assert!(broker.raw("GET /metrics", &[], b"").headers().contains_key("www-authenticate"));
}

#[test]
fn each_right_opens_its_own_routes_and_no_others() {
    let mut broker = guarded();
    let looking = ["GET /v1/user", "GET /v1/topics", "GET /v1/topics/{topic}"];
    assert_eq!(
        not_refused(&mut broker, bearer("writer"), 403),
        [&looking[..], &["POST /v1/topics/{topic}/records", "GET /v1/transactions"]].concat()
    );
    let read = not_refused(&mut broker, bearer("reader"), 403);
    let changes = Vec::from_iter(read.iter().filter(|route| !route.starts_with("GET")));
    assert_eq!((read.len(), changes), (18, vec![&"POST /v1/subject/records", &"PUT /v1/groups/{group}/offsets"]));
    assert!(read.iter().all(|route| ["holds", "erasures", "polic", "plugin"].iter().all(|part| !route.contains(part))));

    let owned = not_refused(&mut broker, bearer("owner"), 403);
    let is_topics = |route: &&str| {
        ["/v1/user", "/v1/topics", "/v1/transactions", "/v1/groups"].iter().any(|part| route.contains(part))
            || ACROSS_TOPICS.contains(route)
    };
    assert_eq!(owned, Vec::from_iter(weir_http::routes().into_iter().filter(is_topics)));
    let own = weir_http::routes().into_iter().filter(|route| !route.contains("/registry"));
    assert_eq!(not_refused(&mut broker, bearer("root"), 403).len(), own.count() - OPEN.len());
}

#[test]
fn a_group_is_seen_and_moved_only_in_the_topics_that_one_may_read() {
    let mut broker = guarded();
    broker.create("u", json!({}));
    let offsets = |topics: &[&str]| json!({"offsets": Vec::from_iter(topics.iter().map(|it| json!({"topic": it, "partition": 0, "offset": 1})))});
    broker.ok("PUT /v1/groups/g/offsets", offsets(&["t", "u"]));
    broker.login = bearer("owner");
    assert_eq!(broker.get("/groups/g/offsets"), offsets(&["t"]));
    broker.refuses("PUT /v1/groups/g/offsets", offsets(&["t", "u"]), (403, "forbidden", r#"read on topic "u""#));
    broker.refuses("DELETE /v1/groups/g", "", (403, "forbidden", r#"admin on topic "u""#));
}

#[test]
fn a_commit_that_lets_a_policy_delete_takes_a_stated_right_to_the_group() {
    let billing = format!("[users.billing]\nsecret = '{}'\nread = ['t']\ngroups = ['billing']\n", *HASH);
    let mut broker = Broker::for_kafka(&(settings() + &billing));
    broker.login = bearer("root");
    broker.ok("PUT /v1/policies/once-read", json!({"plugin": "consumed", "config": {"groups": ["billing"]}}));
    broker.alter("t", json!({"cleanup.policy": "delete", "retention.ms": -1, "weir.policy": "once-read"}));
    broker.produce_keys("t", "a");

    let commit = |user: &str, group: &str| {
        let answer = wire_of(&broker, user).call(8, committing(group, "", -1, 1));
        answer.topics[0].partitions[0].error_code
    };
    assert_eq!(commit("reader", "billing"), ResponseError::GroupAuthorizationFailed.code());
    assert_eq!(broker.get("/groups")["groups"], json!([]));
    assert_eq!(commit("reader", "their-own"), 0);
    assert_eq!(commit("billing", "billing"), 0);
    assert_eq!(commit("owner", "billing"), 0);

    let offsets = json!({"offsets": [{"topic": "t", "partition": 0, "offset": 1}]});
    broker.login = bearer("reader");
    broker.refuses("PUT /v1/groups/billing/offsets", &offsets, (403, "forbidden", r#"groups = ["billing"]"#));
    broker.login = bearer("billing");
    broker.ok("PUT /v1/groups/billing/offsets", offsets);
}

#[test]
fn every_kafka_request_is_refused_without_a_login_or_without_rights() {
    let broker = guarded();
    broker.produce("t", [json!({"value": "private"})]);
    broker.ok("PUT /v1/groups/g/offsets", json!({"offsets": [{"topic": "t", "partition": 0, "offset": 777}]}));
    let state = || [broker.get("/topics"), broker.get("/groups")];
    let (before, mut tried) = (state(), BTreeSet::new());

    for versions in samples(&|| wire_of(&broker, "nobody")) {
        let key = ApiKey::try_from(i16::from(versions[0].frame[1])).unwrap();
        tried.insert(key as i16);
        if [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate].contains(&key) {
            continue;
        }
        // A few of the oldest versions have no room for an error.
        let newest = &versions.last().unwrap().answer;
        let is_refused = [29, 30, 31, 53].iter().any(|code| newest.contains(&format!("error_code: {code}")));
        assert!(is_refused || key == ApiKey::ListTransactions, "{key:?}: {newest}");
        assert!(!newest.contains("error_code: 0, error_message: None, configs"), "{key:?}: {newest}");
        for exchange in versions {
            assert!(
                ["private", "777", "t-0", "/data"].iter().all(|it| !exchange
                    .answer
                    .replace(&broker.kafka[10..], "")
                    .contains(it)
                    || key == ApiKey::Metadata),
                "{}",
                exchange.answer
            );
            let mut stranger = Wire::to(&broker.kafka);
            stranger.send_frame(&exchange.frame);
            assert!(stranger.frame().is_none(), "{key:?} was answered before a login");
        }
    }
    let served = Wire::to(&broker.kafka).call(0, kafka_protocol::messages::ApiVersionsRequest::default()).api_keys;
    assert_eq!(tried, served.iter().map(|api| api.api_key).collect());

    // Rights on other topics and groups, and the wrong right on this one, are no better.
    samples(&|| wire_of(&broker, "neighbour"));
    assert_eq!(wire_of(&broker, "reader").produce("t", batch("a")).error_code, 29);
    assert_eq!(wire_of(&broker, "writer").fetch("t", 0, 100).error_code, 29);
    let naming = |name| {
        MetadataRequest::default().with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(text(name)))]))
    };
    assert_eq!(
        wire_of(&broker, "writer").call(12, naming("t2")).topics[0].error_code,
        3,
        "only an admin creates a topic"
    );
    assert!(wire_of(&broker, "neighbour").call(12, MetadataRequest::default().with_topics(None)).topics.is_empty());
    assert_eq!(state(), before);
}

#[test]
fn each_act_of_an_admin_is_logged_with_their_name_and_no_secret_or_erased_subject_is() {
    let mut broker = guarded();
    let erasure = json!({"subject": "someone-forgotten"}).to_string();
    let is_act = |route: &&str| !route.starts_with("GET") && !route.ends_with("records") && !route.ends_with("offsets");
    let acts = Vec::from_iter(
        weir_http::routes()
            .into_iter()
            .filter(is_act)
            .filter(|route| !route.contains("/registry") && !route.contains("/v1/subject/")),
    );
    let count = |broker: &Broker| {
        broker.log().lines().filter(|it| it.contains("asks to") && it.contains(r#"user="root""#)).count()
    };
    for (done, route) in (1..).zip(&acts) {
        let body = if *route == "POST /v1/erasures" {
            r#"{"subject": "someone-forgotten", "topics": ["*"]}"#
        } else if route.starts_with("POST /v1/holds") {
            r#"{"subject": "someone-held", "topics": ["*"]}"#
        } else if route.ends_with("erasures") {
            &erasure
        } else if route.starts_with("PUT /v1/pol") {
            r#"{"key": "key"}"#
        } else if route.ends_with("write-off") {
            r#"{"broker": 1}"#
        } else {
            ""
        };
        broker.raw(&filled(route), &[], body.as_bytes());
        crate::harness::eventually(route, || count(&broker) == done);
    }
    samples(&|| wire_of(&broker, "root"));
    for act in [
        r#"create topic "new2""#,
        r#"alter topic "t" with ["segment.ms" = "100000"]"#,
        "delete the records of t-0",
        r#"delete topic "new6""#,
        r#"delete the offsets of group "g""#,
    ] {
        broker.logs(act);
    }

    broker.login = Some(format!("Bearer {SECRET}:root"));
    let refusal = broker.send("GET /v1/topics", "", b"").1.to_string();
    broker.logs("refused a login as an unknown user");
    for secret in ["sesame", "scram:", "someone-forgotten"] {
        assert!(!broker.log().contains(secret) && !refusal.contains(secret), "{secret}");
    }
}

#[test]
fn a_reload_takes_rights_and_logins_from_connections_that_are_open() {
    let mut broker = guarded();
    let (mut writer, mut owner) = (wire_of(&broker, "writer"), wire_of(&broker, "owner"));
    broker.login = bearer("reader");
    let stream = broker.raw("GET /v1/topics/t/partitions/0/records", &[("accept", "text/event-stream")], b"");
    broker.login = bearer("root");
    assert_eq!(writer.produce("t", batch("a")).error_code, 0);

    broker.reconfigure(
        &settings().replace("read = ['t']", "").replace("write = ['t*']", "").replace("users.owner", "users.heir"),
    );
    assert_eq!(writer.produce("t", batch("b")).error_code, 29);
    owner.send(12, &MetadataRequest::default());
    assert!(owner.frame().is_none());
    broker.produce_keys("t", "c");
    let events = Vec::from_iter(BufReader::new(stream.into_body().into_reader()).lines().map(Result::unwrap)).concat();
    assert!(events.contains("forbidden") && !events.contains(r#""key":"c""#), "{events}");
}

#[test]
fn a_transactional_id_takes_a_right_which_is_listed_among_the_acls() {
    let broker = guarded();
    broker.reconfigure(&settings().replace("write = ['t*']", "write = ['t*']\ntransactions = ['pay-*']"));
    let mut writer = wire_of(&broker, "writer");
    let mut allowed = Transactor::new(&mut writer, "pay-1", true);
    assert_eq!(Transactor::uninitialised("other", true).init(&mut writer, 60_000), 53);
    assert_eq!(allowed.send(&mut writer, "t", batch("a")).0, 0);

    let mut owner = wire_of(&broker, "owner");
    assert_eq!([allowed.send(&mut owner, "t", batch("a")).0, allowed.end(&mut owner, false)], [53; 2]);
    let listed = |wire: &mut Wire| wire.call(0, ListTransactionsRequest::default()).transaction_states.len();
    assert_eq!([listed(&mut owner), listed(&mut writer)], [0, 1]);
    assert_eq!((allowed.end(&mut writer, true), broker.offsets("t")), (0, vec![0]));

    let any = DescribeAclsRequest::default().with_resource_type_filter(1).with_pattern_type_filter(1).with_operation(1);
    let any = any.with_permission_type(1).with_resource_name_filter(None).with_host_filter(None);
    let acls = wire_of(&broker, "root").call(3, any.with_principal_filter(Some(text("User:writer")))).resources;
    let acls =
        acls.iter().map(|it| (it.resource_type, it.resource_name.as_str(), it.pattern_type, it.acls[0].operation));
    assert_eq!(Vec::from_iter(acls), [(2, "t", 4, 4), (5, "pay-", 4, 4)]);
}
