//! Random histories in which readers, lookups and tables are checked against the [`Model`].
//!
//! `WEIR_SEEDS=5000` runs more of them, and `WEIR_SEED=17` just one.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use rayon::prelude::*;
use weir_log::{Offset, Size};

use super::model::Model;
use super::properties::{History, Seen, seeds};
use super::rig::Reading;
use crate::{KeyIndex, MarkedReasons, Reason, Wanted};

#[test]
fn readers_lookups_and_tables_agree_with_the_model() {
    let seen = Mutex::new(Seen::default());
    let reached = Mutex::new(BTreeMap::new());
    seeds().into_par_iter().for_each(|seed| {
        let run = std::panic::AssertUnwindSafe(|| Audience::new(History::new(seed, &seen), &reached).run());
        assert!(std::panic::catch_unwind(run).is_ok(), "run it again with WEIR_SEED={seed}");
    });
    let reached = reached.into_inner();
    println!("{reached:?}");
    assert!(seeds().count() < 100 || reached.len() == CASES, "the histories miss a case: {reached:?}");
}

/// How many kinds of case are counted.
const CASES: usize = 10;

/// A consumer that applies what it is served, the last record of a key winning.
#[derive(Default)]
struct Reader {
    next: i64,
    last_of_key: BTreeMap<u8, Applied>,
    /// Keys whose tombstones were spent before it came to them, which Kafka's rules allow too.
    missed_deletes: BTreeSet<u8>,
}

#[derive(Clone, Copy, Debug)]
struct Applied {
    offset: i64,
    is_tombstone: bool,
    /// It was held, pinned or young, or a late version that `keep_versions` kept alive.
    is_beyond_the_guarantee: bool,
    /// Its key's top record had neither expired nor been erased when it was read.
    had_a_future: bool,
}

struct Audience<'a> {
    history: History<'a>,
    readers: Vec<Reader>,
    /// The records that an earlier one outranked when they were written.
    were_late: BTreeSet<i64>,
    reached: &'a Mutex<BTreeMap<&'static str, u64>>,
}

impl<'a> Audience<'a> {
    fn new(mut history: History<'a>, reached: &'a Mutex<BTreeMap<&'static str, u64>>) -> Self {
        let config = &mut history.rig.config;
        let has_markers = config.compact && history.rig.policy.is_some() && history.rng.u8(..3) == 0;
        config.markers = MarkedReasons { expired: has_markers, erased: has_markers };
        config.index_memory = Size(history.rng.choice([0, 2000, 1 << 20]).unwrap());
        Self { history, readers: Vec::new(), were_late: BTreeSet::new(), reached }
    }

    fn run(mut self) {
        self.history.change_settings();
        for _ in 0..40 {
            let before = self.history.model.disk.clone();
            self.history.step();
            let markers = self.history.write_markers();
            self.reach("markers", markers > 0);
            let model = &self.history.model;
            self.were_late.extend(model.disk.keys().filter(|at| !before.contains_key(at) && model.is_late(**at)));
            for (&at, spec) in before.iter().filter(|(at, spec)| spec.tombstone && !model.disk.contains_key(at)) {
                let behind = self.readers.iter_mut().filter(|reader| reader.next <= at);
                behind.for_each(|reader| reader.missed_deletes.extend(spec.key));
            }
            match self.history.rng.u8(..8) {
                0 => self.readers.push(Reader::default()),
                1..4 => self.read(false),
                4 => self.read(true),
                _ => {}
            }
        }
    }

    fn reach(&self, case: &'static str, is_reached: bool) {
        if is_reached {
            *self.reached.lock().entry(case).or_default() += 1;
        }
    }

    /// Checks one look at the log, and has each reader go on. After a failover it is a look at the follower's log,
    /// which has no facts, and whose segments may differ.
    fn read(&mut self, after_failover: bool) {
        let rig = &self.history.rig;
        let successors_index = KeyIndex::default();
        let reading = match rig.mirror.as_ref().filter(|mirror| after_failover && !mirror.is_away) {
            Some(mirror) => {
                self.reach("failovers", true);
                mirror.catch_up(&rig.log);
                successors_index.set_dead_below(rig.cleaner.lock().dead_below());
                Reading { rig, log: &mirror.log, index: &successors_index }
            }
            None => rig.reading(),
        };
        let model = Model {
            now: rig.now(),
            scope_end: i64::MAX,
            retention_offset: rig.cleaner.lock().dead_below().0,
            clocks: BTreeMap::new(),
            ..self.history.model.clone()
        };
        let segments = reading.log.segments();
        let first_young = segments.iter().find(|it| it.age(reading.log.clock().now()) < rig.config.min_lag);
        let young_from = first_young.map_or(i64::MAX, |segment| segment.base_offset.0);

        let served = reading.select(Wanted::Served);
        self.check_served(&model, young_from, &served);
        self.check_table(&model, &reading);

        let end = rig.log.high_watermark().0;
        let mut readers = std::mem::take(&mut self.readers);
        for reader in &mut readers {
            let stop = if self.history.rng.bool() { end } else { self.history.rng.i64(reader.next..=end) };
            for &at in served.iter().filter(|at| (reader.next..stop).contains(at)) {
                let Some(key) = model.key_of(at) else { continue };
                let is_kept = model.is_kept_for_readers(at, young_from);
                let applied = Applied {
                    offset: at,
                    is_tombstone: model.disk[&at].tombstone,
                    is_beyond_the_guarantee: if model.dead(at).is_some() { is_kept } else { model.is_late(at) },
                    had_a_future: !model.has_ended(model.top_of(at))
                        || model.is_kept_for_readers(model.top_of(at), young_from),
                };
                reader.last_of_key.insert(key, applied);
            }
            reader.next = stop;
            if stop == end {
                self.check_guarantee(&model, reader);
            }
        }
        self.readers = readers;
    }

