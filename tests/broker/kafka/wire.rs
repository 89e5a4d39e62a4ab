//! A client that sends exactly what a test tells it to.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{
    FetchRequest, ListOffsetsRequest, ProduceRequest, ProduceResponse, RequestHeader, ResponseHeader,
    SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use weir_log::{Batch, BatchBuilder, Codec, NewRecord, Size, Timestamp};

pub struct Wire(pub TcpStream);

pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.into()).into()
}

/// A request without the length that goes before it.
pub fn encode<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    let mut frame = Vec::new();
    header.with_client_id(Some(text("test"))).encode(&mut frame, R::header_version(version)).unwrap();
    request.encode(&mut frame, version).unwrap();
    frame
}

impl Wire {
    pub fn to(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(50))).unwrap();
        Self(stream)
    }

    pub fn send_frame(&mut self, frame: &[u8]) {
        self.0.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).unwrap();
    }

    /// `None` if the broker hangs up.
    pub fn frame(&mut self) -> Option<Bytes> {
        let mut len = [0; 4];
        self.0.read_exact(&mut len).map_err(|error| assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock)).ok()?;
        let mut frame = vec![0; u32::from_be_bytes(len) as usize];
        self.0.read_exact(&mut frame).unwrap();
        Some(frame.into())
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.send_frame(&encode(version, request));
    }

    #[track_caller]
    pub fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        let Some(mut frame) = self.frame() else { panic!("no answer to version {version} of request {}", R::KEY) };
        ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
        let response = R::Response::decode(&mut frame, version).unwrap();
        assert!(frame.is_empty());
        response
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: R) -> R::Response {
        self.send(version, &request);
        self.receive::<R>(version)
    }

    #[track_caller]
    pub fn produce(&mut self, topic: &str, batch: Vec<u8>) -> PartitionProduceResponse {
        self.call(12, producing(topic, batch)).responses.remove(0).partition_responses.remove(0)
    }

    /// The batch's offset, or `None` if the broker has gone.
    pub fn try_produce(&mut self, topic: &str, batch: Vec<u8>) -> Option<i64> {
        let frame = encode(8, &producing(topic, batch));
        self.0.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()).ok()?;
        let answer =
            &ProduceResponse::decode(&mut self.frame()?.split_off(4), 8).unwrap().responses[0].partition_responses[0];
        assert_eq!(answer.error_code, 0);
        Some(answer.base_offset)
    }

    /// Logs in with SASL PLAIN, and gives the error code.
    pub fn log_in(&mut self, name: &str, secret: &str) -> i16 {
        assert_eq!(self.call(1, SaslHandshakeRequest::default().with_mechanism(text("PLAIN"))).error_code, 0);
        self.call(2, SaslAuthenticateRequest::default().with_auth_bytes(format!("\0{name}\0{secret}").into()))
            .error_code
    }

    #[track_caller]
    pub fn fetch(&mut self, topic: &str, offset: i64, max_bytes: i32) -> PartitionData {
        self.call(12, fetching(topic, &[offset], max_bytes)).responses.remove(0).partitions.remove(0)
    }

    /// The offset and timestamp that ListOffsets gives for partition 0.
    #[track_caller]
    pub fn list_offset(&mut self, topic: &str, timestamp: i64) -> (i64, i64) {
        let partition = ListOffsetsPartition::default().with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
        let found =
            self.call(8, ListOffsetsRequest::default().with_topics(vec![topic])).topics.remove(0).partitions.remove(0);
        assert_eq!(found.error_code, 0);
        (found.offset, found.timestamp)
    }

    /// Partition 0 from its start to its end, as each record's offset and all else about it.
    #[track_caller]
    pub fn read(&mut self, topic: &str) -> Vec<(i64, String)> {
        let (mut offset, end, mut all) = (self.list_offset(topic, -2).0, self.list_offset(topic, -1).0, Vec::new());
        while offset < end {
            let bytes = self.fetch(topic, offset, 1 << 20).records.unwrap();
            all.extend(records(&bytes).into_iter().filter(|(at, _)| *at >= offset));
            offset = Batch::frames(&bytes).last().unwrap().next_offset().0;
        }
        all
    }
}

pub fn records(batches: &[u8]) -> Vec<(i64, String)> {
    let (mut all, mut buffer) = (Vec::new(), Vec::new());
    for batch in Batch::frames(batches) {
        for record in batch.records(&mut buffer).unwrap().map(Result::unwrap) {
            let [key, value] = [record.key, record.value].map(|bytes| bytes.map(String::from_utf8_lossy));
            let headers: Vec<_> = record.headers.map(|header| (header.key, header.value)).collect();
            all.push((record.offset.0, format!("{key:?} {value:?} {} {headers:?}", record.timestamp)));
        }
    }
    all
}

pub fn producing(topic: &str, batch: Vec<u8>) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(batch.into()));
    let topic = TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic])
}

/// A Fetch from an offset in each partition, with one limit for each and for all.
pub fn fetching(topic: &str, offsets: &[i64], max_bytes: i32) -> FetchRequest {
    let partition = |(index, &offset)| {
        FetchPartition::default().with_partition(index).with_fetch_offset(offset).with_partition_max_bytes(max_bytes)
    };
    let topic =
        FetchTopic::default().with_topic(text(topic)).with_partitions((0..).zip(offsets).map(partition).collect());
    FetchRequest::default().with_max_bytes(max_bytes).with_topics(vec![topic])
}

pub fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

pub fn batch_of<'a>(codec: Codec, records: impl IntoIterator<Item = NewRecord<'a>>) -> Vec<u8> {
    let mut builder = BatchBuilder::new(codec, Size::mib(1024));
    records.into_iter().for_each(|record| builder.push(record));
    builder.finish()
}

/// A batch with one record for each character, with that as its key.
pub fn batch(keys: &str) -> Vec<u8> {
    let record = |key| NewRecord { timestamp: Timestamp(now()), key: Some(key), value: Some(b"v"), headers: &[] };
    batch_of(Codec::None, keys.as_bytes().chunks(1).map(record))
}

/// `batch` with `bytes` at `position`, and a checksum to match.
pub fn patched(mut batch: Vec<u8>, position: usize, bytes: &[u8]) -> Vec<u8> {
    batch[position..position + bytes.len()].copy_from_slice(bytes);
    let checksum = crc32c::crc32c(&batch[21..]);
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    batch
}

pub fn from_producer(batch: Vec<u8>, id: i64, epoch: i16, sequence: i32) -> Vec<u8> {
    patched(batch, 43, &[&id.to_be_bytes()[..], &epoch.to_be_bytes(), &sequence.to_be_bytes()].concat())
}
