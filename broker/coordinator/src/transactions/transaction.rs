//! One transactional id as a state machine. It is told the time, and does no I/O.
//!
//! `Empty` → `Ongoing` → `Ending` → `Ended` → `Ongoing` … Once `Ending` is stored, the outcome is final.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_base::random;
use weir_log::{Outcome, ProducerIdAndEpoch, Timestamp, TransactionMarker, TransactionNumber};
use weir_topics::{Enrolment, PartitionId};

use super::error::TransactionError;

/// An id for a producer. Chance keeps it apart from all others with no counter to store, and its top bit from those
/// that Kafka gave out for an imported log.
pub fn new_producer_id() -> i64 {
    i64::from_be_bytes(random()) & i64::MAX | 1 << 62
}

/// Which of Kafka's two protocols a request is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    /// The client adds each partition before it writes there, and keeps its epoch.
    Classic,
    /// KIP-890's version 2. A write adds its partition, and each transaction has an epoch of its own.
    V2,
}

/// Where a transactional id stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Its producer has begun no transaction.
    Empty,
    /// One is open.
    Ongoing,
    /// Its partitions are getting this marker.
    Ending(TransactionMarker),
    /// All have it.
    Ended(Outcome),
}

/// What a request is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Participants {
    /// Those that get records.
    pub partitions: BTreeSet<PartitionId>,
    /// Those that get offsets.
    pub groups: BTreeSet<String>,
}

/// A transactional id's producer, and its latest transaction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    /// The only one that may use the id.
    pub producer: ProducerIdAndEpoch,
    /// What that very producer was before, in case it has missed the answer that told it.
    previous: Option<ProducerIdAndEpoch>,
    number: TransactionNumber,
    /// How long a transaction may stay open.
    pub timeout: Duration,
    /// Where it stands.
    pub phase: Phase,
    /// When the latest transaction began.
    pub started_at: Option<Timestamp>,
    pub(super) changed_at: Timestamp,
    /// Who has yet to hear how it ends.
    #[serde(flatten)]
    pub participants: Participants,
}

impl Transaction {
    pub(super) fn new(timeout: Duration, now: Timestamp) -> Self {
        Self {
            producer: ProducerIdAndEpoch { id: new_producer_id(), epoch: 0 },
            previous: None,
            number: TransactionNumber(0),
            timeout,
            phase: Phase::Empty,
            started_at: None,
            changed_at: now,
            participants: Participants::default(),
        }
    }

    /// The transaction that has yet to end everywhere, if there is one.
    pub(super) fn unfinished(&self) -> Option<Enrolment> {
        match self.phase {
            Phase::Ongoing => Some(Enrolment { producer: self.producer, number: self.number }),
            Phase::Ending(TransactionMarker { producer, number, .. }) => Some(Enrolment { producer, number }),
            Phase::Empty | Phase::Ended(_) => None,
        }
    }

    /// How the latest transaction ends, if that is decided.
    pub fn outcome(&self) -> Option<Outcome> {
        match self.phase {
            Phase::Ending(TransactionMarker { outcome, .. }) | Phase::Ended(outcome) => Some(outcome),
            Phase::Empty | Phase::Ongoing => None,
        }
    }

    /// Gives the id to a new producer, or a new epoch to the one that it `was`. Any open transaction is aborted.
    pub(super) fn init(&mut self, was: Option<ProducerIdAndEpoch>, timeout: Duration) -> Result<(), TransactionError> {
        self.check_is_not_ending()?;
        match was {
            Some(_) if was == self.previous => return Ok(()),
            Some(was) => self.check(was).map_err(|_| TransactionError::Fenced)?,
            None => {}
        }
        let marked = self.raise_epoch();
        self.phase = if self.phase == Phase::Ongoing { self.ending(marked, Outcome::Abort) } else { Phase::Empty };
        self.previous = was;
        self.timeout = timeout;
        Ok(())
    }

