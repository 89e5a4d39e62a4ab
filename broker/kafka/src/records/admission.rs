//! Asks a transaction's coordinator before a Produce opens that transaction in a partition.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;
use parking_lot::Mutex;
use weir_broker::access::{Need, Right};
use weir_broker::{Enrolment, ErrorKind, PartitionId, TransactionProtocol};
use weir_log::{Batch, ProducerIdAndEpoch, TransactionNumber};

use crate::call::{Call, Place};
use crate::fault::{Fault, Result};

const FIRST_OF_VERSION_2: i16 = 12;

/// What a request's batches may do about transactions.
pub enum Admission {
    /// It has no transactional id.
    Plain,
    /// It may only add to a transaction where that is open.
    Continues,
    /// It may also open one in these partitions.
    Opens(Enrolment, BTreeSet<PartitionId>),
    Refused(Fault),
}

/// The batches of one connection that were told to try again, by their producer and sequence number. A partition that
/// has yet to hear of the producer would take the next one in their place.
#[derive(Default)]
pub struct TurnedBack(Mutex<BTreeMap<PartitionId, (ProducerIdAndEpoch, i32)>>);

impl TurnedBack {
    /// Whether one of these `sequences` has overtaken a batch that has yet to be sent again.
    fn is_overtaken(&self, producer: ProducerIdAndEpoch, sequences: &BTreeMap<PartitionId, i32>) -> bool {
        let waiting = self.0.lock();
        sequences.iter().any(|(id, &sent)| waiting.get(id).is_some_and(|&(of, first)| of == producer && first < sent))
    }

    fn add(&self, producer: ProducerIdAndEpoch, sequences: BTreeMap<PartitionId, i32>) {
        let mut waiting = self.0.lock();
        for (id, sent) in sequences {
            let earlier = waiting.get(&id).filter(|(of, _)| *of == producer).map_or(sent, |&(_, first)| first);
            waiting.insert(id, (producer, earlier.min(sent)));
        }
    }

    fn remove(&self, partitions: &BTreeSet<PartitionId>) {
        self.0.lock().retain(|id, _| !partitions.contains(id));
    }
}

impl Admission {
    pub async fn of(call: &Call, request: &ProduceRequest, turned_back: &TurnedBack) -> Self {
        let Some(id) = &request.transactional_id else { return Self::Plain };
        Self::ask(call, id, request, turned_back).await.unwrap_or_else(Self::Refused)
    }

    async fn ask(call: &Call, id: &str, request: &ProduceRequest, turned_back: &TurnedBack) -> Result<Self> {
        let mut producer = None;
        let mut unopened = BTreeSet::new();
        let mut sequences = BTreeMap::new();
        call.check(Need::TransactionalId(id))?;
        for data in &request.topic_data {
            let topic = call.topic(&data.name, data.topic_id, Right::Write);
            for data in &data.partition_data {
                // Whatever is wrong with these is reported when they are appended.
                let Ok(Place { topic, partition }) = Place::of(&topic, data.index) else { continue };
                let batch = Batch::frame(data.records.as_deref().unwrap_or_default());
                let Some(batch) = batch.ok().filter(Batch::is_transactional) else { continue };
                let sender = batch.producer();
                if *producer.get_or_insert(sender) != sender {
                    return Err(Fault::new(ResponseError::InvalidRecord, "the batches are of several producers"));
                }
                let id = PartitionId::of(&topic, partition.index());
                if !partition.log().knows_sequence_of(sender) {
                    sequences.insert(id.clone(), batch.base_sequence());
                }
                if partition.log().open_transaction_of(sender.id).is_none_or(|open| open.producer != sender) {
                    unopened.insert(id);
                }
            }
        }
        let Some(producer) = producer.filter(|_| !unopened.is_empty()) else { return Ok(Self::Continues) };
        if turned_back.is_overtaken(producer, &sequences) {
            turned_back.add(producer, sequences);
            return Err(Fault::new(ResponseError::NotEnoughReplicas, "an earlier batch has yet to be sent again"));
        }
        let is_classic = call.version() < FIRST_OF_VERSION_2;
        let protocol = if is_classic { TransactionProtocol::Classic } else { TransactionProtocol::V2 };
        match call.broker().transactions().admit(id, producer, unopened.clone(), protocol).await {
            Ok(enrolment) => {
                turned_back.remove(&unopened);
                Ok(Self::Opens(enrolment, unopened))
            }
            Err(error) => {
                let is_refusal = error.kind() == ErrorKind::Transaction;
                let fault = Fault::of_transaction(error, false);
                let is_final = is_refusal && fault.code != ResponseError::ConcurrentTransactions;
                if is_final {
                    return Err(fault);
                }
                turned_back.add(producer, sequences);
                // Not every client would send a batch again on a coordinator's codes.
                Err(Fault { code: ResponseError::NotEnoughReplicas, ..fault })
            }
        }
    }

    /// The transaction that `batch` may open at `place`.
    pub fn check(&self, place: &Place, batch: &[u8]) -> Result<Option<TransactionNumber>> {
        match self {
            Self::Refused(fault) => Err(fault.clone()),
            Self::Plain if Batch::frame(batch).is_ok_and(|batch| batch.is_transactional()) => {
                let cause = "the batch is part of a transaction, and the request has no transactional id";
                Err(Fault::new(ResponseError::TransactionalIdAuthorizationFailed, cause))
            }
            Self::Plain | Self::Continues => Ok(None),
            Self::Opens(enrolment, partitions) => Ok(partitions
                .contains(&PartitionId::of(&place.topic, place.partition.index()))
                .then_some(enrolment.number)),
        }
    }
}
