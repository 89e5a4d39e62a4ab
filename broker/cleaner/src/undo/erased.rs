//! Finds the records that an erasure covers among those that are set aside, and has them forgotten.
//!
//! A record is the subject's if either policy says so. It is unjudged if the later one fails on it and the earlier names nobody.
//! Those that it outranks under the earlier rules go with it, or an undo would make them live.

use std::collections::{BTreeMap, HashMap};

use weir_log::{Batch, Offset, Record, SetAside, UndoId};

use super::witness::{Testimony, Witness};
use super::{forget, give_up_if_damaged};
use crate::marker::Marker;
use crate::{Facts, Job, Ranges, Result, SubjectHash, UndoWindow};

/// The offsets of the records that stay set aside, and keep an erasure pending.
#[derive(Default)]
pub struct Obstacles {
    /// For each subject that is under a hold.
    pub held: BTreeMap<SubjectHash, Vec<Offset>>,
    pub unjudged: Ranges,
}

/// A record's place among those of its key.
#[derive(Clone, Copy)]
struct Rank {
    version: Option<i64>,
    offset: Offset,
}

impl Rank {
    fn is_above(self, other: Self) -> bool {
        match self.version.zip(other.version) {
            Some((own, others)) => (own, self.offset) > (others, other.offset),
            None => self.offset > other.offset,
        }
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
    let mut search = Search::new(job, window, &list);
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
    list: &'a SetAside,
    /// For each subject, the offset up to which it is erased.
    erased_below: HashMap<SubjectHash, Offset>,
    /// The best of the erased records of each key.
    tops: HashMap<u128, Rank>,
    obstacles: Obstacles,
}

impl<'a> Search<'a> {
    fn new(job: &'a Job<'a>, window: UndoWindow<'a>, list: &'a SetAside) -> Self {
        let mut erased_below: HashMap<SubjectHash, Offset> = HashMap::new();
        for erasure in &job.orders.erasures {
            let before = erased_below.entry(erasure.subject).or_default();
            *before = erasure.before.max(*before);
        }
        Self { job, window, list, erased_below, tops: HashMap::new(), obstacles: Obstacles::default() }
    }

    fn find_erased(&mut self) -> Result<Ranges> {
        let Self { job, window, list, .. } = *self;
        let mut earlier = Witness::new(job, window.earlier_policy);
        let mut later = Witness::new(job, window.later_policy);
        let mut erased = Vec::new();
        let mut unjudged = Vec::new();
        visit_removed(job, list, |batch, records| {
            if batch.is_brokers_own() {
                erased.extend(records.iter().filter(|it| self.is_marker_of_erased(it)).map(|it| it.offset));
                return Ok(());
            }
            for ((record, earlier), later) in records.iter().zip(earlier.ask_if_able(records)?).zip(later.ask(records)?)
            {
                let subjects = [earlier, later].map(|said| said?.subject);
                let could_be_anyones = later.is_none() && subjects == [None; 2];
                match subjects.into_iter().flatten().find(|&subject| self.covers(subject, record.offset)) {
                    Some(subject) if self.is_held(subjects) => {
                        self.obstacles.held.entry(subject).or_default().push(record.offset)
                    }
                    Some(_) => {
                        erased.push(record.offset);
                        self.note_erased(record, earlier);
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

    /// The key and the rank that a record had under the earlier rules, if it competed.
    fn place_of(&self, record: &Record<'_>, said: Option<Testimony>) -> Option<(u128, Rank)> {
        let Testimony { key, version, .. } = said.unwrap_or_else(|| Testimony::of(&Facts::of(record), self.job));
        Some((key.filter(|_| self.window.was_compacted)?, Rank { version, offset: record.offset }))
    }

    fn note_erased(&mut self, record: &Record<'_>, said: Option<Testimony>) {
        let Some((key, rank)) = self.place_of(record, said) else { return };
        let top = self.tops.entry(key).or_insert(rank);
        if rank.is_above(*top) {
            *top = rank;
        }
    }

    fn find_outranked(&self) -> Result<Ranges> {
        if self.tops.is_empty() {
            return Ok(Ranges::default());
        }
        let mut earlier = Witness::new(self.job, self.window.earlier_policy);
        let mut later = Witness::new(self.job, self.window.later_policy);
        let mut outranked = Vec::new();
        visit_removed(self.job, self.list, |_, records| {
            for ((record, said), later) in records.iter().zip(earlier.ask_if_able(records)?).zip(later.ask(records)?) {
                let subjects = [said, later].map(|said| said?.subject);
                let is_erased = subjects.into_iter().flatten().any(|subject| self.covers(subject, record.offset));
                let is_dealt_with = is_erased || self.is_held(subjects);
                let Some((key, rank)) = self.place_of(record, said).filter(|_| !is_dealt_with) else { continue };
                if self.tops.get(&key).is_some_and(|top| top.is_above(rank)) {
                    outranked.push(record.offset);
                }
            }
            Ok(())
        })?;
        Ok(as_ranges(outranked))
    }
}

/// Shows `visit` each batch's records that are set aside and no longer in the log, but for transactions' markers.
fn visit_removed(
    job: &Job<'_>,
    list: &SetAside,
    mut visit: impl FnMut(&Batch<'_>, &[Record<'_>]) -> Result<()>,
) -> Result<()> {
    let mut buffer = Vec::new();
    for segment in &list.segments {
        let missing = Ranges::missing_from(job.log, segment.offsets())?;
        let mut missing = missing.iter().peekable();
        let file = job.log.map_set_aside(segment)?;
        for batch in file.scan() {
            job.permit.check()?;
            let batch = batch?;
            job.pay_for(batch.size());
            let records = batch.records(&mut buffer).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let mut records = records.map_err(|flaw| file.damage_in(&batch, flaw))?;
            records.retain(|record| {
                while missing.next_if(|range| range.end <= record.offset).is_some() {}
                missing.peek().is_some_and(|range| range.start <= record.offset)
            });
            if !batch.is_control() {
                visit(&batch, &records)?;
            }
        }
    }
    Ok(job.log.folder().check_reads()?)
}

fn as_ranges(offsets: Vec<Offset>) -> Ranges {
    offsets.into_iter().map(|offset| offset..offset + 1).collect()
}
