//! Each segment's facts, judged once and cached beside it as hashes.
//!
//! A `.facts` file is a series of *runs*, each of as many records as one thread may sort in
//! memory. The plan merges the runs straight from their maps, so memory does not grow with the log.

mod file;
mod hash;
mod judge;
mod rows;
mod writer;

use rayon::prelude::*;
use weir_log::Segment;
use weir_log::disk::Access;
use weir_log::segment::{Digest, FileKind, Stage};

pub use file::{Run, SegmentFacts};
pub use hash::Seed;
pub use judge::{MAX_TRAPS_IN_A_ROW, ask_again};
pub use rows::{Hashed, KeyRow, SubjectRow, TimelineRow};

use crate::sealed::Seal;
use crate::{Job, Result};
use file::Coverage;
use writer::FactsWriter;

/// Reads, extends and replaces one partition's `.facts` files.
pub struct FactsCache<'a> {
    job: &'a Job<'a>,
    seal: Seal,
    /// A dry run reads the cache, but keeps what it adds in files without names.
    read_only: bool,
}

impl<'a> FactsCache<'a> {
    pub fn new(job: &'a Job<'a>, read_only: bool) -> Self {
        let policy = job.policy.map(|policy| policy.fingerprint()).unwrap_or_default();
        Self { job, seal: Seal::new(*b"fact", 2, job.seed.bind(policy)), read_only }
    }

    /// The facts of every record in `segments`, judging those that have not been.
    pub fn facts_of(&self, segments: &[Segment]) -> Result<Vec<SegmentFacts>> {
        self.job.trace.expect(segments.iter().map(|segment| segment.size).sum());
        let nonempty = segments.par_iter().with_max_len(1).filter(|segment| segment.size.0 > 0);
        nonempty.map(|segment| self.facts_of_one(segment)).collect()
    }

    fn facts_of_one(&self, segment: &Segment) -> Result<SegmentFacts> {
        self.job.permit.check()?;
        let log = self.job.log;
        let file = log.folder().map(&FileKind::Facts.name(segment.base_offset))?;
        match file.and_then(|file| SegmentFacts::open(file, segment.base_offset, self.seal)) {
            Some(cached) if cached.coverage().is_all_of(segment) => {
                log.verify_once(segment)?;
                self.job.trace.advance(segment.size);
                return Ok(cached);
            }
            // The segment has grown since. Only if these facts are of other bytes does this fail.
            Some(cached) if cached.coverage().is_shorter_than(segment) => {
                log.verify_once(segment)?;
                match self.judge(segment, Some(&cached)) {
                    Ok(extended) if extended.coverage().is_all_of(segment) => return Ok(extended),
                    Ok(_) | Err(crate::Error::Log(weir_log::Error::Damaged(_))) => {}
                    Err(error) => return Err(error),
                }
            }
            _ => {}
        }
        match self.judge(segment, None) {
            Err(crate::Error::Log(weir_log::Error::Damaged(damage))) => Err(log.found(damage).into()),
            judged => judged.inspect(|_| log.note_verified(segment)),
        }
    }

    /// Judges the part of `segment` that follows what is `known`.
    fn judge(&self, segment: &Segment, known: Option<&SegmentFacts>) -> Result<SegmentFacts> {
        let bytes = self.job.log.map(segment)?;
        self.write(segment, |writer| {
            for run in known.iter().flat_map(|known| known.runs()) {
                writer.carry(&run, |_| true)?;
            }
            let from = known.map_or(Coverage::new(bytes.start(), Digest::default()), SegmentFacts::coverage);
            judge::judge_rest(self.job, &bytes, from, writer)
        })
    }

    /// Gives a rewritten segment the facts of its survivors, so that they are not judged again.
    pub fn carry_over<'r>(
        &self,
        segment: &Segment,
        sources: impl Iterator<Item = (&'r Run<'r>, impl Fn(usize) -> bool)>,
    ) -> Result<()> {
        self.write(segment, |writer| {
            for (run, survives) in sources {
                writer.carry(run, survives)?;
            }
            Ok(Coverage::all_of(segment))
        })
        .map(drop)
    }

    fn write(
        &self,
        segment: &Segment,
        fill: impl FnOnce(&mut FactsWriter) -> Result<Coverage>,
    ) -> Result<SegmentFacts> {
        let (folder, base) = (self.job.log.folder(), segment.base_offset);
        let draft = FileKind::Facts.staged(base, Stage::Cleaned);
        let file = if self.read_only { folder.temporary()? } else { folder.open(&draft, Access::Truncate)? };
        let mut writer = FactsWriter::new(file, segment, self.job.seed, self.job.config.sort_capacity());
        let written = fill(&mut writer).and_then(|coverage| Ok(writer.finish(coverage, self.seal)?));
        match (self.read_only, &written) {
            (true, _) => {}
            (false, Ok(_)) => folder.rename(&draft, &FileKind::Facts.name(base))?,
            (false, Err(_)) => folder.remove(&draft)?,
        }
        written
    }
}
