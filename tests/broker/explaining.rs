//! Seeing before deleting, and finding out afterwards.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Broker, MANUAL};

const SETTINGS: &str = r#"
[policies.rows]
version = "value.rev"
tombstone = "has(value.gone)"
keep_until = "value.?hold.optMap(time, timestamp_ms(time))"
expire_at = "value.?end.optMap(time, timestamp_ms(time))"
[policies.two]
keep_versions = 2
[topics.t]
cleanup.policy = "compact"
weir.policy = "rows"
"#;

const PAST: i64 = 1_000_000_000_000;
const FAR: i64 = 4_000_000_000_000;

fn records() -> Vec<Value> {
    let rows = [
        ("a", json!({"rev": 2, "end": FAR})),
        ("a", json!({"rev": 1, "note": "secret"})),
        ("b", json!({"rev": 1, "hold": FAR})),
        ("b", json!({"rev": 2, "end": PAST})),
        ("c", json!("secret, and not JSON")),
        ("d", json!({"rev": 1, "gone": true})),
    ];
    rows.into_iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
}

fn broker() -> Broker {
    let broker = Broker::with(&format!("{MANUAL}{SETTINGS}"));
    broker.produce("t", records());
    broker
}

#[test]
fn explain_says_why_a_record_stays_and_until_when_or_which_run_removed_it() {
    let mut broker = broker();
    let explain = |broker: &Broker, offset: i64| broker.get(&format!("/topics/t/partitions/0/explain?offset={offset}"));
    let brief = |broker: &Broker, offset: i64| {
        json!(["fate", "reason", "until", "run"].map(|field| explain(broker, offset)[field].take()))
    };
    let expected = json!([
        ["live", null, FAR, null],
        ["dead", "superseded", null, null],
        ["held", "superseded", FAR, null],
        ["pinned", "expired", null, null],
        ["unjudged", null, null, null],
    ]);
    assert_eq!(json!([0, 1, 2, 3, 4].map(|offset| brief(&broker, offset))), expected);
    assert_eq!(
        (&explain(&broker, 0)["facts"]["key"], &explain(&broker, 0)["facts"]["version"]),
        (&json!("a"), &json!(2))
    );
    assert!(explain(&broker, 4)["message"].as_str().unwrap().contains("version: the value is not JSON"));
    broker.refuses(
        "GET /v1/topics/t/partitions/0/explain?offset=6",
        "",
        (400, "offset_out_of_range", "has not been written"),
    );

    let mut report = broker.clean("t");
    broker.stop(Signal::KILL);
    broker.start();
    broker.clean("t");
    assert_eq!(brief(&broker, 1), json!(["removed", "superseded", null, 1]));
    assert!(
        broker
            .weir("explain t -p 0 --offset 1", "")
            .ok()
            .starts_with("removed: run 1 removed it because other records")
    );

    let runs = broker.get("/topics/t/runs")["runs"].take();
    report
        .as_object_mut()
        .unwrap()
        .retain(|field, _| !["warnings", "basis", "needs_approval", "keys", "split_keys"].contains(&field.as_str()));
    assert!(report.as_object().unwrap().iter().all(|(field, figure)| runs[1][field] == *figure), "{runs}");
    assert_eq!(
        (&runs[0]["id"], &runs[1]["trigger"], &runs[1]["policy"]),
        (&json!(2), &json!("request"), &json!("rows"))
    );
    assert!(broker.weir("explain t", "").ok().contains("1 superseded"));
    assert!(!std::fs::read_to_string(broker.path("data/t-0/weir-runs")).unwrap().contains("secret"));

    let spent_at = explain(&broker, 5)["until"].as_i64().unwrap() - 86_400_000;
    assert!((runs[1]["started_at"].as_i64()..=runs[1]["finished_at"].as_i64()).contains(&Some(spent_at)));
}

