//! Brings an index up to date with its log, a step at a time. The policy is asked only what nobody has asked it.

use std::collections::BTreeSet;
use std::time::Duration;

use weir_log::batch::Flaw;
use weir_log::segment::{Cursor, Digest, FileKind};
use weir_log::{Aborts, Batch, Offset, Segment, Size};

use super::column::Link;
use super::entries::Entries;
use super::source::IndexSource;
use crate::facts::{Coverage, FactsWriter, PolicySession, SegmentFacts, SortedRun, seal_for};
use crate::room::Room;
use crate::sealed::Sink;
use crate::{Erasure, Error, Result, Unstored};

/// One step judges this much of the log, or as many batches as a slow policy takes about this long over.
pub const STEP: Size = Size::mib(1);
const STEP_TIME: Duration = Duration::from_millis(50);
/// To check a file against a segment that has grown takes a read of both. That pays if one part in so many is new.
const WORTH_A_CHECK: i64 = 16;

/// The facts of a log's records, up to an offset that is no higher than the last stable one.
pub struct Index {
    pub entries: Entries,
    pub end: Offset,
    /// Records were added or removed only in part, so it is of no more use.
    pub is_torn: bool,
    /// The erasures whose records have been queued for markers.
    pub erasures_seen: BTreeSet<Erasure>,
    room: Room,
    /// A pass may have stored the facts below this offset before the index was begun.
    begun_at: Offset,
    /// Where the last segment ends whose `.facts` file has been tried.
    tried_below: Offset,
}

impl Index {
    pub fn new(source: &IndexSource<'_>) -> Self {
        let room = Room::new(source.memory, source.config, source.log);
        Self {
            entries: Entries::new(source.config, &room),
            end: source.log.start_offset(),
            is_torn: false,
            erasures_seen: BTreeSet::new(),
            room,
            begun_at: source.log.stable_offset(),
            tried_below: Offset(0),
        }
    }

    /// Adds some more records, if the log has any.
    pub fn step(
        &mut self,
        source: &IndexSource<'_>,
        unstored: &Unstored,
        session: &mut PolicySession<'_>,
    ) -> Result<()> {
        self.end = self.end.max(source.log.start_offset());
        let may_be_stored = (self.tried_below..self.begun_at.max(unstored.stored_below())).contains(&self.end);
        if may_be_stored && self.add_stored(source, unstored)? {
            return Ok(());
        }
        if let Some(recalled) = source.policy.and_then(|policy| unstored.recall(policy.fingerprint(), self.end)) {
            return self.add(SortedRun::all_in(&recalled.runs, recalled.base), recalled.end);
        }
        self.add_judged(source, unstored, session)
    }

    /// Adds what the next segment's `.facts` file has, and says whether that was anything.
    fn add_stored(&mut self, source: &IndexSource<'_>, unstored: &Unstored) -> Result<bool> {
        let log = source.log;
        let Some(segment) = log.segments().into_iter().find(|segment| segment.next_offset > self.end) else {
            return Ok(false);
        };
        let _unchanging = unstored.lock_files();
        let file = log.folder().map(&FileKind::Facts.name(segment.base_offset))?;
        let is_of_use = |coverage: Coverage| {
            let end = coverage.end().offset;
            let pays = (end - self.end).saturating_mul(WORTH_A_CHECK) >= end - segment.base_offset;
            self.end < end && end <= log.stable_offset() && (pays || coverage.is_all_of(&segment))
        };
        let file = file.filter(|file| SegmentFacts::claimed_coverage(file).is_some_and(is_of_use));
        let seal = seal_for(source.policy, source.seed);
        let facts = file.and_then(|file| SegmentFacts::open(file, segment.base_offset, seal));
        // A pass may yet store more of the active segment.
        self.tried_below = segment.next_offset.min(self.begun_at.max(unstored.stored_below()));
        let Some(facts) = facts else { return Ok(false) };
        let coverage = facts.coverage();
        // A record that the index lacked would not be served.
        let is_whole = facts.runs().map(|run| run.len() as u64).sum::<u64>() == segment.records;
        if !(coverage.is_all_of(&segment) && is_whole
            || coverage.is_shorter_than(&segment) && is_start_of(source, &segment, coverage)?)
        {
            return Ok(false);
        }
        self.add(facts.runs(), coverage.end().offset)?;
        Ok(true)
    }

