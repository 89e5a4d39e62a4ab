//! Each segment's facts, judged once and cached beside it as hashes.
//!
//! A `.facts` file is a series of *sorted runs*, each of as many records as one thread may sort in
//! memory. The plan merges the runs straight from their maps, so memory does not grow with the log.
//!
//! The files never cut into the disk's reserve. Facts that find no room last for one pass.

mod file;
mod judge;
mod rows;
mod sample;
mod session;
mod share;
mod sort;
mod writer;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use rayon::prelude::*;
use weir_log::disk::Access;
use weir_log::segment::{Digest, FileKind, Stage};
use weir_log::{Offset, Segment, Size};

pub use file::{Coverage, SegmentFacts, SortedRun};
pub use judge::ask_again;
pub use rows::{Hashed, KeyRow, SubjectRow, TimelineRow, UnjudgedRow};
pub use sample::sample_keys;
pub use session::PolicySession;
pub use share::Share;
pub use writer::FactsWriter;

use crate::sealed::{Seal, SealedWriter, Sink};
use crate::{Error, Job, Policy, Result, Seed};

/// What a record's facts take at least, if it has a key.
const BYTES_PER_RECORD: u64 = (size_of::<rows::OffsetRow>() + size_of::<KeyRow>()) as u64;

/// What they take with every fact stated, and their state in a plan.
pub const MOST_BYTES_PER_RECORD: u64 = 97;

/// What a `.facts` file must end in to be of this `policy`.
pub fn seal_for(policy: Option<&dyn Policy>, seed: Seed) -> Seal {
    let policy = policy.map(|policy| policy.fingerprint()).unwrap_or_default();
    Seal::new(*b"fact", 4, seed.bind(policy))
}

/// What facts are wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A pass, which frees space, and so may page its plan to the reserve.
    Cleaning,
    /// A reader's question.
    Inspection,
    /// A dry run, whose policy may be another. It keeps what it adds in files without names.
    DryRun,
}

/// Reads, extends and replaces one partition's `.facts` files.
pub struct FactsCache<'a> {
    job: &'a Job<'a>,
    seal: Seal,
    purpose: Purpose,
    /// How many more bytes of facts may be kept in memory.
    allowance: Arc<AtomicU64>,
}

impl<'a> FactsCache<'a> {
    pub fn new(job: &'a Job<'a>, purpose: Purpose) -> Self {
        let allowance = Arc::new(job.config.buffer().0.into());
        Self { job, seal: seal_for(job.policy, job.seed), purpose, allowance }
    }

    /// The facts of every record in `segments`, judging those that have not been.
    pub fn facts_of(&self, segments: &[Segment]) -> Result<Vec<SegmentFacts>> {
        self.job.trace.expect(segments.iter().map(|segment| segment.size).sum());
        let nonempty = segments.par_iter().with_max_len(1).filter(|segment| segment.size.0 > 0);
        let all: Vec<Vec<SegmentFacts>> = nonempty.map(|segment| self.facts_of_one(segment)).collect::<Result<_>>()?;
        if let Some(last) = segments.last().filter(|_| self.purpose != Purpose::DryRun) {
            self.job.readers.unstored().note_stored(last.next_offset);
        }
        Ok(all.into_iter().flatten().collect())
    }

    /// Stores what readers have had judged of the `closed` segments, which a restart would otherwise lose.
    pub fn store_readers_facts(&self, closed: &[Segment]) -> Result<()> {
        let end = closed.last().map_or(Offset(0), |last| last.next_offset);
        let Some(start) = self.job.readers.unstored().start_if_any_below(end) else { return Ok(()) };
        match self.facts_of(&closed[closed.partition_point(|segment| segment.next_offset <= start)..]) {
            Err(Error::Log(error)) if error.is_full() => Ok(()),
            stored => stored.map(drop),
        }
    }

    fn facts_of_one(&self, segment: &Segment) -> Result<Vec<SegmentFacts>> {
        self.job.permit.check()?;
        let log = self.job.log;
        let file = log.folder().map(&FileKind::Facts.name(segment.base_offset))?;
        let cached = file.and_then(|file| SegmentFacts::open(file, segment.base_offset, self.seal));
        if let Err(error) = log.folder().check_reads() {
            // If it is this file that the disk cannot read, every pass would fail on it.
            log.folder().remove(&FileKind::Facts.name(segment.base_offset))?;
            return Err(error.into());
        }
        match cached {
            Some(cached) if cached.coverage().is_all_of(segment) => {
                log.verify_once(segment)?;
                self.job.trace.advance(segment.size);
                return Ok(vec![cached]);
            }
            // The segment has grown, so only its new records are judged. If the cached facts turn out to be of other
            // bytes, the whole segment is judged again.
            Some(cached) if cached.coverage().is_shorter_than(segment) => {
                log.verify_once(segment)?;
                match self.extend(segment, cached) {
                    Ok(Some(extended)) => return Ok(extended),
                    Ok(None) | Err(Error::Log(weir_log::Error::Damaged(_))) => {}
                    Err(error) => return Err(error),
                }
            }
            _ => {}
        }
        let judged = self.judge(segment, &[], None, self.purpose != Purpose::DryRun);
        let facts = judged.map_err(|error| self.noting_damage(error))?;
        log.note_verified(segment);
        Ok(vec![facts])
    }

    fn noting_damage(&self, error: Error) -> Error {
        match error {
            Error::Log(weir_log::Error::Damaged(damage)) => self.job.log.found(damage).into(),
            other => other,
        }
    }

