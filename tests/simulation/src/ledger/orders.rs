//! Holds and erasures, whose requests overlap each other and the writes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use weir_log::LeaderEpoch;

use super::{Entry, KEYS, Ledger, Number, PartitionId, VERSIONED};

#[derive(Default)]
pub struct Orders {
    subjects: [Subject; KEYS as usize],
    /// By id, the records that each erasure has to remove, until it is seen to be complete.
    pending: BTreeMap<u64, Vec<Number>>,
    /// The records of those that have been.
    erased: BTreeSet<Number>,
}

#[derive(Default)]
struct Subject {
    /// Set from a hold's acknowledgement until a release is sent: an epoch from which leaders know of it.
    held_from: Option<LeaderEpoch>,
    was_ever_ordered: bool,
    releases_sent: u32,
    releases_answered: u32,
    /// Each lasts as long as its request, be that ended by an answer or by a kill.
    erasures: Vec<Weak<Vec<Number>>>,
}

/// How many releases had been answered when a hold was sent.
pub struct HoldRequest(u32);

/// The records that were committed when an erasure was sent.
pub struct ErasureRequest(Arc<Vec<Number>>);

impl Orders {
    pub fn is_held(&self, key: u8) -> bool {
        self.held_from(key).is_some()
    }

    pub fn held_from(&self, key: u8) -> Option<LeaderEpoch> {
        self.subjects[usize::from(key)].held_from
    }

    /// Whether anyone has asked for a hold on it, or for its erasure.
    pub fn was_ever_ordered(&self, key: u8) -> bool {
        self.subjects[usize::from(key)].was_ever_ordered
    }

    pub fn is_being_erased(&self, key: u8) -> bool {
        self.subjects[usize::from(key)].erasures.iter().any(|request| request.strong_count() > 0)
    }

    fn subject(&mut self, key: u8) -> &mut Subject {
        &mut self.subjects[usize::from(key)]
    }
}

impl Ledger {
    pub fn partition_of(key: u8) -> PartitionId {
        PartitionId(VERSIONED, u32::from(key % 2))
    }

    pub fn begin_hold(&mut self, key: u8) -> HoldRequest {
        self.orders.subject(key).was_ever_ordered = true;
        HoldRequest(self.orders.subject(key).releases_answered)
    }

    /// The hold promises nothing if a release overlapped it, or may yet take effect.
    pub fn acknowledge_hold(&mut self, key: u8, request: HoldRequest, epoch: LeaderEpoch) {
        let subject = self.orders.subject(key);
        if subject.releases_sent == request.0 {
            subject.held_from.get_or_insert(epoch);
        }
    }

    pub fn begin_release(&mut self, key: u8) {
        let subject = self.orders.subject(key);
        subject.releases_sent += 1;
        subject.held_from = None;
        self.entries_of(key).for_each(|entry| entry.is_held = false);
    }

    pub fn acknowledge_release(&mut self, key: u8) {
        self.orders.subject(key).releases_answered += 1;
    }

    /// It must remove the subject's committed records, and may remove any that are sent before it ends.
    pub fn begin_erasure(&mut self, key: u8) -> ErasureRequest {
        self.orders.subject(key).was_ever_ordered = true;
        self.entries_of(key).for_each(|entry| entry.may_be_erased = true);
        let committed = self.entries_of(key).filter(|entry| entry.offset.is_some());
        let numbers = Arc::new(Vec::from_iter(committed.map(|entry| entry.record.number)));
        self.orders.subject(key).erasures.push(Arc::downgrade(&numbers));
        ErasureRequest(numbers)
    }

    pub fn acknowledge_erasure(&mut self, request: ErasureRequest, id: u64) {
        let earlier = self.orders.pending.insert(id, request.0.to_vec());
        assert!(earlier.is_none(), "two erasures have the id {id}");
    }

    pub fn complete_erasure(&mut self, id: u64) {
        self.orders.erased.extend(self.orders.pending.remove(&id).into_iter().flatten());
    }

    /// For records that the ledger has no entries for.
    pub fn note_erased(&mut self, numbers: Vec<Number>) {
        self.orders.erased.extend(numbers);
    }

    pub fn has_pending_erasures(&self) -> bool {
        !self.orders.pending.is_empty()
    }

    /// The records that no file may have.
    pub fn erased(&self) -> &BTreeSet<Number> {
        &self.orders.erased
    }

    fn entries_of(&mut self, key: u8) -> impl Iterator<Item = &mut Entry> {
        self.entries.iter_mut().filter(move |entry| entry.record.partition.0 == VERSIONED && entry.record.key == key)
    }
}