#[test]
fn explain_knows_of_segments_that_retention_dropped_unread() {
    let broker = Broker::with(&format!("{MANUAL}topics.t.retention.bytes = 0"));
    broker.produce_keys("t", "ab");
    assert_eq!(broker.get("/topics/t/partitions/0/explain?offset=1")["fate"], "dead");
    broker.clean("t");
    let explanation = broker.get("/topics/t/partitions/0/explain?offset=1");
    assert_eq!((&explanation["fate"], &explanation["reason"]), (&json!("removed"), &json!("retention")));
}

#[test]
fn a_dry_run_shows_another_policy_beside_the_current_with_samples_and_errors() {
    let broker = broker();
    let words = |arguments: &str| Vec::from_iter(broker.weir(arguments, "").ok().split_whitespace()).join(" ");
    assert!(words("clean t --dry-run --policy two").starts_with("CURRENT two records 1 of 6 0 of 6 size"));
    let own = words("clean t --dry-run");
    assert!(
        own.contains(r#"superseded 0 1 a {"note":"secret","rev":1}"#)
            && own.contains("the first at offset 4: version:"),
        "{own}"
    );
    assert_eq!((broker.offsets("t").len(), broker.get("/topics/t/runs")), (6, json!({"runs": []})));
}

#[test]
fn policy_test_gives_the_same_fates_for_a_file_and_for_a_folder_that_it_leaves_alone() {
    let mut broker = broker();
    std::fs::write(
        broker.path("records.ndjson"),
        format!("\u{feff}{}\r\n", broker.weir("consume t -e --json --stored", "").ok().replace('\n', "\r\n")),
    )
    .unwrap();
    broker.stop(Signal::TERM);
    let files = broker.files("t", "");

    let fates = |input: &str, more: &str| {
        let lines = broker.weir(&format!("policy test {input} -c weir.toml --topic t --json{more}"), "").ok();
        Vec::from_iter(
            lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["fate"].as_str().unwrap().to_owned()),
        )
        .join(" ")
    };
    for input in ["records.ndjson", "data/t-0"] {
        assert_eq!(fates(input, ""), "live dead held pinned unjudged live");
        assert_eq!(
            fates(input, " --now 2100-01-01T00:00:00Z --set delete.retention.ms=0"),
            "dead dead dead dead unjudged dead"
        );
    }
    assert_eq!(broker.files("t", ""), files);

    std::fs::write(broker.path("values.ndjson"), "{\"id\": 1}\n\n{\"id\": 1}\n").unwrap();
    let test = r#"policy test values.ndjson --plugin json-fields --plugin-config {"key":"/id"}"#;
    broker
        .weir(test, "")
        .fails_with("values.ndjson: line 1: it has no `value`; if each line is just a value, add --values");
    let table = "OFFSET  FATE      REASON      FACTS\n0       dead      superseded  key=\"1\"\n1       live      -           key=\"1\"\n\n1 dead, 1 live\n";
    assert_eq!(broker.weir(&format!("{test} --values"), "").ok(), table);
    broker.weir("policy test values.ndjson -c weir.toml", "").fails_with("it has: rows, two");
}

/// Each segment's counts by fate, which must be those that `explain` gives one by one.
fn census(broker: &Broker, topic: &str) -> Value {
    let (offsets, mut all) =
        (broker.offsets(topic), json!({"live": 0, "dead": 0, "held": 0, "pinned": 0, "unjudged": 0}));
    let none = all.clone();
    for segment in
        broker.get(&format!("/topics/{topic}/partitions/0/segments?fates=true"))["segments"].as_array().unwrap()
    {
        let (range, mut counts) = (segment["base_offset"].as_i64()..segment["next_offset"].as_i64(), none.clone());
        for offset in offsets.iter().filter(|&&offset| range.contains(&Some(offset))) {
            let explained = broker.get(&format!("/topics/{topic}/partitions/0/explain?offset={offset}"));
            for count in [&mut counts, &mut all].map(|counts| &mut counts[explained["fate"].as_str().unwrap()]) {
                *count = json!(count.as_u64().unwrap() + 1);
            }
        }
        assert_eq!(segment["fates"], counts, "{segment}");
    }
    all
}

