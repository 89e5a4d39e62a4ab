//! All that a Kafka client sends on one connection, to a real broker on a simulated disk.
//!
//! The first byte says whether the broker has users. Each frame then has two bytes for its length.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ApiKey, ProduceRequest, RequestHeader};
use kafka_protocol::protocol::{Encodable, StrBytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};
use weir_broker::Broker;
use weir_broker::access::Secret;
use weir_broker::settings::ConfigFile;
use weir_kafka::Server;
use weir_log::disk::SimulatedDisk;
use weir_log::{Codec, ManualClock, Timestamp};
use weir_net::{Connection, Gate};

/// Brokers are made anew after this many inputs, which may have deleted the topic or filled memory.
const LIFE: u32 = 300;

struct Rig {
    servers: [Arc<Server>; 2],
    runtime: Runtime,
    inputs: u32,
}

thread_local!(static RIG: RefCell<Option<Rig>> = const { RefCell::new(None) });

impl Rig {
    fn new() -> Self {
        // Waits take no time.
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let user = format!("users.u = {{ secret = '{}', read = ['t'] }}", Secret::hash(b"s"));
        let servers = ["", &user].map(|users| {
            let text = format!("{users}\nmax.partitions = 8\nlog.cleaner.threads = 1\n[topics.t]");
            let file = ConfigFile::parse(&text, Path::new("/weir.toml")).unwrap();
            let broker = Broker::open(file, Arc::new(SimulatedDisk::new(0)), Arc::new(ManualClock::new(Timestamp(0))));
            Server::new(Gate::new(runtime.block_on(broker).unwrap()))
        });
        Self { servers, runtime, inputs: 0 }
    }
}

pub fn run(input: &[u8]) -> bool {
    let Some((&has_users, mut rest)) = input.split_first() else { return false };
    let mut sent = Vec::new();
    while let Some((len, more)) = rest.split_first_chunk() {
        let frame;
        (frame, rest) = more.split_at(more.len().min(u16::from_be_bytes(*len).into()));
        sent.extend([&(frame.len() as u32).to_be_bytes()[..], frame].concat());
    }
    RIG.with_borrow_mut(|rig| {
        rig.take_if(|rig| rig.inputs >= LIFE);
        let rig = rig.get_or_insert_with(Rig::new);
        rig.inputs += 1;
        rig.runtime.block_on(converse(rig.servers[usize::from(has_users == 1)].clone(), &sent))
    })
}

/// Whether anything was answered.
async fn converse(server: Arc<Server>, sent: &[u8]) -> bool {
    let ((mut client, stream), address) = (tokio::io::duplex(1 << 26), ([127, 0, 0, 1], 1).into());
    client.write_all(sent).await.and(client.shutdown().await).unwrap();
    let connection = Connection { stream: Box::new(stream), local: address, peer: address, refusal: None };
    // A member may wait for others for as long as it likes.
    let _ = tokio::time::timeout(Duration::from_secs(90), server.serve(connection)).await;

    let mut answers = Vec::new();
    client.read_to_end(&mut answers).await.unwrap();
    let mut rest = &answers[..];
    while let Some((len, more)) = rest.split_first_chunk() {
        rest = &more[u32::from_be_bytes(*len) as usize..];
    }
    assert!(rest.is_empty());
    !answers.is_empty()
}

fn frame(key: ApiKey, version: i16, body: &[u8]) -> Vec<u8> {
    let (header, mut frame) = (RequestHeader::default().with_request_api_key(key as i16), Vec::new());
    header.with_request_api_version(version).encode(&mut frame, key.request_header_version(version)).unwrap();
    [&((frame.len() + body.len()) as u16).to_be_bytes()[..], &frame, body].concat()
}

pub fn samples() -> Vec<Vec<u8>> {
    let mut samples = Vec::new();
    // Empty lists in the old encoding, and in the new a list of one that is named t.
    for key in ApiKey::iter().filter(|&key| key as i16 <= ApiKey::DescribeCluster as i16) {
        samples.push([&[0][..], &frame(key, key.valid_versions().min, &[0; 60])].concat());
        samples
            .push([&[0][..], &frame(key, key.valid_versions().max, &[&[2, 2, b't'][..], &[1; 60]].concat())].concat());
    }
    for (codec, version) in Codec::ALL.into_iter().zip([3, 5, 8, 9, 12]) {
        let partition = PartitionProduceData::default().with_records(Some(super::batches::sample(codec).into()));
        let topic =
            TopicProduceData::default().with_name(StrBytes::from("t").into()).with_partition_data(vec![partition]);
        let mut body = Vec::new();
        ProduceRequest::default().with_acks(1).with_topic_data(vec![topic]).encode(&mut body, version).unwrap();
        samples.push([&[0][..], &frame(ApiKey::Produce, version, &body)].concat());
    }
    let token =
        |text: &[u8]| frame(ApiKey::SaslAuthenticate, 1, &[&(text.len() as u32).to_be_bytes()[..], text].concat());
    let handshake = |name: &[u8]| frame(ApiKey::SaslHandshake, 1, &[&[0, name.len() as u8][..], name].concat());
    samples.push([vec![1], handshake(b"PLAIN"), token(b"\0u\0s"), frame(ApiKey::Metadata, 0, &[0; 4])].concat());
    samples.push([vec![1], handshake(b"SCRAM-SHA-256"), token(b"n,,n=u,r=x"), token(b"c=biws,r=x,p=AAAA")].concat());
    samples
}