    /// Adds the facts of what follows those that are `cached`, at a cost that goes by what is new. `None` if the two do
    /// not add up to `segment`.
    fn extend(&self, segment: &Segment, cached: SegmentFacts) -> Result<Option<Vec<SegmentFacts>>> {
        let runs = Vec::from_iter(cached.runs());
        let mut new = (segment.records as usize).saturating_sub(runs.iter().map(SortedRun::len).sum());
        // Short runs at the end are sorted in with what is new, so that many small extensions leave few runs.
        let mut kept = runs.len();
        while kept > 0 && runs[kept - 1].len() <= new.min(self.job.config.sort_capacity().saturating_sub(new)) {
            kept -= 1;
            new += runs[kept].len();
        }
        let may_store = self.purpose != Purpose::DryRun;
        let tail = self.judge(segment, &runs[kept..], Some(cached.coverage()), may_store && kept == 0)?;
        if !tail.coverage().is_all_of(segment) {
            return Ok(None);
        }
        let head = cached.leading(kept);
        if kept > 0 && may_store && self.job.log.check_room(Size::of(tail.body())).is_ok() {
            return Ok(Some(vec![self.append(segment, head, &tail)?]));
        }
        Ok(Some(vec![head, tail]))
    }

    /// Writes `tail` after `head` in the file that has that. If this is cut short, the file fails its seal.
    fn append(&self, segment: &Segment, head: SegmentFacts, tail: &SegmentFacts) -> Result<SegmentFacts> {
        let folder = self.job.log.folder();
        let open = || folder.open(&FileKind::Facts.name(segment.base_offset), Access::Write);
        let length = Size::of(head.body());
        let mut out = SealedWriter::after(head.body(), Sink::File(open()?));
        // Mapped bytes must not change.
        drop(head);
        folder.check_reads()?;
        let _unmapped = self.job.readers.unstored().lock_files();
        open()?.truncate(length)?;
        out.write(tail.body())?;
        let runs_len = out.len();
        out.write(&[tail.coverage()])?;
        Ok(SegmentFacts::new(out.seal(self.seal)?.into_map()?, segment.base_offset, runs_len, tail.coverage()))
    }

    /// The facts of `runs`, and of the part of `segment` that follows what is `known`. If they are `to_store` and there
    /// is room, they become the segment's file.
    fn judge(
        &self,
        segment: &Segment,
        runs: &[SortedRun<'_>],
        known: Option<Coverage>,
        to_store: bool,
    ) -> Result<SegmentFacts> {
        let log = self.job.log;
        let bytes = log.map(segment)?;
        let from = known.unwrap_or(Coverage::new(bytes.start(), Digest::default()));
        let fill = |writer: &mut FactsWriter| {
            runs.iter().try_for_each(|run| writer.carry(run, |_| true))?;
            let recalled_to = judge::recall(self.job, segment, &bytes, from, writer)?;
            judge::judge_rest(self.job, &bytes, from, recalled_to, writer)
        };

        // What cannot fit is not judged twice to find that out.
        let least = if known.is_none() { Size(segment.records * BYTES_PER_RECORD) } else { Size(0) };
        let on_disk = log.check_room(least).map_err(Error::from).and_then(|()| match to_store {
            true => self.store(segment, fill),
            false => self.write(segment, Sink::Sparing(log.folder().temporary()?, log.reserve()), fill),
        });
        match on_disk {
            Err(Error::Log(error)) if error.is_full() => {
                self.write(segment, Sink::Memory(Vec::new(), self.allowance.clone(), log.reserve()), fill)
            }
            other => other,
        }
    }

    /// Gives a rewritten segment the facts of its survivors, so that they are not judged again.
    pub fn carry_over<'r>(
        &self,
        segment: &Segment,
        sources: impl Iterator<Item = (&'r SortedRun<'r>, impl Fn(usize) -> bool)>,
    ) -> Result<()> {
        let fill = |writer: &mut FactsWriter| {
            let mut carried = 0;
            for (run, survives) in sources {
                carried += (0..run.len()).filter(|&index| survives(index)).count() as u64;
                writer.carry(run, survives)?;
            }
            // Facts of another segment's records would have those compete with themselves.
            if carried != segment.records {
                return Err(Error::WrongFacts { facts: carried, records: segment.records });
            }
            Ok(Coverage::all_of(segment))
        };
        match self.store(segment, fill) {
            Err(Error::Log(error)) if error.is_full() => Ok(()),
            stored => stored.map(drop),
        }
    }

    fn store(
        &self,
        segment: &Segment,
        fill: impl FnOnce(&mut FactsWriter) -> Result<Coverage>,
    ) -> Result<SegmentFacts> {
        let log = self.job.log;
        let draft = FileKind::Facts.staged(segment.base_offset, Stage::Cleaned);
        let written =
            self.write(segment, Sink::Sparing(log.folder().open(&draft, Access::Truncate)?, log.reserve()), fill);
        match &written {
            Ok(_) => log.folder().rename(&draft, &FileKind::Facts.name(segment.base_offset))?,
            Err(_) => log.folder().remove(&draft)?,
        }
        written
    }

    fn write(
        &self,
        segment: &Segment,
        sink: Sink,
        fill: impl FnOnce(&mut FactsWriter) -> Result<Coverage>,
    ) -> Result<SegmentFacts> {
        let mut writer = FactsWriter::new(sink, segment, self.job.seed, self.job.config.sort_capacity());
        let coverage = fill(&mut writer)?;
        Ok(writer.finish(coverage, self.seal)?)
    }
}
