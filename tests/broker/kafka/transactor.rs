//! A transactional producer that sends just what a test tells it to, and a consumer of what is committed.

use std::collections::BTreeMap;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use weir_log::batch::make_transactional;
use weir_log::{Batch, ProducerIdAndEpoch};

use super::wire::{Wire, fetching, producing, records, text};
use crate::harness::eventually;

/// Each method gives an error code. All go to partition 0.
#[derive(Clone)]
pub struct Transactor {
    id: String,
    is_classic: bool,
    pub producer: ProducerIdAndEpoch,
    sequences: BTreeMap<String, i32>,
}

/// Asks until the answer's code is not one on which clients ask again.
fn patiently<T>(mut ask: impl FnMut() -> (i16, T)) -> (i16, T) {
    let mut answer = None;
    eventually("the coordinator is ready", || ![14, 15, 16, 19, 51].contains(&answer.insert(ask()).0));
    answer.unwrap()
}

impl Transactor {
    pub fn uninitialised(id: &str, is_classic: bool) -> Self {
        Self {
            id: id.into(),
            is_classic,
            producer: ProducerIdAndEpoch { id: -1, epoch: -1 },
            sequences: BTreeMap::new(),
        }
    }

    #[track_caller]
    pub fn new(wire: &mut Wire, id: &str, is_classic: bool) -> Self {
        let mut transactor = Self::uninitialised(id, is_classic);
        assert_eq!(transactor.init(wire, 600_000), 0);
        transactor
    }

    pub fn init(&mut self, wire: &mut Wire, timeout: i32) -> i16 {
        let request = InitProducerIdRequest::default().with_transactional_id(Some(text(&self.id)));
        let request = request.with_producer_id(self.producer.id.into()).with_producer_epoch(self.producer.epoch);
        let (code, answer) = patiently(|| {
            // Kafka makes its topic of transactions when this is first asked.
            wire.call(2, FindCoordinatorRequest::default().with_key(text(&self.id)).with_key_type(1));
            let answer = wire.call(5, request.clone().with_transaction_timeout_ms(timeout));
            (answer.error_code, answer)
        });
        self.take_up(answer.producer_id, answer.producer_epoch);
        code
    }

    fn take_up(&mut self, ProducerId(id): ProducerId, epoch: i16) {
        if id >= 0 && epoch >= 0 {
            self.producer = ProducerIdAndEpoch { id, epoch };
            self.sequences.clear();
        }
    }

    pub fn adding(&self, topic: &str) -> AddPartitionsToTxnRequest {
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(&self.id))
            .with_v3_and_below_producer_id(self.producer.id.into())
            .with_v3_and_below_producer_epoch(self.producer.epoch)
            .with_v3_and_below_topics(vec![
                AddPartitionsToTxnTopic::default().with_name(text(topic)).with_partitions(vec![0]),
            ])
    }

    /// Also gives the offset.
    pub fn send(&mut self, wire: &mut Wire, topic: &str, batch: Vec<u8>) -> (i16, i64) {
        let mut add = || wire.call(3, self.adding(topic)).results_by_topic_v3_and_below.remove(0).results_by_partition;
        match self.is_classic.then(|| patiently(|| (add()[0].partition_error_code, ())).0) {
            None | Some(0) => self.produce(wire, topic, batch),
            Some(code) => (code, -1),
        }
    }

    /// The same, with no AddPartitionsToTxn before it.
    pub fn produce(&mut self, wire: &mut Wire, topic: &str, mut batch: Vec<u8>) -> (i16, i64) {
        let sequence = self.sequences.entry(topic.into()).or_default();
        make_transactional(&mut batch, self.producer, *sequence).unwrap();
        let count = Batch::frame(&batch).unwrap().record_count() as i32;
        let request = producing(topic, batch).with_transactional_id(Some(text(&self.id)));
        let (code, offset) = patiently(|| {
            let answer = wire.call(if self.is_classic { 11 } else { 12 }, request.clone()).responses.remove(0);
            (answer.partition_responses[0].error_code, answer.partition_responses[0].base_offset)
        });
        *sequence += if code == 0 { count } else { 0 };
        (code, offset)
    }

    /// An offset in topic `t`.
    pub fn committing(&self, group: &str, offset: i64) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        TxnOffsetCommitRequest::default()
            .with_transactional_id(text(&self.id))
            .with_group_id(text(group))
            .with_producer_id(self.producer.id.into())
            .with_producer_epoch(self.producer.epoch)
            .with_topics(vec![
                TxnOffsetCommitRequestTopic::default().with_name(text("t")).with_partitions(vec![partition]),
            ])
    }

    pub fn commit_offset(&self, wire: &mut Wire, group: &str, offset: i64) -> i16 {
        wire.call(2, FindCoordinatorRequest::default().with_key(text(group)));
        if self.is_classic {
            let request =
                AddOffsetsToTxnRequest::default().with_transactional_id(text(&self.id)).with_group_id(text(group));
            let request = request.with_producer_id(self.producer.id.into()).with_producer_epoch(self.producer.epoch);
            patiently(|| (wire.call(3, request.clone()).error_code, ()));
        }
        let version = if self.is_classic { 4 } else { 5 };
        patiently(|| (wire.call(version, self.committing(group, offset)).topics[0].partitions[0].error_code, ())).0
    }

    pub fn end(&mut self, wire: &mut Wire, commits: bool) -> i16 {
        let request = EndTxnRequest::default().with_transactional_id(text(&self.id)).with_committed(commits);
        let request = request.with_producer_id(self.producer.id.into()).with_producer_epoch(self.producer.epoch);
        let (code, answer) = patiently(|| {
            let answer = wire.call(if self.is_classic { 3 } else { 5 }, request.clone());
            (answer.error_code, answer)
        });
        self.take_up(answer.producer_id, answer.producer_epoch);
        code
    }
}

/// What a `read_committed` consumer takes from partition 0, at a few batches a fetch, and the last stable offset.
pub fn read_committed(wire: &mut Wire, topic: &str) -> (Vec<(i64, String)>, i64) {
    let (mut offset, mut all) = (wire.list_offset(topic, -2).0, Vec::new());
    loop {
        let request = fetching(topic, &[offset], 2000).with_isolation_level(1);
        let answer = wire.call(12, request).responses.remove(0).partitions.remove(0);
        assert_eq!(answer.error_code, 0);
        if offset >= answer.last_stable_offset {
            return (all, answer.last_stable_offset);
        }
        let mut aborts = answer.aborted_transactions.unwrap_or_default();
        // Kafka may end with part of a batch.
        for batch in Batch::frames(&answer.records.unwrap()) {
            offset = batch.next_offset().0;
            let is_its = |it: &fetch_response::AbortedTransaction| {
                it.producer_id.0 == batch.producer_id() && it.first_offset < offset
            };
            if batch.is_control() {
                aborts.retain(|it| !is_its(it));
            } else if !batch.is_transactional() || !aborts.iter().any(is_its) {
                all.extend(records(batch.bytes()));
            }
        }
    }
}

/// The error code and the offset of a group in partition 0 of `t`, for a consumer that insists on a stable one.
pub fn stable_offset_of(wire: &mut Wire, group: &str) -> (i16, i64) {
    let topic =
        offset_fetch_request::OffsetFetchRequestTopic::default().with_name(text("t")).with_partition_indexes(vec![0]);
    let request = OffsetFetchRequest::default().with_group_id(text(group)).with_topics(Some(vec![topic]));
    let answer = wire.call(7, request.with_require_stable(true)).topics.remove(0).partitions.remove(0);
    (answer.error_code, answer.committed_offset)
}
