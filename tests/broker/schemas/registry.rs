//! Confluent's API.

use std::collections::BTreeSet;

use rustix::process::Signal;

use super::*;

const NOTHING: Value = Value::Null;

fn body(schema: &str) -> Value {
    json!({"schema": schema})
}

#[test]
fn a_schema_has_one_id_however_it_is_spelt_and_keeps_it_after_a_kill() {
    let mut broker = Broker::with("");
    let id = register(&broker, "a-value", &order_schema(&[]));
    let spaced = format!("\u{feff}{:#}\r\n", serde_json::from_str::<Value>(&order_schema(&[])).unwrap());
    assert_eq!([register(&broker, "a-value", &spaced), register(&broker, "with%2Fslash", &spaced)], [id, id]);
    let second = register(&broker, "a-value", &order_schema(&[optional("note")]));
    assert_ne!(second, id);

    broker.stop(Signal::KILL);
    broker.start();
    assert_eq!(get(&broker, "/subjects"), json!(["a-value", "with/slash"]));
    assert_eq!(get(&broker, "/subjects?subjectPrefix=a&limit=-1"), json!(["a-value"]));
    assert_eq!(get(&broker, "/subjects/a-value/versions/"), json!([1, 2]));
    assert_eq!(get(&broker, "/subjects/a-value/versions/latest")["id"], second);
    let found = ok(&broker, "POST /subjects/a-value?normalize=False&deleted=False", body(&spaced));
    assert_eq!((&found["version"], &found["schema"]), (&json!(1), &json!(order_schema(&[]))));
    assert_eq!(get(&broker, &format!("/schemas/guids/{}", found["guid"].as_str().unwrap()))["id"], id);
    assert_eq!(get(&broker, &format!("/schemas/ids/{id}/subjects")), json!(["a-value", "with/slash"]));
    assert_eq!(
        get(&broker, &format!("/schemas/ids/{}/versions", second)),
        json!([{"subject": "a-value", "version": 2}])
    );
    assert_eq!(get(&broker, &format!("/schemas/ids/{id}/schema"))["name"], "Order");
    assert_eq!(register(&broker, "b", &spaced), id);

    refuses(&broker, "GET /subjects/nope/versions", NOTHING, (40401, "no subject"));
    refuses(&broker, "GET /subjects/a-value/versions/3", NOTHING, (40402, "no version 3"));
    refuses(&broker, "GET /subjects/a-value/versions/0", NOTHING, (42202, "not a version"));
    refuses(&broker, "GET /schemas/ids/5", NOTHING, (40403, "no schema 5"));
    refuses(&broker, "POST /subjects/a-value", body(r#""int""#), (40403, "register it"));
    refuses(&broker, "GET /associations/resources/-/a", NOTHING, (404, "TOPIC-value"));
}

#[test]
fn racing_clients_get_one_id_for_each_schema_and_one_version_for_each_id() {
    let broker = Broker::with("");
    ok(&broker, "PUT /config", json!({"compatibility": "NONE"}));
    let register_all =
        || Vec::from_iter((0..20).map(|n| register(&broker, "s", &order_schema(&[optional(&format!("f{n}"))]))));
    let all = std::thread::scope(|scope| {
        let clients = Vec::from_iter((0..6).map(|_| scope.spawn(register_all)));
        (0..20).for_each(|n| broker.create(&format!("t{n}"), json!({})));
        BTreeSet::from_iter(clients.into_iter().map(|client| client.join().unwrap()))
    });
    assert_eq!((all.len(), BTreeSet::from_iter(all.first().unwrap()).len()), (1, 20));
    assert_eq!(get(&broker, "/subjects/s/versions"), Value::from_iter(1..=20));
    assert_eq!(broker.get("/topics")["topics"].as_array().unwrap().len(), 20);
}

#[test]
fn each_level_checks_its_own_directions_and_versions() {
    let broker = Broker::with("");
    let record = |fields: Value| json!({"type": "record", "name": "R", "fields": fields}).to_string();
    let needing = |name: &str, of_type: &str| record(json!([{"name": name, "type": of_type}]));
    let defaulting = |of_type: &str| record(json!([{"name": "a", "type": of_type, "default": 0}]));
    ok(&broker, "PUT /config/s", json!({"compatibility": "NONE"}));
    register(&broker, "s", &needing("old", "int"));
    register(&broker, "s", &defaulting("long"));

    let candidates =
        [defaulting("double"), defaulting("int"), needing("a", "long"), record(json!([])), needing("b", "int")];
    for (level, expected) in [
        ("NONE", [true, true, true, true, true]),
        ("BACKWARD", [true, false, true, true, false]),
        ("BACKWARD_TRANSITIVE", [true, false, false, true, false]),
        ("FORWARD", [false, true, true, true, true]),
        ("FORWARD_TRANSITIVE", [false; 5]),
        ("FULL", [false, false, true, true, false]),
        ("FULL_TRANSITIVE", [false; 5]),
    ] {
        ok(&broker, "PUT /config/s", json!({"compatibility": level}));
        let check = |schema: &String| {
            ok(&broker, "POST /compatibility/subjects/s/versions", body(schema))["is_compatible"] == true
        };
        assert_eq!(candidates.each_ref().map(check), expected, "{level}");
    }

    assert_eq!(ok(&broker, "DELETE /config/s", NOTHING), json!({"compatibilityLevel": "FULL_TRANSITIVE"}));
    refuses(&broker, "GET /config/s", NOTHING, (40408, "defaultToGlobal"));
    assert_eq!(get(&broker, "/config/s?defaultToGlobal=true"), json!({"compatibilityLevel": "BACKWARD"}));
    assert_eq!(ok(&broker, "POST /compatibility/subjects/s/versions/1", body(&candidates[2]))["is_compatible"], false);
    refuses(&broker, "POST /subjects/s/versions", body(&candidates[1]), (409, "at /a: long cannot be read as int"));
    refuses(&broker, "POST /subjects/s/versions", json!({"schema": "{}", "schemaType": "JSON"}), (409, "one is JSON"));
    refuses(&broker, "PUT /config", json!({"compatibility": "SIDEWAYS"}), (42203, "BACKWARD"));
    refuses(&broker, "PUT /config", json!({"compatibility": "FULL", "alias": "x"}), (42203, "alias"));
    assert_eq!(get(&broker, "/subjects/s/versions"), json!([1, 2]));
}

#[test]
fn a_referenced_version_stays_and_a_deleted_schema_still_decodes() {
    let broker = Broker::with("[topics.t]");
    register(&broker, "order", &order_schema(&[]));
    let list = json!({"schema": r#"{"type": "array", "items": "Order"}"#, "references": [{"name": "Order", "subject": "order", "version": -1}]});
    let id = ok(&broker, "POST /subjects/t-value/versions", list)["id"].take();
    broker.ok(
        "POST /v1/topics/t/records?value_schema=t-value",
        json!({"records": [{"value": [{"rev": 1, "customer": 2}]}]}),
    );
    assert_eq!(get(&broker, "/subjects/order/versions/1/referencedby"), json!([id]));
    assert_eq!(get(&broker, &format!("/schemas/ids/{id}"))["references"][0]["version"], 1);
    refuses(&broker, "DELETE /subjects/order", NOTHING, (42206, "is a reference"));

    refuses(&broker, "DELETE /subjects/t-value/versions/1?permanent=true", NOTHING, (40407, "before"));
    assert_eq!(ok(&broker, "DELETE /subjects/t-value/versions/latest", NOTHING), 1);
    refuses(&broker, "DELETE /subjects/t-value", NOTHING, (40404, "already"));
    assert_eq!(
        [get(&broker, "/subjects"), get(&broker, "/subjects?deleted=true")],
        [json!(["order"]), json!(["order", "t-value"])]
    );
    for request in ["t-value?permanent=true", "order", "order?permanent=true"] {
        assert_eq!(ok(&broker, &format!("DELETE /subjects/{request}"), NOTHING), json!([1]));
    }
    assert_eq!(get(&broker, "/subjects?deleted=true"), json!([]));

    register(&broker, "order", r#"{"type": "enum", "name": "Order", "symbols": ["OTHER"]}"#);
    let mut broker = broker;
    broker.restart();
    assert_eq!(broker.read_from("t", 0, "format=json")[0]["value"], json!([{"rev": 1, "customer": 2}]));
}

#[test]
fn an_imported_id_is_kept_and_never_given_to_another_schema() {
    let broker = Broker::with("");
    let own = register(&broker, "own", r#""int""#);
    let wanted = register(&Broker::with(""), "s", r#""double""#);
    let guid = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    let imported = json!({"schema": r#""long""#, "id": wanted, "version": 7, "guid": guid});
    for _ in 0..2 {
        assert_eq!(ok(&broker, "POST /subjects/s/versions", imported.clone())["version"], 7);
    }
    assert_eq!(get(&broker, &format!("/schemas/guids/{guid}"))["id"], wanted);
    assert_eq!(register(&broker, "s", r#""double""#), wanted + 1);
    refuses(
        &broker,
        "POST /subjects/s/versions",
        json!({"schema": r#""float""#, "id": own}),
        (42205, "another schema's"),
    );
    refuses(
        &broker,
        "POST /subjects/s/versions",
        json!({"schema": r#""float""#, "id": 3, "version": 7}),
        (42205, "version 7"),
    );
    refuses(&broker, "GET /schemas/ids/3", NOTHING, (40403, ""));

    for (mode, expected) in [("IMPORT", "bring its id"), ("READONLY", "READONLY")] {
        ok(&broker, "PUT /mode?force=true", json!({"mode": mode}));
        refuses(&broker, "POST /subjects/new/versions", body(r#""int""#), (42205, expected));
        assert_eq!(register(&broker, "own", r#""int""#), own);
    }
    refuses(&broker, "DELETE /subjects/own", NOTHING, (42205, "READONLY"));
}

#[test]
fn a_schema_past_a_limit_or_that_needs_anything_from_outside_is_refused() {
    let broker = Broker::with("");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}/schema.json", listener.local_addr().unwrap());
    std::fs::write(broker.path("near.proto"), "message Near {}").unwrap();
    let typed = |schema_type: &str, schema: String| json!({"schemaType": schema_type, "schema": schema});
    for (body, expected) in [
        (body("{"), "not JSON"),
        (body(r#""Unknown""#), "Unknown"),
        (body(&order_schema(&[json!({"name": "n", "type": "int", "doc": "x".repeat(600_000)})])), "longer than"),
        (
            body(&format!("{}\"int\"{}", r#"{"type": "array", "items": "#.repeat(5000), "}".repeat(5000))),
            "recursion limit",
        ),
        (typed("JSON", json!({"$ref": url}).to_string()), "weir fetches nothing"),
        (typed("JSON", json!({"$schema": url}).to_string()), "schema.json"),
        (typed("PROTOBUF", "import 'near.proto';".into()), "not found"),
        (typed("PROTOBUF", "message M {".repeat(5000)), "nested"),
        (typed("XML", "<a/>".into()), "AVRO"),
        (json!({"schema": "\"int\"", "references": [{"name": "n", "subject": "gone", "version": 1}]}), "no subject"),
        (json!({"schema": "\"int\"", "ruleSet": {"domainRules": []}}), "rules"),
    ] {
        refuses(&broker, "POST /subjects/s/versions", body, (42201, expected));
    }
    refuses(&broker, "POST /subjects/a%0Ab/versions", body(r#""int""#), (42208, "control"));
    assert!(listener.accept().is_err());
    assert_eq!(get(&broker, "/subjects?deleted=true"), json!([]));
}
