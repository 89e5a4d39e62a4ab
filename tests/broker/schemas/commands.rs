//! `weir schema`, and the other commands on records that have schemas.

use super::*;
use crate::harness::MANUAL;

const PROTO: &str =
    "\u{feff}syntax = \"proto3\";\r\nmessage First {}\r\nmessage Order { int64 rev = 1; int64 customer = 2; }\r\n";

#[test]
fn a_schema_is_added_checked_listed_and_printed() {
    let broker = Broker::with("");
    std::fs::write(broker.path("order.avsc"), order_schema(&[])).unwrap();
    std::fs::write(broker.path("worse.avsc"), order_schema(&[json!({"name": "n", "type": "int"})])).unwrap();
    std::fs::write(broker.path("list"), r#"{"type": "array", "items": "Order"}"#).unwrap();
    let added = broker.weir("schema add orders-value order.avsc", "").ok();
    let id_of =
        |subject: &str, version: u8| get(&broker, &format!("/subjects/{subject}/versions/{version}"))["id"].take();
    assert_eq!(added, format!("orders-value has it as version 1, with the id {}\n", id_of("orders-value", 1)));
    assert_eq!(broker.weir("schema check orders-value order.avsc", "").ok(), "it is compatible\n");
    broker.weir("schema check orders-value worse.avsc", "").fails_with("at /n: the writer lacks this field");
    broker.weir("schema add orders-value worse.avsc", "").fails_with("worse.avsc: the schema is incompatible");
    assert_eq!(broker.weir("schema compatibility orders-value forward", "").ok(), "FORWARD\n");
    broker.weir("schema add orders-value worse.avsc", "").ok();
    broker.weir("schema add lists list", "").fails_with(".avsc");
    broker.weir("schema add lists list --type avro -r Order=orders-value@1", "").ok();

    let listed = broker.weir("schema list", "").ok();
    let words = format!(
        "SUBJECT VERSION ID TYPE lists 1 {} AVRO orders-value 2 {} AVRO",
        id_of("lists", 1),
        id_of("orders-value", 2)
    );
    assert_eq!(Vec::from_iter(listed.split_whitespace()).join(" "), words);
    for which in ["orders-value --version 1".into(), format!("--id {}", id_of("orders-value", 1))] {
        assert_eq!(broker.weir(&format!("schema get {which}"), "").ok().trim_end(), order_schema(&[]));
    }
}

#[test]
fn what_produce_encodes_is_decoded_by_every_reader_and_by_a_trial() {
    let broker = Broker::with(&format!("{MANUAL}{NEWEST}"));
    std::fs::write(broker.path("order.PROTO"), PROTO).unwrap();
    broker.weir("schema add orders-value order.PROTO", "").ok();
    let id = get(&broker, "/subjects/orders-value/versions/1")["id"].take();
    let produce = "produce orders -K : --schema orders-value --message Order";
    broker.weir(produce, "a:{\"rev\": 2, \"customer\": 7}\na:{\"rev\": 1}\n").ok();
    broker.weir(produce, "a:{\"revv\": 3}").fails_with("revv");
    broker.weir("produce orders -k a --schema nope", "{}").fails_with("no subject");

    let newest = "{\"rev\":2,\"customer\":7}\n";
    assert_eq!([broker.weir("consume orders -e", "").ok(), broker.weir("get orders a", "").ok()], [newest; 2]);
    assert!(
        broker.weir("table orders", "").ok().contains(&format!(r#""value_message":"Order","value_schema_id":{id}"#))
    );
    assert!(broker.weir("explain orders --offset 0", "").ok().contains(r#"version=2 subject="7""#));
    assert!(broker.weir("get orders a --raw", "").ok().starts_with('\0'));
    assert!(broker.read("orders")[0]["value_schema_id"].is_null());

    for (file, flags) in [("decoded.ndjson", ""), ("raw.ndjson", " --raw")] {
        std::fs::write(broker.path(file), broker.weir(&format!("consume orders -e --stored --json{flags}"), "").ok())
            .unwrap();
    }
    std::fs::write(broker.path("order.avsc"), order_schema(&[])).unwrap();
    std::fs::write(
        broker.path("plain.ndjson"),
        [2, 1].map(|rev| format!("{}\n", json!({"key": "a", "value": {"rev": rev, "customer": 7}}))).concat(),
    )
    .unwrap();
    for arguments in [
        "decoded.ndjson".into(),
        format!("raw.ndjson --registry {} --url 127.0.0.1:1", url_of(&broker)),
        format!("data/orders-0 --schema {id}=order.PROTO --url 127.0.0.1:1"),
        "plain.ndjson --schema order.avsc --url 127.0.0.1:1".into(),
    ] {
        let trial = broker.weir(&format!("policy test -c weir.toml {arguments}"), "").ok();
        assert!(trial.contains("1 dead, 1 live"), "{arguments}: {trial}");
    }
}

#[test]
fn an_import_keeps_ids_versions_and_levels_so_that_copied_records_decode() {
    let old = Broker::with("");
    import(&old, 3);
    let references = json!([{"name": "Order", "subject": "orders-value", "version": 1}]);
    ok(
        &old,
        "POST /subjects/a-list/versions",
        json!({"schema": r#"["Order"]"#, "references": references, "id": 2, "version": 5}),
    );
    ok(&old, "POST /subjects/gone/versions", json!({"schema": order_schema(&[optional("n")]), "id": 5}));
    ok(&old, "DELETE /subjects/gone", Value::Null);
    ok(&old, "PUT /config/a-list", json!({"compatibility": "FULL"}));

    let new = Broker::with(&format!("{MANUAL}{NEWEST}"));
    register(&new, "own", r#""int""#);
    new.produce("orders", [order(3, "a", 2, 1), json!({"key": "a", "value_base64": framed(5, &[0, 2, 2])})]);
    for _ in 0..2 {
        assert_eq!(
            new.weir(&format!("schema import {}", url_of(&old)), "").ok(),
            "weir has 3 versions of 3 subjects from there\n"
        );
    }
    for path in ["/subjects/a-list/versions/5", "/subjects/gone/versions/1?deleted=true", "/config/a-list"] {
        assert_eq!(get(&new, path), get(&old, path));
    }
    new.clean("orders");
    assert_eq!(new.offsets("orders"), [0]);

    for (broker, schema) in [(&old, r#""long""#), (&new, r#""string""#)] {
        ok(broker, "POST /subjects/clash/versions", json!({"schema": schema, "id": 9}));
    }
    new.weir(&format!("schema import {}", url_of(&old)), "").fails_with("the id 9 is another schema's");
}
