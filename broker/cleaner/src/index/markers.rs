//! Which keys are due a marker, and the batches that give them one.

use std::collections::BTreeSet;
use std::time::Duration;

use weir_log::batch::Flaw;
use weir_log::{Aborts, Batch, BatchBuilder, Initiative, Offset, Record, Size, Timestamp};

use super::column::Link;
use super::deaths::Deaths;
use super::entries::Entries;
use super::feed::{Index, STEP, judge};
use super::question::Circumstances;
use super::source::IndexSource;
use crate::facts::{Hashed, PolicySession};
use crate::marker::{Marker, NewMarker};
use crate::{Erasure, Error, Facts, Reason, Result, SubjectHash};

/// One write has at most so many markers, of about so many bytes. Finding them takes a look at so many records.
const MAX_MARKERS: usize = 10_000;
const MAX_SIZE: Size = Size::mib(4);
const MAX_LOOKS: usize = 100_000;
/// Writers wait while the records after an open transaction are judged. With more than this, markers wait instead.
const MAX_UNDECIDED: i64 = 10_000;
/// How soon a key is looked at again whose marker an unjudged record is in the way of.
const RECHECK: Duration = Duration::from_mins(1);
const BATCH_TARGET: Size = Size::kib(64);

/// A key's top record, which is dead.
#[derive(Clone, Copy)]
pub struct Unmarked {
    offset: Offset,
    key: u128,
    subject: Option<SubjectHash>,
    reason: Reason,
}

/// Markers that are ready to be written, unless their keys get newer records first.
#[derive(Default)]
pub struct DueMarkers {
    markers: Vec<(Unmarked, NewMarker)>,
    has_more: bool,
}

/// Whether [`find_unmarked`] may find any.
pub fn may_have_unmarked(index: &Index, source: &IndexSource<'_>) -> bool {
    let now = source.log.clock().removal_time(Initiative::Background);
    let has_due = |deaths: &Deaths| deaths.has_due(now) || unseen_erasures(index, source).next().is_some();
    index.entries.deaths.as_ref().is_some_and(has_due)
}

fn unseen_erasures<'a>(index: &Index, source: &IndexSource<'a>) -> impl Iterator<Item = &'a Erasure> {
    source.orders.erasures.iter().filter(|it| it.before <= index.end && !index.erasures_seen.contains(it))
}

/// Some records that need markers, in order. They stay queued until their markers are in the index, so no failure
/// from here on can lose one.
pub fn find_unmarked(
    index: &mut Index,
    source: &IndexSource<'_>,
    circumstances: &Circumstances<'_>,
    due_by: Timestamp,
) -> Result<Vec<Unmarked>> {
    let unseen = Vec::from_iter(unseen_erasures(index, source));
    for erasure in &unseen {
        if let Some(subject) = index.entries.subjects.find(erasure.subject.as_number()) {
            index.entries.expect_erasure(subject, 0)?;
        }
    }
    if !unseen.is_empty() {
        index.erasures_seen = source.orders.erasures.iter().filter(|it| it.before <= index.end).copied().collect();
    }

    let entries = &mut index.entries;
    let mut numbers = BTreeSet::new();
    let reason_for = |entries: &Entries, number: usize| {
        let reason = circumstances.cause_of_death(entries, number, &entries.get(number));
        reason.filter(|&reason| source.config.markers.has(reason) && entries.is_top(number))
    };
    for _ in 0..MAX_LOOKS {
        let Some(number) = entries.deaths.as_mut().and_then(|deaths| deaths.pop_due(due_by)) else { break };
        match reason_for(entries, number) {
            Some(_) if is_last_word(entries, number) => drop(numbers.insert(number)),
            Some(_) => entries.expect_death(number, circumstances.now + RECHECK)?,
            None => {}
        }
        if numbers.len() == MAX_MARKERS {
            break;
        }
    }
    let mut found = Vec::new();
    for number in numbers {
        entries.expect_death(number, Deaths::AT_ONCE)?;
        let entry = entries.get(number);
        let subject = entries.subject_of(number).map(|subject| entries.subject_hash(subject));
        let unmarked =
            |(key, reason)| Unmarked { offset: entry.offset(), key: entries.keys.hash_of(key), subject, reason };
        found.extend(entry.key().zip(reason_for(entries, number)).map(unmarked));
    }
    Ok(found)
}

