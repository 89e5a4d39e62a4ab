//! Every recipe of the cookbook, through the running broker.

use std::collections::BTreeSet;
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::harness::{Broker, MANUAL, repository};

const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;

/// The start of an hour that lies `ago` back.
fn past(ago: i64) -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 / HOUR * HOUR - ago
}

struct Recipe {
    broker: Broker,
    topic: &'static str,
}

impl Recipe {
    fn text(name: &str) -> String {
        MANUAL.to_owned() + &std::fs::read_to_string(repository().join(format!("config/recipes/{name}.toml"))).unwrap()
    }

    fn serve(topic: &'static str) -> Self {
        Self { broker: Broker::with(&Self::text(topic)), topic }
    }

    /// The offsets that are left once `records` are written and the topic is cleaned.
    #[track_caller]
    fn leaves(&self, records: Value) -> Vec<i64> {
        self.broker.produce(self.topic, records.as_array().unwrap().clone());
        assert_eq!(self.broker.clean(self.topic)["unjudged"], 0);
        self.broker.offsets(self.topic)
    }
}

#[test]
fn the_cookbook_shows_each_recipe_as_its_file_has_it_and_each_has_a_test() {
    let (page, tests) =
        (std::fs::read_to_string(repository().join("docs/cookbook.md")).unwrap(), include_str!("recipes.rs"));
    for entry in repository().join("config/recipes").read_dir().unwrap() {
        let name = entry.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned();
        let policy = Recipe::text(&name).split("\n\n").nth(1).unwrap().to_owned();
        assert!(
            page.contains(&format!("```toml\n{policy}\n```")) && tests.contains(&format!("serve(\"{name}\")")),
            "{name}"
        );
    }
}

#[test]
fn newest_by_version() {
    let recipe = Recipe::serve("newest-by-version");
    let rev = |key: &str, rev: u8| json!({"key": key, "value": {"rev": rev}});
    assert_eq!(
        recipe.leaves(json!([rev("a", 2), rev("a", 1), rev("b", 9), {"key": "b", "value": null}, rev("b", 1)])),
        [0, 4]
    );
}

#[test]
fn newest_by_timestamp() {
    let at = |timestamp: i64| json!({"key": "a", "value": "not json", "timestamp": timestamp});
    assert_eq!(Recipe::serve("newest-by-timestamp").leaves(json!([at(5), at(7), at(6)])), [1]);
}

#[test]
fn first_write_wins() {
    let (recipe, write) = (Recipe::serve("first-write-wins"), json!({"key": "a", "value": 1}));
    assert_eq!(recipe.leaves(json!([write, write, write])), [0]);
    assert_eq!(recipe.leaves(json!([{"key": "a", "value": null}, write, write])), [4]);
}

#[test]
fn key_from_value() {
    let records = json!([{"value": {"order_id": 1}}, {"value": {"order_id": "1"}}, {"value": {"order_id": 2}}, {"key": "2", "value": null}]);
    assert_eq!(Recipe::serve("key-from-value").leaves(records), [1, 3]);
}

