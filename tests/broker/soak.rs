//! A thousand connections and a busy cleaner, for long enough to show a leak.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use weir_log::{Batch, Codec, NewRecord, Timestamp};

use crate::harness::Broker;
use crate::kafka::groups::committing;
use crate::kafka::wire::{Wire, batch_of, fetching, now};

const CONNECTIONS: usize = 1000;
const TOPICS: [&str; 4] = ["t", "script", "plugin", "aged"];
const SETTINGS: &str = "
    log = { segment.bytes = '256KiB', cleaner.backoff.ms = 500, cleaner.delete.retention.ms = '5s', segment.delete.delay.ms = '2s' }
    policies.script = { key = 'value.id', version = 'value.rev', subject = 'value.id', expire_at = \"timestamp + duration('40s')\" }
    policies.plugin = { plugin = 'json-fields', config = { key = '/id', version = '/rev' } }
    topics.t.cleanup.policy = 'compact'
    topics.script = { cleanup.policy = 'compact', weir.policy = 'script' }
    topics.plugin = { cleanup.policy = 'compact', weir.policy = 'plugin' }
    topics.aged = { retention.ms = '20s' }";

/// Sends a request on a connection that stays open, and insists on success.
fn call(stream: &mut BufReader<TcpStream>, request: &str, body: &str) -> Value {
    let text = format!("{request} HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    stream.get_mut().write_all(text.as_bytes()).unwrap();
    let head = Vec::from_iter(stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
    let mut reply =
        vec![0; head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap()];
    stream.read_exact(&mut reply).unwrap();
    assert!(head[0].contains("200"), "{request}: {}", String::from_utf8_lossy(&reply));
    serde_json::from_slice(&reply).unwrap()
}

/// One client, which connects anew now and then. Its number decides what it does, and to which topic.
fn client(broker: &Broker, number: usize, is_over: impl Fn() -> bool, requests: &AtomicU64) {
    let (topic, mut rng) = (TOPICS[number % 4], fastrand::Rng::with_seed(number as u64));
    while !is_over() {
        let mut http = (number / 4 % 4 < 2).then(|| BufReader::new(broker.connect()));
        let mut wire = http.is_none().then(|| Wire::to(&broker.kafka));
        let mut next = None;
        for _ in (0..rng.u8(10..200)).take_while(|_| !is_over()) {
            let (id, codec) = (rng.u16(..5000), rng.choice(Codec::ALL).unwrap());
            let value = json!({"id": id, "rev": now(), "text": "x".repeat(rng.usize(..400))});
            match (&mut http, &mut wire, (number / 4).is_multiple_of(2)) {
                (Some(http), _, true) => {
                    let body = json!({"records": [{"key": id, "value": value}]}).to_string();
                    call(http, &format!("POST /v1/topics/{topic}/records"), &body);
                }
                (Some(http), _, false) => {
                    let offset = next.map_or("latest".into(), |offset: i64| offset.to_string());
                    let path = format!("GET /v1/topics/{topic}/partitions/0/records?offset={offset}&wait_ms=5000");
                    next = call(http, &path, "")["next_offset"].as_i64();
                }
                (_, Some(wire), true) => {
                    let (key, value) = (id.to_string(), value.to_string());
                    let record = NewRecord {
                        timestamp: Timestamp(now()),
                        key: Some(key.as_bytes()),
                        value: Some(value.as_bytes()),
                        headers: &[],
                    };
                    assert_eq!(wire.produce(topic, batch_of(codec, [record])).error_code, 0);
                }
                (_, wire, _) => {
                    let wire = wire.as_mut().unwrap();
                    let offset = next.unwrap_or_else(|| wire.list_offset(topic, -1).0);
                    let request = fetching(topic, &[offset], 1 << 20).with_min_bytes(1).with_max_wait_ms(5000);
                    let fetched = wire.call(12, request).responses.remove(0).partitions.remove(0);
                    assert_eq!(fetched.error_code, 0);
                    next = Batch::frames(&fetched.records.unwrap()).last().map(|last| last.next_offset().0);
                    wire.call(8, committing(&format!("g{number}"), "", -1, offset));
                }
            }
            requests.fetch_add(1, Relaxed);
            std::thread::sleep(Duration::from_millis(rng.u64(200..1000)));
        }
    }
}

fn resident_kib(broker: &Broker, field: &str) -> usize {
    let status = std::fs::read_to_string(broker.process().join("status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB")?.parse().ok()).unwrap()
}

fn median(mut values: Vec<usize>) -> usize {
    let middle = values.len() / 2;
    *values.select_nth_unstable(middle).1
}

#[test]
#[ignore = "takes ten minutes"]
fn memory_and_open_files_stay_level() {
    let seconds: u64 = std::env::var("WEIR_SOAK_SECONDS").map_or(600, |seconds| seconds.parse().unwrap());
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let (broker, started, requests) = (Broker::for_kafka(SETTINGS), Instant::now(), AtomicU64::new(0));
    let is_over = || started.elapsed().as_secs() >= seconds;

    let mut samples: Vec<[usize; 3]> = Vec::new();
    let mut threads = Vec::new();
    std::thread::scope(|scope| {
        for number in 0..CONNECTIONS {
            let (broker, requests) = (&broker, &requests);
            scope.spawn(move || client(broker, number, is_over, requests));
        }
        while !is_over() {
            samples.push([resident_kib(&broker, "VmRSS:"), resident_kib(&broker, "RssAnon:"), broker.open_files()]);
            threads.push(std::fs::read_dir(broker.process().join("task")).unwrap().count());
            broker.create("brief", json!({}));
            broker.produce_keys("brief", "abc");
            broker.ok("DELETE /v1/topics/brief", Value::Null);
            broker.metric("weir_in_flight_bytes").unwrap();
            if samples.len().is_multiple_of(20) {
                broker.ok("POST /v1/topics/script/erasures", json!({"subject": samples.len()}));
            }
            std::thread::sleep(Duration::from_secs(1));
        }
    });

    let removed = |topic: &str, reason: &str| {
        broker.metric(&format!(r#"weir_removed_records_total{{reason="{reason}",topic="{topic}"}}"#)).unwrap()
    };
    let removed = [
        removed("t", "superseded"),
        removed("script", "superseded"),
        removed("plugin", "superseded"),
        removed("aged", "retention"),
    ];
    println!("{} requests in {seconds} s, with {removed:?} records removed", requests.load(Relaxed));
    assert!(removed.iter().all(|&count| count > 0.0) && !broker.log().contains("ERROR"));

    // The median of the twentieth of the run that ends halfway, and of the one that ends it.
    let (half, window) = (samples.len() / 2, samples.len() / 20);
    let is_level = [(0, "KiB resident"), (1, "KiB anonymous"), (2, "open files")].map(|(at, what)| {
        let [halfway, last] = [half, samples.len()]
            .map(|end| median(samples[end - window..end].iter().map(|sample| sample[at]).collect()));
        println!("{what}: {halfway} halfway, {last} at the end");
        last * 10 < halfway * 11 && halfway > CONNECTIONS
    });
    let threads = median(threads);
    println!("{threads} threads");
    assert_eq!(is_level, [true; 3]);
    // Each keeps memory, so those that a burst started must go.
    assert!(threads < CONNECTIONS / 10 + 2 * std::thread::available_parallelism().unwrap().get());
}
