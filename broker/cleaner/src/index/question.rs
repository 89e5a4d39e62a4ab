//! What the cleaning rules make of single records at one moment, as far as readers are concerned.

use std::collections::{BTreeMap, HashMap};

use weir_log::{Initiative, Offset, Timestamp};

use super::descent::descend;
use super::entries::{Entries, Entry, KeyState};
use super::source::IndexSource;
use crate::ranking::{LiveAbove, Rank};
use crate::{Orders, PendingRemoval, Reason, SubjectHash};

/// Whether a reader gets a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Yes,
    No,
    /// That depends on what the pass that is under way removes.
    NotYetKnown,
}

/// What the rules depend on, besides the facts.
pub struct Circumstances<'a> {
    pub now: Timestamp,
    /// Records from here on are within the minimum lag.
    young_from: Offset,
    dead_below: Offset,
    orders: &'a Orders,
    /// For each subject that an operator is erasing, the offset up to which that reaches.
    erased_below: BTreeMap<SubjectHash, Offset>,
    removal: Option<PendingRemoval>,
}

impl<'a> Circumstances<'a> {
    pub fn new(source: &IndexSource<'a>, dead_below: Offset, removal: Option<PendingRemoval>) -> Self {
        let IndexSource { log, config, orders, .. } = *source;
        let now = log.clock().removal_time(Initiative::Background);
        let segments = if config.min_lag.is_zero() { Vec::new() } else { log.segments() };
        let first_young = segments.iter().find(|segment| segment.age(now) < config.min_lag);
        let mut erased_below = BTreeMap::new();
        for erasure in &orders.erasures {
            let before: &mut Offset = erased_below.entry(erasure.subject).or_default();
            *before = erasure.before.max(*before);
        }
        Self {
            now,
            young_from: first_young.map_or(Offset(i64::MAX), |segment| segment.base_offset),
            dead_below: dead_below.max(log.start_offset()),
            orders,
            erased_below,
            removal,
        }
    }

    /// Whether a record is erased or has expired.
    #[inline]
    pub fn cause_of_death(&self, entries: &Entries, number: usize, entry: &Entry) -> Option<Reason> {
        let is_erased = |subject: usize| {
            let by_order = || self.erased_below.get(&entries.subject_hash(subject)).copied();
            entries.subjects.get(subject).last_eraser.get().is_some_and(|eraser| number < eraser)
                || by_order().is_some_and(|before| entry.offset() < before)
        };
        if entries.subject_of(number).is_some_and(is_erased) {
            return Some(Reason::Erased);
        }
        entries.expire_at(number, entry).filter(|&time| time <= self.now).map(|_| Reason::Expired)
    }
}

/// Where a key's live records end.
#[derive(Clone, Copy)]
struct Cut {
    lowest_live: Rank,
    /// The pass that is under way may remove one of the records that put it there.
    may_move: bool,
}

/// One reader's look at the entries. It remembers what it had to walk a key's history for.
pub struct Question<'a> {
    entries: &'a Entries,
    circumstances: &'a Circumstances<'a>,
    /// Records from this number on outrank none.
    end: usize,
    cuts: HashMap<usize, Cut>,
    pins: HashMap<usize, bool>,
}

impl<'a> Question<'a> {
    pub fn new(entries: &'a Entries, circumstances: &'a Circumstances<'a>, end: usize) -> Self {
        Self { entries, circumstances, end, cuts: HashMap::new(), pins: HashMap::new() }
    }

    /// Whether a fetch serves a record.
    #[inline]
    pub fn is_served(&mut self, number: usize, entry: &Entry) -> Answer {
        let has_mortals = self.entries.has_mortals();
        if !has_mortals && !entry.is(Entry::LATE) || self.is_kept(number, entry) {
            return Answer::Yes;
        }
        let has_ended = self.has_ended(number, entry);
        let Some(key) = entry.key() else { return if has_ended { Answer::No } else { Answer::Yes } };
        let ended_top = self.entries.keys.get(key).top.get().filter(|&top| self.has_ended(top, &self.entries.get(top)));
        let is_pinned = ended_top.is_some() && self.has_kept_record(key);
        if is_pinned && ended_top == Some(number) {
            return Answer::Yes;
        }
        if has_ended {
            return Answer::No;
        }
        // An update that was the newest in its time is served for as long as a later one will be.
        let is_hidden = ended_top.is_some() && !is_pinned;
        if is_hidden || entry.is(Entry::LATE) { self.ranks_high_enough(key, number, entry) } else { Answer::Yes }
    }

    /// Whether a record is in the table: it is live, and not a tombstone.
    pub fn is_in_table(&mut self, number: usize, entry: &Entry) -> Answer {
        if entry.is(Entry::TOMBSTONE | Entry::UNJUDGED) || self.is_dead_by_itself(number, entry) {
            return Answer::No;
        }
        entry.key().map_or(Answer::Yes, |key| self.ranks_high_enough(key, number, entry))
    }

