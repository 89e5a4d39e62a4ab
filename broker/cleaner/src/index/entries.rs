//! A partition's facts in offset order, with each record linked to the last of its key and of its subject.
//!
//! A record is ranked as it is added, against its key's top one alone, so the cost does not grow with the key's history.

use bytemuck::{Pod, Zeroable};
use weir_log::{Offset, Result, Timestamp};

use super::column::{Column, Link};
use super::deaths::Deaths;
use super::table::Table;
use crate::facts::{Hashed, KeyRow, SortedRun, SubjectRow};
use crate::ranking::{Rank, Ranker, Version};
use crate::room::Room;
use crate::{CleanerConfig, Ranges, SubjectHash};

/// One record. They are numbered in offset order.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Entry {
    offset: i64,
    version: i64,
    era: u32,
    keep_versions: u32,
    key: Link,
    /// The key's record before this one.
    previous: Link,
    flags: u8,
}

impl Entry {
    pub const TOMBSTONE: u8 = 1;
    pub const UNJUDGED: u8 = 1 << 1;
    /// An earlier record outranked it when it was added.
    pub const LATE: u8 = 1 << 2;
    /// A pass has removed it.
    const GONE: u8 = 1 << 3;
    const VERSIONED: u8 = 1 << 4;
    const HAS_TIMES: u8 = 1 << 5;
    /// It is of an aborted transaction, or is a transaction's marker.
    pub const HIDDEN: u8 = 1 << 6;