    fn add_judged(
        &mut self,
        source: &IndexSource<'_>,
        unstored: &Unstored,
        session: &mut PolicySession<'_>,
    ) -> Result<()> {
        let committed = source.log.stable_offset();
        let Some(range) = source.log.read_below(self.end, committed, STEP)? else {
            self.end = self.end.max(committed);
            return Ok(());
        };
        let base = unstored.base_for(range.offsets());
        let damage_in = |batch: &Batch<'_>, flaw: Flaw| range.damage_in(batch, flaw).into();
        let clock = source.log.clock();
        let deadline = clock.uptime() + STEP_TIME;
        let mut end = self.end;
        let in_time = range.batches().take_while(|batch| {
            let is_taken = end == self.end || clock.uptime() < deadline;
            end = if is_taken { batch.next_offset() } else { end };
            is_taken
        });
        let facts = judge(source, session, in_time, range.aborts(), base, damage_in)?;
        source.log.folder().check_reads()?;
        if let Some(policy) = source.policy {
            // Where there is no room for them, a pass asks the policy again.
            let _ = unstored.add(policy.fingerprint(), self.end..end, base, facts.body(), &self.room);
        }
        self.add(facts.runs(), end)
    }

    /// Adds `runs`, which have every record from its end up to `end`.
    fn add<'r>(&mut self, runs: impl Iterator<Item = SortedRun<'r>>, end: Offset) -> Result<()> {
        self.is_torn = true;
        for run in runs {
            if self.entries.len() + run.len() > Link::MAX_ROWS {
                return Err(Error::TooManyRecords { most: Link::MAX_ROWS });
            }
            self.entries.add(&run, self.end)?;
        }
        self.end = end;
        self.is_torn = false;
        Ok(())
    }
}

/// The facts of the `batches`, whose offsets count from `base`.
pub fn judge<'b>(
    source: &IndexSource<'_>,
    session: &mut PolicySession<'_>,
    mut batches: impl Iterator<Item = Batch<'b>>,
    aborts: &Aborts,
    base: Offset,
    damage_in: impl Fn(&Batch<'_>, Flaw) -> weir_log::Error,
) -> Result<SegmentFacts> {
    let stretch = Segment { base_offset: base, ..Segment::default() };
    let sink = Sink::in_memory(source.log.reserve());
    let mut writer = FactsWriter::new(sink, &stretch, source.seed, source.config.sort_capacity());
    session.judge_batches(|_| Ok(batches.next()), aborts, damage_in, &mut writer)?;
    Ok(writer.finish(Coverage::all_of(&stretch), seal_for(source.policy, source.seed))?)
}

/// Whether `segment` starts with the very batches that `coverage` stands for.
fn is_start_of(source: &IndexSource<'_>, segment: &Segment, coverage: Coverage) -> Result<bool> {
    let mut cursor = Cursor { position: 0, offset: segment.base_offset.max(source.log.start_offset()) };
    let mut digest = Digest::default();
    while cursor.offset < coverage.end().offset
        && let Some(range) = source.log.read(cursor.offset, STEP)?.and_then(|it| it.up_to(coverage.end().offset))
    {
        for batch in range.batches() {
            digest = digest.with(&batch);
            cursor = Cursor { position: cursor.position + batch.bytes().len(), offset: batch.next_offset() };
        }
    }
    Ok(cursor == coverage.end() && digest == coverage.digest())
}