    /// The offsets of a key's live records, top first, down to any tombstone.
    pub fn live_records(&self, key: usize) -> Vec<Offset> {
        let mut offsets = Vec::new();
        self.find_cut(key, |entry| offsets.extend((!entry.is(Entry::TOMBSTONE)).then(|| entry.offset())));
        offsets
    }

    /// A record that was written with this key after its top one, and that the policy failed on.
    pub fn later_unjudged(&self, key: usize) -> Option<Offset> {
        let KeyState { top, last_unjudged, .. } = self.entries.keys.get(key);
        let entry = last_unjudged.get().filter(|_| last_unjudged > top).map(|number| self.entries.get(number));
        entry.filter(|entry| !entry.is_gone()).map(|entry| entry.offset())
    }

    #[inline]
    fn has_ended(&self, number: usize, entry: &Entry) -> bool {
        self.circumstances.cause_of_death(self.entries, number, entry).is_some()
    }

    #[inline]
    fn is_dead_by_itself(&self, number: usize, entry: &Entry) -> bool {
        entry.offset() < self.circumstances.dead_below || self.has_ended(number, entry)
    }

    /// Whether a pass would leave a record, however dead it were.
    #[inline]
    fn is_kept(&self, number: usize, entry: &Entry) -> bool {
        let Circumstances { now, young_from, orders, .. } = *self.circumstances;
        let keeps = |subject: usize| {
            let state = self.entries.subjects.get(subject);
            let is_pinned_eraser = state.last_eraser.get() == Some(number) && now < Timestamp(state.eraser_kept_until);
            is_pinned_eraser || orders.holds.contains(&self.entries.subject_hash(subject))
        };
        entry.offset() >= young_from
            || self.entries.keep_until(number, entry).is_some_and(|until| now < until)
            || self.entries.subject_of(number).is_some_and(keeps)
    }

    /// Such a record keeps the key's top one too, or it would come back.
    fn has_kept_record(&mut self, key: usize) -> bool {
        let Circumstances { now, young_from, orders, .. } = *self.circumstances;
        let state = self.entries.keys.get(key);
        let is_young = state.newest.get().is_some_and(|newest| self.entries.get(newest).offset() >= young_from);
        if !is_young && Timestamp(state.kept_until) <= now && orders.holds.is_empty() {
            return false;
        }
        if let Some(&known) = self.pins.get(&key) {
            return known;
        }
        let found = self.entries.of_key(key).any(|(number, entry)| self.is_kept(number, &entry));
        self.pins.insert(key, found);
        found
    }

    fn ranks_high_enough(&mut self, key: usize, number: usize, entry: &Entry) -> Answer {
        let state = self.entries.keys.get(key);
        let is_quick = state.most_versions <= 1 && state.top.get().is_some_and(|top| top < self.end);
        let known = if is_quick { None } else { self.cuts.get(&key).copied() };
        let cut = known.unwrap_or_else(|| self.find_cut(key, |_| ()));
        if !is_quick {
            self.cuts.insert(key, cut);
        }
        if entry.rank(number) >= cut.lowest_live {
            return Answer::Yes;
        }
        let is_unknown_to_pass = self.circumstances.removal.is_some_and(|removal| entry.offset() >= removal.end);
        if cut.may_move && is_unknown_to_pass { Answer::NotYetKnown } else { Answer::No }
    }

    /// Shows `visit` a key's live records, from the top.
    fn find_cut(&self, key: usize, mut visit: impl FnMut(&Entry)) -> Cut {
        let most_versions = self.entries.keys.get(key).most_versions.into();
        let mut cut = Cut { lowest_live: Rank::ABOVE_ALL, may_move: false };
        let mut above = LiveAbove::default();
        let mut records = descend(self.entries, key, self.end);
        while !above.supersede(most_versions)
            && let Some(number) = records.next()
        {
            let entry = self.entries.get(number);
            let is_superseded = above.supersede(entry.keep_versions());
            cut.may_move |= self.may_be_removed(number, &entry, is_superseded);
            if is_superseded || self.is_dead_by_itself(number, &entry) {
                break;
            }
            visit(&entry);
            cut.lowest_live = entry.rank(number);
            above.add(entry.is(Entry::TOMBSTONE));
        }
        cut
    }

    fn may_be_removed(&self, number: usize, entry: &Entry, is_superseded: bool) -> bool {
        let Some(removal) = self.circumstances.removal.filter(|removal| entry.offset() < removal.reach) else {
            return false;
        };
        let may_be_erased = |subject: usize| {
            removal.has_erasures || self.entries.subjects.get(subject).last_eraser.get().is_some_and(|it| number < it)
        };
        is_superseded
            || entry.offset() < removal.dead_below
            || entry.is(Entry::TOMBSTONE) && entry.offset() < removal.spent_below
            || self.entries.expire_at(number, entry).is_some_and(|time| time <= removal.now)
            || self.entries.subject_of(number).is_some_and(may_be_erased)
    }
}
