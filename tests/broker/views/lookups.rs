//! A key's live records, and a topic's.

use serde_json::{Value, json};

use super::{broker_with, expiring, rev, table};
use crate::harness::{Broker, MANUAL, offsets};

fn found(broker: &Broker, path: &str) -> Vec<i64> {
    offsets(broker.get(path)["records"].as_array().unwrap())
}

#[test]
fn a_lookup_gives_the_top_record_and_sees_each_write_that_was_acknowledged() {
    let broker = broker_with("");
    for revision in 1..20 {
        broker.produce("t", [rev("a/b c", revision), rev("a/b c", revision - 1)]);
        let reply = broker.get("/topics/t/keys/a%2Fb%20c?format=json");
        assert_eq!(
            (&reply["records"][0]["value"]["rev"], &reply["records"][0]["partition"]),
            (&json!(revision), &json!(0))
        );
        if revision % 5 == 0 {
            broker.clean("t");
        }
    }
    broker.produce("t", [rev("-1", 7)]);
    let printed: Value = serde_json::from_str(&broker.weir("get t -1", "").ok()).unwrap();
    assert_eq!(printed, rev("-1", 7)["value"]);
}

#[test]
fn a_key_that_is_unknown_deleted_or_expired_is_not_found() {
    let broker = broker_with("");
    broker.produce(
        "t",
        [rev("deleted", 1), json!({"key": "deleted", "value": null}), rev("old", 1), expiring("old", 2, -1)],
    );
    for key in ["unknown", "deleted", "old"] {
        broker.refuses(&format!("GET /v1/topics/t/keys/{key}"), "", (404, "unknown_key", "no live record"));
    }
    broker.weir("get t old", "").fails_with("unknown_key");
    broker.refuses("GET /v1/topics/none/keys/a", "", (404, "unknown_topic", ""));
    broker.create("log", json!({}));
    broker.refuses("GET /v1/topics/log/keys/a", "", (400, "not_compacted", "weir consume"));
    broker.weir("table log", "").fails_with("not_compacted");
}

#[test]
fn a_lookup_says_so_if_the_policy_failed_on_a_later_record_with_the_key() {
    let broker = broker_with("");
    broker.produce(
        "t",
        [rev("a", 1), json!({"key": "a", "value": "not JSON"}), json!({"key": "b", "value": "not JSON"})],
    );
    let reply = broker.get("/topics/t/keys/a");
    assert_eq!(
        (&reply["records"][0]["offset"], &reply["unjudged"]),
        (&json!(0), &json!([{"partition": 0, "offset": 1}]))
    );
    assert!(broker.weir("get t a", "").err.contains("weir explain t -p 0 --offset 1"));
    broker.refuses("GET /v1/topics/t/keys/b", "", (404, "unknown_key", "weir explain t -p 0 --offset 2"));
    broker.refuses("GET /v1/topics/t/keys/a/b", "", (404, "unknown_route", "percent-encode"));
}

#[test]
fn without_a_policy_the_last_record_wins_in_each_partition_that_has_the_key() {
    let broker = Broker::with(&format!("{MANUAL}topics.t = {{ partitions = 3, cleanup.policy = 'compact' }}"));
    let record = |partition: u32, value: &str| json!({"partition": partition, "key_base64": "/+8=", "value": value});
    broker.produce("t", [record(2, "old"), record(2, "new"), record(0, "other"), json!({"key": "", "value": "empty"})]);
    let reply = broker.get("/topics/t/keys?key_base64=%2F%2B8%3D");
    let records =
        Vec::from_iter(reply["records"].as_array().unwrap().iter().map(|it| (&it["partition"], &it["value"])));
    assert_eq!(json!(records), json!([[0, "other"], [2, "new"]]));
    assert_eq!(broker.weir("get t --base64 /+8=", "").ok(), "other\nnew\n");
    assert_eq!(broker.get("/topics/t/keys?key_base64=")["records"][0]["value"], "empty");
    broker.refuses("GET /v1/topics/t/keys?key_base64=/+8=", "", (400, "invalid_request", "%2B"));
}

#[test]
fn a_derived_key_is_spelt_as_explain_shows_it_and_its_versions_come_top_first() {
    let broker = Broker::with(&format!(
        "{MANUAL}policies.p = {{ key = '[value.shop, value.id]', version = 'value.rev', keep_versions = 3 }}\n\
         topics.t = {{ cleanup.policy = 'compact', weir.policy = 'p' }}"
    ));
    broker.produce("t", [2, 5, 1, 4, 3].map(|rev| json!({"value": {"shop": "north", "id": 7, "rev": rev}})));
    let facts = &broker.get("/topics/t/partitions/0/explain?offset=0")["facts"];
    let key = percent_encoding::utf8_percent_encode(facts["key"].as_str().unwrap(), percent_encoding::NON_ALPHANUMERIC);
    assert_eq!(found(&broker, &format!("/topics/t/keys/{key}")), [1, 3, 4]);
    assert_eq!(offsets(&table(&broker, "t").0), [1, 3, 4]);
}

#[test]
fn a_table_has_the_live_records_of_all_partitions_and_says_where_to_follow_from() {
    let broker = broker_with("partitions = 3");
    let in_partition = |partition: u32, mut record: Value| {
        record["partition"] = partition.into();
        record
    };
    let deleted = json!({"key": "c", "value": null});
    let unjudged = json!({"key": "e", "value": "not JSON"});
    broker.produce("t", [rev("a", 1), rev("a", 2), rev("c", 1), deleted, rev("a", 1)].map(|it| in_partition(0, it)));
    broker.produce("t", [expiring("d", 1, -1), rev("b", 1), unjudged].map(|it| in_partition(2, it)));

    let (records, last) = table(&broker, "t");
    let places = Vec::from_iter(records.iter().map(|it| (&it["key"], &it["partition"], &it["offset"])));
    assert_eq!(json!(places), json!([["a", 0, 1], ["b", 2, 1]]));
    let ends = [(0, 5), (1, 0), (2, 3)].map(|(partition, offset)| json!({"partition": partition, "offset": offset}));
    assert_eq!(last, json!({"next_offsets": ends, "unjudged": 1}));
    assert!(broker.weir("table t", "").err.contains("1 left out as unjudged"));
}

#[test]
fn a_table_that_is_read_while_its_keys_change_has_each_once_and_its_offsets_miss_nothing() {
    const KEYS: u32 = 20_000;
    let broker = broker_with("");
    let write_all = |revision: u32| broker.produce("t", (0..KEYS).map(|key| rev(&key.to_string(), revision)));
    write_all(1);
    std::thread::scope(|scope| {
        scope.spawn(|| (2..6).for_each(|revision| drop(write_all(revision))));
        for _ in 0..3 {
            let (records, last) = table(&broker, "t");
            let end = last["next_offsets"][0]["offset"].as_i64().unwrap();
            assert_eq!(offsets(&records), Vec::from_iter(end - i64::from(KEYS)..end));
        }
    });
}

#[test]
fn json_with_line_breaks_stays_on_its_line_of_a_table() {
    let broker = Broker::with("topics.t.cleanup.policy = 'compact'");
    broker.produce("t", [json!({"key": "a", "value": "{\r\n\"n\": 1}"})]);
    let body = broker.raw("GET /v1/topics/t/table?format=json", &[], b"").into_body().read_to_string().unwrap();
    let lines = Vec::from_iter(body.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!((lines.len(), &lines[0]["value"]), (2, &json!({"n": 1})));
}
