//! Idempotent producers on Kafka's protocol, and readers and a committer over HTTP. They try again until they get through.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::Scope;
use std::time::{Duration, Instant};

use fastrand::Rng;
use kafka_protocol::messages::{MetadataRequest, ResponseHeader};
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use serde_json::{Value, json};
use weir_log::{Codec, NewRecord, Timestamp};

use super::history::{History, Row};
use crate::cluster::Cluster;
use crate::harness::eventually;
use crate::kafka::wire::{batch_of, encode, from_producer, now, producing};

pub const PARTITIONS: i32 = 3;

/// Short, so that many a batch is sent again that has been written.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(20);

/// Not leader, timed out, too few replicas before or after the append, an unknown topic, and a storage error.
const RETRIABLE: [i16; 6] = [6, 7, 19, 20, 3, 56];

pub struct Clients {
    urls: Vec<String>,
    kafka: Vec<String>,
    agent: ureq::Agent,
    pub history: Mutex<History>,
    stopping: AtomicBool,
}

/// Stops the clients when dropped, be it by a panic.
pub struct Running<'a>(&'a AtomicBool);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Clients {
    pub fn to(cluster: &Cluster) -> Self {
        let (urls, kafka) = cluster.running().map(|(_, broker)| (broker.url.clone(), broker.kafka.clone())).unzip();
        let agent = ureq::Agent::config_builder().proxy(None).timeout_global(Some(PATIENCE * 2)).build().into();
        Self { urls, kafka, agent, history: Mutex::default(), stopping: AtomicBool::new(false) }
    }

    pub fn start<'a>(&'a self, scope: &'a Scope<'a, '_>, rng: &mut Rng) -> Running<'a> {
        for (id, (topic, partition)) in (1..).zip(partitions().chain(partitions().take(3))) {
            let rng = rng.fork();
            scope.spawn(move || self.produce(id, topic, partition, rng));
        }
        for partition in 0..PARTITIONS {
            scope.spawn(move || self.keep_doing(|| self.scan(partition)));
        }
        scope.spawn(|| self.tail_ledger());
        scope.spawn(|| self.keep_doing(|| self.commit()));
        Running(&self.stopping)
    }

    fn keep_doing(&self, mut work: impl FnMut() -> Option<()>) {
        while !self.stopping.load(Ordering::Relaxed) {
            work();
            std::thread::sleep(PAUSE * 3);
        }
    }

    /// Waits until every partition has taken a new write.
    #[track_caller]
    pub fn all_get_through(&self) {
        let ends =
            || Vec::from_iter(partitions().map(|(topic, it)| self.history.lock().unwrap().snapshot(topic, it).end));
        let before = ends();
        eventually("every partition takes writes", || ends().iter().zip(&before).all(|(now, before)| now > before));
    }

    /// A few keys at a time get new revisions, and now and then a stale one. Once deleted, a key is not used again.
    fn produce(&self, id: i64, topic: &'static str, partition: i32, mut rng: Rng) {
        let (mut keys, mut count, mut connection) = (Vec::from_iter((0..8).map(|key| (key, 0))), 0, None);
        while !self.stopping.load(Ordering::Relaxed) {
            let (sequence, mut rows) = (count, Vec::new());
            for _ in 0..rng.u32(1..5) {
                let ((key, rev), luck) = (&mut keys[rng.usize(..8)], rng.u32(..20));
                (count, *rev) = (count + 1, *rev + 1);
                let (op, sent) =
                    [("d", *rev), ("u", -i64::from(count))].get(luck as usize).copied().unwrap_or(("u", *rev));
                rows.push(Row { key: format!("{id}-{key}"), rev: sent, op: op.into(), owner: format!("{id}-{count}") });
                if op == "d" {
                    (*key, *rev) = (*key + 8, 0);
                }
            }
            let values = Vec::from_iter(rows.iter().map(|row| json!(row).to_string()));
            let timestamp = Timestamp(now());
            let records = rows.iter().zip(&values).map(|(row, value)| NewRecord {
                timestamp,
                key: Some(row.key.as_bytes()),
                value: Some(value.as_bytes()),
                headers: &[],
            });
            let mut request = producing(topic, from_producer(batch_of(Codec::None, records), id, 0, sequence));
            request.topic_data[0].partition_data[0].index = partition;
            rows.iter().for_each(|row| self.history.lock().unwrap().send(row));

            let began = Instant::now();
            let offset = loop {
                connection = connection.or_else(|| self.connect_to_leader(topic, partition));
                let answer = connection.as_mut().and_then(|it| call(it, &request));
                match answer.map(|mut it| it.responses.remove(0).partition_responses.remove(0)) {
                    Some(answer) if answer.error_code == 0 => break answer.base_offset,
                    Some(answer) => assert!(RETRIABLE.contains(&answer.error_code), "{answer:?}"),
                    None => {}
                }
                assert!(began.elapsed() < Duration::from_secs(90), "{topic}-{partition} takes no writes");
                connection = None;
                self.history.lock().unwrap().retries += 1;
                std::thread::sleep(PAUSE);
            };
            let mut history = self.history.lock().unwrap();
            (offset..).zip(&rows).for_each(|(offset, row)| history.acknowledge((topic, partition, offset), row));
            drop(history);
            std::thread::sleep(PAUSE);
        }
    }

