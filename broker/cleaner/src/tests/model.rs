//! The cleaning rules, written down as directly as possible, with no thought for speed.

use std::collections::BTreeMap;

use super::rig::Spec;
use crate::{Reason, Removed};

#[derive(Clone, Debug, Default)]
pub struct Model {
    /// The records on disk, by offset.
    pub disk: BTreeMap<i64, Spec>,
    /// When each tombstone was first found to hide nothing.
    pub clocks: BTreeMap<i64, i64>,
    pub now: i64,
    pub compact: bool,
    pub hold_unjudged: bool,
    pub tombstone_retention: i64,
    pub retention_offset: i64,
    /// Records from here on can pin, but neither die nor kill.
    pub scope_end: i64,
    /// Subjects under an operator's hold.
    pub holds: Vec<u8>,
    /// Each subject that is to be erased, and below which offset.
    pub erasures: Vec<(u8, i64)>,
}

impl Model {
    /// The records on disk that compete with `at`, itself included, in offset order.
    fn rivals(&self, at: i64) -> Vec<i64> {
        let key = self.facts(at).key.filter(|_| self.compact);
        self.disk
            .keys()
            .copied()
            .filter(|&other| other == at || key.is_some() && self.facts(other).key == key)
            .collect()
    }

    fn facts(&self, at: i64) -> Spec {
        match self.disk[&at] {
            Spec { unjudged: true, .. } => Spec { unjudged: true, ..Spec::keyless() },
            spec @ Spec { erases: true, .. } => Spec { version: None, ..spec },
            spec => spec,
        }
    }

    /// The rivals of `at` whose versions cannot be compared with the top one before them.
    fn restarts(&self, at: i64) -> Vec<i64> {
        let mut restarts = Vec::new();
        let mut top = Spec::keyless();
        for rival in self.rivals(at) {
            let facts = self.facts(rival);
            let same_timeline =
                facts.timeline == top.timeline && facts.cross_check.is_some() == top.cross_check.is_some();
            let is_older = facts.version < top.version && facts.cross_check <= top.cross_check;
            let is_newer = facts.version >= top.version && facts.cross_check >= top.cross_check;
            let both_have_versions = facts.version.is_some() && top.version.is_some();
            if both_have_versions && !(same_timeline && (is_older || is_newer)) {
                restarts.push(rival);
            }
            if !(both_have_versions && same_timeline && is_older) {
                top = facts;
            }
        }
        restarts
    }

    /// Rule 1. `a` and `b` are rivals.
    fn outranks(&self, a: i64, b: i64) -> bool {
        let first = a.min(b);
        let last = a.max(b);
        let mut between = self.rivals(a).into_iter().filter(|&at| first <= at && at <= last);
        let is_split = between.any(|at| self.facts(at).version.is_none())
            || self.restarts(a).into_iter().any(|at| first < at && at <= last);
        if is_split { a > b } else { (self.facts(a).version, a) > (self.facts(b).version, b) }
    }

    pub fn above(&self, at: i64) -> Vec<i64> {
        self.rivals(at).into_iter().filter(|&other| other < self.scope_end && self.outranks(other, at)).collect()
    }

    fn below(&self, at: i64) -> Vec<i64> {
        self.rivals(at).into_iter().filter(|&other| self.outranks(at, other)).collect()
    }

    fn erases(&self, eraser: i64, at: i64) -> bool {
        let facts = self.facts(eraser);
        facts.erases && at < eraser && eraser < self.scope_end && facts.subject == self.facts(at).subject
    }

    fn is_tombstone(&self, at: i64) -> bool {
        self.compact && self.facts(at).tombstone
    }

