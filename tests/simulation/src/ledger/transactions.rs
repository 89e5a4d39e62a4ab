//! Checks that a transaction is read whole or not at all, and just once.
//!
//! Each writes to both partitions of its topic: under a key of its own, which nothing removes, and under a shared one,
//! where its number is its version.

use std::collections::BTreeMap;

use weir_log::{Offset, Outcome};

use super::Number;

/// Compacted by version. Only transactions write to it.
pub const TRANSACTED: &str = "transacted";
pub const SHARED_KEY: &str = "shared";

#[derive(Debug)]
struct Entry {
    /// The group whose offset it sets to its number.
    group: Option<&'static str>,
    /// Unknown from when a commit is asked for until that is acknowledged or shown.
    outcome: Option<Outcome>,
    /// Where its own key is in each partition.
    offsets: [Option<Offset>; 2],
}

#[derive(Default)]
pub struct Transactions(Vec<Entry>);

/// What a reader of committed records is served of one partition.
#[derive(Debug, Default, Hash)]
pub struct CommittedRead {
    pub stable_offset: Offset,
    pub own_keys: Vec<(Number, Offset)>,
    pub shared_key: Vec<Number>,
}

impl Transactions {
    pub fn begin(&mut self, group: Option<&'static str>) -> Number {
        self.0.push(Entry { group, outcome: Some(Outcome::Abort), offsets: [None; 2] });
        self.0.len() - 1
    }

    pub fn place(&mut self, number: Number, index: usize, offset: Offset) {
        let known = *self.0[number].offsets[index].get_or_insert(offset);
        assert_eq!(known, offset, "transaction {number} is in partition {index} twice");
    }

    pub fn begin_commit(&mut self, number: Number) {
        self.0[number].outcome = None;
    }

    pub fn note_outcome(&mut self, number: Number, outcome: Outcome) {
        let known = *self.0[number].outcome.get_or_insert(outcome);
        assert_eq!(known, outcome, "transaction {number} has had two outcomes");
    }

    pub fn check_read(&mut self, index: usize, read: &CommittedRead) {
        for &(number, offset) in &read.own_keys {
            self.place(number, index, offset);
        }
        let served = BTreeMap::from_iter(read.own_keys.iter().copied());
        for number in 0..self.0.len() {
            if self.0[number].offsets[index].is_some_and(|offset| offset < read.stable_offset) {
                self.note_outcome(number, if served.contains_key(&number) { Outcome::Commit } else { Outcome::Abort });
            }
        }
        assert!(read.shared_key.iter().all(|number| served.contains_key(number)), "an aborted record is in {read:?}");
        assert_eq!(read.shared_key.iter().max(), served.keys().max(), "the shared key's top is gone in {read:?}");
    }

    /// Whether both partitions have shown all that was committed.
    pub fn are_all_in(&self, reads: &[CommittedRead; 2]) -> bool {
        let committed = Vec::from_iter(self.committed().map(|(number, _)| number));
        reads.iter().all(|read| read.own_keys.len() == committed.len())
    }

    /// For a cluster at rest, whose partitions have been read.
    pub fn check_offset(&self, group: &str, offset: Option<Offset>) {
        let last = self.committed().filter(|(_, entry)| entry.group == Some(group)).last();
        assert_eq!(offset, last.map(|(number, _)| Offset(number as i64)), "{group} has the wrong offset");
    }

    fn committed(&self) -> impl Iterator<Item = (Number, &Entry)> {
        self.0.iter().enumerate().filter(|(_, entry)| entry.outcome == Some(Outcome::Commit))
    }
}
