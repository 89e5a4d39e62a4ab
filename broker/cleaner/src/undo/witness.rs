//! Asks a policy about records that are set aside, which have no cached facts.

use weir_log::Record;

use crate::ranking::Version;
use crate::{Error, Facts, Failure, Job, Judge, Policy, Result, SubjectHash};

/// The facts of one record that an erasure goes by.
#[derive(Clone, Copy)]
pub struct Testimony {
    pub subject: Option<SubjectHash>,
    pub key: Option<u128>,
    pub version: Option<Version>,
}

impl Testimony {
    pub fn of(facts: &Facts<'_>, job: &Job<'_>) -> Self {
        Self {
            subject: facts.subject.map(|subject| SubjectHash::of(subject, job.seed)),
            key: facts.key.map(|key| job.seed.hash(key)),
            version: facts.ranked_version().map(|number| Version {
                number,
                timeline: job.seed.timeline_of(facts),
                cross_check: facts.cross_check.unwrap_or(0),
            }),
        }
    }
}

pub struct Witness<'a> {
    job: &'a Job<'a>,
    policy: Option<&'a dyn Policy>,
    judge: Option<Box<dyn Judge>>,
}

impl<'a> Witness<'a> {
    pub fn new(job: &'a Job<'a>, policy: Option<&'a dyn Policy>) -> Self {
        Self { job, policy, judge: None }
    }

    /// An answer for each record, which is `None` if there is no policy or it fails on that record.
    pub fn ask(&mut self, records: &[Record<'_>]) -> Result<Vec<Option<Testimony>>> {
        let job = self.job;
        let Some(policy) = self.policy.filter(|_| !records.is_empty()) else { return Ok(vec![None; records.len()]) };
        job.permit.check()?;
        let mut judge = self.judge.take().map_or_else(|| policy.judge(job.partition), Ok).map_err(Error::Policy)?;
        let failure = match judge.describe(records) {
            Ok(verdicts) if verdicts.len() == records.len() => {
                let valid = verdicts.into_iter().map(|verdict| verdict.and_then(Facts::validated).ok());
                let answers = valid.map(|facts| Some(Testimony::of(&facts?, job))).collect();
                self.judge = Some(judge);
                return Ok(answers);
            }
            outcome => outcome.err(),
        };
        match (failure, records) {
            (Some(Failure::Unavailable(cause)), _) | (Some(Failure::Timeout(cause)), [_]) => Err(Error::Policy(cause)),
            (_, [_]) => Ok(vec![None]),
            _ => Ok(records.chunks(1).map(|alone| self.ask(alone)).collect::<Result<Vec<_>>>()?.concat()),
        }
    }

    /// The same for a policy that is no longer in force. If it cannot answer, it is not asked again.
    pub fn ask_if_able(&mut self, records: &[Record<'_>]) -> Result<Vec<Option<Testimony>>> {
        match self.ask(records) {
            Err(Error::Policy(_)) => {
                self.policy = None;
                self.ask(records)
            }
            answers => answers,
        }
    }
}
