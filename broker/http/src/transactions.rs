//! The route that lists open transactions.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::Serialize;
use weir_broker::access::Need;
use weir_broker::{Broker, PartitionId, Transaction};
use weir_log::{Outcome, Timestamp};

use crate::error::Result;
use crate::request::By;

#[derive(Serialize, JsonSchema)]
pub struct Transactions {
    transactions: Vec<OpenTransaction>,
}

#[derive(Serialize, JsonSchema)]
struct OpenTransaction {
    id: String,
    state: TransactionState,
    started_at: Option<Timestamp>,
    /// It is aborted if it is still open this long after its start.
    timeout_ms: u64,
    /// Those that it has written to, of the topics that the user may see.
    partitions: Vec<WrittenPartition>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum TransactionState {
    Open,
    Committing,
    Aborting,
}

#[derive(Serialize, JsonSchema)]
struct WrittenPartition {
    topic: String,
    partition: u32,
}

pub async fn list(State(broker): State<Arc<Broker>>, caller: By) -> Result<Json<Transactions>> {
    let named = |id: &PartitionId| {
        let topic = broker.topics().with_id(&id.topic).filter(|topic| caller.may(Need::Describe(topic.name())))?;
        Some(WrittenPartition { topic: topic.name().into(), partition: id.index })
    };
    let describe = |(id, transaction): (String, Transaction)| OpenTransaction {
        id,
        state: match transaction.outcome() {
            None => TransactionState::Open,
            Some(Outcome::Commit) => TransactionState::Committing,
            Some(Outcome::Abort) => TransactionState::Aborting,
        },
        started_at: transaction.started_at,
        timeout_ms: transaction.timeout.as_millis().try_into().unwrap_or(u64::MAX),
        partitions: transaction.participants.partitions.iter().filter_map(named).collect(),
    };
    let mut open = broker.transactions().list_open().await?;
    open.retain(|id, _| caller.may(Need::TransactionalId(id)));
    Ok(Json(Transactions { transactions: open.into_iter().map(describe).collect() }))
}
