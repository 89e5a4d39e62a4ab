//! What an operator's tools see.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Broker, EAGER, eventually, repository};
use crate::kafka::wire::{Wire, batch};

const TOPIC: &str = "[topics.t]\ncleanup.policy = 'compact'\nweir.policy = 'p'\n";

#[test]
fn metrics_follow_what_is_done_and_go_with_their_topic() {
    let broker = Broker::for_kafka("policies.p.key = 'value.id'\nlog.cleaner.enable = false");
    broker.create("t", json!({"cleanup.policy": "compact", "weir.policy": "p"}));
    broker.produce("t", [json!({"id": 1}), json!({"id": 1}), json!({"id": 1})].map(|value| json!({"value": value})));
    Wire::to(&broker.kafka).produce("t", batch("x"));
    broker.ok("PUT /v1/groups/a%22b%5C/offsets", json!({"offsets": [{"topic": "t", "partition": 0, "offset": 1}]}));
    broker.ok("POST /v1/topics/t/clean", json!({"dry_run": true}));
    broker.clean("t");
    broker.refuses("GET /v1/topics/none", "", (404, "unknown_topic", ""));

    for (series, value) in [
        (r#"weir_records_in_total{topic="t"}"#, 4.0),
        (r#"weir_removed_records_total{reason="superseded",topic="t"}"#, 2.0),
        (r#"weir_cleaner_passes_total{topic="t"}"#, 1.0),
        (r#"weir_partition_records{partition="0",topic="t"}"#, 2.0),
        (r#"weir_partition_bytes{partition="0",topic="t"}"#, broker.state("t")["bytes"].as_f64().unwrap()),
        (r#"weir_group_lag{group="a\"b\\",partition="0",topic="t"}"#, 2.0),
        (r#"weir_request_duration_seconds_count{protocol="kafka",request="Produce"}"#, 1.0),
        (r#"weir_request_duration_seconds_count{protocol="http",request="POST /v1/topics/{topic}/clean"}"#, 2.0),
        (r#"weir_http_errors_total{status="404"}"#, 1.0),
        ("weir_sync_duration_seconds_count", 3.0),
    ] {
        assert_eq!(broker.metric(series), Some(value), "{series}");
    }
    broker.read("t");
    for series in [
        "bytes_in_total{",
        "bytes_out_total{",
        r#"policy_errors_total{policy="p","#,
        r#"policy_seconds_total{policy="p","#,
    ] {
        assert!(broker.metric(&format!(r#"weir_{series}topic="t"}}"#)) > Some(0.0), "{series}");
    }

    broker.raw("GET /metrics", &[("origin", "null")], b"");

    check_names(&broker, |name| !name.starts_with("weir_cluster_"));

    broker.ok("DELETE /v1/topics/t", Value::Null);
    assert_eq!(broker.metric(r#"weir_records_in_total{topic="t"}"#), None);
}

/// The manual has every metric of the broker's, and the alerts and the dashboard use no others of those that are `expected` of it.
pub fn check_names(broker: &Broker, expected: fn(&&str) -> bool) {
    let text = broker.raw("GET /metrics", &[], b"").into_body().read_to_string().unwrap();
    let names = Vec::from_iter(text.lines().filter_map(|line| line.split_once("# TYPE ")?.1.split(' ').next()));
    let manual = std::fs::read_to_string(repository().join("docs/operations.md")).unwrap();
    let alerts = ["config/alerts.yml", "config/grafana.json"].map(crate::docs::page).concat();
    assert_eq!(names.iter().find(|name| !manual.contains(&format!("`{name}`"))), None);
    let used = alerts.split(|it: char| !it.is_ascii_lowercase() && it != '_').filter(|word| word.starts_with("weir_"));
    assert_eq!(used.filter(expected).find(|word| !names.contains(&word.trim_end_matches("_bucket"))), None);
}

#[test]
fn waiting_overdue_and_blocked_partitions_show_until_they_are_seen_to() {
    let settings = |policy: &str| format!("{EAGER}policies.p = {{ {policy} }}\n{TOPIC}max.compaction.lag.ms = 500");
    let broker = Broker::with(&settings("keep_versions = '9'"));
    let shows = |state: &str, value: f64| {
        eventually(state, || {
            broker.metric(&format!(r#"weir_partition_{state}{{partition="0",topic="t"}}"#)) == Some(value)
        });
    };
    broker.produce_keys("t", "a");
    broker.reconfigure(&settings("keep_versions = '1'"));
    broker.produce_keys("t", "a");
    shows("waiting", 1.0);
    shows("overdue", 1.0);
    broker.clean("t");
    shows("waiting", 0.0);
    shows("overdue", 0.0);

    broker.produce_keys("t", "b");
    std::fs::write(&broker.files("t", ".log")[0], "").unwrap();
    broker.raw("GET /v1/topics/t/partitions/0/records", &[], b"");
    broker.raw("POST /v1/topics/t/clean", &[], b"");
    shows("blocked", 1.0);
}

#[test]
fn in_json_every_line_of_the_log_parses_and_the_last_error_too() {
    let mut broker = Broker::new("");
    broker.launcher = r#"exec "$@" --log-format json"#;
    broker.start();
    broker.raw("PUT /v1/topics/new%0Aline%1B", &[], b"");
    let refusal = broker.weir("serve -c weir.toml --log-format json", "").err;
    broker.stop(Signal::TERM);
    broker.logs("stopped");
    let lines =
        Vec::from_iter((broker.log() + &refusal).lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(
        lines.iter().any(|line| line["target"] == "audit" && line["user"] == "(anonymous)" && line["peer"].is_string())
    );
    assert!(
        lines.last().is_some_and(|last| last["level"] == "ERROR" && last["message"].to_string().contains("in use"))
    );
}

#[test]
fn a_copy_of_stopped_folders_is_a_backup_with_topics_orders_and_groups() {
    let mut broker = Broker::with(&format!("policies.p.subject = 'key'\n{TOPIC}"));
    broker.produce_keys("t", "ab");
    broker.ok("PUT /v1/topics/t/holds/a", Value::Null);
    broker.ok("PUT /v1/groups/g/offsets", json!({"offsets": [{"topic": "t", "partition": 0, "offset": 1}]}));
    let state = |broker: &Broker| (broker.read("t"), broker.get("/topics/t/holds"), broker.get("/groups"));
    let before = state(&broker);
    broker.stop(Signal::TERM);

    let mut restored = Broker::new("");
    let copy = ["data", "weir.toml"].map(|name| broker.path(name));
    assert!(std::process::Command::new("cp").arg("-r").args(copy).arg(restored.path("")).status().unwrap().success());
    restored.weir("verify -c weir.toml", "").ok();
    restored.start();
    assert_eq!(state(&restored), before);
}
