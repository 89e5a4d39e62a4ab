//! Random histories, run against both the cleaner and the [`Model`].
//!
//! `WEIR_SEEDS=5000` runs more of them, and `WEIR_SEED=17` just one.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use rayon::prelude::*;
use weir_log::{Codec, LogConfig, Size};

use super::mirror::Mirror;
use super::model::Model;
use super::rig::{Commit, Literal, Rig, SEED, Spec};
use crate::{Erasure, Error, Fate, Moment, OnError, Reason, Report, Retention, SubjectHash};

#[test]
fn the_cleaner_agrees_with_the_model() {
    let seeds = seeds();
    let seen = Mutex::new(Seen::default());
    seeds.clone().into_par_iter().for_each(|seed| {
        let run = std::panic::AssertUnwindSafe(|| History::new(seed, &seen).run());
        assert!(std::panic::catch_unwind(run).is_ok(), "run it again with WEIR_SEED={seed}");
    });

    let Seen { totals, partial_passes, interruptions, split_segments } = seen.into_inner();
    let Report { removed, held, pinned, unjudged, .. } = totals;
    let reasons = [removed.superseded, removed.spent, removed.expired, removed.erased, removed.retention];
    let reached = reasons
        .into_iter()
        .chain([held, pinned, unjudged, partial_passes, interruptions, split_segments])
        .collect::<Vec<_>>();
    println!(
        "superseded, spent, expired, erased, retention, held, pinned, unjudged, partial, killed, split: {reached:?}"
    );
    assert!(seeds.count() < 100 || !reached.contains(&0), "the histories miss a case: {reached:?}");
}

#[test]
fn a_pass_with_room_for_few_facts_keeps_what_the_model_keeps_and_removes_all_else_but_what_it_cannot_see_to_be_done() {
    let seeds = seeds();
    let seen = Mutex::new(Seen::default());
    let thinned = seeds.clone().into_par_iter().filter(|&seed| {
        let run = std::panic::AssertUnwindSafe(|| History::new(seed, &seen).end_on_a_full_disk());
        std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("run it again with WEIR_SEED={seed}"))
    });
    assert!(thinned.count() >= seeds.count() / 10, "too few histories are cleaned in shares");
}

pub fn seeds() -> std::ops::Range<u64> {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    number("WEIR_SEED").map_or(0..number("WEIR_SEEDS").unwrap_or(400), |seed| seed..seed + 1)
}

fn is_full(error: &Error) -> bool {
    matches!(error, Error::Log(error) if error.is_full())
}

/// Shows that the histories reach every case.
#[derive(Default)]
pub struct Seen {
    totals: Report,
    partial_passes: u64,
    interruptions: u64,
    /// Segments whose removals went on in the very next decision.
    split_segments: u64,
}

pub struct History<'a> {
    pub rng: Rng,
    pub rig: Rig,
    pub model: Model,
    pub had_unjudged: bool,
    seen: &'a Mutex<Seen>,
    /// How often each optional fact is stated, in percent. Histories differ in this.
    odds: [u8; 11],
    keys: u8,
}

impl<'a> History<'a> {
    pub fn new(seed: u64, seen: &'a Mutex<Seen>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let on_error = if rng.bool() { OnError::Hold } else { OnError::Skip };
        let mut rig = Rig::new((rng.u8(..5) > 0).then(|| Literal { on_error, ..Literal::default() }));
        rig.config.compact = rng.u8(..8) > 0;
        rig.mirror =
            seed.is_multiple_of(3).then(|| Mirror::new(Size(rng.choice([400, 4096]).unwrap()), rig.clock.clone()));
        // These leave room for one range in a decision, for a few, for a bitmap, and for two stretches.
        if seed % 5 < 2 {
            rig.decision_limit = Size([0, 144, 170, 210][seed as usize / 5 % 4]);
        }
        // The smallest of these makes runs of two records, pages of one, and states on disk.
        rig.config.memory = Size(rng.choice([224, 1000, 1 << 20]).unwrap());
        let odds =
            [30, 95, 30, 100, 25, 40, 15, 25, 60, 12, 8].map(|most| rng.choice([0, most / 2, most, most]).unwrap());
        let model = Model { compact: rig.config.compact, hold_unjudged: on_error == OnError::Hold, ..Model::default() };
        Self { keys: rng.u8(1..6), rng, rig, model, had_unjudged: false, seen, odds }
    }

    fn run(mut self) {
        self.change_settings();
        (0..50).for_each(|_| self.step());
    }