    fn check_served(&self, model: &Model, young_from: i64, served: &[i64]) {
        assert!(served.iter().all(|at| model.disk.contains_key(at)), "{served:?}");
        for &at in model.disk.keys() {
            let top = model.top_of(at);
            let is_hidden = model.has_ended(top) && !model.is_kept_for_readers(top, young_from);
            let is_gone_for_readers = model.has_ended(at) || is_hidden;
            let is_dead_by_rank = model.is_superseded(at);
            let is_kept = model.is_kept_for_readers(at, young_from);
            let is_served = served.contains(&at);
            // A pass can change whether a record is late. An index may go by either, since the record is dead all along.
            let is_late = model.is_late(at);
            let was_late = self.were_late.contains(&at);
            let may_be_stale = is_dead_by_rank && (was_late || is_late);
            if is_kept || !(is_gone_for_readers || may_be_stale) {
                assert!(is_served, "offset {at} is left out");
            } else if is_gone_for_readers || was_late && is_late {
                assert!(!is_served, "offset {at} is served");
            }
            self.reach("dead but kept", is_kept && model.dead(at).is_some());
            self.reach("superseded but served", is_served && !is_kept && is_dead_by_rank);
            self.reach("expired", !is_served && model.dead(at) == Some(Reason::Expired));
            self.reach("erased", !is_served && model.dead(at) == Some(Reason::Erased));
            self.reach("hidden", !is_served && is_hidden && !model.has_ended(at));
            self.reach("late", !is_served && !is_gone_for_readers);
        }
    }

    fn check_table(&self, model: &Model, reading: &Reading<'_>) {
        let mut live = model.live();
        live.retain(|at| !model.disk[at].unjudged);
        assert_eq!(reading.select(Wanted::Table), live);
        for key in (0..8).filter(|_| model.compact) {
            let mut expected = Vec::from_iter(live.iter().copied().filter(|&at| model.key_of(at) == Some(key)));
            expected.sort_by_key(|&at| model.above(at).len());
            assert_eq!(reading.find(key), expected, "key {key}");
        }

        // A table that was begun earlier ignores what has been written since, except for erasers.
        let end = reading.log.high_watermark().0 * 2 / 3;
        let mut earlier = model.clone();
        earlier.disk.range_mut(end..).for_each(|(_, spec)| spec.key = None);
        let is_in_table = |at: &i64| *at < end && !model.disk[at].unjudged;
        let expected = Vec::from_iter(earlier.live().into_iter().filter(is_in_table));
        let found = reading.select_as_of(Wanted::Table, Offset(end));
        // The index remembers a rank that came of a record which has since been removed.
        let has_timelines = model.disk.values().any(|spec| spec.timeline.is_some() || spec.cross_check.is_some());
        assert!(found == expected || has_timelines, "{found:?} as of {end}, and not {expected:?}");
    }

    fn check_guarantee(&self, model: &Model, reader: &Reader) {
        let has_markers = self.history.rig.config.markers.any();
        for key in 0..8 {
            let top = model.disk.keys().find(|&&at| model.key_of(at) == Some(key)).map(|&at| model.top_of(at));
            let applied = reader.last_of_key.get(&key);
            if applied.is_some_and(|it| it.is_beyond_the_guarantee) {
                continue;
            }
            if let Some(top) = top.filter(|&top| model.dead(top).is_none()) {
                assert_eq!(applied.map(|it| it.offset), Some(top), "key {key}");
                self.reach("readers that end on the top record", true);
            } else if let Some(applied) = applied.filter(|it| !it.is_tombstone) {
                assert!(applied.had_a_future, "key {key} had ended when {applied:?} was served");
                let has_unjudged = model.disk.values().any(|spec| spec.unjudged) || self.history.had_unjudged;
                let is_excused = model.retention_offset > 0 || has_unjudged || reader.missed_deletes.contains(&key);
                assert!(!has_markers || is_excused, "key {key} has ended with no marker after {applied:?}");
            } else {
                self.reach("readers that hear of a key's end", has_markers && applied.is_some());
            }
        }
    }
}
