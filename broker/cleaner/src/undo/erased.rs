//! Finds the records that an erasure covers among those that are set aside, and has them forgotten.
//!
//! A record is the subject's if either policy says so. It is unjudged if the later one fails on it and the earlier names nobody.
//! Those that it outranks under the earlier rules go with it, or an undo would make them live.

use std::collections::{BTreeMap, HashMap};

use weir_log::{Offset, Record, UndoId};

use super::restored::{Contents, RestoredLog};
use super::witness::{Testimony, Witness};
use super::{forget, give_up_if_damaged};
use crate::marker::Marker;
use crate::ranking::{Rank, Ranker, Version};
use crate::{EarlierRanking, Facts, Job, Ranges, Result, SubjectHash, UndoWindow};

/// The offsets of the records that stay set aside, and keep an erasure pending.
#[derive(Default)]
pub struct Obstacles {
    /// For each subject that is under a hold.
    pub held: BTreeMap<SubjectHash, Vec<Offset>>,
    pub unjudged: Ranges,
}

/// How the records of a key that has an erased one stand under the earlier rules.
#[derive(Default)]
struct Contest {
    ranker: Ranker,
    best_erased: Option<Rank>,
    /// Those that are only set aside, and are neither erased nor held.
    others: Vec<(Rank, Offset)>,
}

impl Contest {
    fn outranked(self) -> impl Iterator<Item = Offset> {
        self.others.into_iter().filter(move |&(rank, _)| Some(rank) < self.best_erased).map(|(_, offset)| offset)
    }
}

/// Carries out the job's erasures on the records that have left the log and are set aside.
pub fn forget_erased(job: &Job<'_>) -> Result<Obstacles> {
    let Some(list) = job.log.set_aside().filter(|_| !job.orders.erasures.is_empty()) else {
        return Ok(Obstacles::default());
    };
    let Some(window) = job.undo.filter(|window| window.id == list.undo) else {
        job.permit.commit(|| job.log.discard_set_aside(UndoId(u64::MAX)))?;
        return Ok(Obstacles::default());
    };
    let mut search = Search::new(RestoredLog { job, list: &list }, window);
    match search.find_erased().and_then(|erased| Ok((search.find_outranked()?, erased))) {
        // The erased go last, since after a crash only they could tell what they outrank.
        Ok((outranked, erased)) => forget(job, outranked).and_then(|()| forget(job, erased))?,
        Err(error) => return give_up_if_damaged(job, error).map(|()| Obstacles::default()),
    }
    Ok(search.obstacles)
}

struct Search<'a> {
    job: &'a Job<'a>,
    window: UndoWindow<'a>,
    restored: RestoredLog<'a>,
    /// For each subject, the offset up to which it is erased.
    erased_below: HashMap<SubjectHash, Offset>,
    /// For the key of each erased record.
    contests: HashMap<u128, Contest>,
    obstacles: Obstacles,
}

impl<'a> Search<'a> {
    fn new(restored: RestoredLog<'a>, window: UndoWindow<'a>) -> Self {
        let job = restored.job;
        let mut erased_below: HashMap<SubjectHash, Offset> = HashMap::new();
        for erasure in &job.orders.erasures {
            let before = erased_below.entry(erasure.subject).or_default();
            *before = erasure.before.max(*before);
        }
        Self { job, window, restored, erased_below, contests: HashMap::new(), obstacles: Obstacles::default() }
    }

    fn find_erased(&mut self) -> Result<Ranges> {
        let Self { job, window, restored, .. } = *self;
        let mut earlier = Witness::new(job, window.earlier_policy);
        let mut later = Witness::new(job, window.later_policy);
        let mut erased = Vec::new();
        let mut unjudged = Vec::new();
        restored.visit_set_aside(|batch, Contents { removed: records, .. }| {
            if batch.is_control() {
                return Ok(());
            }
            if batch.is_brokers_own() {
                erased.extend(records.iter().filter(|it| self.is_marker_of_erased(it)).map(|it| it.offset));
                return Ok(());
            }
            let answers = earlier.ask_if_able(&records)?.into_iter().zip(later.ask(&records)?);
            for (record, (earlier, later)) in records.iter().zip(answers) {
                let subjects = [earlier, later].map(|said| said?.subject);
                let could_be_anyones = later.is_none() && subjects == [None; 2];
                match subjects.into_iter().flatten().find(|&subject| self.covers(subject, record.offset)) {
                    Some(subject) if self.is_held(subjects) => {
                        self.obstacles.held.entry(subject).or_default().push(record.offset)
                    }
                    Some(_) => {
                        erased.push(record.offset);
                        if let Some((key, _)) = self.place_of(record, earlier) {
                            self.contests.entry(key).or_default();
                        }
                    }
                    None => unjudged.extend(could_be_anyones.then_some(record.offset)),
                }
            }
            Ok(())
        })?;
        self.obstacles.unjudged = as_ranges(unjudged);
        Ok(as_ranges(erased))
    }

