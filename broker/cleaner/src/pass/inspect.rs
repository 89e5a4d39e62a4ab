//! Says of single records what the policy makes of them, and what the rules do.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_log::{Offset, Outcome, Record, Size, Timestamp};

use super::{Cleaner, Effort, Survey, rounds};
use crate::marker::Marker;
use crate::plan::{Plan, RecordState, TombstoneClocks};
use crate::{Error, Facts, Failure, Job, Judge, Reason, Result, SubjectHash, SubjectRecords, Verdict};

/// How many of the records that a subject outranks are read for their own subjects.
const OUTRANKED_READ: usize = 20;

/// What becomes of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    /// It stays.
    Live,
    /// A pass may remove it.
    Dead,
    /// It is dead, but a hold keeps it.
    Held,
    /// It is dead, but what it hides would come back without it.
    Pinned,
    /// The policy failed on it.
    Unjudged,
    /// It is in or after a transaction that is still open.
    Undecided,
    /// It is not in the log.
    Removed,
}

/// A record with its facts and its fate.
pub struct Finding<'a> {
    /// The record.
    pub record: &'a Record<'a>,
    /// Its facts, or the policy's error. The policy is not shown a transaction's marker, or a record that is undecided.
    pub verdict: Option<Verdict<'a>>,
    /// Set if it is a transaction's marker.
    pub ends_transaction: Option<Outcome>,
    /// What becomes of it.
    pub fate: Fate,
    /// Why it is dead, if it is.
    pub reason: Option<Reason>,
    /// When the clock alone will change its fate, or let it go.
    pub until: Option<Timestamp>,
    /// Whether an operator's hold covers it.
    pub is_under_hold: bool,
}

/// Which moment an inspection is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// The log as it is.
    Now,
    /// The end of a full pass, by which pins have lifted.
    AfterCleaning,
}

impl Cleaner {
    /// Counts a subject's records, dead or alive, and lists up to `most` of them. Only the cache of facts may change.
    pub fn find_subject(&self, job: &Job<'_>, subject: SubjectHash, most: usize) -> Result<SubjectRecords> {
        let survey = self.survey_as_if_rolled(job)?;
        let start = job.log.start_offset();
        rounds::with_plan(job, &survey, Effort::Inspection, |plan| {
            let offsets = || plan.offsets_of(subject).filter(|&offset| offset >= start);
            let outranked = Vec::from_iter(plan.offsets_outranked_by(subject).filter(|&offset| offset >= start));
            let clocks = rounds::load_clocks(job, &survey, plan)?;
            let inspection = Inspection { job, survey: &survey, plan, clocks: &clocks };
            let mut outranked_subjects = BTreeSet::new();
            inspection.visit(outranked.iter().take(OUTRANKED_READ).map(|&it| it..it + 1), |found| {
                let subject = found.verdict.and_then(|verdict| verdict.ok()?.subject);
                outranked_subjects.extend(subject.map(|subject| String::from_utf8_lossy(subject).into_owned()));
            })?;
            Ok(SubjectRecords {
                count: offsets().count() as u64,
                offsets: offsets().take(most).collect(),
                unjudged: plan.unjudged().count() as u64,
                outranked: outranked.len() as u64,
                outranked_subjects,
                open_transaction: survey.open_transaction(),
            })
        })
    }

    /// Shows `visit` each record among `offsets`. Every record counts as in scope, and one that the
    /// minimum lag keeps is dead `until` that ends. Only the cache of facts may change.
    pub fn inspect(
        &self,
        job: &Job<'_>,
        offsets: Range<Offset>,
        moment: Moment,
        visit: impl FnMut(Finding<'_>),
    ) -> Result<()> {
        self.with_inspection(job, moment, |inspection| inspection.visit([offsets], visit))
    }

    /// The same for the last `most` of a key's records, newest first. Returns how many it has.
    pub fn inspect_key(&self, job: &Job<'_>, key: &[u8], most: usize, visit: impl FnMut(Finding<'_>)) -> Result<u64> {
        let start = job.log.start_offset();
        self.with_inspection(job, Moment::Now, |inspection| {
            let offsets = || inspection.plan.offsets_of_key(job.seed.hash(key)).filter(|&offset| offset >= start);
            inspection.visit(offsets().rev().take(most).map(|offset| offset..offset + 1), visit)?;
            Ok(offsets().count() as u64)
        })
    }

    fn with_inspection<T>(
        &self,
        job: &Job<'_>,
        moment: Moment,
        work: impl FnOnce(Inspection<'_>) -> Result<T>,
    ) -> Result<T> {
        let survey = self.survey_as_if_rolled(job)?;
        let survey = Survey { scope_end: survey.end(), ..survey };
        rounds::with_plan(job, &survey, Effort::Inspection, |plan| {
            let clocks = rounds::load_clocks(job, &survey, plan)?;
            while plan.round().provisional
                && moment == Moment::AfterCleaning
                && plan.count_removals(Offset(0)..survey.end()) > 0
            {
                job.permit.check()?;
                plan.confirm(Offset(0)..survey.end(), |_| ());
            }

            work(Inspection { job, survey: &survey, plan, clocks: &clocks })
        })
    }
}

struct Inspection<'a> {
    job: &'a Job<'a>,
    survey: &'a Survey,
    plan: &'a Plan<'a>,
    clocks: &'a TombstoneClocks<'a>,
}

