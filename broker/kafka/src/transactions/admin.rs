//! Listing and describing transactions and producers, as `kafka-transactions.sh` does.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{self, PartitionResponse, TopicResponse};
use kafka_protocol::messages::describe_transactions_response::{self, TopicData};
use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeProducersResponse, DescribeTransactionsRequest, DescribeTransactionsResponse,
    ListTransactionsRequest, ListTransactionsResponse, list_transactions_response,
};
use weir_broker::access::{Need, Right};
use weir_broker::{Pattern, Phase, Transaction, blocking};
use weir_log::{Clock, Outcome, ProducerState, Timestamp};

use crate::call::{Call, NONE};
use crate::fault::{Fault, Outcome as _, Result};
use crate::wire::text;

const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareAbort",
    "PrepareCommit",
    "CompleteAbort",
    "CompleteCommit",
    "PrepareEpochFence",
    "Dead",
];

fn state_name(transaction: &Transaction) -> &'static str {
    let is_commit = transaction.outcome() == Some(Outcome::Commit);
    match transaction.phase {
        Phase::Empty => "Empty",
        Phase::Ongoing => "Ongoing",
        Phase::Ending(_) if is_commit => "PrepareCommit",
        Phase::Ending(_) => "PrepareAbort",
        Phase::Ended(_) if is_commit => "CompleteCommit",
        Phase::Ended(_) => "CompleteAbort",
    }
}

pub async fn list(call: &Call, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let now = call.broker().topics().parts().replicas.clock.now();
    let states = BTreeSet::from_iter(request.state_filters.iter().map(|state| state.as_str()));
    let producers = BTreeSet::from_iter(request.producer_id_filters.iter().map(|id| id.0));
    let least_age = u64::try_from(request.duration_filter).ok().map(Duration::from_millis);
    let listed = |(id, transaction): (String, Transaction)| {
        let state = state_name(&transaction);
        let is_wanted = (states.is_empty() || states.contains(state))
            && (producers.is_empty() || producers.contains(&transaction.producer.id))
            && least_age.is_none_or(|least| transaction.started_at.is_none_or(|at| now.since(at) > least));
        let listed = list_transactions_response::TransactionState::default().with_transactional_id(text(id));
        is_wanted.then(|| listed.with_producer_id(transaction.producer.id.into()).with_transaction_state(text(state)))
    };
    let found = find(call, request.transactional_id_pattern.as_deref());
    ListTransactionsResponse::default()
        .with_error_code(found.code())
        .with_unknown_state_filters(states.iter().filter(|it| !STATES.contains(it)).map(|&it| text(it)).collect())
        .with_transaction_states(found.into_iter().flatten().filter_map(listed).collect())
}

fn find(call: &Call, pattern: Option<&str>) -> Result<BTreeMap<String, Transaction>> {
    let pattern = pattern.filter(|pattern| !pattern.is_empty()).map(Pattern::new).transpose()?;
    let is_wanted =
        |id: &str| call.caller.may(Need::TransactionalId(id)) && pattern.as_ref().is_none_or(|it| it.matches(id));
    call.broker().transactions().list_here(is_wanted).map_err(Fault::of_listing)
}

pub async fn describe(call: &Call, request: DescribeTransactionsRequest) -> DescribeTransactionsResponse {
    let ids = BTreeSet::from_iter(request.transactional_ids.iter().map(|id| id.as_str()));

    let describe = |&id: &&str| {
        let unknown = || Fault::new(ResponseError::TransactionalIdNotFound, "there is no such transactional id");
        let found = call.broker().transactions().get(id).map_err(|error| Fault::of_transaction(error, true));
        let transaction = call.check(Need::TransactionalId(id)).and(found).and_then(|found| found.ok_or_else(unknown));
        let state = describe_transactions_response::TransactionState::default().with_transactional_id(text(id));
        let Ok(transaction) = &transaction else { return state.with_error_code(transaction.code()) };
        state
            .with_transaction_state(text(state_name(transaction)))
            .with_transaction_timeout_ms(transaction.timeout.as_millis().try_into().unwrap_or(i32::MAX))
            .with_transaction_start_time_ms(transaction.started_at.unwrap_or(Timestamp::NONE).0)
            .with_producer_id(transaction.producer.id.into())
            .with_producer_epoch(transaction.producer.epoch)
            .with_topics(topics_of(call, transaction))
    };
    DescribeTransactionsResponse::default().with_transaction_states(ids.iter().map(describe).collect())
}

fn topics_of(call: &Call, transaction: &Transaction) -> Vec<TopicData> {
    let mut topics: BTreeMap<String, Vec<i32>> = BTreeMap::new();
    for id in &transaction.participants.partitions {
        let topic = call.broker().topics().with_id(&id.topic);
        if let Some(topic) = topic.filter(|topic| call.caller.may(Need::Describe(topic.name()))) {
            topics.entry(topic.name().into()).or_default().push(id.index as i32);
        }
    }
    topics.into_iter().map(|(name, all)| TopicData::default().with_topic(text(name)).with_partitions(all)).collect()
}

pub async fn describe_producers(call: &Call, request: DescribeProducersRequest) -> DescribeProducersResponse {
    // Sets, so that repeating a partition does not multiply the answer.
    let mut asked: BTreeMap<&str, BTreeSet<i32>> = BTreeMap::new();
    request.topics.iter().for_each(|it| asked.entry(&it.name).or_default().extend(&it.partition_indexes));
    let mut response = DescribeProducersResponse::default();
    for (name, indexes) in asked {
        let mut topic = TopicResponse::default().with_name(text(name));
        for index in indexes {
            let place = call.place(name, index, Right::Read);
            let mut answer = PartitionResponse::default().with_partition_index(index);
            answer = answer.with_error_code(place.code()).with_error_message(place.message());
            if let Ok(place) = place {
                let states = blocking(move || place.partition.log().producer_states()).await;
                answer.active_producers = states.into_iter().map(describe_producer).collect();
            }
            topic.partitions.push(answer);
        }
        response.topics.push(topic);
    }
    response
}

fn describe_producer(state: ProducerState) -> describe_producers_response::ProducerState {
    describe_producers_response::ProducerState::default()
        .with_producer_id(state.producer.id.into())
        .with_producer_epoch(state.producer.epoch.into())
        .with_last_sequence(state.last_sequence.unwrap_or(NONE.into()))
        .with_last_timestamp(state.last_timestamp.0)
        .with_coordinator_epoch(state.last_marker.map_or(NONE.into(), |number| number.0))
        .with_current_txn_start_offset(state.open_from.map_or(NONE.into(), |offset| offset.0))
}
