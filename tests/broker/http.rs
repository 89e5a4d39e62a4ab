//! The routes, their encodings and their refusals.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Broker, MANUAL, offsets, repository, run};

const PRODUCE: &str = "POST /v1/topics/t/records";
const NDJSON: &str = "application/x-ndjson";

fn broker() -> Broker {
    Broker::with(&format!("{MANUAL}[topics.t]\nsegment.bytes = '4KiB'\n"))
}

#[test]
fn keys_and_values_come_back_exactly_in_each_format() {
    let broker = broker();
    let body = r#"{"records": [
        {"value": null}, {"value": ""}, {"value": "null"}, {"value": {"n":  1.50}}, {"value": "a\n\u00e9"},
        {"key_base64": "/w==", "value_base64": "/wA=", "timestamp": 5,
         "headers": [{"key": "h", "value": 1}, {"key": "h", "value": null}, {"key": "b", "value_base64": "/g=="}]}]}"#;
    assert_eq!(broker.send(PRODUCE, "application/json", body.as_bytes()).0, 200);

    let values = |format: &str, field: &str| {
        let records = broker.read_from("t", 0, &format!("format={format}"));
        Value::from_iter(records.iter().map(|record| record.get(field).cloned().unwrap_or(json!("absent"))))
    };
    assert_eq!(values("text", "value"), json!([null, "", "null", r#"{"n":  1.50}"#, "a\né", "absent"]));
    assert_eq!(values("json", "value"), json!([null, "", "null", {"n": 1.5}, "a\né", "absent"]));
    assert_eq!(
        values("base64", "value_base64"),
        json!(["absent", "", "bnVsbA==", "eyJuIjogIDEuNTB9", "YQrDqQ==", "/wA="])
    );
    let headers =
        json!([{"key": "h", "value": "1"}, {"key": "h", "value": null}, {"key": "b", "value_base64": "/g=="}]);
    assert_eq!(
        broker.read("t")[5],
        json!({"offset": 5, "timestamp": 5, "key_base64": "/w==", "value_base64": "/wA=", "headers": headers})
    );
}

#[test]
fn ndjson_may_have_a_byte_order_mark_crlf_and_blank_lines() {
    let broker = broker();
    let (_, reply) =
        broker.send(PRODUCE, NDJSON, "\u{feff}{\"value\": 1}\r\n\r\n  \n\u{feff}{\"value\": 2}".as_bytes());
    assert_eq!(reply, json!({"offsets": [{"partition": 0, "offset": 0}, {"partition": 0, "offset": 1}]}));
    let (status, reply) = broker.send(PRODUCE, NDJSON, b"{\"value\": 1}\n\n{\"value\": }");
    assert!(status == 400 && reply["message"].as_str().unwrap().starts_with("line 3: it is not valid JSON"), "{reply}");
    let (_, reply) = broker.send(PRODUCE, NDJSON, b"{\"value\": 1}\r{\"value\": 2}");
    assert!(reply["message"].as_str().unwrap().contains("not CR alone"), "{reply}");
}

#[test]
fn a_request_with_one_bad_record_writes_nothing_to_any_partition() {
    let broker = Broker::with(&format!(
        "{MANUAL}[topics.t]\npartitions = 2\ncleanup.policy = 'compact'\nsegment.bytes = '4KiB'\n"
    ));
    let invalid = |cause| (400, "invalid_record", cause);
    for (bad, expected) in [
        (json!({"key": "k"}), invalid("records[1]: value is missing")),
        (json!({"key": "k", "value_base64": null}), invalid("value is missing")),
        (json!({"value": 1}), invalid("no key")),
        (json!({"key": "k", "vaule": 1}), invalid("unknown field `vaule`")),
        (json!({"key": "k", "value": 1, "value_base64": ""}), invalid("both")),
        (json!({"key": "k", "value_base64": "*"}), invalid("not base64")),
        (json!({"key": "k", "value": 1, "headers": {"a": "b"}}), invalid("expected a sequence")),
        (
            json!({"key": "k", "value": 1, "timestamp": 1_800_000_000_000_000u64}),
            invalid("message.timestamp.after.max.ms"),
        ),
        (json!({"key": "k", "value": 1, "timestamp": -5}), invalid("negative")),
        (json!(["k", null, 1]), invalid("JSON object")),
        (json!({"key": "k", "value": 1, "partition": 2}), (404, "unknown_partition", "from 0 to 1")),
        (json!({"key": "k", "value": "x".repeat(5000), "partition": 1}), (413, "too_large", "segment.bytes")),
    ] {
        broker.refuses(PRODUCE, json!({"records": [{"key": "k", "value": 1, "partition": 0}, bad]}), expected);
    }
    broker.refuses(PRODUCE, r#"{"records": [{"key": "k", "value": "\ud800"}]}"#, invalid("surrogate"));
    broker.refuses(PRODUCE, r#"{"key": "k", "value": 1}"#, invalid("application/x-ndjson"));
    broker.refuses("POST /v1/topics/other/records", r#"{"records": []}"#, (404, "unknown_topic", "other"));
    assert!(broker.get("/topics/t")["partition_states"].as_array().unwrap().iter().all(|state| state["bytes"] == 0));
}

#[test]
fn an_oversized_request_is_refused_before_it_is_sent() {
    let broker = broker();
    let mut connection = std::net::TcpStream::connect(broker.url.trim_start_matches("http://")).unwrap();
    write!(
        connection,
        "{PRODUCE} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: 9999999999\r\n\r\n"
    )
    .unwrap();
    let mut reply = String::new();
    connection.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("too_large"), "{reply}");
}

#[test]
fn keys_pick_partitions_as_in_kafkas_java_client() {
    let broker = Broker::with(&format!("{MANUAL}[topics.t]\npartitions = 13\n"));
    let hashes = [("21", -973_932_308i32), ("foobar", -790_332_482), ("abc", 479_470_107), ("21", -973_932_308)];
    let reply = broker.produce("t", hashes.map(|(key, _)| json!({"key": key, "value": 1})));
    let placed = hashes
        .iter()
        .zip([0, 0, 0, 1])
        .map(|((_, hash), offset)| json!({"partition": (hash & 0x7fff_ffff) % 13, "offset": offset}));
    assert_eq!(reply["offsets"], Value::from_iter(placed));
}

#[test]
fn a_large_request_is_split_to_fit_segments_and_read_back_in_pages() {
    let broker = broker();
    broker.produce("t", (0..600).map(|n| json!({"value": format!("{n:100}"), "timestamp": 1000 + n})));
    let segments = broker.segments("t");
    assert!(segments.len() > 15 && segments.iter().all(|segment| segment["bytes"].as_u64() <= Some(4096)));
    assert!(
        segments.windows(2).all(|pair| pair[0]["next_offset"] == pair[1]["base_offset"] && pair[0]["active"] == false)
    );

    let page = |query: &str| broker.get(&format!("/topics/t/partitions/0/records?{query}"));
    assert_eq!(offsets(page("")["records"].as_array().unwrap()), Vec::from_iter(0..500));
    assert_eq!(
        (&page("offset=7&max_bytes=1")["next_offset"], &page("offset=7&max_bytes=400")["next_offset"]),
        (&json!(8), &json!(10))
    );
    assert_eq!(
        page("offset=latest"),
        json!({"records": [], "next_offset": 600, "log_start_offset": 0, "last_stable_offset": 600, "high_watermark": 600})
    );

    let at = |time: i64| broker.get(&format!("/topics/t/partitions/0/offsets?timestamp={time}"));
    assert_eq!([at(0), at(1345), at(1600)], [json!({"offset": 0}), json!({"offset": 345}), json!({"offset": null})]);
}

#[test]
fn a_wait_ends_at_the_first_record() {
    let broker = broker();
    let page = |wait_ms: u32| {
        broker.get(&format!("/topics/t/partitions/0/records?offset=0&wait_ms={wait_ms}"))["records"].take()
    };
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| page(600_000));
        assert_eq!(page(100), json!([]));
        broker.produce_keys("t", "a");
        assert_eq!(waiting.join().unwrap()[0]["key"], "a");
    });
}

#[test]
fn a_stream_follows_the_log_resumes_by_id_and_ends_with_its_topic() {
    let broker = Broker::with(MANUAL);
    broker.create("t", json!({}));
    broker.produce_keys("t", "ab");
    let headers = [("accept", "text/event-stream"), ("last-event-id", "0")];
    let response = broker.raw("GET /v1/topics/t/partitions/0/records?format=json", &headers, b"");
    let lines = BufReader::new(response.into_body().into_reader()).lines().map(Result::unwrap);
    let mut events = lines.filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    assert_eq!(events.next().unwrap()["key"], "b");
    broker.produce("t", [json!({"value": "[1,\r\n\n2]"})]);
    assert_eq!(events.next().unwrap()["value"], json!([1, 2]));
    broker.ok("DELETE /v1/topics/t", Value::Null);
    assert!(events.all(|event| event["error"] == "unknown_topic"));
}

#[test]
fn a_stream_opens_with_an_id_from_which_a_client_that_got_no_record_misses_none() {
    let broker = broker();
    let lines = |query: &str, last_id: &str| {
        let headers = [("accept", "text/event-stream"), ("last-event-id", last_id)];
        let response = broker.raw(&format!("GET /v1/topics/t/partitions/0/records?{query}"), &headers, b"");
        BufReader::new(response.into_body().into_reader()).lines().map(Result::unwrap)
    };
    for (key, opening_id) in [("a", "-1"), ("b", "0")] {
        assert_eq!(Vec::from_iter(lines("offset=latest", "").take(2)), [format!("id: {opening_id}"), String::new()]);
        broker.produce_keys("t", key);
        let first = lines("offset=latest", opening_id).find(|line| line.starts_with("data: ")).unwrap();
        assert!(first.contains(&format!(r#""key":"{key}""#)), "{first}");
    }
    assert_eq!(["offset=earliest", "offset=1"].map(|query| lines(query, "").next().unwrap()), ["id: -1", "id: 0"]);
}

#[test]
fn settings_are_taken_with_units_merged_reset_and_returned_as_strings() {
    let mut broker = broker();
    broker.create("u", json!({"retention.ms": "1d", "segment.bytes": 2048, "cleanup.policy": "delete, compact"}));
    broker.ok(
        "PATCH /v1/topics/u",
        json!({"partitions": 3, "config": {"segment.bytes": null, "min.cleanable.dirty.ratio": 0.25}}),
    );
    broker.restart();
    let topic = broker.get("/topics/u");
    assert_eq!(
        topic["config"],
        json!({"retention.ms": "86400000", "cleanup.policy": "delete,compact", "min.cleanable.dirty.ratio": "0.25"})
    );
    assert_eq!((&topic["partitions"], &topic["effective_config"]["segment.bytes"]), (&json!(3), &json!("1073741824")));
    assert_eq!(
        Vec::from_iter(broker.get("/topics")["topics"].as_array().unwrap().iter().map(|it| it["name"].clone())),
        ["t", "u"]
    );
}

#[test]
fn bad_requests_name_their_cause_and_change_nothing() {
    let broker = broker();
    let before = broker.get("/topics");
    let config = |name: &str, value: &str| json!({"config": {name: value}}).to_string();
    let records = "GET /v1/topics/t/partitions/0/records";
    for (request, body, expected) in [
        ("PUT /v1/topics/t", String::new(), (409, "topic_exists", "t")),
        ("PUT /v1/topics/..%2Fup", String::new(), (400, "invalid_name", "../up")),
        ("PUT /v1/topics/__weir_groups", String::new(), (400, "invalid_name", "weir's own")),
        ("PUT /v1/topics/u", config("retension.ms", "1"), (400, "invalid_config", "the nearest is retention.ms")),
        ("PUT /v1/topics/u", config("segment.bytes", "1"), (400, "invalid_config", "from 1024")),
        ("PUT /v1/topics/u", config("weir.policy", "none"), (400, "invalid_config", "unknown policy")),
        ("PUT /v1/topics/u", r#"{"partitions": 0}"#.into(), (400, "invalid_config", "from 1 to 4096")),
        ("PUT /v1/topics/u", r#"{"replication_factor": 3}"#.into(), (400, "invalid_config", "single broker")),
        ("PUT /v1/topics/u", "{".into(), (400, "invalid_config", "EOF")),
        ("PATCH /v1/topics/t", config("segment.bytes", "8KiB"), (409, "set_by_file", "segment.bytes")),
        ("DELETE /v1/topics/t", String::new(), (409, "set_by_file", "topic t")),
        ("DELETE /v1/topics/__weir_groups", String::new(), (404, "unknown_topic", "")),
        ("GET /v1/topics/t/partitions/1/records", String::new(), (404, "unknown_partition", "no partition 1")),
        ("GET /v1/topics/t/partitions/x/segments", String::new(), (400, "invalid_request", "x")),
        (&format!("{records}?offset=1"), String::new(), (400, "offset_out_of_range", "from 0 to 0")),
        (&format!("{records}?offset=soon"), String::new(), (400, "invalid_request", "earliest or latest")),
        (&format!("{records}?wait=5"), String::new(), (400, "invalid_request", "wait_ms")),
        (
            "PUT /v1/groups/g/offsets",
            r#"{"offsets": [{"topic": "t", "partition": 0, "offset": -1}]}"#.into(),
            (400, "invalid_request", "negative"),
        ),
        (
            "PUT /v1/groups/g/offsets",
            r#"{"offsets": [{"topic": "u", "partition": 0, "offset": 1}]}"#.into(),
            (404, "unknown_topic", "u"),
        ),
        ("GET /topics", String::new(), (404, "unknown_route", "/openapi.json")),
        ("POST /v1/topics/t", String::new(), (405, "method_not_allowed", "POST")),
    ] {
        broker.refuses(request, body, expected);
    }
    assert_eq!((broker.get("/topics"), broker.get("/groups/g/offsets")), (before, json!({"offsets": []})));
    assert!(!broker.path("data/u-0").exists());
    assert_eq!(broker.ok("GET /healthz", Value::Null), broker.ok("GET /readyz", Value::Null));
}

#[test]
fn every_file_of_the_console_is_served_and_no_other() {
    let (broker, root) = (Broker::with(""), repository().join("broker/http"));
    let listed = run(Command::new("find").args(["console", "-type", "f"]).current_dir(&root), "");
    for name in listed.ok().lines().filter(|name| !name.ends_with(".json")) {
        let mut reply = broker.raw(&format!("GET /{}", name.replace("console/index.html", "")), &[], b"");
        assert!(reply.headers()["content-security-policy"].to_str().unwrap().contains("frame-ancestors 'none'"));
        assert!(reply.body_mut().read_to_vec().unwrap() == std::fs::read(root.join(name)).unwrap(), "{name}");
    }
    for path in ["tsconfig.json", "../Cargo.toml", "%2e%2e/Cargo.toml"] {
        broker.refuses(&format!("GET /console/{path}"), "", (404, "unknown_route", "/openapi.json"));
    }
}

/// `tests/web` holds real requests and replies against the document.
#[test]
fn the_openapi_document_has_every_route_but_its_own_the_consoles_and_the_registrys() {
    let document = Broker::with("").ok("GET /openapi.json", Value::Null);
    let is_missing = |route: &&str| {
        let (method, path) = route.split_once(' ').unwrap();
        !document["paths"][path][method.to_lowercase()]["responses"]["200"].is_object()
    };
    let is_of_registry = |route: &&str| route.contains(" /registry");
    let missing = Vec::from_iter(weir_http::routes().into_iter().filter(|it| is_missing(it) && !is_of_registry(it)));
    assert_eq!(missing, ["GET /", "GET /console/{*file}", "GET /openapi.json"]);
}