    /// By what any one broker says, which may be out of date.
    fn connect_to_leader(&self, topic: &str, partition: i32) -> Option<TcpStream> {
        let mut any = connect(fastrand::choice(&self.kafka)?)?;
        let metadata = call(&mut any, &MetadataRequest::default().with_topics(None))?;
        let topic = metadata.topics.iter().find(|it| it.name.as_ref().is_some_and(|name| name.as_str() == topic))?;
        connect(self.kafka.get(usize::try_from(topic.partitions[partition as usize].leader_id.0 - 1).ok()?)?)
    }

    fn url(&self, path: &str) -> String {
        format!("{}/v1{path}", fastrand::choice(&self.urls).unwrap())
    }

    fn get(&self, path: &str) -> Option<Value> {
        serde_json::from_slice(
            &self.agent.get(self.url(path)).call().ok()?.into_body().with_config().read_to_vec().ok()?,
        )
        .ok()
    }

    /// One page from `offset` on, and where it ends.
    fn read(&self, topic: &'static str, partition: i32, offset: &str) -> Option<(BTreeMap<i64, Row>, i64)> {
        let page = self.get(&format!(
            "/topics/{topic}/partitions/{partition}/records?offset={offset}&format=json&max_records=200000&max_bytes=60000000"
        ))?;
        let row = |record: &Value| {
            (record["offset"].as_i64().unwrap(), serde_json::from_value(record["value"].clone()).unwrap())
        };
        Some((page["records"].as_array()?.iter().map(row).collect(), page["next_offset"].as_i64()?))
    }

    pub fn read_all(&self, topic: &'static str, partition: i32) -> Option<BTreeMap<i64, Row>> {
        Some(self.read(topic, partition, "earliest")?.0)
    }

    fn scan(&self, partition: i32) -> Option<()> {
        let before = self.history.lock().unwrap().snapshot("rows", partition);
        let ((rows, end), mut history) = (self.read("rows", partition, "earliest")?, self.history.lock().unwrap());
        rows.iter().for_each(|(&offset, row)| history.saw(("rows", partition, offset), row));
        history.check_scan(&before, &rows, end);
        Some(())
    }

    fn tail_ledger(&self) {
        let mut next = [0; PARTITIONS as usize];
        self.keep_doing(|| {
            let partition = fastrand::i32(0..PARTITIONS);
            let from = &mut next[partition as usize];
            let ((rows, end), mut history) =
                (self.read("ledger", partition, &from.to_string())?, self.history.lock().unwrap());
            assert!(rows.keys().copied().eq(*from..end), "ledger-{partition} has a gap");
            rows.iter().for_each(|(&offset, row)| history.saw(("ledger", partition, offset), row));
            *from = end;
            Some(())
        });
    }

    /// The same offset until it is acknowledged, and then the next.
    fn commit(&self) -> Option<()> {
        let next = self.history.lock().unwrap().committed + 1;
        let body = json!({"offsets": [{"topic": "ledger", "partition": 0, "offset": next}]}).to_string();
        self.agent.put(self.url("/groups/g/offsets")).send(body).ok()?;
        self.history.lock().unwrap().committed = next;
        Some(())
    }
}

fn partitions() -> impl Iterator<Item = (&'static str, i32)> {
    ["rows", "ledger"].into_iter().flat_map(|topic| (0..PARTITIONS).map(move |partition| (topic, partition)))
}

fn connect(address: &str) -> Option<TcpStream> {
    let stream = TcpStream::connect_timeout(&address.parse().unwrap(), PATIENCE).ok()?;
    stream.set_read_timeout(Some(PATIENCE)).and(stream.set_nodelay(true)).ok().map(|()| stream)
}

fn call<R: Request>(stream: &mut TcpStream, request: &R) -> Option<R::Response> {
    const VERSION: i16 = 9;
    let (frame, mut len) = (encode(VERSION, request), [0; 4]);
    stream
        .write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat())
        .and_then(|()| stream.read_exact(&mut len))
        .ok()?;
    let mut frame = vec![0; u32::from_be_bytes(len) as usize];
    stream.read_exact(&mut frame).ok()?;
    let mut frame = bytes::Bytes::from(frame);
    ResponseHeader::decode(&mut frame, R::Response::header_version(VERSION)).unwrap();
    Some(R::Response::decode(&mut frame, VERSION).unwrap())
}