    fn covers(&self, subject: SubjectHash, offset: Offset) -> bool {
        self.erased_below.get(&subject).is_some_and(|&before| offset < before)
    }

    fn is_held(&self, subjects: impl IntoIterator<Item = Option<SubjectHash>>) -> bool {
        subjects.into_iter().flatten().any(|subject| self.job.orders.holds.contains(&subject))
    }

    fn is_marker_of_erased(&self, record: &Record<'_>) -> bool {
        Marker::read(record).is_some_and(|marker| marker.subject.is_some_and(|it| self.covers(it, marker.offset)))
    }

    /// The key and the version that a record had under the earlier rules, if it competed.
    fn place_of(&self, record: &Record<'_>, said: Option<Testimony>) -> Option<(u128, Option<Version>)> {
        let Testimony { key, version, .. } = match self.window.earlier_ranking {
            EarlierRanking::None => return None,
            EarlierRanking::ByRecordKey => Testimony::of(&Facts::of(record), self.job),
            // A record that the policy fails on is held, and competes with nothing.
            EarlierRanking::ByPolicy => said?,
        };
        Some((key?, version))
    }

    /// Ranks all records of the erased ones' keys, since one that is still in the log may have started a version over.
    fn find_outranked(&mut self) -> Result<Ranges> {
        if self.contests.is_empty() {
            return Ok(Ranges::default());
        }
        let Self { job, window, restored, .. } = *self;
        let uncommitted = restored.uncommitted_batches()?;
        let mut earlier = Witness::new(job, window.earlier_policy);
        let mut later = Witness::new(job, window.later_policy);
        restored.visit_all(|batch, Contents { removed, present }| {
            if batch.is_control() || batch.is_brokers_own() || uncommitted.contains(&batch.base_offset()) {
                return Ok(());
            }
            let by_later = later.ask(&removed)?;
            let mut records = [&removed[..], &present].concat();
            records.sort_by_key(|record| record.offset);
            for (record, said) in records.iter().zip(earlier.ask_if_able(&records)?) {
                let position = removed.binary_search_by_key(&record.offset, |it| it.offset).ok();
                let subjects = position.map(|position| [said, by_later[position]].map(|said| said?.subject));
                self.rank(record, said, subjects);
            }
            Ok(())
        })?;
        let mut outranked = Vec::from_iter(self.contests.drain().flat_map(|(_, contest)| contest.outranked()));
        outranked.sort_unstable();
        Ok(as_ranges(outranked))
    }

    /// `subjects` is `None` for a record that is still in the log, which passes deal with.
    fn rank(&mut self, record: &Record<'_>, said: Option<Testimony>, subjects: Option<[Option<SubjectHash>; 2]>) {
        let Some((key, version)) = self.place_of(record, said) else { return };
        let may_go = subjects.is_some_and(|subjects| !self.is_held(subjects));
        let is_erased = subjects.into_iter().flatten().flatten().any(|subject| self.covers(subject, record.offset));
        let Some(contest) = self.contests.get_mut(&key) else { return };
        let rank = contest.ranker.rank(record.offset.0 as usize, version).rank;
        if may_go && is_erased {
            contest.best_erased = contest.best_erased.max(Some(rank));
        } else if may_go {
            contest.others.push((rank, record.offset));
        }
    }
}

fn as_ranges(offsets: Vec<Offset>) -> Ranges {
    offsets.into_iter().map(|offset| offset..offset + 1).collect()
}
