//! Finds the facts of a segment's records for a pass: from what readers have had judged, or else from the policy.

use weir_log::segment::SegmentBytes;
use weir_log::{Batch, Offset, Segment, Size};

use super::file::{Coverage, SortedRun};
use super::session::PolicySession;
use super::writer::FactsWriter;
use crate::{Facts, Job, Result};

/// Writes the facts that readers have had found of the records of `segment` after `from`, and returns where they end.
pub fn recall(
    job: &Job<'_>,
    segment: &Segment,
    file: &SegmentBytes,
    from: Coverage,
    out: &mut FactsWriter,
) -> Result<Offset> {
    let Some(policy) = job.policy else { return Ok(from.end().offset) };
    let mut next = from.end().offset;
    let mut batches = Batch::frames(file.bytes().get(from.end().position..).unwrap_or_default()).peekable();
    while next < segment.next_offset
        && let Some(recalled) = job.readers.unstored().recall(policy.fingerprint(), next)
    {
        let end = recalled.end.min(segment.next_offset);
        let runs = || SortedRun::all_in(&recalled.runs, recalled.base);
        let covered = std::iter::from_fn(|| batches.next_if(|batch| batch.next_offset() <= end));
        let in_log: usize = covered.map(|batch| batch.record_count() as usize).sum();
        // Records go by these facts, so where the two differ at all, the policy is asked again.
        if in_log != runs().map(|run| run.count_below(end) - run.count_below(next)).sum::<usize>() {
            break;
        }
        for run in runs() {
            out.carry(&run, |index| (next..end).contains(&run.offset(index)))?;
        }
        next = end;
    }
    Ok(next)
}

/// Writes the facts of the records after `from` until `out` is full, and returns the new coverage. Those below
/// `recalled_to` have been written already.
pub fn judge_rest(
    job: &Job<'_>,
    file: &SegmentBytes,
    from: Coverage,
    recalled_to: Offset,
    out: &mut FactsWriter,
) -> Result<Coverage> {
    let mut scan = file.scan_from(from.end());
    let mut digest = from.digest();
    job.trace.advance(Size(from.end().position as u64));
    let next = |out: &FactsWriter| {
        while !out.is_full()
            && let Some(batch) = scan.next()
        {
            job.permit.check()?;
            let batch = batch?;
            digest = digest.with(&batch);
            job.trace.advance(batch.size());
            job.pay_for(batch.size());
            if batch.next_offset() > recalled_to {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    };
    let mut session = PolicySession::new(job.policy, job.partition, job.permit);
    session.judge_batches(next, &job.log.aborts(), |batch, flaw| file.damage_in(batch, flaw).into(), out)?;
    Ok(Coverage::new(scan.cursor(), digest))
}

/// Why the policy could not judge the record at `offset`, which the cache does not keep.
pub fn ask_again(job: &Job<'_>, offset: Offset) -> String {
    let ask = || -> Option<String> {
        let range = job.log.read(offset, Size(0)).ok()??;
        let mut buffer = Vec::new();
        let record =
            range.batches().next()?.records(&mut buffer).ok()?.flatten().find(|record| record.offset == offset)?;
        match job.policy?.judge(job.partition).ok()?.describe(&[record]) {
            Ok(mut verdicts) => verdicts.pop()?.and_then(Facts::validated).err(),
            Err(failure) => Some(failure.to_string()),
        }
    };
    ask().unwrap_or_else(|| "the error did not recur".into())
}
