//! Policies with a `value_format` or a `key_format`.

use super::*;
use crate::harness::{EAGER, MANUAL, eventually, offsets};

fn with_policy(table: &str, topic: &str) -> Broker {
    Broker::with(&format!(
        "{MANUAL}[policies.p]\n{table}\n[topics.orders]\ncleanup.policy = 'compact'\nweir.policy = 'p'\n{topic}"
    ))
}

#[track_caller]
fn encode(broker: &Broker, query: &str, records: Value) {
    broker.ok(&format!("POST /v1/topics/orders/records?{query}"), json!({"records": records}));
}

fn explain(broker: &Broker, offset: i64) -> Value {
    broker.get(&format!("/topics/orders/partitions/0/explain?offset={offset}"))
}

#[test]
fn a_script_and_json_fields_read_each_record_with_its_writers_schema() {
    for table in ["version = 'value.rev'", "plugin = 'json-fields'\nconfig = { version = '/rev' }"] {
        let broker = with_policy(&format!("value_format = 'registry'\n{table}"), "");
        for (fields, rev) in [(vec![], 5), (vec![optional("note")], 9), (vec![optional("more"), optional("note")], 7)] {
            register(&broker, "orders-value", &order_schema(&fields));
            encode(&broker, "value_schema=orders-value", json!([{"key": "a", "value": {"rev": rev, "customer": 1}}]));
        }
        assert_eq!(offsets(&broker.read_from("orders", 0, "")), [0, 1]);
        assert_eq!(broker.state("orders")["cleaner"]["state"], "idle");
        assert_eq!(broker.clean("orders")["warnings"], json!([]));
        assert_eq!(broker.offsets("orders"), [1]);
    }
}

#[test]
fn a_json_policy_names_the_remedy_and_a_dry_run_names_a_misspelt_field() {
    for table in ["version = 'value.rev'", "plugin = 'json-fields'\nconfig = { version = '/rev' }"] {
        let broker = with_policy(table, "");
        import(&broker, 1);
        broker.produce("orders", [order(1, "a", 1, 1)]);
        assert!(explain(&broker, 0)["message"].as_str().unwrap().contains(r#"value_format = "registry""#));

        let policy = json!({"value_format": "registry", "version": "value.rev", "subject": "value.?custmer"});
        let warnings =
            broker.ok("POST /v1/topics/orders/clean", json!({"dry_run": true, "policy": policy}))["warnings"]
                .to_string();
        assert!(warnings.contains("value.custmer") && !warnings.contains("value.rev"), "{warnings}");
    }
}

#[test]
fn a_logical_time_is_a_timestamp_and_one_that_was_never_set_expires_nothing() {
    let schema = json!({"type": "record", "name": "R", "fields": [
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}}, {"name": "text", "type": "string"}]});
    for (expire_at, expected) in [
        ("value.at", ["dead", "live", "unjudged"]),
        ("value.at + duration('87600h')", ["dead", "live", "unjudged"]),
        ("value.at == timestamp(0) ? forever : timestamp(value.at)", ["dead", "live", "live"]),
        ("value.text", ["unjudged"; 3]),
    ] {
        let broker =
            with_policy(&format!("value_format = 'registry'\nversion = 'value.at'\nexpire_at = {expire_at:?}"), "");
        register(&broker, "s", &schema.to_string());
        let times = ["2001-01-01T00:00:00Z", "2200-01-01T00:00:00Z", "1970-01-01T00:00:00Z"];
        encode(&broker, "value_schema=s", times.map(|at| json!({"key": at, "value": {"at": at, "text": at}})).into());
        assert_eq!([0, 1, 2].map(|offset| explain(&broker, offset)["fate"].take()), expected, "{expire_at}");
    }
}

#[test]
fn a_malformed_record_is_unjudged_and_the_others_are_cleaned() {
    let broker = Broker::with(&format!("{MANUAL}{NEWEST}"));
    import(&broker, 1);
    let nulls =
        register(&broker, "nulls", &order_schema(&[json!({"name": "n", "type": {"type": "array", "items": "null"}})]));
    let endless = [0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1];
    let bad = [
        (framed(1, &[2]), "cut short"),
        (framed(1, &[2, 2, 2]), "left over"),
        (framed(nulls, &endless), "far more values"),
        ("e30=".into(), "no schema id"),
    ];
    broker.produce("orders", bad.iter().map(|(value, _)| json!({"key": "a", "value_base64": value})));
    broker.produce("orders", [order(1, "a", 2, 1), order(1, "a", 1, 1)]);
    assert_eq!(broker.clean("orders")["unjudged"], 4);
    assert_eq!(broker.offsets("orders"), [0, 1, 2, 3, 4]);
    for (offset, (_, cause)) in (0..).zip(bad) {
        assert!(explain(&broker, offset)["message"].as_str().unwrap().contains(cause), "{cause}");
    }
    assert!(broker.read_from("orders", 0, "format=json")[0]["value_error"].as_str().unwrap().contains("cut short"));
}

