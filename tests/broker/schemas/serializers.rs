//! Real serializers write orders out of order and change their schema, while the cleaner runs.

use std::collections::BTreeMap;

use super::*;
use crate::harness::{EAGER, run};
use crate::peers::{java_of, python};

const KEYS: i64 = 30;
const CUSTOMERS: [i64; 3] = [41, 42, 43];

fn broker_with(key_format: &str) -> Broker {
    Broker::for_kafka(&format!(
        "{EAGER}
        [policies.newest]
        key_format = '{key_format}'
        value_format = 'registry'
        version = 'value.rev'
        subject = 'value.customer.id'"
    ))
}

fn customer_of(key: i64) -> i64 {
    CUSTOMERS[key as usize % CUSTOMERS.len()]
}

/// The highest revision of an even key is written with the first schema, and that of an odd key with the second.
fn orders(version: i64) -> String {
    let mut orders = Vec::new();
    for key in 0..KEYS {
        let highest = if (key + version) % 2 == 1 { 100 } else { 50 };
        let value = |rev: i64| json!({"rev": rev, "customer": {"id": customer_of(key)}});
        orders.extend(
            [highest, 10 + version, 20 + version]
                .map(|rev| format!("{}\n", json!({"key": format!("order-{key}"), "value": value(rev)}))),
        );
    }
    fastrand::Rng::with_seed(version as u64).shuffle(&mut orders);
    orders.concat()
}

/// Has `produce` write both versions of the schema, erases customer 42, and checks what `consume` then prints.
fn check(broker: &Broker, topic: &str, produce: impl Fn(i64, String), consume: impl Fn() -> String) {
    let config = json!({"cleanup.policy": "compact", "weir.policy": "newest", "max.compaction.lag.ms": 50});
    broker.create(topic, config);
    for version in [1, 2] {
        produce(version, orders(version));
    }
    assert_eq!(get(broker, &format!("/subjects/{topic}-value/versions")), json!([1, 2]), "{topic}");
    assert_ne!(broker.state(topic)["cleaner"]["state"], "waiting");
    broker.weir(&format!("erase {topic} --subject 42 --wait"), "").ok();
    assert_eq!(broker.clean(topic)["unjudged"], 0);

    let mut table = BTreeMap::new();
    for order in consume().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let key = order["key"].as_str().unwrap().to_owned();
        if !order["value"].is_null() {
            assert_eq!(table.insert(key, order["value"]["rev"].as_i64().unwrap()), None, "{topic}");
        }
    }
    let expected = (0..KEYS).filter(|&key| customer_of(key) != 42).map(|key| (format!("order-{key}"), 100));
    assert_eq!(table, expected.collect(), "{topic}");
}

#[test]
#[ignore = "needs confluent-kafka"]
fn python_confluents_three_serializers_are_compacted_and_erased_across_a_schema_change() {
    let broker = broker_with("registry");
    for (format, place) in [("avro", ""), ("protobuf", ""), ("json", ""), ("protobuf", "header")] {
        let topic = format!("{format}{place}");
        let client = |action: &str, version: i64, input: String| {
            let arguments = format!("{action} {} {} {format} {topic} {version} {place}", broker.kafka, url_of(&broker));
            run(python("with_serializers.py").args(arguments.split_whitespace()).env("no_proxy", "*"), input).ok()
        };
        check(
            &broker,
            &topic,
            |version, orders| drop(client("produce", version, orders)),
            || client("consume", 2, String::new()),
        );
    }
}

#[test]
#[ignore = "needs Apicurio's serializers"]
fn serde_apicurios_serializers_are_compacted_and_erased_across_a_schema_change() {
    let broker = broker_with("raw");
    let client = |action: &str, arguments: String, input: String| {
        run(
            &mut java_of("serde", &format!("Apicurio {action} {} {} {arguments}", broker.kafka, url_of(&broker))),
            input,
        )
        .ok()
    };
    let registering = |format: &str, version: i64, orders: String| {
        client("produce", format!("{format} {format} {version} auto-register=true"), orders);
    };
    check(
        &broker,
        "avro",
        |version, orders| registering("avro", version, orders),
        || client("consume", "avro avro 2".into(), String::new()),
    );
    let as_weir_reads =
        |topic: &str| String::from_iter(broker.read_from(topic, 0, "format=json").iter().map(|it| format!("{it}\n")));
    check(
        &broker,
        "protobuf",
        |version, orders| registering("protobuf", version, orders),
        || as_weir_reads("protobuf"),
    );

    // At its defaults it registers nothing, and looks its schema up. The second version puts the id in a header.
    let looking_up = |version: i64, orders: String| {
        let known = get(&broker, &format!("/subjects/avro-value/versions/{version}"));
        ok(
            &broker,
            "POST /subjects/defaults-value/versions",
            json!({"schema": known["schema"], "references": known["references"]}),
        );
        client(
            "produce",
            format!("avro defaults {version}{}", if version == 2 { " headers.enabled=true" } else { "" }),
            orders,
        );
    };
    check(&broker, "defaults", looking_up, || as_weir_reads("defaults"));
}