    #[inline]
    pub fn is(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    #[inline]
    pub fn is_gone(&self) -> bool {
        self.is(Self::GONE)
    }

    #[inline]
    pub fn offset(&self) -> Offset {
        Offset(self.offset)
    }

    /// The number of its key, if it competes.
    #[inline]
    pub fn key(&self) -> Option<usize> {
        self.key.get()
    }

    #[inline]
    pub fn previous(&self) -> Option<usize> {
        self.previous.get()
    }

    #[inline]
    pub fn keep_versions(&self) -> u64 {
        self.keep_versions.into()
    }

    #[inline]
    pub fn rank(&self, number: usize) -> Rank {
        Rank::new(self.era as usize, self.is(Self::VERSIONED).then_some(self.version), number)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct KeyState {
    pub top: Link,
    pub newest: Link,
    /// The last record that was written with this key, and could not be judged.
    pub last_unjudged: Link,
    /// The largest `keep_versions` of its records.
    pub most_versions: u32,
    /// From this time on, only an operator's hold or the minimum lag keeps any of them once it is dead.
    pub kept_until: i64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct SubjectState {
    newest: Link,
    pub last_eraser: Link,
    /// The latest `keep_until` of its records.
    kept_until: i64,
    /// That of those which its last eraser has killed. They pin the eraser for so long.
    pub eraser_kept_until: i64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SubjectLinks {
    subject: Link,
    /// The subject's record before this one.
    previous: Link,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Times {
    keep_until: i64,
    expire_at: i64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Timeline {
    hash: u64,
    cross_check: i64,
}

/// A fact that the policy never states takes no room.
pub struct Entries {
    do_keys_compete: bool,
    len: usize,
    gone: usize,
    records: Column<Entry>,
    times: Column<Times>,
    timelines: Column<Timeline>,
    subject_links: Column<SubjectLinks>,
    pub keys: Table<KeyState>,
    pub subjects: Table<SubjectState>,
    /// Only for a topic with markers.
    pub deaths: Option<Deaths>,
}

impl Entries {
    pub fn new(config: &CleanerConfig, room: &Room) -> Self {
        Self {
            do_keys_compete: config.compact,
            len: 0,
            gone: 0,
            records: Column::new(room.for_appending()),
            times: Column::new(room.for_appending()),
            timelines: Column::new(room.for_appending()),
            subject_links: Column::new(room.for_appending()),
            keys: Table::new(room),
            subjects: Table::new(room),
            deaths: config.markers.any().then(|| Deaths::new(room)),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether most are of records that have been removed.
    pub fn is_sparse(&self) -> bool {
        self.gone > self.len / 2
    }

    /// Whether any record can expire or be erased.
    #[inline]
    pub fn has_mortals(&self) -> bool {
        !self.times.is_empty() || !self.subjects.is_empty()
    }

    #[inline]
    pub fn get(&self, number: usize) -> Entry {
        self.records.get(number)
    }

    #[inline]
    pub fn expire_at(&self, number: usize, entry: &Entry) -> Option<Timestamp> {
        let expire_at = entry.is(Entry::HAS_TIMES).then(|| Timestamp(self.times.get(number).expire_at));
        expire_at.filter(|&time| time < Timestamp::FOREVER)
    }

    #[inline]
    pub fn keep_until(&self, number: usize, entry: &Entry) -> Option<Timestamp> {
        entry.is(Entry::HAS_TIMES).then(|| Timestamp(self.times.get(number).keep_until))
    }

    /// The number of a record's subject.
    #[inline]
    pub fn subject_of(&self, number: usize) -> Option<usize> {
        self.subject_links.get(number).subject.get()
    }

    pub fn subject_hash(&self, subject: usize) -> SubjectHash {
        SubjectHash::from_number(self.subjects.hash_of(subject))
    }

    /// How many records are below `offset`, those that are gone included.
    pub fn count_below(&self, offset: Offset) -> usize {
        let mut range = 0..self.len;
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            range = if self.get(middle).offset() < offset { middle + 1..range.end } else { range.start..middle };
        }
        range.start
    }

    /// A key's records that are in the log, newest first.
    pub fn of_key(&self, key: usize) -> impl Iterator<Item = (usize, Entry)> {
        let with_entry = |number: usize| (number, self.get(number));
        let newest = self.keys.get(key).newest.get().map(with_entry);
        let all = std::iter::successors(newest, move |(_, entry)| entry.previous().map(with_entry));
        all.filter(|(_, entry)| !entry.is_gone())
    }

    /// Adds the records of `run` from `offset` on. If it fails, some are half added.
    pub fn add(&mut self, run: &SortedRun<'_>, offset: Offset) -> Result<()> {
        let skipped = run.count_below(offset);
        let first = self.len;
        let number_of = |index: u32| (index as usize).checked_sub(skipped).map(|nth| first + nth);
        for index in skipped..run.len() {
            self.records.set(self.len, Entry { offset: run.offset(index).0, ..Entry::zeroed() })?;
            self.len += 1;
        }
        for number in run.unjudged.iter().filter_map(|row| number_of(row.index)) {
            self.records.update(number, |entry| entry.flags |= Entry::UNJUDGED);
        }
        for number in run.transactions.iter().filter_map(|row| number_of(row.index)) {
            self.records.update(number, |entry| entry.flags = Entry::HIDDEN);
        }
        for (number, row) in run.timelines.iter().filter_map(|row| Some((number_of(row.index)?, row))) {
            self.timelines.set(number, Timeline { hash: row.timeline, cross_check: row.cross_check })?;
        }
        if self.do_keys_compete {
            for (number, row) in run.keys.iter().filter_map(|row| Some((number_of(row.index)?, row))) {
                self.add_key(number, row)?;
            }
        }
        for (number, row) in run.times.iter().filter_map(|row| Some((number_of(row.index)?, row))) {
            self.times.set(number, Times { keep_until: row.keep_until, expire_at: row.expire_at })?;
            self.records.update(number, |entry| entry.flags |= Entry::HAS_TIMES);
            self.note_kept(number, Timestamp(row.keep_until));
            self.expect_death(number, Timestamp(row.expire_at))?;
        }
        for (number, row) in run.subjects.iter().filter_map(|row| Some((number_of(row.index)?, row))) {
            self.add_subject(number, row)?;
        }
        Ok(())
    }

    #[inline]
    fn add_key(&mut self, number: usize, row: &KeyRow) -> Result<()> {
        if row.is_unjudged() {
            let key = self.keys.find_or_add(row.hash())?;
            self.keys.update(key, |state| state.last_unjudged = Link::to(number));
        }
        if !row.competes() {
            return Ok(());
        }
        let mut entry = self.get(number);
        entry.version = row.version().unwrap_or_default();
        entry.keep_versions = u32::try_from(row.keep_versions()).unwrap_or(u32::MAX);
        entry.flags |= if row.version().is_some() { Entry::VERSIONED } else { 0 };
        entry.flags |= if row.is_tombstone() { Entry::TOMBSTONE } else { 0 };
        if row.has_key() {
            let key = self.keys.find_or_add(row.hash())?;
            self.rank_as_newest(key, number, &mut entry);
        }
        self.records.replace(number, entry);
        Ok(())
    }

    #[inline]
    fn rank_as_newest(&mut self, key: usize, number: usize, entry: &mut Entry) {
        let mut state = self.keys.get(key);
        let mut ranker = state.top.get().map_or_else(Ranker::default, |top| {
            let top_entry = self.get(top);
            Ranker { era: top_entry.era as usize, top_version: self.version_of(top, &top_entry) }
        });
        let ranked = ranker.rank(number, self.version_of(number, entry));
        entry.key = Link::to(key);
        entry.era = ranked.rank.era as u32;
        entry.previous = state.newest;
        state.newest = Link::to(number);
        state.most_versions = state.most_versions.max(entry.keep_versions);
        if ranked.is_top {
            entry.flags &= !Entry::LATE;
            state.top = Link::to(number);
        } else {
            entry.flags |= Entry::LATE;
        }
        self.keys.update(key, |old| *old = state);
    }

    #[inline]
    fn version_of(&self, number: usize, entry: &Entry) -> Option<Version> {
        let Timeline { hash, cross_check } = self.timelines.get(number);
        entry.is(Entry::VERSIONED).then_some(Version { number: entry.version, timeline: hash, cross_check })
    }

    fn note_kept(&mut self, number: usize, until: Timestamp) {
        if let Some(key) = self.get(number).key().filter(|_| until.0 > 0) {
            self.keys.update(key, |state| state.kept_until = state.kept_until.max(until.0));
        }
    }

    fn add_subject(&mut self, number: usize, row: &SubjectRow) -> Result<()> {
        let subject = self.subjects.find_or_add(row.hash())?;
        let mut state = self.subjects.get(subject);
        self.subject_links.set(number, SubjectLinks { subject: Link::to(subject), previous: state.newest })?;
        if row.erases != 0 {
            self.expect_erasure(subject, state.last_eraser.get().unwrap_or(0))?;
            self.note_kept(number, Timestamp(state.kept_until));
            state.last_eraser = Link::to(number);
            state.eraser_kept_until = state.kept_until;
        }
        state.newest = Link::to(number);
        state.kept_until = self.keep_until(number, &self.get(number)).map_or(0, |until| until.0).max(state.kept_until);
        self.subjects.update(subject, |old| *old = state);
        Ok(())
    }

    /// Whether a record outranks all others of its key.
    pub fn is_top(&self, number: usize) -> bool {
        self.get(number).key().is_some_and(|key| self.keys.get(key).top.get() == Some(number))
    }

    /// Has a record looked at for a marker at `time`, if the topic has markers and the record is its key's top one.
    pub fn expect_death(&mut self, number: usize, time: Timestamp) -> Result<()> {
        let matters = self.deaths.is_some() && time < Timestamp::FOREVER && self.is_top(number);
        self.deaths.as_mut().filter(|_| matters).map_or(Ok(()), |deaths| deaths.push(time, number))
    }

    /// Does that at once for a subject's records, from the one numbered `first` on.
    pub fn expect_erasure(&mut self, subject: usize, first: usize) -> Result<()> {
        let mut next = self.subjects.get(subject).newest.get().filter(|_| self.deaths.is_some());
        while let Some(number) = next.filter(|&number| number >= first) {
            self.expect_death(number, Deaths::AT_ONCE)?;
            next = self.subject_links.get(number).previous.get();
        }
        Ok(())
    }

    /// Notes that the log has no records among the offsets that are `gone`.
    pub fn remove(&mut self, gone: &Ranges) -> Result<()> {
        self.for_each_in(gone, |entries, number| {
            entries.mark_gone(number);
            Ok(())
        })?;
        self.for_each_in(gone, |entries, number| match entries.get(number).key() {
            Some(key) if entries.is_top(number) => entries.rank_again(key),
            _ => Ok(()),
        })
    }

    fn for_each_in(&mut self, ranges: &Ranges, visit: impl Fn(&mut Self, usize) -> Result<()>) -> Result<()> {
        let mut number = ranges.iter().next().map_or(self.len, |first| self.count_below(first.start));
        for range in ranges.iter() {
            while number < self.len && self.get(number).offset() < range.end {
                if self.get(number).offset() >= range.start {
                    visit(self, number)?;
                }
                number += 1;
            }
        }
        Ok(())
    }

    fn mark_gone(&mut self, number: usize) {
        if self.get(number).is_gone() {
            return;
        }
        self.records.update(number, |entry| entry.flags |= Entry::GONE);
        self.gone += 1;
    }

    /// A key's top record goes last, so any that are left arrived during the pass. They are now simply new.
    fn rank_again(&mut self, key: usize) -> Result<()> {
        let left = Vec::from_iter(self.of_key(key));
        self.keys.update(key, |state| *state = KeyState { top: Link::default(), newest: Link::default(), ..*state });
        for (number, mut entry) in left.into_iter().rev() {
            self.rank_as_newest(key, number, &mut entry);
            self.records.replace(number, entry);
        }
        let Some(top) = self.keys.get(key).top.get() else { return Ok(()) };
        self.expect_death(top, Deaths::AT_ONCE)?;
        self.expect_death(top, self.expire_at(top, &self.get(top)).unwrap_or(Timestamp::FOREVER))
    }
}
