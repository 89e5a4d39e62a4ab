//! One partition's cleaning as a state machine. It is told what has happened, says which pass is next, and does no I/O.
//!
//! | Part     | States                        | Moved by                                              |
//! |----------|-------------------------------|-------------------------------------------------------|
//! | Worker   | idle, busy                    | `start_worker`, `next_for_worker`                     |
//! | Pass     | none, reading, removing       | `begin_job`, `begin_removing`, `end_job`              |
//! | Health   | sound, blocked until a time   | `end_pass`                                            |
//! | Erasures | due, attempted                | `attempt_erasures`, `end_pass`, `retry_erasures`      |
//!
//! What passes have found holds for one leader epoch and one version of the rules. `observe` drops the rest.

use std::sync::Arc;

use tokio::time::Instant;
use weir_cleaner::{Backlog, Progress, Trace};
use weir_log::segment::is_ahead_of;
use weir_log::{LeaderEpoch, Offset, Timestamp};
use weir_topics::{Obstacle, RulesVersion};

use crate::{CleanerState, CleanerStatus};

/// What a pass is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PassKind {
    /// The background cleaner's look, which removes something only if that is due.
    Routine,
    /// Erasures, which do not wait for that.
    Erasure,
    /// The background cleaner may not act, but says what it would do.
    Preview,
    /// `weir clean`, with the id that its partitions share.
    Requested { id: u64 },
    /// DeleteRecords, which is a run of its own if it takes a pass.
    Trim { id: u64, offset: Offset },
    /// A dry run or another question, whose answer is not kept.
    Inquiry,
}

/// What makes the scheduler look at a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prompt {
    /// Its interval has passed.
    Interval,
    /// Orders or rules have changed.
    Change,
    /// An erasure is pending, and a leader or a replica may have changed.
    Poll,
}

/// How a topic stands for the background cleaner.
pub struct Conditions {
    pub obstacle: Option<Obstacle>,
    pub has_erasures: bool,
}

/// How a pass ended.
pub enum Outcome {
    /// It was revoked, or its leader was deposed.
    Interrupted,
    Failed {
        cause: String,
        retry_at: Timestamp,
    },
    NothingDue,
    Previewed {
        summary: String,
    },
    Cleaned {
        warning: Option<String>,
        unjudged: u64,
    },
}

/// Why an erasure that is done on a leader is not complete.
#[derive(Debug)]
pub struct Unconfirmed {
    pub cause: String,
    /// When it is worth another pass, once all replicas have caught up. Otherwise it waits for the next.
    pub retry_at: Option<Instant>,
}

#[derive(Debug, Default)]
pub struct Schedule {
    epoch: LeaderEpoch,
    rules: RulesVersion,
    /// A background task is seeing to the partition, or waiting for its turn to.
    has_worker: bool,
    job: Option<Job>,
    findings: Findings,
    /// What the cleaner had left to do when it was last free to say.
    backlog: Backlog,
}

#[derive(Debug)]
struct Job {
    trace: Arc<Trace>,
    is_removing: bool,
}

#[derive(Debug, Default)]
struct Findings {
    health: Health,
    warning: Option<String>,
    /// How many records the policy failed on.
    unjudged: u64,
    /// Why markers cannot be written.
    marker_failure: Option<String>,
    /// What a pass would do, if the topic is waiting or paused.
    preview: Option<String>,
    erasures: Erasures,
    /// The erasures' receipts have the figures of a pass under the current rules.
    are_receipts_current: bool,
    unconfirmed: Option<Unconfirmed>,
}

#[derive(Debug, Default)]
enum Health {
    #[default]
    Sound,
    Blocked {
        cause: String,
        retry_at: Timestamp,
    },
}

#[derive(Debug, Default, PartialEq, Eq)]
enum Erasures {
    #[default]
    Due,
    /// A pass for them has begun since anything last happened that could let one do more.
    Attempted,
}

