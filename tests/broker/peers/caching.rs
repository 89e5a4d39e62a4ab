//! Real consumers that keep a table of a topic under a policy.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Running, java};
use crate::harness::{Broker, eventually};
use crate::kafka::wire::now;
use crate::views::SESSIONS;

#[test]
#[ignore = "needs the Java peers"]
fn java_a_ktable_ends_with_the_policys_table_and_hears_of_each_expiry() {
    let broker = Broker::for_kafka(&format!(
        "log.cleaner.backoff.ms = 200\n{SESSIONS}[topics.t]\npartitions = 2\ncleanup.policy = 'compact'\n\
         weir.policy = 'sessions'\nweir.markers = 'expired'\nsegment.bytes = '4KiB'\nmin.cleanable.dirty.ratio = 0"
    ));
    let start =
        |name: &str| Running::start(java(&format!("Cache {} t {} {name}", broker.kafka, broker.path(name).display())));
    let mut early = start("early");
    // Each key's top revision, and its value unless that will expire.
    let mut model: BTreeMap<String, (u32, Value)> = BTreeMap::new();
    let mut write = |key: String, rev: u32, until: Option<i64>| {
        let value = until.map_or(json!({"rev": rev}), |until| json!({"rev": rev, "until": until}));
        broker.produce("t", [json!({"key": key, "value": value})]);
        if model.get(&key).is_none_or(|(top, _)| rev >= *top) {
            model.insert(key, (rev, value));
        }
    };
    (0..4).for_each(|key| write(format!("first{key}"), 1, None));
    eventually("it is running", || early.said("change first").len() == 4);

    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..600 {
        let until = rng.bool().then(|| now() + rng.i64(300..3000));
        write(format!("key{}", rng.u8(..60)), round / 20 + rng.u32(..8), until);
    }
    let (expiring, lasting): (BTreeMap<_, _>, BTreeMap<_, _>) =
        model.into_iter().partition(|(_, it)| it.1["until"].is_i64());
    let expected = Vec::from_iter(lasting.iter().map(|(key, (_, value))| format!("{key} {value}")));
    let has_caught_up = |cache: &Running| {
        let last_is = |key: &str, start: &str| {
            cache.said(&format!("change {key} ")).last().is_some_and(|it| it.starts_with(start))
        };
        expiring.keys().all(|key| last_is(key, "null "))
            && lasting.iter().all(|(key, it)| last_is(key, &it.1.to_string()))
    };
    eventually("it has heard of all", || has_caught_up(&early));

    let delay = |(key, (_, value)): (&String, &(u32, Value))| {
        let heard: i64 = early.said(&format!("change {key} null ")).pop().unwrap().parse().unwrap();
        heard - value["until"].as_i64().unwrap()
    };
    let delays = Vec::from_iter(expiring.iter().map(delay));
    println!("{} markers came up to {:?} ms after their expiry", delays.len(), delays.iter().max());
    assert!(delays.len() > 10 && delays.iter().all(|&delay| delay >= 0), "{delays:?}");

    let mut late = start("late");
    eventually("a later one has read all", || has_caught_up(&late));
    for cache in [&mut early, &mut late] {
        cache.finish();
        eventually("it has printed its rows", || !cache.said("end").is_empty());
        let mut rows = cache.said("row ");
        rows.sort();
        assert_eq!(rows, expected);
    }
}