    /// Adds participants to the open transaction, and begins one if there is none.
    pub(super) fn enrol(
        &mut self,
        producer: ProducerIdAndEpoch,
        more: Participants,
        now: Timestamp,
    ) -> Result<Enrolment, TransactionError> {
        self.check(producer)?;
        self.check_is_not_ending()?;
        if self.phase != Phase::Ongoing {
            self.phase = Phase::Ongoing;
            self.number = self.number.plus(1);
            self.started_at = Some(now);
            self.previous = None;
        }
        self.participants.partitions.extend(more.partitions);
        self.participants.groups.extend(more.groups);
        Ok(Enrolment { producer, number: self.number })
    }

    /// Confirms that the open transaction has these participants.
    pub(super) fn verify(
        &self,
        producer: ProducerIdAndEpoch,
        asked: &Participants,
    ) -> Result<Enrolment, TransactionError> {
        self.check(producer)?;
        let Participants { partitions, groups } = &self.participants;
        let has_all = asked.partitions.is_subset(partitions) && asked.groups.is_subset(groups);
        self.unfinished().filter(|_| self.phase == Phase::Ongoing && has_all).ok_or(TransactionError::NotEnrolled)
    }

    /// Decides the open transaction, unless this is a retry of the request that did.
    pub(super) fn end(
        &mut self,
        producer: ProducerIdAndEpoch,
        outcome: Outcome,
        protocol: Protocol,
    ) -> Result<(), TransactionError> {
        let is_repeated = self.outcome() == Some(outcome);
        if protocol == Protocol::V2 && is_repeated && Some(producer) == self.previous {
            return Ok(());
        }
        self.check(producer)?;
        match (self.phase, protocol) {
            (Phase::Ongoing, Protocol::Classic) => self.phase = self.ending(producer, outcome),
            (_, Protocol::Classic) if is_repeated => {}
            (Phase::Ongoing, Protocol::V2) => self.end_with_new_epoch(outcome),
            (Phase::Ending(_), Protocol::V2) => return Err(TransactionError::Busy),
            // The client cannot know whether any of its writes got here, and the new epoch shuts out those on their way.
            (_, Protocol::V2) if outcome == Outcome::Abort => {
                self.raise_epoch();
                self.phase = Phase::Ended(outcome);
            }
            _ => return Err(TransactionError::NothingToEnd),
        }
        Ok(())
    }

    /// Aborts the open transaction, if there is one, and fences its producer until that asks for the new epoch.
    pub(super) fn time_out(&mut self) {
        if self.phase == Phase::Ongoing {
            self.end_with_new_epoch(Outcome::Abort);
        }
    }

    /// Takes the id from its producer, whose later transactions may have been lost.
    pub(super) fn disown(&mut self) {
        self.producer = ProducerIdAndEpoch { id: new_producer_id(), epoch: 0 };
        self.previous = None;
    }

    /// Notes that all participants have heard the outcome.
    pub(super) fn finish(&mut self) {
        let Phase::Ending(marker) = self.phase else { panic!("only a transaction that is ending can finish") };
        self.phase = Phase::Ended(marker.outcome);
        self.participants = Participants::default();
    }

    fn end_with_new_epoch(&mut self, outcome: Outcome) {
        let marked = self.raise_epoch();
        self.phase = self.ending(marked, outcome);
    }

    fn ending(&self, producer: ProducerIdAndEpoch, outcome: Outcome) -> Phase {
        Phase::Ending(TransactionMarker { producer, outcome, number: self.number })
    }

    /// Returns what a marker has to say to fence the old epoch. Only a marker ever has the last epoch of an id.
    fn raise_epoch(&mut self) -> ProducerIdAndEpoch {
        let raised = ProducerIdAndEpoch { epoch: self.producer.epoch + 1, ..self.producer };
        self.previous = Some(self.producer);
        self.producer = match raised.epoch {
            i16::MAX => ProducerIdAndEpoch { id: new_producer_id(), epoch: 0 },
            _ => raised,
        };
        raised
    }

    fn check(&self, producer: ProducerIdAndEpoch) -> Result<(), TransactionError> {
        match producer {
            _ if producer == self.producer => Ok(()),
            _ if producer.id == self.producer.id || Some(producer) == self.previous => Err(TransactionError::Fenced),
            _ => Err(TransactionError::UnknownProducer),
        }
    }