impl Schedule {
    pub fn new(backlog: Backlog) -> Self {
        Self { backlog, ..Self::default() }
    }

    /// Forgets what was found under another leader or earlier rules.
    pub fn observe(&mut self, epoch: LeaderEpoch, rules: RulesVersion) {
        if epoch != self.epoch || rules.settings > self.rules.settings {
            self.findings = Findings::default();
        } else if rules.orders > self.rules.orders {
            self.findings.erasures = Erasures::Due;
            self.findings.are_receipts_current = false;
            self.findings.preview = None;
        }
        self.epoch = epoch;
        self.rules = self.rules.max(rules);
    }

    /// The pass that a new worker is to begin with, unless there is a worker already or nothing for one to do.
    pub fn start_worker(&mut self, prompt: Prompt, conditions: &Conditions, now: Timestamp) -> Option<PassKind> {
        let is_resting = match self.findings.health {
            Health::Sound => false,
            // A rest that was set while the clock was ahead would never end.
            Health::Blocked { retry_at, .. } => prompt == Prompt::Poll || now < retry_at && !is_ahead_of(retry_at, now),
        };
        let kind =
            self.next_pass(prompt == Prompt::Interval, conditions).filter(|_| !self.has_worker && !is_resting)?;
        self.has_worker = true;
        Some(kind)
    }

    /// The pass that erasures have come to need while the worker was busy. Without one, the worker ends.
    pub fn next_for_worker(&mut self, may_go_on: bool, conditions: &Conditions) -> Option<PassKind> {
        assert!(self.has_worker, "only a worker asks for its next pass");
        let kind = self.next_pass(false, conditions).filter(|_| may_go_on);
        self.has_worker = kind.is_some();
        kind
    }

    fn next_pass(&self, is_interval: bool, conditions: &Conditions) -> Option<PassKind> {
        let erasures_wait = conditions.has_erasures && self.findings.erasures == Erasures::Due;
        match conditions.obstacle {
            None if erasures_wait => Some(PassKind::Erasure),
            // A routine pass also tries to load a broken policy again.
            None | Some(Obstacle::BrokenPolicy(_)) => is_interval.then_some(PassKind::Routine),
            Some(Obstacle::Undoing) => None,
            Some(Obstacle::Unapproved { .. } | Obstacle::Undone) if is_interval && self.findings.preview.is_none() => {
                Some(PassKind::Preview)
            }
            // The receipts say how many records are waiting.
            Some(_) => erasures_wait.then_some(PassKind::Preview),
        }
    }

    /// A pass under `rules` is about to see to the erasures.
    pub fn attempt_erasures(&mut self, rules: RulesVersion) {
        self.findings.erasures = if rules == self.rules { Erasures::Attempted } else { Erasures::Due };
    }

    /// That pass has stored its receipts.
    pub fn note_receipts(&mut self, rules: RulesVersion) {
        self.findings.are_receipts_current = rules == self.rules;
    }

    pub fn set_unconfirmed(&mut self, unconfirmed: Option<Unconfirmed>) {
        self.findings.unconfirmed = unconfirmed;
    }

    /// All replicas have caught up, so an erasure that was waiting for one is due again once its time has come.
    pub fn retry_erasures(&mut self, now: Instant) {
        let Some(unconfirmed) = &mut self.findings.unconfirmed else { return };
        if unconfirmed.retry_at.take_if(|at| *at <= now).is_some() {
            self.findings.erasures = Erasures::Due;
        }
    }

    /// Notes how writing markers went. Returns whether that is a new `failure`.
    pub fn note_markers(&mut self, has_written: bool, failure: Option<String>) -> bool {
        // An erasure may have been waiting for those that failed before.
        if has_written && self.findings.marker_failure.is_some() {
            self.findings.erasures = Erasures::Due;
        }
        let is_new = failure.is_some() && self.findings.marker_failure.is_none();
        self.findings.marker_failure = failure;
        is_new
    }

