//! Past each limit comes a refusal that names it, and others are served meanwhile.

use std::io::{Read, Write};
use std::net::TcpStream;

use kafka_protocol::messages::ApiVersionsRequest;
use rustix::process::Signal;
use serde_json::json;
use weir_log::{Codec, NewRecord, Timestamp};

use crate::harness::{Broker, MANUAL, eventually, free_address, repository};
use crate::kafka::wire::{Wire, batch, batch_of, fetching, now, producing};

const PRODUCE: &str = "POST /v1/topics/t/records";

fn sending(broker: &Broker, text: &str) -> TcpStream {
    let mut stream = broker.connect();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

/// All that the broker says before it hangs up.
fn rest(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    let ended = stream.read_to_end(&mut bytes);
    assert!(ended.is_ok() || ended.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionReset));
    String::from_utf8_lossy(&bytes).into_owned()
}

fn of_zeros(codec: Codec, len: usize) -> Vec<u8> {
    batch_of(codec, [NewRecord { timestamp: Timestamp(now()), value: Some(&vec![0; len]), ..NewRecord::default() }])
}

#[test]
fn sizes_and_nesting_are_held_to_their_settings() {
    let broker = Broker::for_kafka(
        "http.request.max.bytes = 9000\nsocket.request.max.bytes = 9000\nmessage.max.decompressed.bytes = 5000\n\
         json.max.depth = 10\ntopics.t = { max.message.bytes = 3000, compression.type = 'zstd' }",
    );
    let value_of = |len: usize| json!({"records": [{"value": "x".repeat(len)}]});
    broker.ok(PRODUCE, value_of(4900));
    broker.refuses(PRODUCE, value_of(5001), (413, "too_large", "message.max.decompressed.bytes"));
    broker.refuses(PRODUCE, value_of(9000), (413, "too_large", "http.request.max.bytes"));
    let chunks = format!(
        "{PRODUCE} HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{}",
        format!("1000\r\n{}\r\n", " ".repeat(4096)).repeat(3)
    );
    assert!(rest(sending(&broker, &chunks)).contains("http.request.max.bytes"));

    let nested = |depth: usize| {
        format!(r#"{{"records": [{{"key": "[[[[[[[[[[\"[[", "value": {}{}}}]}}"#, "[".repeat(depth), "]".repeat(depth))
    };
    assert_eq!(broker.send(PRODUCE, "", nested(9).as_bytes()).0, 200);
    broker.refuses(PRODUCE, nested(10), (400, "invalid_record", "json.max.depth"));
    broker.refuses("PUT /v1/policies/p", nested(4000), (400, "invalid_policy", "json.max.depth"));

    let mut wire = Wire::to(&broker.kafka);
    assert_eq!(wire.produce("t", of_zeros(Codec::None, 4000)).error_code, 10);
    for codec in &Codec::ALL[1..] {
        assert_eq!(wire.produce("t", of_zeros(*codec, 4900)).error_code, 0);
        assert!(
            wire.produce("t", of_zeros(*codec, 5100)).error_message.unwrap().contains("message.max.decompressed.bytes")
        );
    }
    wire.send(12, &producing("t", of_zeros(Codec::None, 9000)));
    assert!(wire.frame().is_none());
    broker.logs("socket.request.max.bytes is 9000");
}

#[test]
fn connections_past_the_limit_are_turned_away_until_one_closes() {
    for setting in ["max.connections", "max.connections.per.ip"] {
        let broker = Broker::for_kafka(&format!("{setting} = 3"));
        let mut wires = [(); 3].map(|()| Wire::to(&broker.kafka));
        wires.iter_mut().for_each(|wire| drop(wire.call(0, ApiVersionsRequest::default())));
        broker.refuses("GET /healthz", "", (503, "too_many_connections", &format!("{setting} is 3")));
        assert!(Wire::to(&broker.kafka).frame().is_none());
        drop(wires);
        eventually("there is room again", || broker.raw("GET /healthz", &[], b"").status() == 200);
    }
}

#[test]
fn bytes_in_flight_are_bounded_while_small_requests_go_on_and_readers_get_less() {
    let broker = Broker::for_kafka("queued.max.request.bytes = '1MiB'\n[topics.t]");
    let large = json!({"records": vec![json!({"value": "x".repeat(30_000)}); 10]});
    broker.ok(PRODUCE, large.clone());
    let page_len = || broker.get("/topics/t/partitions/0/records")["records"].as_array().unwrap().len();
    assert_eq!(page_len(), 8);

    let stalled = sending(&broker, &format!("{PRODUCE} HTTP/1.1\r\ncontent-length: 1000000\r\n\r\n"));
    eventually("it has its room", || broker.metric("weir_in_flight_bytes") == Some(1e6));
    let refusal = rest(sending(&broker, &format!("{PRODUCE} HTTP/1.1\r\ncontent-length: 100000\r\n\r\n")));
    assert!(refusal.contains(" 503 ") && refusal.contains("queued.max.request.bytes"), "{refusal}");
    let mut wire = Wire::to(&broker.kafka);
    assert_eq!((page_len(), wire.produce("t", batch("a")).error_code), (2, 0));
    assert!(wire.fetch("t", 0, 1 << 20).records.unwrap().len() < 70_000);
    wire.0.write_all(&100_000u32.to_be_bytes()).unwrap();
    assert!(wire.frame().is_none());

    drop(stalled);
    broker.ok(PRODUCE, large);
    eventually("all room is given back", || broker.metric("weir_in_flight_bytes") == Some(0.0));
}

#[test]
fn idle_clients_are_dropped_but_not_those_that_wait_for_records() {
    let broker = Broker::for_kafka("connections.max.idle.ms = 300\n[topics.t]");
    let waiting = sending(&broker, "GET /v1/topics/t/partitions/0/records?wait_ms=60000 HTTP/1.1\r\n\r\n");
    let mut fetcher = Wire::to(&broker.kafka);
    fetcher.send(12, &fetching("t", &[0], 100).with_min_bytes(1).with_max_wait_ms(60_000));
    assert_eq!((rest(broker.connect()), Wire::to(&broker.kafka).frame()), (String::new(), None));
    assert!(rest(sending(&broker, "GET /healthz HTTP/1.1\r\n\r\n")).contains("200 OK"));
    broker.produce_keys("t", "a");
    assert!(rest(waiting).contains(r#""key":"a""#) && fetcher.frame().is_some());
}

#[test]
fn clients_that_stall_in_sending_or_in_reading_are_dropped() {
    let broker = Broker::for_kafka("[topics.t]");
    broker.produce("t", vec![json!({"value": "x".repeat(900_000)}); 20]);
    broker.reconfigure("connections.max.transfer.ms = 300\n[topics.t]");
    assert_eq!(rest(sending(&broker, "GET /healthz HTTP/1.1\r\nhalf-a-head")), "");
    assert!(rest(sending(&broker, &format!("{PRODUCE} HTTP/1.1\r\ncontent-length: 9\r\n\r\n{{"))).contains("too_slow"));
    let mut wire = Wire::to(&broker.kafka);
    wire.0.write_all(&[0, 0, 0, 9, 0]).unwrap();
    assert!(wire.frame().is_none());

    let _deaf = sending(&broker, "GET /v1/topics/t/partitions/0/records?max_bytes=99999999 HTTP/1.1\r\n\r\n");
    let mut deaf = Wire::to(&broker.kafka);
    deaf.send(12, &fetching("t", &[0], 99_999_999));
    eventually("both are dropped", || broker.metric(r#"weir_refusals_total{reason="slow"}"#) == Some(5.0));
    eventually("their replies are let go", || broker.metric("weir_in_flight_bytes") == Some(0.0));
}

#[test]
fn a_broker_at_its_limit_of_partitions_keeps_those_it_has_and_makes_no_more() {
    let broker = Broker::with("max.partitions = 3");
    broker.ok("PUT /v1/topics/t", json!({"partitions": 3}));
    broker.refuses("PUT /v1/topics/u", "", (400, "invalid_config", "max.partitions is 3"));
    broker.reconfigure("max.partitions = 1");
    broker.refuses("PATCH /v1/topics/t", json!({"partitions": 4}), (400, "invalid_config", "max.partitions is 1"));
    broker.alter("t", json!({"segment.ms": 5}));
    broker.weir("check -c weir.toml", "").ok();
    std::fs::write(broker.path("more.toml"), "max.partitions = 4\n[topics.u]\npartitions = 2").unwrap();
    broker.weir("check -c more.toml", "").fails_with("that makes 5 partitions");
}

#[test]
fn a_plugin_that_is_too_large_or_too_slow_to_compile_is_refused_and_stock_ones_are_not() {
    let wasm = std::fs::read(repository().join("plugins/json-fields/json-fields.wasm")).unwrap();
    for setting in ["plugin.max.bytes = 2000", "plugin.compile.timeout.ms = 1"] {
        let broker = Broker::with(&format!("{setting}\npolicies.p = {{ plugin = 'consumed', config.groups = ['g'] }}"));
        let (status, reply) = broker.send("PUT /v1/plugins/mine", "", &wasm);
        assert!(status == 400 && reply["message"].to_string().contains(setting.split(' ').next().unwrap()), "{reply}");
    }
}

#[test]
fn a_thousand_partitions_and_twenty_thousand_segments_work_with_few_open_files() {
    let topics = "log.segment.bytes = 1024\nlog.cleanup.policy = 'compact'\nlog.flush.interval.messages = 1\ntopics.t.partitions = 1000";
    let mut broker = Broker::new("");
    broker.kafka = free_address();
    broker.configure(&format!("{MANUAL}{topics}"));
    broker.launcher = r#"ulimit -n 256 && exec "$@""#;
    broker.start();
    // Each record fills a segment.
    let record = |number: u32| json!({"key": number % 21 / 7, "value": "x".repeat(600), "partition": number / 21});
    broker.produce("t", (0..21_000).map(record));
    broker.restart();
    let sum = |broker: &Broker, field: &str| -> u64 {
        broker.get("/topics/t")["partition_states"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it[field].as_u64().unwrap())
            .sum()
    };
    assert_eq!((sum(&broker, "records"), broker.segments("t").len()), (21_000, 21));
    assert_eq!(
        Wire::to(&broker.kafka).call(12, fetching("t", &[20; 1000], 1 << 20)).responses[0].partitions.len(),
        1000
    );
    assert_eq!(broker.clean("t")["records_after"], 3000);
    assert!(broker.open_files() < 30, "{}", broker.open_files());
    assert!(broker.stop(Signal::TERM).success());
}