    fn check_is_not_ending(&self) -> Result<(), TransactionError> {
        if matches!(self.phase, Phase::Ending(_)) { Err(TransactionError::Busy) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp(0);
    const TIMEOUT: Duration = Duration::from_secs(10);

    fn group() -> Participants {
        Participants { groups: ["g".into()].into(), ..Participants::default() }
    }

    fn ongoing_at(epoch: i16) -> (Transaction, ProducerIdAndEpoch) {
        let mut transaction = Transaction::new(TIMEOUT, NOW);
        transaction.producer.epoch = epoch;
        let producer = transaction.producer;
        transaction.enrol(producer, group(), NOW).unwrap();
        (transaction, producer)
    }

    #[test]
    fn a_delayed_end_of_version_2_cannot_end_the_next_transaction() {
        let (mut transaction, first) = ongoing_at(0);
        transaction.end(first, Outcome::Commit, Protocol::V2).unwrap();
        transaction.finish();
        assert_eq!(transaction.end(first, Outcome::Commit, Protocol::V2), Ok(()));
        assert_eq!(transaction.end(first, Outcome::Abort, Protocol::V2), Err(TransactionError::Fenced));
        transaction.enrol(transaction.producer, group(), NOW).unwrap();
        assert_eq!(transaction.end(first, Outcome::Commit, Protocol::V2), Err(TransactionError::Fenced));
        assert_eq!(transaction.phase, Phase::Ongoing);
    }

    #[test]
    fn a_producer_recovers_from_a_timeout_and_never_from_a_successor() {
        let (mut transaction, slow) = ongoing_at(0);
        transaction.time_out();
        transaction.finish();
        assert_eq!(transaction.end(slow, Outcome::Commit, Protocol::V2), Err(TransactionError::Fenced));
        assert_eq!(transaction.init(Some(slow), TIMEOUT), Ok(()));
        let zombie = transaction.producer;
        transaction.enrol(zombie, group(), NOW).unwrap();
        transaction.init(None, TIMEOUT).unwrap();
        assert_eq!(transaction.outcome(), Some(Outcome::Abort));
        transaction.finish();
        assert_eq!(transaction.init(Some(zombie), TIMEOUT), Err(TransactionError::Fenced));
        assert_eq!(transaction.end(zombie, Outcome::Abort, Protocol::V2), Err(TransactionError::Fenced));
    }

    #[test]
    fn the_last_epoch_goes_to_the_marker_and_the_producer_gets_a_new_id() {
        let (mut transaction, old) = ongoing_at(i16::MAX - 1);
        transaction.end(old, Outcome::Commit, Protocol::V2).unwrap();
        assert_eq!(transaction.unfinished().unwrap().producer, ProducerIdAndEpoch { epoch: i16::MAX, ..old });
        assert!(transaction.producer.id != old.id && transaction.producer.epoch == 0);
        assert_eq!(transaction.end(old, Outcome::Commit, Protocol::V2), Ok(()));
    }

    #[test]
    fn a_decision_from_before_lost_records_is_carried_out_and_answers_for_no_later_transaction() {
        let (mut transaction, producer) = ongoing_at(0);
        transaction.end(producer, Outcome::Commit, Protocol::Classic).unwrap();
        transaction.disown();
        assert_eq!(transaction.unfinished().unwrap().producer, producer);
        assert_eq!(
            transaction.end(producer, Outcome::Commit, Protocol::Classic),
            Err(TransactionError::UnknownProducer)
        );
    }

    #[test]
    fn a_classic_end_can_be_repeated_and_not_reversed() {
        let (mut transaction, producer) = ongoing_at(0);
        transaction.end(producer, Outcome::Abort, Protocol::Classic).unwrap();
        assert_eq!(transaction.verify(producer, &group()).err(), Some(TransactionError::NotEnrolled));
        assert_eq!(transaction.enrol(producer, group(), NOW).err(), Some(TransactionError::Busy));
        transaction.finish();
        assert_eq!(transaction.end(producer, Outcome::Abort, Protocol::Classic), Ok(()));
        assert_eq!(transaction.end(producer, Outcome::Commit, Protocol::Classic), Err(TransactionError::NothingToEnd));
    }
}
