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
fn a_plain_script_gives_the_facts_that_the_interpreter_gives() {
    let avro = json!({"type": "record", "name": "R", "fields": [
        {"name": "a", "type": ["null", "string", "long", "boolean", "double"]},
        {"name": "b", "type": {"type": "enum", "name": "E", "symbols": ["x", "y"]}}]});
    let protobuf = "syntax = 'proto3'; message R { optional uint64 a = 1; E b = 2; } enum E { x = 0; y = 1; }";
    let facts = |fact: &str, expression: &str| {
        let broker = with_policy(&format!("value_format = 'registry'\n{fact} = {expression:?}"), "");
        register(&broker, "avro", &avro.to_string());
        ok(&broker, "POST /subjects/protobuf/versions", json!({"schemaType": "PROTOBUF", "schema": protobuf}));
        let values = [json!(null), json!("x"), json!("\"é"), json!(""), json!(-7), json!(true), json!(2.0)];
        encode(&broker, "value_schema=avro", values.map(|a| json!({"key": "k", "value": {"a": a, "b": "y"}})).into());
        let values = [json!({}), json!({"a": 0, "b": 5}), json!({"a": u64::MAX, "b": "y"}), json!(null)];
        encode(&broker, "value_schema=protobuf", values.map(|value| json!({"key": "k", "value": value})).into());
        Vec::from_iter((0..10).map(|offset| explain(&broker, offset)["facts"].take()))
    };
    for (fact, field, rest) in [
        ("key", "value.a", ""),
        ("subject", "value.a", ""),
        ("subject", "value.b", ""),
        ("version", "value.a", ""),
        ("tombstone", "value.a", ""),
        ("tombstone", "value.a", " == 'x'"),
        ("tombstone", "value.b", " == 'x'"),
    ] {
        assert_eq!(
            facts(fact, &format!("{field}{rest}")),
            facts(fact, &format!("dyn({field}){rest}")),
            "{fact} {field}{rest}"
        );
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
fn a_malformed_value_is_unjudged_even_if_the_script_only_asks_whether_it_is_null() {
    let broker = with_policy("value_format = 'registry'\ntombstone = 'value == null'", "");
    let id = register(&broker, "text", r#""string""#);
    broker.produce(
        "orders",
        [&[2, b'a'][..], &[4, b'a']].map(|value| json!({"key": "k", "value_base64": framed(id, value)})),
    );
    assert_eq!(broker.clean("orders")["unjudged"], 1);
    assert_eq!(broker.offsets("orders"), [0, 1]);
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
        ("Mg==".into(), "no schema id"),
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
fn records_from_another_weir_are_read_with_no_schema_but_their_own() {
    let id = register(&Broker::with(""), "orders-value", &order_schema(&[]));
    let broker = Broker::with(&format!("{MANUAL}{NEWEST}"));
    register(&broker, "other", &swapped_schema());
    broker.produce("orders", [order(id, "a", 2, 1), order(id, "a", 1, 2)]);
    assert_eq!(broker.clean("orders")["unjudged"], 2);

    assert_eq!(register(&broker, "orders-value", &order_schema(&[])), id);
    broker.clean("orders");
    assert_eq!(broker.offsets("orders"), [0]);
}

#[test]
fn apicurios_own_global_ids_are_not_taken_for_imported_ids() {
    let broker = Broker::with(&format!("{MANUAL}{NEWEST}"));
    import(&broker, 2);
    let artifacts = "/apis/registry/v2/groups/default/artifacts";
    let global_id = get(&broker, &format!("{artifacts}/orders-value/meta"))["globalId"].as_u64().unwrap();
    assert_eq!(get(&broker, &format!("/apis/registry/v2/ids/globalIds/{global_id}"))["name"], "Order");
    let value = |id: u64| BASE64_STANDARD.encode([&[0], &id.to_be_bytes()[..], &[2, 2]].concat());
    broker.produce("orders", [2, global_id].map(|id| json!({"key": "a", "value_base64": value(id)})));
    assert_eq!([0, 1].map(|offset| explain(&broker, offset)["fate"].take()), ["unjudged", "live"]);
}

/// Writes `at` to a key, with a schema that has it as a time or as a number.
fn write_at(broker: &Broker, key: &str, is_time: bool, at: i64) {
    let of_type = if is_time { json!({"type": "long", "logicalType": "timestamp-millis"}) } else { json!("long") };
    let schema = json!({"type": "record", "name": "R", "fields": [{"name": "at", "type": of_type}]});
    let id = register(broker, "orders-value", &schema.to_string());
    broker.produce("orders", [json!({"key": key, "value": {"at": at}, "value_schema_id": id})]);
}

#[test]
fn a_version_that_is_a_time_does_not_beat_a_later_number() {
    let broker = with_policy("value_format = 'registry'\nversion = 'value.at'", "");
    write_at(&broker, "a", true, 1_700_000_000_000);
    write_at(&broker, "a", false, 1_800_000_000_000);
    write_at(&broker, "b", true, 1_800_000_000_000);
    write_at(&broker, "b", true, 1_700_000_000_000);
    broker.clean("orders");
    assert_eq!(broker.offsets("orders"), [1, 2]);
}

#[test]
fn a_field_that_has_become_a_time_is_not_unequal_to_a_number() {
    for (tombstone, expected) in [
        ("value.at != 0", "unjudged"),
        ("!(value.at == 0.0)", "unjudged"),
        ("!(value.at in [0, null])", "unjudged"),
        ("value.?at != optional.of(0)", "unjudged"),
        ("!(value.at in [0, timestamp(0)])", "live"),
        ("type(value.at) == int ? value.at != 0 : value.at != timestamp(0)", "live"),
    ] {
        let policy = format!("value_format = 'registry'\ntombstone = {tombstone:?}");
        let broker = with_policy(&policy, "delete.retention.ms = 0");
        write_at(&broker, "a", false, 0);
        write_at(&broker, "b", true, 0);
        broker.clean("orders");
        broker.clean("orders");
        assert_eq!([0, 1].map(|offset| explain(&broker, offset)["fate"].take()), ["live", expected], "{tombstone}");
    }
}

#[test]
fn json_fields_keeps_an_erasure_pending_once_the_subjects_field_is_renamed() {
    let avro = order_schema(&[]);
    let protobuf = "syntax = 'proto3'; message Order { int64 rev = 1; optional int64 customer = 2; }";
    for (schema_type, schema) in [("AVRO", avro.as_str()), ("PROTOBUF", protobuf)] {
        let policy = "value_format = 'registry'\nplugin = 'json-fields'\nconfig = { subject = '/customer' }";
        let broker = with_policy(policy, "");
        for name in ["customer", "buyer"] {
            let body = json!({"schemaType": schema_type, "schema": schema.replace("customer", name)});
            ok(&broker, &format!("POST /subjects/{name}/versions"), body);
            encode(&broker, &format!("value_schema={name}"), json!([{"key": name, "value": {"rev": 1, name: 42}}]));
        }
        let erasure = broker.ok("POST /v1/topics/orders/erasures", json!({"subject": 42}))["id"].take();
        broker.clean("orders");
        assert!(!broker.offsets("orders").contains(&0));
        assert_eq!(broker.get(&format!("/topics/orders/erasures/{erasure}"))["state"], "pending");
        assert!(explain(&broker, 1)["message"].as_str().unwrap().contains("lacks the field"));
    }
}

#[test]
fn a_subject_that_becomes_bytes_is_erased_by_a_script_and_keeps_the_erasure_pending_under_json_fields() {
    let avro = json!({"type": "record", "name": "Order", "fields": [{"name": "customer", "type": "string"}]});
    let schemas =
        [("AVRO", avro.to_string()), ("PROTOBUF", "syntax = 'proto3'; message Order { string customer = 1; }".into())];
    let policies = [
        ("subject = 'value.customer'", "complete"),
        ("plugin = 'json-fields'\nconfig = { subject = '/customer' }", "pending"),
    ];
    for (schema_type, schema) in schemas {
        for (policy, state) in policies {
            let broker = with_policy(&format!("value_format = 'registry'\n{policy}"), "");
            for (kind, customer) in [("string", "42"), ("bytes", "NDI=")] {
                let body = json!({"schemaType": schema_type, "schema": schema.replace("string", kind)});
                ok(&broker, "POST /subjects/orders-value/versions", body);
                encode(&broker, "value_schema=orders-value", json!([{"key": kind, "value": {"customer": customer}}]));
            }
            broker.ok("POST /v1/topics/orders/erasures", json!({"subject": 42}));
            broker.clean("orders");
            assert_eq!(broker.get("/topics/orders/erasures/1")["state"], state);
            assert_eq!(broker.offsets("orders"), if state == "pending" { vec![1] } else { vec![] });
        }
    }
}

#[test]
fn an_erasure_reads_plain_json_and_a_script_can_pass_over_a_malformed_record() {
    let broker = with_policy("value_format = 'registry'\nsubject = 'offset == 0 ? null : value.customer'", "");
    import(&broker, 1);
    broker.produce("orders", [json!({"key": "a", "value_base64": framed(1, &[2])}), order(1, "b", 1, 42)]);
    broker.produce("orders", [42, 7].map(|customer| json!({"key": customer, "value": {"customer": customer}})));
    broker.weir("erase orders --subject 42 --wait", "").ok();
    let left = broker.read_from("orders", 0, "");
    assert_eq!(offsets(&Vec::from_iter(left.into_iter().filter(|it| it["headers"] == json!([])))), [0, 3]);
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
    for key in [r#"{"id":1,"shop":9}"#, r#"{"shop":9,"id":1.0}"#] {
        assert_eq!(broker.weir(&format!("get orders {key}"), "").ok(), "{\"rev\":2}\n");
    }
    for _ in 0..3 {
        broker.clean("orders");
    }
    assert_eq!(broker.offsets("orders"), [1, 4, 5]);
}

#[test]
fn keys_of_different_types_in_one_schema_do_not_compete() {
    let broker = with_policy("key_format = 'registry'", "");
    let record = |name: &str| json!({"type": "record", "name": name, "fields": [{"name": "id", "type": "long"}]});
    let avro = register(&broker, "avro", &json!([record("Customer"), record("Order")]).to_string());
    let text = "syntax = 'proto3'; message Shop { int64 id = 1; } message Item { int64 id = 1; }";
    let protobuf = ok(&broker, "POST /subjects/p/versions", json!({"schemaType": "PROTOBUF", "schema": text}));
    let protobuf = protobuf["id"].as_u64().unwrap();
    let keys =
        [framed(avro, &[0, 14]), framed(avro, &[2, 14]), framed(protobuf, &[0, 8, 7]), framed(protobuf, &[2, 2, 8, 7])];
    broker.produce("orders", keys.iter().chain(&keys).map(|key| json!({"key_base64": key, "value": "v"})));
    broker.clean("orders");
    assert_eq!(broker.offsets("orders"), [4, 5, 6, 7]);
    assert_eq!(broker.weir(r#"get orders {"Order":{"id":7}}"#, "").ok(), "v\n");
}

#[test]
fn a_null_stays_while_it_may_hide_a_record_whose_key_has_an_unknown_schema() {
    let broker = with_policy("key_format = 'registry'", "delete.retention.ms = 0");
    let known = register(&broker, "orders-key", r#""long""#);
    let records = [(7, json!("v")), (known, Value::Null)];
    broker.produce("orders", records.map(|(id, value)| json!({"key_base64": framed(id, &[2]), "value": value})));
    let clean = || (0..3).for_each(|_| drop(broker.clean("orders")));
    clean();
    assert_eq!(broker.offsets("orders"), [0, 1]);
    ok(&broker, "POST /subjects/old/versions", json!({"schema": r#""int""#, "id": 7}));
    clean();
    assert_eq!(broker.offsets("orders"), [0; 0]);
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