impl Inspection<'_> {
    fn visit(&self, ranges: impl IntoIterator<Item = Range<Offset>>, mut visit: impl FnMut(Finding<'_>)) -> Result<()> {
        let Self { job, survey, .. } = *self;
        let mut buffer = Vec::new();
        let mut judge = None;
        for offsets in ranges {
            let mut next = offsets.start.max(job.log.start_offset());
            let end = offsets.end.min(survey.log_end);
            while next < end
                && let Some(range) = job.log.read(next, Size::kib(64))?
            {
                for batch in range.batches() {
                    let damaged = |flaw| range.damage_in(&batch, flaw);
                    for record in batch.records(&mut buffer).map_err(damaged)? {
                        let record = record.map_err(damaged)?;
                        if !(next..end).contains(&record.offset) {
                            continue;
                        }
                        if batch.is_control() || record.offset >= survey.end() {
                            visit(self.without_facts(&record, batch.transaction_marker().map(|it| it.outcome)));
                            continue;
                        }
                        let marker = batch.is_brokers_own().then(|| Marker::read(&record)).flatten();
                        self.show(&record, marker, &mut judge, &mut visit)?;
                    }
                    next = batch.next_offset();
                }
            }
        }
        Ok(())
    }

    /// The cache has only hashes, so the policy is asked again. `judge` is kept until it fails.
    fn show<'r>(
        &self,
        record: &Record<'r>,
        marker: Option<Marker<'r>>,
        judge: &mut Option<Box<dyn Judge>>,
        mut visit: impl FnMut(Finding<'_>),
    ) -> Result<()> {
        let Some(policy) = self.job.policy else {
            visit(self.finding(record, Ok(Facts::of(record))));
            return Ok(());
        };
        if let Some(marker) = marker {
            visit(self.finding(record, Ok(marker.facts(record, policy.ranking()))));
            return Ok(());
        }
        let mut asked = judge.take().map_or_else(|| policy.judge(self.job.partition), Ok).map_err(Error::Policy)?;
        match asked.describe(&[*record]).map(|mut verdicts| verdicts.pop()) {
            Ok(verdict) => {
                visit(
                    self.finding(
                        record,
                        verdict.unwrap_or(Err("there was no answer".into())).and_then(Facts::validated),
                    ),
                );
                *judge = Some(asked);
            }
            Err(Failure::Unavailable(cause)) => return Err(Error::Policy(cause)),
            Err(failure) => visit(self.finding(record, Err(failure.to_string()))),
        }
        Ok(())
    }

    fn without_facts<'r>(&self, record: &'r Record<'r>, ends_transaction: Option<Outcome>) -> Finding<'r> {
        let reason = self.plan.record_state(record.offset).reason;
        let (fate, until) = match reason {
            Some(_) => (Fate::Dead, self.end_of_lag(record.offset)),
            None if record.offset < self.survey.end() => (Fate::Live, None),
            None => (Fate::Undecided, None),
        };
        Finding { record, verdict: None, ends_transaction, fate, reason, until, is_under_hold: false }
    }

    fn finding<'r>(&self, record: &'r Record<'r>, verdict: Verdict<'r>) -> Finding<'r> {
        let job = self.job;
        let now = self.survey.now;
        let RecordState { reason, is_held, is_pinned, hides_nothing } = self.plan.record_state(record.offset);
        let facts = verdict.as_ref().ok();
        let subject = facts.and_then(|facts| facts.subject).map(|subject| SubjectHash::of(subject, job.seed));
        let is_under_hold =
            subject.is_some_and(|subject| job.orders.holds.contains(&subject)) || is_held && facts.is_none();
        let (fate, until) = match (reason, facts) {
            (None, None) => (Fate::Unjudged, None),
            (None, Some(facts)) => {
                let spent_at = hides_nothing
                    .then(|| self.clocks.started(record.offset).unwrap_or(now) + job.config.tombstone_retention);
                let dies_at = facts.expire_at.into_iter().chain(spent_at).min();
                (Fate::Live, dies_at.filter(|&time| time < Timestamp::FOREVER))
            }
            (Some(Reason::Aborted), _) if is_held => (Fate::Held, None),
            _ if is_held => (Fate::Held, facts.and_then(|facts| facts.keep_until).filter(|_| !is_under_hold)),
            _ if is_pinned => (Fate::Pinned, None),
            _ => (Fate::Dead, self.end_of_lag(record.offset)),
        };
        Finding { record, verdict: Some(verdict), ends_transaction: None, fate, reason, until, is_under_hold }
    }

    fn end_of_lag(&self, offset: Offset) -> Option<Timestamp> {
        let segments = &self.survey.segments;
        let now = self.survey.now;
        let segment = segments.get(segments.partition_point(|segment| segment.next_offset <= offset))?;
        let wait = self.job.config.min_lag.saturating_sub(segment.age(now));
        (wait > Duration::ZERO && self.job.needs_facts()).then(|| now + wait)
    }
}
