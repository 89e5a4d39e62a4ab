//! Asks a transaction's coordinator, be it this broker or another.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_base::Result;
use weir_log::ProducerIdAndEpoch;
use weir_topics::calls::{Request, Router, call};
use weir_topics::{Enrolment, Topics};

use super::error::TransactionError;
use super::term::{Term, Turn};
use super::transaction::{Participants, Protocol, Transaction};
use crate::{GroupError, Groups};

/// Something that any broker may ask the coordinator.
pub trait Question: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &'static str;
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    fn answer(self, term: Arc<Term>) -> impl Future<Output = Result<Self::Answer>> + Send;
}

/// A question, and the partition whose coordinator it is for. A refusal travels as part of the answer, since an error
/// loses its type between brokers.
#[derive(Serialize, Deserialize)]
struct Asked<Q>(u32, Q);

impl<Q: Question> Request for Asked<Q> {
    const NAME: &'static str = Q::NAME;
    type Response = Result<Q::Answer, TransactionError>;
}

/// The way to the coordinators.
pub struct Line {
    pub topics: Arc<Topics>,
    pub groups: Arc<Groups>,
    /// By partition, set while this broker is its coordinator.
    pub terms: Vec<parking_lot::Mutex<Option<Arc<Term>>>>,
}

impl Line {
    /// The partition that a transactional id or a receipt belongs in.
    pub fn partition_for(&self, name: &str) -> u32 {
        self.groups.of(name).store.index
    }

    /// Fails unless this broker is that partition's coordinator.
    pub fn term(&self, index: u32) -> Result<Arc<Term>> {
        let coordinator = self.groups.coordinators.get(index as usize).ok_or(GroupError::NotCoordinator)?;
        let epoch = coordinator.store.check_is_replayed()?;
        let term = self.terms[index as usize].lock().clone().filter(|term| term.epoch == epoch);
        Ok(term.ok_or(GroupError::NotCoordinator)?)
    }

    pub fn partitions(&self) -> std::ops::Range<u32> {
        0..self.terms.len() as u32
    }

    pub async fn ask<Q: Question>(&self, index: u32, question: Q) -> Result<Q::Answer> {
        let brokers = self.topics.brokers();
        match self.groups.coordinators[index as usize].node().filter(|&node| node != brokers.node()) {
            Some(node) => Ok(call(brokers, node, Asked(index, question), brokers.timeouts().answer * 2).await??),
            None => question.answer(self.term(index)?).await,
        }
    }

    pub fn serve<Q: Question>(self: &Arc<Self>, router: &mut Router) {
        router.serve(self, |line, Asked(index, question): Asked<Q>| async move {
            match question.answer(line.term(index)?).await {
                Ok(answer) => Ok(Ok(answer)),
                Err(error) => error.cause::<TransactionError>().cloned().map(Err).ok_or(error),
            }
        });
    }
}

/// May this producer write to these participants? Under version 2, add them to its transaction.
#[derive(Serialize, Deserialize)]
pub struct Admit {
    pub id: String,
    pub producer: ProducerIdAndEpoch,
    pub participants: Participants,
    pub protocol: Protocol,
}

impl Admit {
    async fn in_turn(self, turn: &Turn) -> Result<Enrolment> {
        let Self { producer, participants, protocol, .. } = self;
        match protocol {
            Protocol::Classic => match turn.transaction().verify(producer, &participants) {
                // This needs no confirmation, since a partition refuses the enrolment once the transaction has ended.
                Ok(enrolment) => turn.store().await.map(|()| enrolment),
                Err(_) => turn.decide(|transaction| transaction.verify(producer, &participants)).await,
            },
            Protocol::V2 => enrol(turn, producer, participants).await,
        }
    }
}

impl Question for Admit {
    const NAME: &'static str = "admit_to_transaction";
    type Answer = Enrolment;

    async fn answer(self, term: Arc<Term>) -> Result<Enrolment> {
        term.turn(&self.id).await?.run(|turn| async move { self.in_turn(&turn).await }).await
    }
}

/// Which of your transactions have yet to end?
#[derive(Serialize, Deserialize)]
pub struct ListOpen;

impl Question for ListOpen {
    const NAME: &'static str = "list_open_transactions";
    type Answer = Vec<(String, Transaction)>;

    async fn answer(self, term: Arc<Term>) -> Result<Self::Answer> {
        let table = term.table.lock();
        let open = table.unsettled().filter(|(_, entry)| entry.transaction.unfinished().is_some());
        Ok(open.map(|(id, entry)| (id.clone(), entry.transaction.clone())).collect())
    }
}

pub async fn enrol(turn: &Turn, producer: ProducerIdAndEpoch, participants: Participants) -> Result<Enrolment> {
    // A topic that is unknown here would be taken for a deleted one, and get no marker.
    participants.partitions.iter().try_for_each(|id| turn.term.topics.known_to_leader(&id.topic).map(drop))?;
    turn.try_to_finish().await;
    let now = turn.term.clock().now();
    turn.decide(|transaction| transaction.enrol(producer, participants, now)).await
}
