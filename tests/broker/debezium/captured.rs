//! What real connectors wrote, from `tests/debezium/captured`. In each file, the events in order give the table.

use serde_json::{Value, json};

use super::{Table, payload, table_of};
use crate::harness::{Broker, MANUAL, repository};

const FILES: [&str; 4] = ["flattened", "mysql-compressed", "open-transaction", "waiting-insert"];

fn events(file: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(repository().join(format!("tests/debezium/captured/{file}.ndjson"))).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The same event, with other fields in its `source` and with `v` in its row.
fn edited(event: &Value, source: Value, v: &str) -> Value {
    let mut value = payload(&event["value"]);
    value["source"].as_object_mut().unwrap().extend(source.as_object().unwrap().clone());
    value["after"]["v"] = v.into();
    json!({"key": event["key"], "value": value.to_string()})
}

struct Topics {
    broker: Broker,
    count: usize,
}

impl Topics {
    fn new(config: &str) -> Self {
        Self { broker: Broker::with(&format!("{MANUAL}[policies.rows]\nplugin = 'debezium'\n{config}")), count: 0 }
    }

    fn create(&mut self, tombstone_retention: &str) -> String {
        self.count += 1;
        let topic = format!("rows-{}", self.count);
        let config =
            json!({"cleanup.policy": "compact", "weir.policy": "rows", "delete.retention.ms": tombstone_retention});
        self.broker.create(&topic, config);
        topic
    }

    /// The table that a new topic gives, if each of `parts` is written and then cleaned.
    fn cleaned(&mut self, parts: &[&[Value]]) -> Table {
        let topic = self.create("0");
        for part in parts.iter().filter(|part| !part.is_empty()) {
            self.broker.produce(&topic, part.to_vec());
            assert_eq!(self.broker.clean(&topic)["unjudged"], 0);
        }
        table_of(&self.broker.read(&topic))
    }
}

#[test]
fn a_pass_at_any_point_leaves_the_databases_table() {
    let mut topics = Topics::new("");
    let rows = |table: Table| Vec::from_iter(table.into_values().map(|row| row["v"].clone()));
    let expected: [&[&str]; 4] = [&["two"], &["bulk", "bulk", "LIVE"], &["new"], &["second: LIVE ROW"]];
    for (file, expected) in FILES.into_iter().zip(expected) {
        let events = events(file);
        for point in 0..events.len() {
            assert_eq!(rows(topics.cleaned(&[&events[..point], &events[point..]])), expected, "{file} at {point}");
        }
    }
}

#[test]
fn a_replay_from_any_point_that_catches_up_leaves_the_databases_table() {
    let mut topics = Topics::new("");
    for events in FILES.map(events) {
        for from in 0..events.len() {
            let mut parts = vec![&events[..]];
            parts.extend(events[from..].chunks(1));
            assert_eq!(topics.cleaned(&parts), table_of(&events), "from {from} of {}", events[0]);
        }
    }
}

#[test]
fn a_replay_that_is_under_way_undoes_no_newer_change() {
    let mut topics = Topics::new("");
    let postgres = events("waiting-insert");
    assert_eq!(topics.cleaned(&[&postgres, &postgres[1..3]]), table_of(&postgres));
    // An update, after the delete that followed it in the same transaction.
    assert_eq!(topics.cleaned(&[&[&postgres[..3], &postgres[1..2]].concat()]), Table::new());

    let old = events("mysql-compressed").remove(3);
    let later = payload(&old["value"])["source"]["ts_us"].as_i64().unwrap() + 1;
    let gtid = "81f03837-03d2-11f2-a091-02fc00000001:9";
    let new = edited(&old, json!({"gtid": gtid, "pos": 3000, "ts_us": later}), "new");
    assert_eq!(topics.cleaned(&[&[old.clone(), new, old]])[&1]["v"], "new");
}

#[test]
fn where_a_position_starts_over_or_a_clock_goes_back_the_later_record_wins() {
    let mut topics = Topics::new("");
    let mysql = events("mysql-compressed").remove(3);
    let postgres = events("waiting-insert").remove(1);
    let time = |event: &Value, shift: i64| payload(&event["value"])["source"]["ts_us"].as_i64().unwrap() + shift;
    let same_server = |number: u8| format!("81f03837-03d2-11f2-a091-02fc00000001:{number}");
    let other_server = "9e1c2a44-03d2-11f2-a091-02fc00000002:1";
    for (first, source) in [
        (&mysql, json!({"gtid": other_server, "server_id": 2, "pos": 4, "ts_us": time(&mysql, -5_000_000)})),
        (&mysql, json!({"gtid": same_server(1), "pos": 4, "ts_us": time(&mysql, 1)})),
        (&mysql, json!({"gtid": same_server(1), "pos": 4})),
        (&mysql, json!({"gtid": same_server(9), "ts_us": time(&mysql, -5_000_000)})),
        (&mysql, json!({"gtid": null, "pos": 4, "ts_us": time(&mysql, -5_000_000)})),
        (&postgres, json!({"sequence": r#"["100","120"]"#, "lsn": 120, "ts_us": time(&postgres, 1)})),
        (&postgres, json!({"sequence": r#"[null,"120"]"#, "lsn": 120})),
        (&postgres, json!({"sequence": r#"["22580000","120"]"#, "ts_us": time(&postgres, -5_000_000)})),
    ] {
        let second = edited(first, source.clone(), "later");
        assert_eq!(topics.cleaned(&[&[first.clone(), second]])[&1]["v"], "later", "{source}");
    }
}

#[test]
fn the_null_after_a_delete_stays_for_a_sink_that_lags() {
    let mut topics = Topics::new("");
    let topic = topics.create("1d");
    topics.broker.produce(&topic, events("waiting-insert")[..4].to_vec());
    for _ in 0..2 {
        topics.broker.clean(&topic);
        assert_eq!(topics.broker.offsets(&topic), [3]);
    }
}

#[test]
fn records_that_are_not_changes_are_compacted_as_in_kafka() {
    let mut topics = Topics::new("config = { subject = '/customer' }");
    let topic = topics.create("0");
    let heartbeat = |time: u8| json!({"key": {"serverName": "shop"}, "value": {"ts_ms": time}});
    let transaction = |status: &str| json!({"key": {"id": "733"}, "value": {"status": status, "id": "733"}});
    let flattened = json!({"key": {"id": 1}, "value": {"id": 1, "payload": null}});
    topics.broker.produce(&topic, [heartbeat(1), transaction("BEGIN"), heartbeat(2), transaction("END"), flattened]);
    assert_eq!(topics.broker.clean(&topic)["unjudged"], 0);
    assert_eq!(topics.broker.offsets(&topic), [2, 3, 4]);
}

#[test]
fn a_pointer_into_the_row_gives_a_subject_that_can_be_erased() {
    let mut topics = Topics::new("config = { subject = '/id' }");
    for (file, id) in FILES.into_iter().zip([1, 3, 6, 1]) {
        let topic = topics.create("1d");
        let mut events = events(file);
        topics.broker.produce(&topic, events.clone());
        assert_eq!(
            topics.broker.ok(&format!("POST /v1/topics/{topic}/clean"), json!({"dry_run": true}))["warnings"],
            json!([])
        );
        topics.broker.weir(&format!("erase {topic} --subject {id} --wait"), "").ok();

        events.retain(|event| super::id_of(event) != id);
        let values = |records: &[Value]| Vec::from_iter(records.iter().map(|record| record["value"].clone()));
        assert_eq!(values(&topics.broker.read(&topic)), values(&events), "{file}");
    }
}