    pub fn begin_job(&mut self, trace: Arc<Trace>) {
        self.job = Some(Job { trace, is_removing: false });
    }

    /// The job has turned out to be a pass that may remove records.
    pub fn begin_removing(&mut self) {
        if let Some(job) = &mut self.job {
            job.is_removing = true;
        }
    }

    pub fn end_job(&mut self, backlog: Option<Backlog>) {
        self.job = None;
        self.backlog = backlog.unwrap_or(self.backlog);
    }

    /// Notes how a pass ended. Returns whether its failure or its warning is another than the last one's.
    pub fn end_pass(&mut self, outcome: Outcome, kind: PassKind) -> bool {
        let findings = &mut self.findings;
        // An ordinary pass may have lifted a pin, or found that a hold has run out.
        let may_unblock_erasures = matches!(outcome, Outcome::Cleaned { .. }) && kind != PassKind::Erasure;
        if may_unblock_erasures || matches!(outcome, Outcome::Interrupted | Outcome::Failed { .. }) {
            findings.erasures = Erasures::Due;
        }
        match outcome {
            Outcome::Interrupted => false,
            Outcome::Failed { cause, retry_at } => {
                let is_repeated = matches!(&findings.health, Health::Blocked { cause: last, .. } if *last == cause);
                findings.health = Health::Blocked { cause, retry_at };
                !is_repeated
            }
            Outcome::NothingDue => {
                findings.health = Health::Sound;
                false
            }
            Outcome::Previewed { summary } => {
                findings.health = Health::Sound;
                findings.preview = Some(summary);
                false
            }
            Outcome::Cleaned { warning, unjudged } => {
                findings.unjudged = unjudged;
                let is_new = warning.is_some() && warning != findings.warning;
                findings.health = Health::Sound;
                findings.warning = warning;
                is_new
            }
        }
    }

    fn blocked_by(&self) -> Option<String> {
        if let Health::Blocked { cause, .. } = &self.findings.health { Some(cause.clone()) } else { None }
    }

    pub fn status(&self, obstacle: Option<Obstacle>) -> CleanerStatus {
        if let Some(cause) = self.blocked_by() {
            return CleanerStatus { state: CleanerState::Blocked, cause: Some(cause) };
        }
        if self.job.as_ref().is_some_and(|job| job.is_removing) {
            return CleanerStatus { state: CleanerState::Running, cause: None };
        }
        let Some(obstacle) = obstacle else {
            let cause = self.findings.marker_failure.clone().or_else(|| self.findings.warning.clone());
            return CleanerStatus { state: CleanerState::Idle, cause };
        };
        let state = match obstacle {
            Obstacle::BrokenPolicy(_) => CleanerState::Blocked,
            Obstacle::Paused => CleanerState::Paused,
            Obstacle::OutdatedApproval => CleanerState::Idle,
            Obstacle::Unapproved { .. } | Obstacle::Undone | Obstacle::Undoing => CleanerState::Waiting,
        };
        let causes = Vec::from_iter([obstacle.to_string()].into_iter().chain(self.findings.preview.clone()));
        CleanerStatus { state, cause: Some(causes.join("; ")) }
    }

    /// How many records the last pass left unjudged.
    pub fn unjudged(&self) -> u64 {
        self.findings.unjudged
    }

    /// How far the pass or dry run that is under way has got.
    pub fn progress(&self) -> Option<Progress> {
        self.job.as_ref().map(|job| job.trace.progress()).filter(|progress| progress.total.0 > 0)
    }

    /// What keeps its erasures from being complete, apart from their own records.
    pub fn erasures_wait_for(&self) -> Option<String> {
        let unconfirmed = || Some(self.findings.unconfirmed.as_ref()?.cause.clone());
        self.blocked_by().or_else(|| self.findings.marker_failure.clone()).or_else(unconfirmed)
    }

    pub fn are_receipts_current(&self) -> bool {
        self.findings.are_receipts_current
    }