    fn hides_something(&self, at: i64) -> bool {
        let key = self.facts(at).key;
        let own_key = |spec: &Spec| spec.written_with.or(spec.key);
        let is_rekeyed = |other: &Spec| other.key.is_some() && other.key != key && !other.tombstone;
        let is_bystander = |other: &Spec| other.unjudged || is_rekeyed(other) && own_key(&self.disk[&at]) == key;
        let mut earlier = self.disk.range(..at).map(|(_, other)| other);
        let hides_a_bystander = key.is_some() && earlier.any(|other| own_key(other) == key && is_bystander(other));
        hides_a_bystander || !self.below(at).is_empty() || self.disk.keys().any(|&other| self.erases(at, other))
    }

    pub fn is_ordered_erased(&self, at: i64) -> bool {
        self.erasures.iter().any(|&(subject, before)| self.facts(at).subject == Some(subject) && at < before)
    }

    /// Rule 2.
    fn dead_by_itself(&self, at: i64) -> Option<Reason> {
        let spent = self.clocks.get(&at).is_some_and(|start| start + self.tombstone_retention <= self.now);
        let causes = [
            (self.disk.keys().any(|&eraser| self.erases(eraser, at)) || self.is_ordered_erased(at), Reason::Erased),
            (self.facts(at).expire_at.is_some_and(|time| time <= self.now), Reason::Expired),
            (at < self.retention_offset, Reason::Retention),
            (spent, Reason::Spent),
        ];
        causes.into_iter().find(|&(holds, _)| holds).map(|(_, reason)| reason)
    }

    /// Rule 3.
    pub fn is_superseded(&self, at: i64) -> bool {
        let too_low = |at: i64| self.above(at).len() as i64 >= self.facts(at).keep;
        too_low(at)
            || self
                .above(at)
                .into_iter()
                .any(|up| self.is_tombstone(up) || too_low(up) || self.dead_by_itself(up).is_some())
    }

    pub fn dead(&self, at: i64) -> Option<Reason> {
        let reason = || self.dead_by_itself(at).or(self.is_superseded(at).then_some(Reason::Superseded));
        (at < self.scope_end).then(reason).flatten()
    }

    fn holds_unjudged(&self) -> bool {
        self.hold_unjudged || !self.holds.is_empty()
    }

    pub fn is_held(&self, at: i64) -> bool {
        let facts = self.facts(at);
        facts.keep_until.is_some_and(|time| self.now < time)
            || facts.unjudged && self.holds_unjudged()
            || facts.subject.is_some_and(|subject| self.holds.contains(&subject))
    }

    /// Rule 4, for a dead record.
    fn is_pinned(&self, at: i64) -> bool {
        let above = self.above(at);
        let a = above.iter().all(|&up| self.dead(up).is_none() && !self.is_tombstone(up))
            && self.below(at).into_iter().any(|low| self.facts(low).keep > above.len() as i64);
        let previous = self.rivals(at).into_iter().rfind(|&other| other < at);
        let b =
            self.facts(at).version.is_none() && previous.is_some_and(|previous| self.facts(previous).version.is_some());
        let c = self.is_last_eraser_of_something(at);
        a || b || c || self.restarts(at).contains(&at) && !self.precedes_a_change_of_timeline(at)
    }

    /// Whether two later eras in a row start over on different timelines, the second with a dead record.
    fn precedes_a_change_of_timeline(&self, at: i64) -> bool {
        let restarts = self.restarts(at);
        let timeline = |at: i64| (self.facts(at).timeline, self.facts(at).cross_check.is_some());
        let has_version = |at: &i64| self.facts(*at).version.is_some();
        restarts.windows(2).any(|pair| {
            let mut between = self.rivals(at).into_iter().filter(|other| (pair[0]..pair[1]).contains(other));
            let is_change = timeline(pair[0]) != timeline(pair[1]) && between.all(|other| has_version(&other));
            at < pair[0] && is_change && self.dead(pair[1]).is_some()
        })
    }

    /// What a pass does to the clocks when it looks at the log.
    pub fn look(&mut self) {
        let old = std::mem::take(&mut self.clocks);
        let is_live_tombstone = |at: i64| at < self.scope_end && self.is_tombstone(at) && self.dead(at).is_none();
        let running = self.disk.keys().copied().filter(|&at| is_live_tombstone(at) && !self.hides_something(at));
        self.clocks = running.map(|at| (at, old.get(&at).copied().unwrap_or(self.now))).collect();
    }