/// Whether a record is its key's top one, and no unjudged record has been written with that key since.
fn is_last_word(entries: &Entries, number: usize) -> bool {
    let is_last = |key: usize| {
        let last_unjudged = entries.keys.get(key).last_unjudged;
        last_unjudged < Link::to(number) || last_unjudged.get().is_some_and(|it| entries.get(it).is_gone())
    };
    entries.is_top(number) && entries.get(number).key().is_some_and(is_last)
}

impl DueMarkers {
    /// The index has only hashes, so the records are read, and the policy is asked for their keys.
    pub(super) fn prepare(
        mut unmarked: &[Unmarked],
        has_more: bool,
        source: &IndexSource<'_>,
        session: &mut PolicySession<'_>,
    ) -> Result<Self> {
        let mut due = Self { markers: Vec::new(), has_more };
        let mut size = Size(0);
        let mut buffer = Vec::new();
        let Some(policy) = source.policy else { return Ok(due) };
        while size < MAX_SIZE
            && let Some(first) = unmarked.first()
            && let Some(range) = source.log.read_batch(first.offset)?
            && let Some(batch) = range.batches().next()
        {
            let (in_batch, later) = unmarked.split_at(unmarked.partition_point(|it| it.offset < batch.next_offset()));
            unmarked = later;
            let find = |record: &Record<'_>| in_batch.binary_search_by_key(&record.offset, |it| it.offset).ok();
            let damaged = |flaw: Flaw| range.damage_in(&batch, flaw);
            for record in batch.records(&mut buffer).map_err(damaged)? {
                let record = record.map_err(damaged)?;
                let Some(dead) = find(&record).map(|at| in_batch[at]) else { continue };
                let mut judge = session.take_judge()?;
                let failed = || Error::Policy(format!("at offset {}: the policy fails on a second look", dead.offset));
                let verdict = judge.describe(&[record]).ok().and_then(|mut verdicts| verdicts.pop());
                let facts = verdict.and_then(|verdict| verdict.and_then(Facts::validated).ok()).ok_or_else(failed)?;
                let marker = Marker::new(policy.ranking(), dead.offset, dead.subject, &facts, dead.reason).encode(
                    record.key,
                    record.headers,
                    dead.reason,
                );
                session.judge = Some(judge);
                size += marker.size();
                due.markers.push((dead, marker));
            }
        }
        source.log.folder().check_reads()?;
        Ok(due)
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.markers.is_empty()
    }

    /// If there are none, whether that is so of all records, and not just of those that were looked at.
    pub fn is_all(&self) -> bool {
        !self.has_more
    }

    /// The batches of those whose keys have no newer record, committed or not. The log must not grow meanwhile.
    pub(super) fn into_batches(
        self,
        index: &Index,
        source: &IndexSource<'_>,
        session: &mut PolicySession<'_>,
    ) -> Result<Vec<u8>> {
        if source.log.end_offset() - source.log.decided_offset() > MAX_UNDECIDED {
            return Ok(Vec::new());
        }
        let newer = keys_from(index.end, source, session)?;
        let entries = &index.entries;
        let now = source.log.clock().now();
        let mut batches = BatchBuilder::for_the_broker(source.log.config().batch_limit().0.min(BATCH_TARGET));
        for (dead, marker) in self.markers {
            let top = entries.keys.find(dead.key).and_then(|key| entries.keys.get(key).top.get());
            let is_still_due = |top: usize| entries.get(top).offset() == dead.offset && is_last_word(entries, top);
            if top.is_some_and(is_still_due) && !newer.contains(&dead.key) {
                marker.push_to(&mut batches, now);
            }
        }
        Ok(batches.finish())
    }
}

/// The hashes of the keys of the records from `offset` to the log's end, which may never be committed.
fn keys_from(mut offset: Offset, source: &IndexSource<'_>, session: &mut PolicySession<'_>) -> Result<BTreeSet<u128>> {
    let mut keys = BTreeSet::new();
    while let Some((_, batches)) = source.log.excerpt(offset, STEP)?
        && let Some(first) = Batch::frames(&batches).next()
    {
        let facts =
            judge(source, session, Batch::frames(&batches), &Aborts::default(), first.base_offset(), |_, flaw| {
                flaw.into()
            })?;
        keys.extend(facts.runs().flat_map(|run| run.keys).map(Hashed::hash));
        offset = Batch::frames(&batches).last().unwrap_or(first).next_offset();
    }
    Ok(keys)
}