    pub fn step(&mut self) {
        match self.rng.u8(..23) {
            0..7 => self.write(),
            7..10 => self.rig.log.roll().unwrap(),
            10..12 => self.rig.wait(self.rng.u64(..15)),
            12 => self.rig.restart(),
            13 => self.change_settings(),
            14..17 => self.tend(),
            17 => self.kill_during_a_pass(),
            18 => self.change_holds(),
            19 => self.erase(),
            _ => self.clean(),
        }
        assert_eq!(self.rig.read(), self.model.disk);
        if let Some(mirror) = &mut self.rig.mirror {
            mirror.is_away ^= self.rng.u8(..6) == 0;
            (!mirror.is_away).then(|| mirror.catch_up(&self.rig.log));
        }
    }

    /// Writes the markers that are due, if the topic has them, and counts them.
    pub fn write_markers(&mut self) -> usize {
        if !self.rig.config.markers.any() {
            return 0;
        }
        self.model.now = self.rig.now();
        let marker_for = |at: i64| {
            let Spec { key, written_with, version, timeline, cross_check, erases, .. } = self.model.disk[&at];
            let is_erased = Model { scope_end: i64::MAX, ..self.model.clone() }.dead(at) == Some(Reason::Erased);
            let version = version.filter(|_| !erases && !is_erased);
            let timeline = timeline.filter(|_| !is_erased);
            let cross_check = cross_check.filter(|_| !is_erased);
            let written_with = written_with.filter(|_| written_with != key);
            Spec { key, written_with, version, timeline, cross_check, tombstone: true, ..Spec::keyless() }
        };
        let expected = Vec::from_iter(self.model.unmarked().into_iter().map(marker_for));
        let markers = self.rig.write_markers();
        assert_eq!(Vec::from_iter(markers.values().copied()), expected);
        self.model.disk.extend(markers);
        expected.len()
    }

    /// Returns whether it was cleaned in shares, and records went.
    fn end_on_a_full_disk(mut self) -> bool {
        self.change_settings();
        self.change_holds();
        self.keys *= 3;
        for _ in 0..self.rng.u8(5..25) {
            self.write();
            self.rng.bool().then(|| self.rig.log.roll().unwrap());
            self.rig.wait(self.rng.u64(..3));
        }
        self.rig.log.roll().unwrap();
        self.rig.log.configure(LogConfig { min_free: Some(Size(1 << 60)), ..self.rig.log.config() });
        self.rig.config.memory = Size(self.rng.u64(300..1500) / rayon::current_num_threads() as u64);
        let before = self.model.disk.len();
        if self.rig.policy.is_some() && self.rng.u8(..3) == 0 {
            self.erase();
            return false;
        }
        self.survey(&self.rig.log.segments());
        let mut full = self.model.clone();
        full.clean();
        let report = self.rig.clean();
        self.check_each_commit();
        self.accept_partial_pass();
        let Ok(report) = report.inspect_err(|error| assert!(is_full(error), "{error}")) else { return false };
        assert_eq!(report.records_after, self.model.disk.len() as u64);
        if !self.model.disk.values().any(|spec| spec.erases || spec.tombstone) {
            assert_eq!(self.model.disk, full.disk);
        }
        self.model.disk.len() < before && report.warnings.iter().any(|it| it.summary.contains("a share at a time"))
    }

    fn write(&mut self) {
        let specs: Vec<Spec> = (0..self.rng.u8(1..6)).map(|_| self.spec()).collect();
        let offsets = self.rig.write_as(&specs, self.rng.choice(Codec::ALL).unwrap());
        self.had_unjudged |= specs.iter().any(|spec| spec.unjudged);
        self.model.disk.extend(offsets.zip(specs));
    }

    fn spec(&mut self) -> Spec {
        let rng = &mut self.rng;
        let now = self.rig.now();
        let [
            rekeyed,
            version,
            timeline,
            cross_check,
            tombstone,
            keep,
            keep_until,
            expire_at,
            subject,
            erases,
            unjudged,
        ] = self.odds.map(|odds| rng.u8(..100) < odds);
        let plain = Spec { key: (rng.u8(..12) > 0).then(|| rng.u8(..self.keys)), tombstone, ..Spec::keyless() };
        if self.rig.policy.is_none() {
            return plain;
        }
        Spec {
            written_with: rekeyed.then(|| rng.u8(..self.keys)),
            version: version.then(|| rng.choice([i64::MIN, 0, 1, 2, 3, 4, 5, i64::MAX]).unwrap()),
            timeline: timeline.then(|| rng.u8(..2)),
            cross_check: (cross_check && !keep).then(|| rng.i64(0..4)),
            keep: if keep { rng.choice([2, 2, 3, 5, i64::MAX]).unwrap() } else { 1 },
            keep_until: keep_until.then(|| if rng.u8(..8) == 0 { i64::MAX } else { now + 1000 * rng.i64(0..40) }),
            expire_at: expire_at.then(|| now + 1000 * rng.i64(-2..30)),
            subject: subject.then(|| rng.u8(..3)),
            erases: subject && erases,
            unjudged,
            traps: rng.bool(),
            ..plain
        }
    }

