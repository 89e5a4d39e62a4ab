//! Getting a producer id, adding to a transaction, and ending it.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
    EndTxnRequest, EndTxnResponse, InitProducerIdRequest, InitProducerIdResponse,
};
use uuid::Uuid;
use weir_broker::access::{Need, Right};
use weir_broker::{Error, PartitionId, TransactionProtocol, new_producer_id};
use weir_log::{Outcome, ProducerIdAndEpoch};

use crate::call::{Call, NONE};
use crate::fault::{Fault, Outcome as _, Result};

const NOBODY: ProducerIdAndEpoch = ProducerIdAndEpoch { id: NONE as i64, epoch: NONE as i16 };

/// From these versions on, InitProducerId and the other requests know `PRODUCER_FENCED`.
const FIRST_INIT_WITH_FENCING: i16 = 4;
const FIRST_WITH_FENCING: i16 = 2;
/// From this version on, EndTxn raises the epoch.
const FIRST_OF_VERSION_2: i16 = 5;

fn fault(call: &Call) -> impl Fn(Error) -> Fault {
    move |error| Fault::of_transaction(error, call.version() >= FIRST_WITH_FENCING)
}

pub async fn init_producer_id(call: &Call, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let producer = match &request.transactional_id {
        Some(id) => init_transactional(call, id, &request).await,
        None => {
            call.check(Need::Somewhere(Right::Write)).map(|()| ProducerIdAndEpoch { id: new_producer_id(), epoch: 0 })
        }
    };
    let response = InitProducerIdResponse::default().with_error_code(producer.code());
    let ProducerIdAndEpoch { id, epoch } = producer.unwrap_or(NOBODY);
    response.with_producer_id(id.into()).with_producer_epoch(epoch)
}

async fn init_transactional(call: &Call, id: &str, request: &InitProducerIdRequest) -> Result<ProducerIdAndEpoch> {
    call.check(Need::TransactionalId(id))?;
    let was = Some(ProducerIdAndEpoch { id: request.producer_id.0, epoch: request.producer_epoch });
    let timeout = Duration::from_millis(request.transaction_timeout_ms.try_into().unwrap_or(0));
    call.broker().transactions().init(id, was.filter(|was| *was != NOBODY), timeout).await.map_err(|error| {
        let fault = Fault::of_transaction(error, call.version() >= FIRST_INIT_WITH_FENCING);
        // The response has no room for a reason.
        if matches!(fault.code, ResponseError::InvalidRequest | ResponseError::InvalidTransactionTimeout) {
            call.gate.note_refusal("transactions", call.peer, &fault.message);
        }
        fault
    })
}

/// Adds all the partitions or none.
pub async fn add_partitions(call: &Call, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    let id = request.v3_and_below_transactional_id.as_str();
    let allowed = call.check(Need::TransactionalId(id));
    let mut partitions = BTreeSet::new();
    let mut topics = Vec::new();
    for asked in &request.v3_and_below_topics {
        let topic = allowed.clone().and_then(|()| call.topic(&asked.name, Uuid::nil(), Right::Write));
        let mut answer = AddPartitionsToTxnTopicResult::default().with_name(asked.name.clone());
        for &index in &asked.partitions {
            let found = topic.clone().and_then(|topic| Ok(PartitionId::of(&topic, topic.check_index(index.into())?)));
            let result = AddPartitionsToTxnPartitionResult::default().with_partition_index(index);
            answer.results_by_partition.push(result.with_partition_error_code(found.code()));
            partitions.extend(found);
        }
        topics.push(answer);
    }
    let producer =
        ProducerIdAndEpoch { id: request.v3_and_below_producer_id.0, epoch: request.v3_and_below_producer_epoch };
    let has_faults = topics.iter().flat_map(|it| &it.results_by_partition).any(|it| it.partition_error_code != 0);
    let code = match has_faults || partitions.is_empty() {
        true => ResponseError::OperationNotAttempted.code(),
        false => call.broker().transactions().add(id, producer, partitions, None).await.map_err(fault(call)).code(),
    };
    let results = topics.iter_mut().flat_map(|topic| &mut topic.results_by_partition);
    results.filter(|it| it.partition_error_code == 0).for_each(|it| it.partition_error_code = code);
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics)
}

pub async fn add_offsets(call: &Call, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let add = async {
        call.check(Need::TransactionalId(&request.transactional_id))?;
        call.check(Need::Group(&request.group_id))?;
        let producer = ProducerIdAndEpoch { id: request.producer_id.0, epoch: request.producer_epoch };
        let transactions = call.broker().transactions();
        transactions
            .add(&request.transactional_id, producer, BTreeSet::new(), Some(&request.group_id))
            .await
            .map_err(fault(call))
    };
    AddOffsetsToTxnResponse::default().with_error_code(add.await.code())
}

pub async fn end(call: &Call, request: EndTxnRequest) -> EndTxnResponse {
    let end = async {
        call.check(Need::TransactionalId(&request.transactional_id))?;
        let producer = ProducerIdAndEpoch { id: request.producer_id.0, epoch: request.producer_epoch };
        let outcome = if request.committed { Outcome::Commit } else { Outcome::Abort };
        let is_classic = call.version() < FIRST_OF_VERSION_2;
        let protocol = if is_classic { TransactionProtocol::Classic } else { TransactionProtocol::V2 };
        call.broker()
            .transactions()
            .end(&request.transactional_id, producer, outcome, protocol)
            .await
            .map_err(fault(call))
    };
    let next = end.await;
    let response = EndTxnResponse::default().with_error_code(next.code());
    let ProducerIdAndEpoch { id, epoch } = next.ok().filter(|_| call.version() >= FIRST_OF_VERSION_2).unwrap_or(NOBODY);
    response.with_producer_id(id.into()).with_producer_epoch(epoch)
}