#[test]
fn records_of_an_unknown_id_are_judged_once_it_is_imported_even_after_a_restart() {
    let mut broker = Broker::with(&format!("{EAGER}{NEWEST}"));
    broker.produce("orders", [order(7, "a", 2, 1), order(7, "a", 1, 1), order(7, "b", 1, 42)]);
    assert_eq!(broker.clean("orders")["unjudged"], 3);
    let erasure = broker.ok("POST /v1/topics/orders/erasures", json!({"subject": 42}))["id"].take();
    assert!(explain(&broker, 0)["message"].as_str().unwrap().contains("weir schema import"));

    broker.restart();
    assert_eq!(offsets(&broker.read_from("orders", 0, "")), [0, 1, 2]);
    import(&broker, 7);
    assert_eq!(offsets(&broker.read_from("orders", 0, "")), [0]);
    eventually("the erasure is complete", || {
        broker.get(&format!("/topics/orders/erasures/{erasure}"))["state"] == "complete"
    });
    eventually("the older order goes", || broker.offsets("orders").iter().all(|&offset| offset == 0 || offset > 2));
}

#[test]
fn a_new_schema_never_gets_an_id_that_a_stored_record_is_waiting_for() {
    let broker = Broker::with(&format!("{MANUAL}{NEWEST}"));
    let next = register(&broker, "other", r#""int""#) + 1;
    broker.produce("orders", [order(next, "a", 2, 1), order(next, "a", 1, 1)]);
    broker.clean("orders");
    assert_eq!(register(&broker, "orders-value", &order_schema(&[])), next + 1);
    assert_eq!(broker.clean("orders")["unjudged"], 2);
}

#[test]
fn more_unknown_ids_than_are_listed_are_still_judged_when_they_turn_up() {
    let broker = Broker::with(&format!("{MANUAL}{NEWEST}"));
    broker.produce("orders", (1..=1002).chain([1002]).map(|id| order(id, &id.to_string(), 1, 1)));
    assert_eq!(broker.clean("orders")["unjudged"], 1003);
    import(&broker, 1002);
    assert_eq!(broker.clean("orders")["removed"]["superseded"], 1);
}

fn key_schema(fields: [&str; 2]) -> String {
    json!({"type": "record", "name": "Key", "fields": fields.map(|name| json!({"name": name, "type": "long"}))})
        .to_string()
}

#[test]
fn a_key_is_one_key_under_any_schema_and_a_null_stays_while_it_hides_an_unjudged_record() {
    let broker = with_policy("key_format = 'registry'\nversion = 'value.rev'", "delete.retention.ms = 0");
    let write = |fields: [&str; 2], id: u8, value: Value| {
        let schema = register(&broker, "orders-key", &key_schema(fields));
        broker.produce("orders", [json!({"key": {"id": id, "shop": 9}, "key_schema_id": schema, "value": value})]);
    };
    write(["id", "shop"], 1, json!({"rev": 1}));
    write(["shop", "id"], 1, json!({"rev": 2}));
    write(["id", "shop"], 2, json!({"rev": 1}));
    write(["shop", "id"], 2, Value::Null);
    write(["id", "shop"], 3, json!("not JSON"));
    write(["shop", "id"], 3, Value::Null);
    assert_eq!(broker.weir(r#"get orders {"id":1,"shop":9}"#, "").ok(), "{\"rev\":2}\n");
    for _ in 0..3 {
        broker.clean("orders");
    }
    assert_eq!(broker.offsets("orders"), [1, 4, 5]);
}

#[test]
fn a_key_format_alone_is_a_policy_and_a_format_is_part_of_what_is_approved() {
    let broker = with_policy("key_format = 'registry'", "");
    for schema in [r#""string""#, r#"["int", "string"]"#] {
        register(&broker, "orders-key", schema);
        encode(&broker, "key_schema=orders-key", json!([{"key": "a", "value": "v"}]));
    }
    broker.clean("orders");
    assert_eq!(broker.offsets("orders"), [1]);

    broker.ok("PUT /v1/policies/q", json!({"version": "1"}));
    broker.create("t", json!({"cleanup.policy": "compact", "weir.policy": "q"}));
    broker.produce_keys("t", "a");
    let decoding = json!({"version": "1", "value_format": "registry"});
    assert_eq!(broker.ok("PUT /v1/policies/q", decoding.clone()), decoding);
    assert_eq!(broker.state("t")["cleaner"]["state"], "waiting");
    broker.refuses(
        "PUT /v1/policies/q",
        json!({"key": "value_bytes", "value_format": "registry"}),
        (400, "invalid_policy", "read `value`"),
    );
    broker.refuses(
        "PUT /v1/policies/q",
        json!({"key": "key", "value_format": "avro"}),
        (400, "invalid_policy", "registry"),
    );
}