    /// Removes all that may go, round after round.
    pub fn clean(&mut self) -> Removed {
        let mut removed = Removed::default();
        loop {
            self.look();
            let free = self.disk.keys().copied().filter(|&at| !self.is_held(at));
            let round: Vec<_> =
                free.filter_map(|at| Some((at, self.dead(at).filter(|_| !self.is_pinned(at))?))).collect();
            if round.is_empty() {
                return removed;
            }
            for (at, reason) in round {
                self.disk.remove(&at);
                *removed.of(reason) += 1;
            }
        }
    }

    /// The dead records that are held, and those that are pinned; and the unjudged.
    pub fn kept(&self) -> (u64, u64, u64) {
        let count = |is: &dyn Fn(i64) -> bool| self.disk.keys().filter(|&&at| is(at)).count() as u64;
        let is_dead = |at: i64| self.dead(at).is_some() && !(self.facts(at).unjudged && self.holds_unjudged());
        (
            count(&|at| is_dead(at) && self.is_held(at)),
            count(&|at| is_dead(at) && !self.is_held(at) && self.is_pinned(at)),
            count(&|at| self.facts(at).unjudged),
        )
    }

    /// The key under which a record competes.
    pub fn key_of(&self, at: i64) -> Option<u8> {
        self.facts(at).key.filter(|_| self.compact)
    }

    pub fn top_of(&self, at: i64) -> i64 {
        self.rivals(at).into_iter().reduce(|top, other| if self.outranks(other, top) { other } else { top }).unwrap()
    }

    /// Whether an earlier record outranks it.
    pub fn is_late(&self, at: i64) -> bool {
        self.rivals(at).into_iter().any(|other| other < at && self.outranks(other, at))
    }

    /// Whether it is erased or has expired.
    pub fn has_ended(&self, at: i64) -> bool {
        matches!(self.dead_by_itself(at), Some(Reason::Erased | Reason::Expired))
    }

    /// Whether it is held, young or pinned, and so is served as stored.
    pub fn is_kept_for_readers(&self, at: i64, young_from: i64) -> bool {
        let erases_a_held_record = |at: i64| {
            self.is_last_eraser_of_something(at) && self.disk.keys().any(|&it| self.erases(at, it) && self.is_held(it))
        };
        let is_kept = |at: i64| self.is_held(at) || at >= young_from || erases_a_held_record(at);
        is_kept(at) || self.top_of(at) == at && self.rivals(at).into_iter().any(is_kept)
    }

    fn is_last_eraser_of_something(&self, at: i64) -> bool {
        self.disk.keys().any(|&other| self.erases(at, other)) && !self.disk.keys().any(|&later| self.erases(later, at))
    }

    /// The top records that have ended, and whose keys are due a marker.
    pub fn unmarked(&self) -> Vec<i64> {
        let whole = Self { scope_end: i64::MAX, ..self.clone() };
        let is_last_word = |at: i64| {
            let mut later = self.disk.range(at..).map(|(_, spec)| spec);
            whole.top_of(at) == at && !later.any(|it| it.unjudged && it.written_with.or(it.key) == self.key_of(at))
        };
        let is_due = |&at: &i64| self.key_of(at).is_some() && whole.has_ended(at) && is_last_word(at);
        self.disk.keys().copied().filter(is_due).collect()
    }

    /// What a reader who knows the rules makes of the whole log, tombstones aside.
    pub fn live(&self) -> Vec<i64> {
        let whole = Self { scope_end: i64::MAX, clocks: BTreeMap::new(), ..self.clone() };
        let is_live = |at: i64| whole.dead(at).is_none() && !whole.is_tombstone(at);
        whole.disk.keys().copied().filter(|&at| is_live(at)).collect()
    }
}