    pub fn change_settings(&mut self) {
        let rng = &mut self.rng;
        let config = &mut self.rig.config;
        let mut seconds = |choices: &[u64]| Duration::from_secs(*rng.choice(choices).unwrap());
        config.tombstone_retention = seconds(&[0, 5, 20]);
        config.min_lag = seconds(&[0, 0, 0, 8]);
        let limits = Retention { age: Some(seconds(&[10, 30, 1000])), size: rng.bool().then(|| Size(rng.u64(..6000))) };
        config.retention = (!config.compact || rng.u8(..4) == 0).then_some(limits);
        config.min_dirty_ratio = rng.choice([0.0, 0.0, 0.3, 0.6]).unwrap();
        self.model.tombstone_retention = config.tombstone_retention.as_millis() as i64;
    }

    fn change_holds(&mut self) {
        self.model.holds = (0..3).filter(|_| self.rig.policy.is_some() && self.rng.u8(..5) == 0).collect();
        let held = self.model.holds.iter().map(|&subject| SubjectHash::of(&[subject], SEED));
        self.rig.orders.holds = Arc::new(held.collect());
    }

    /// An erasure ignores the lag, takes nothing that is live or held, and leaves only what a hold keeps.
    fn erase(&mut self) {
        if self.rig.policy.is_none() {
            return;
        }
        let subject = self.rng.u8(..3);
        let before = self.rig.log.high_watermark();
        self.model.erasures.push((subject, before.0));
        self.rig.orders.erasures.push(Erasure { subject: SubjectHash::of(&[subject], SEED), before });
        self.write_markers();
        self.model.now = self.rig.now();
        self.model.scope_end = before.0;
        let old = self.model.clone();
        let outcome = self.rig.erase();
        self.check_each_commit();

        self.model.disk = self.rig.read();
        assert_eq!(self.model.live(), old.live());
        assert!(old.disk.keys().all(|at| self.model.disk.contains_key(at) || !old.is_held(*at)));
        let of_subject = |model: &Model| {
            model.disk.values().filter(|spec| spec.subject == Some(subject) && !spec.unjudged).count() as u64
        };
        let tally = self.rig.trace.tallies().pop().unwrap();
        if let Err(error) = outcome {
            assert!(is_full(&error) && self.rig.log.is_short_of_room() && !tally.is_clear, "{error}");
            return;
        }
        assert_eq!((tally.removed + tally.remaining, tally.remaining), (of_subject(&old), of_subject(&self.model)));
        let is_hindered = |at: &i64| self.model.is_held(*at) || self.model.disk[at].erases;
        assert!(tally.remaining == 0 || self.model.disk.keys().any(is_hindered));
        assert!(!tally.is_clear || self.rig.files().keys().all(|name| !name.ends_with(".deleted")));
    }

    /// Tells the model what a pass that starts now covers: rule 5, and Kafka's retention.
    fn survey(&mut self, before: &[weir_log::Segment]) {
        let config = &self.rig.config;
        let now = self.rig.now();
        let age = |segment: &weir_log::Segment| now - segment.max_timestamp.or(segment.closed_at).unwrap().0;
        let (active, closed) = before.split_last().unwrap();
        let min_lag = if config.compact || self.rig.policy.is_some() { config.min_lag.as_millis() as i64 } else { 0 };
        self.model.now = now;
        self.model.scope_end = closed.iter().find(|segment| age(segment) < min_lag).unwrap_or(active).base_offset.0;

        let Some(Retention { age: max_age, size: max_size }) = config.retention else { return };
        for (at, segment) in closed.iter().enumerate() {
            let later: Size = before[at + 1..].iter().map(|segment| segment.size).sum();
            let goes = max_size.is_some_and(|most| later >= most) || age(segment) > max_age.unwrap().as_millis() as i64;
            match segment.base_offset.0 < self.model.retention_offset {
                true => {}
                false if goes => self.model.retention_offset = segment.next_offset.0,
                false => break,
            }
        }
    }