    pub fn backlog(&self) -> Backlog {
        self.backlog
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Conditions = Conditions { obstacle: None, has_erasures: false };
    const ERASING: Conditions = Conditions { obstacle: None, has_erasures: true };
    const NOW: Timestamp = Timestamp(100);

    fn version(settings: u64, orders: u64) -> RulesVersion {
        RulesVersion { settings, orders }
    }

    #[test]
    fn a_partition_has_one_worker_which_goes_on_to_an_erasure_that_came_meanwhile() {
        let mut schedule = Schedule::default();
        assert_eq!(schedule.start_worker(Prompt::Change, &PLAIN, NOW), None);
        assert_eq!(schedule.start_worker(Prompt::Interval, &PLAIN, NOW), Some(PassKind::Routine));
        assert_eq!(schedule.start_worker(Prompt::Change, &ERASING, NOW), None);
        assert_eq!(schedule.next_for_worker(true, &ERASING), Some(PassKind::Erasure));
        schedule.attempt_erasures(version(0, 0));
        assert_eq!(schedule.next_for_worker(true, &ERASING), None);
        assert_eq!(schedule.start_worker(Prompt::Interval, &ERASING, NOW), Some(PassKind::Routine));
    }

    #[test]
    fn a_pass_under_earlier_orders_does_not_count_for_the_new_ones() {
        let mut schedule = Schedule::default();
        schedule.observe(LeaderEpoch::default(), version(0, 1));
        schedule.attempt_erasures(version(0, 0));
        schedule.note_receipts(version(0, 0));
        assert!(!schedule.are_receipts_current());
        assert_eq!(schedule.start_worker(Prompt::Poll, &ERASING, NOW), Some(PassKind::Erasure));
    }

    #[test]
    fn a_blocked_partition_rests_until_its_time_or_until_its_settings_change() {
        let failure = || Outcome::Failed { cause: "damage".into(), retry_at: Timestamp(101) };
        let mut schedule = Schedule::default();
        assert!(schedule.end_pass(failure(), PassKind::Routine));
        assert!(!schedule.end_pass(failure(), PassKind::Routine));
        assert_eq!(schedule.status(None).state, CleanerState::Blocked);
        assert_eq!(schedule.start_worker(Prompt::Interval, &PLAIN, NOW), None);
        assert_eq!(schedule.start_worker(Prompt::Poll, &ERASING, Timestamp(101)), None);

        schedule.observe(LeaderEpoch::default(), version(1, 0));
        assert_eq!(schedule.status(None).state, CleanerState::Idle);
        assert_eq!(schedule.start_worker(Prompt::Interval, &PLAIN, NOW), Some(PassKind::Routine));
    }

    #[test]
    fn a_topic_that_waits_for_approval_is_previewed_once_and_never_cleaned() {
        let waiting = Conditions { obstacle: Some(Obstacle::Unapproved { was_withdrawn: false }), has_erasures: false };
        let mut schedule = Schedule::default();
        assert_eq!(schedule.start_worker(Prompt::Interval, &waiting, NOW), Some(PassKind::Preview));
        schedule.end_pass(Outcome::Previewed { summary: "it would remove 2".into() }, PassKind::Preview);
        assert_eq!(schedule.next_for_worker(true, &waiting), None);
        assert_eq!(schedule.start_worker(Prompt::Interval, &waiting, NOW), None);
        assert!(schedule.status(waiting.obstacle).cause.unwrap().ends_with("; it would remove 2"));
    }

    #[test]
    fn an_erasure_that_waits_for_a_replica_is_tried_again_once() {
        let now = Instant::now();
        let mut schedule = Schedule::default();
        schedule.set_unconfirmed(Some(Unconfirmed { cause: "broker 2".into(), retry_at: Some(now) }));
        for expected in [Some(PassKind::Erasure), None] {
            schedule.attempt_erasures(version(0, 0));
            schedule.retry_erasures(now);
            assert_eq!(schedule.next_pass(false, &ERASING), expected);
        }
    }
}