#[test]
fn json_keys() {
    let records =
        [r#"{"a": 1, "b": 2}"#, r#"{"b":2,"a":1.0}"#, r#"{"a": 2, "b": 1}"#].map(|key| json!({"key": key, "value": 0}));
    assert_eq!(Recipe::serve("json-keys").leaves(json!(records)), [1, 2]);
}

#[test]
fn soft_deletes() {
    let recipe = Recipe::serve("soft-deletes");
    let records = json!([{"key": "a", "value": {}}, {"key": "a", "value": {"deleted": true}}, {"key": "b", "value": {"deleted": false}}]);
    assert_eq!(recipe.leaves(records), [1, 2]);
    recipe.broker.alter(recipe.topic, json!({"delete.retention.ms": 0}));
    assert_eq!(recipe.leaves(json!([])), [2]);
}

#[test]
fn last_n() {
    assert_eq!(
        Recipe::serve("last-n").leaves(json!(["a", "b", "a", "a", "a"].map(|key| json!({"key": key, "value": 0})))),
        [1, 2, 3, 4]
    );
}

#[test]
fn week_and_newest() {
    let aged = [("a", 30), ("a", 20), ("a", 10), ("b", 8), ("b", 6), ("b", 5), ("b", 0)];
    let records = aged.map(|(key, days)| json!({"key": key, "value": 0, "timestamp": past(days * DAY)}));
    assert_eq!(Recipe::serve("week-and-newest").leaves(json!(records)), [1, 2, 4, 5, 6]);
}

#[test]
fn ttl_from_header() {
    let living = |ttl: &str| json!({"value": 0, "timestamp": past(2 * DAY), "headers": [{"key": "ttl", "value": ttl}]});
    assert_eq!(
        Recipe::serve("ttl-from-header").leaves(json!([living("30d"), living("90m"), {"value": 0, "timestamp": 1}])),
        [0, 2]
    );
}

#[test]
fn hourly_after_a_week() {
    let (old, recent) = (past(9 * DAY), past(DAY));
    let readings = [("a", old + 2), ("a", old + 1), ("a", old + HOUR), ("b", old), ("a", recent), ("a", recent + 1)];
    let records = readings.map(|(key, timestamp)| json!({"key": key, "value": 0, "timestamp": timestamp}));
    assert_eq!(Recipe::serve("hourly-after-a-week").leaves(json!(records)), [0, 2, 3, 4, 5]);
}

#[test]
fn snapshots() {
    let events = [(1, "added"), (2, "added"), (1, "snapshot"), (1, "added"), (1, "snapshot"), (1, "added")];
    let records = events.map(|(aggregate, kind)| json!({"value": {"aggregate": aggregate, "type": kind}}));
    assert_eq!(Recipe::serve("snapshots").leaves(json!(records)), [1, 4, 5]);
}

#[test]
fn delete_consumed() {
    let recipe = Recipe::serve("delete-consumed");
    let commit = |group: &str, offset: i64| {
        recipe.broker.ok(
            &format!("PUT /v1/groups/{group}/offsets"),
            json!({"offsets": [{"topic": recipe.topic, "partition": 0, "offset": offset}]}),
        )
    };
    assert_eq!(recipe.leaves(json!([{"value": 0}])), [0]);
    commit("billing", 1);
    assert_eq!(recipe.leaves(json!([{"value": 1}])), [0, 1]);
    commit("audit", 2);
    assert_eq!(recipe.leaves(json!([])), [1]);
}

#[test]
fn broker_clock() {
    let recipe = Recipe::serve("broker-clock");
    assert_eq!(recipe.leaves(json!([{"value": 0, "timestamp": past(400 * DAY)}])), [0]);
    // The binary's clock cannot be moved, so the week shrinks instead.
    recipe.broker.configure(&Recipe::text(recipe.topic).replace("7d", "0s"));
    recipe.broker.ok("POST /v1/config/reload", Value::Null);
    assert_eq!(recipe.leaves(json!([])), [0; 0]);
}

#[test]
fn erasure() {
    let Recipe { broker, topic } = Recipe::serve("erasure");
    broker.produce(topic, (0..9).map(|n| json!({"value": {"customer": 41 + n % 2}, "partition": n % 3})));
    assert!(broker.weir("erase erasure --subject 42 --wait", "").ok().contains("complete  4 "));
    assert_eq!(broker.weir("consume erasure --exit", "").ok(), "{\"customer\":41}\n".repeat(5));
}

#[test]
fn hold() {
    let recipe = Recipe::serve("hold");
    recipe.broker.weir("hold add hold --subject 42", "").ok();
    assert_eq!(
        recipe.leaves(json!(
            [41, 42, 43].map(|customer| json!({"value": {"customer": customer}, "timestamp": past(31 * DAY)}))
        )),
        [1]
    );
    recipe.broker.weir("hold release hold --subject 42", "").ok();
    assert_eq!(recipe.leaves(json!([])), [0; 0]);
}

#[test]
fn debezium() {
    let events = std::fs::read_to_string(repository().join("tests/debezium/captured/waiting-insert.ndjson")).unwrap();
    let events = Vec::from_iter(events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let recipe = Recipe::serve("debezium");
    assert_eq!(recipe.leaves(json!(events)), [4]);
    assert_eq!(recipe.leaves(json!([events[1]])), [4]);
}

#[test]
fn on_six_partitions_a_null_deletes_its_key_under_every_recipe_that_compacts() {
    for entry in repository().join("config/recipes").read_dir().unwrap() {
        let name = entry.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned();
        let text = Recipe::text(&name).replace("partitions = 3\n", "");
        let broker = Broker::with(&format!("{text}partitions = 6\ndelete.retention.ms = 0\n"));
        for (hour, id) in (0..3).flat_map(|hour| (0..8).map(move |id| (hour, id))) {
            let value = json!({"rev": hour, "order_id": id, "customer": id, "aggregate": id, "type": "added"});
            broker.produce(&name, [json!({"key": id, "value": value, "timestamp": past(9 * DAY - hour * HOUR)})]);
        }
        broker.produce(&name, (1..8).map(|id| json!({"key": id, "value": null, "timestamp": past(8 * DAY)})));
        assert_eq!(broker.clean(&name)["unjudged"], 0, "{name}");

        let left = broker.weir(&format!("consume {name} --exit --json"), "").ok();
        let keys = BTreeSet::from_iter(
            left.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["key"].to_string()),
        );
        assert_eq!(keys.len(), if text.contains("\"compact\"") { 1 } else { 8 }, "{name}: {left}");
    }
}

#[test]
fn on_six_partitions_a_snapshot_reaches_events_that_were_sent_without_keys() {
    let broker = Broker::with(&(Recipe::text("snapshots") + "partitions = 6\n"));
    for kind in ["added", "added", "added", "snapshot"] {
        broker.produce("snapshots", [json!({"value": {"aggregate": 1, "type": kind}})]);
    }
    assert_eq!(broker.clean("snapshots")["records_after"], 1);
}