    fn clean(&mut self) {
        let files = self.rig.files();
        let preview = self.rig.preview().unwrap();
        assert!(self.rig.files() == files, "the dry run changed a file");

        self.rig.log.roll().unwrap();
        self.survey(&self.rig.log.segments());
        let live = self.model.live();
        let fates = self.rig.config.min_lag.is_zero().then(|| self.rig.fates(Moment::AfterCleaning));
        let report = self.rig.clean().unwrap();
        self.check_each_commit();
        let stay = fates.map(|fates| {
            Vec::from_iter(fates.into_iter().filter(|(_, (fate, _))| *fate != Fate::Dead).map(|(at, _)| at))
        });
        assert!(stay.is_none_or(|stay| stay == self.rig.offsets()), "the fates that were shown did not come true");
        assert_eq!(report.removed, self.model.clean());
        assert_eq!((report.held, report.pinned, report.unjudged), self.model.kept());
        assert_eq!(self.model.live(), live, "the rules themselves changed what is live");
        assert_eq!(report.records_after, self.model.disk.len() as u64);
        assert_eq!(report.bytes_after, self.rig.log.segments().iter().map(|segment| segment.size).sum());
        assert!(preview.warnings.starts_with(&report.warnings));
        let figures = |report: &Report| Report { samples: Vec::new(), warnings: Vec::new(), ..report.clone() };
        assert_eq!(figures(&preview), figures(&report));
        self.seen.lock().totals.add_figures(&report);
    }

    /// Retention may roll the active segment. Doing so first keeps that out of the comparison.
    fn roll_for_retention(&mut self) {
        if self.rig.config.retention.is_some() {
            self.rig.log.roll().unwrap();
        }
        self.survey(&self.rig.log.segments());
    }

    fn tend(&mut self) {
        self.roll_for_retention();
        let thorough = self.rig.config.min_dirty_ratio == 0.0;
        let ran = self.rig.tend().unwrap().is_some();
        self.check_each_commit();
        if thorough && ran {
            // A background pass leaves a long chain of pins to the next.
            while self.rig.tend().unwrap().is_some_and(|report| report.removed.total() > 0) {}
            self.model.clean();
        } else if ran {
            self.accept_partial_pass();
            self.model.look();
        } else if thorough {
            assert_eq!(self.model.clone().clean().total(), 0, "a pass was due");
        }
    }

    fn kill_during_a_pass(&mut self) {
        self.roll_for_retention();
        self.rig.disk.fail_after(self.rng.u32(..60));
        let _ = self.rig.tend();
        self.check_each_commit();
        self.seen.lock().interruptions += u64::from(self.rig.disk.heal());
        self.rig.restart();
        self.accept_partial_pass();
        // Whether the pass got as far as the clocks is unknown, so another must follow at once.
        self.model.retention_offset = self.rig.cleaner.lock().retention_offset().0;
        self.tend();
    }

    /// A crash or a new leader may end a pass after any commit, so each must leave live just what was live before.
    fn check_each_commit(&self) {
        let commits = self.rig.commits.lock();
        let live = std::cell::LazyCell::new(|| self.model.live());
        for left in commits.iter().filter_map(|commit| commit.left.clone()) {
            assert!(self.model.disk.keys().all(|at| left.contains_key(at) || !self.model.is_held(*at)));
            assert_eq!(Model { disk: left, ..self.model.clone() }.live(), *live, "a commit changed what is live");
        }
        let is_split = |pair: &&[Commit]| {
            let [earlier, later] = [&pair[0].decision, &pair[1].decision];
            let goes_on = later.gone.iter().next().is_some_and(|first| first.start > earlier.gone.end());
            goes_on && !earlier.merged.is_empty() && earlier.merged == later.merged
        };
        self.seen.lock().split_segments += commits.windows(2).filter(is_split).count() as u64;
    }

    /// The pass may have removed any part of what a full one would, so long as nothing came back.
    fn accept_partial_pass(&mut self) {
        let left = self.rig.read();
        let live = self.model.live();
        let mut full = self.model.clone();
        full.clean();
        assert!(full.disk.keys().all(|offset| left.contains_key(offset)), "a record went that must stay");
        assert!(left.iter().all(|(offset, spec)| self.model.disk.get(offset) == Some(spec)));
        if left.len() < self.model.disk.len() {
            self.seen.lock().partial_passes += u64::from(left.len() > full.disk.len());
            self.model.look();
        }
        self.model.disk = left;
        assert_eq!(self.model.live(), live, "a partial pass changed what is live");
    }
}