#[test]
fn segments_count_their_records_by_the_fates_that_explain_gives() {
    let policy =
        "[policies.p]\nversion = 'value.rev'\nsubject = 'key'\nexpire_at = 'has(value.old) ? timestamp : null'\n";
    let broker = Broker::with(&format!("{MANUAL}{policy}"));
    broker.create("t", json!({"cleanup.policy": "compact", "weir.policy": "p", "segment.bytes": 1024}));
    broker.ok("PUT /v1/topics/t/holds/h", Value::Null);
    let record = |key: &str, rev: u32| json!({"key": key, "value": {"rev": rev, "padding": "-".repeat(200)}});
    for rev in 0..5 {
        broker.produce("t", [record("a", rev), record("h", rev), json!({"key": "u", "value": "not JSON"})]);
    }
    broker.produce("t", [json!({"key": "p", "value": {"rev": 2, "old": true}}), record("p", 1)]);
    let before = contents_of_logs(&broker);
    assert!(before.len() > 2);
    assert_eq!(census(&broker, "t"), json!({"live": 2, "dead": 5, "held": 4, "pinned": 1, "unjudged": 5}));
    assert_eq!(contents_of_logs(&broker), before);
    assert_eq!(broker.segments("t")[0].get("fates"), None);

    broker.create("aged", json!({"retention.ms": "1d", "segment.bytes": 1024}));
    for timestamp in [json!(1), json!(1), Value::Null] {
        broker.produce("aged", [json!({"value": "-".repeat(700), "timestamp": timestamp})]);
    }
    assert_eq!(census(&broker, "aged"), json!({"live": 1, "dead": 2, "held": 0, "pinned": 0, "unjudged": 0}));
}

fn contents_of_logs(broker: &Broker) -> Vec<Vec<u8>> {
    broker.files("t", ".log").iter().map(|path| std::fs::read(path).unwrap()).collect()
}

#[test]
fn a_keys_versions_are_listed_from_all_partitions_and_say_how_many_are_left_out() {
    let broker = Broker::with(&format!(
        "{MANUAL}policies.p = {{ key = 'value.id', version = 'value.rev' }}\n\
         [topics.t]\npartitions = 2\ncleanup.policy = 'compact'\nweir.policy = 'p'"
    ));
    let record =
        |partition: u8, id: &str, rev: u8| json!({"key": "a", "partition": partition, "value": {"id": id, "rev": rev}});
    broker.produce(
        "t",
        [record(0, "a", 2), record(0, "b", 1), record(0, "a", 1), json!({"key": "a", "partition": 0, "value": "?"})],
    );
    broker.produce("t", (0..150).map(|rev| record(1, "a", rev)));

    let found = broker.get("/topics/t/versions?key_base64=YQ%3D%3D");
    let versions = found["versions"].as_array().unwrap();
    let first = Vec::from_iter(versions[..5].iter().map(|it| json!([it["partition"], it["offset"], it["fate"]])));
    assert_eq!(
        json!(first),
        json!([[0, 3, "unjudged"], [0, 2, "dead"], [0, 0, "live"], [1, 149, "live"], [1, 148, "dead"]])
    );
    assert_eq!((&found["total"], versions.len()), (&json!(153), 103));
}

#[test]
fn a_dry_run_under_other_settings_changes_nothing_and_approves_nothing() {
    let broker = Broker::with(&format!("{MANUAL}[topics.t]"));
    broker.produce_keys("t", "aab");
    let before = broker.get("/topics/t");
    let preview =
        broker.ok("POST /v1/topics/t/clean", json!({"dry_run": true, "config": {"cleanup.policy": "compact"}}));
    assert_eq!(preview["removed"]["superseded"], 1);
    assert_eq!(broker.get("/topics/t"), before);

    broker.refuses("POST /v1/topics/t/clean", json!({"basis": preview["basis"]}), (409, "interrupted", ""));
    broker.refuses(
        "POST /v1/topics/t/clean",
        json!({"config": {"retention.ms": 1}}),
        (400, "invalid_request", "dry run"),
    );
    assert_eq!(broker.clean("t")["records_after"], 3);
}
