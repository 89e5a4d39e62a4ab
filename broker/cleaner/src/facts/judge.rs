//! Shows a segment's records to the policy, many at a time, and contains its failures.

use weir_log::batch::Records;
use weir_log::segment::SegmentBytes;
use weir_log::{Batch, Offset, Record, Size};

use super::file::Coverage;
use super::writer::FactsWriter;
use crate::{Error, Facts, Failure, Job, Judge, Policy, Result, Verdict};

/// A policy that traps this often in a row is broken, rather than unlucky in its records.
pub const MAX_TRAPS_IN_A_ROW: usize = 100;

/// A call carries this much: enough to hide its cost, little enough to stay in the processor's cache.
const RECORDS_PER_CALL: usize = 512;
const BYTES_PER_CALL: Size = Size::kib(128);

/// Writes the facts of the records after `from`, and returns the new coverage.
pub fn judge_rest(job: &Job<'_>, file: &SegmentBytes, from: Coverage, out: &mut FactsWriter) -> Result<Coverage> {
    let (mut scan, mut digest) = (file.scan_from(from.end()), from.digest());
    job.trace.advance(Size(from.end().position as u64));
    let mut hearing = job.policy.map(|policy| Hearing::new(job, policy));
    let (mut buffer, mut waiting) = (Vec::new(), Call::default());

    for batch in &mut scan {
        job.permit.check()?;
        let batch = batch?;
        digest = digest.with(&batch);
        job.trace.advance(batch.size());
        job.pay_for(batch.size());
        let damaged = |flaw| file.damage_in(&batch, flaw);
        match (&mut hearing, batch.plain_records()) {
            (None, _) => {
                for record in batch.records(&mut buffer).map_err(damaged)? {
                    let record = record.map_err(damaged)?;
                    out.push(&record, &Facts::of(&record))?;
                }
            }
            (Some(hearing), Some(records)) => hearing.gather(&mut waiting, records, (file, &batch), out)?,
            (Some(hearing), None) => {
                // These records live in the buffer, so they cannot wait for the next batch's.
                hearing.hear(&mut waiting, out)?;
                let mut call = Call::default();
                hearing.gather(&mut call, batch.records(&mut buffer).map_err(damaged)?, (file, &batch), out)?;
                hearing.hear(&mut call, out)?;
            }
        }
    }
    if let Some(hearing) = &mut hearing {
        hearing.hear(&mut waiting, out)?;
    }
    Ok(Coverage::new(scan.cursor(), digest))
}

#[derive(Default)]
struct Call<'r> {
    records: Vec<Record<'r>>,
    size: Size,
}

/// One thread's dealings with the policy.
struct Hearing<'a> {
    job: &'a Job<'a>,
    policy: &'a dyn Policy,
    /// An instance that has served without failing.
    judge: Option<Box<dyn Judge>>,
    traps_in_a_row: usize,
}

impl<'a> Hearing<'a> {
    fn new(job: &'a Job<'a>, policy: &'a dyn Policy) -> Self {
        Self { job, policy, judge: None, traps_in_a_row: 0 }
    }

    fn gather<'r>(
        &mut self,
        call: &mut Call<'r>,
        records: Records<'r>,
        (file, batch): (&SegmentBytes, &Batch<'_>),
        out: &mut FactsWriter,
    ) -> Result<()> {
        for record in records {
            let record = record.map_err(|flaw| file.damage_in(batch, flaw))?;
            call.size += record.size();
            call.records.push(record);
            if call.records.len() >= RECORDS_PER_CALL || call.size >= BYTES_PER_CALL {
                self.hear(call, out)?;
            }
        }
        Ok(())
    }

    /// Judges the records of `call`, and empties it.
    fn hear(&mut self, call: &mut Call<'_>, out: &mut FactsWriter) -> Result<()> {
        if call.records.len() < 2 || self.ask(&call.records, out)?.is_err() {
            call.records.iter().try_for_each(|record| self.hear_alone(record, out))?;
        }
        call.records.clear();
        call.size = Size(0);
        Ok(())
    }

    fn hear_alone(&mut self, record: &Record<'_>, out: &mut FactsWriter) -> Result<()> {
        self.job.permit.check()?;
        let (records, was_fresh) = (std::slice::from_ref(record), self.judge.is_none());
        let mut outcome = self.ask(records, out)?;
        if outcome.is_err() && !was_fresh {
            // What earlier records did to an instance is not this record's fault.
            outcome = self.ask(records, out)?;
        }
        match outcome {
            Ok(()) => Ok(()),
            Err(Failure::Timeout(cause)) => Err(Error::Policy(format!("at offset {}: {cause}", record.offset))),
            Err(Failure::Trap(cause)) => {
                self.traps_in_a_row += 1;
                if self.traps_in_a_row >= MAX_TRAPS_IN_A_ROW {
                    return Err(Error::Traps { last: record.offset, cause });
                }
                Ok(out.push_unjudged(record, true)?)
            }
        }
    }

    /// Makes one call. If it fails, nothing is written and the instance is dropped.
    fn ask(&mut self, records: &[Record<'_>], out: &mut FactsWriter) -> Result<Result<(), Failure>> {
        let mut judge = match self.judge.take() {
            Some(judge) => judge,
            None => self.policy.judge(self.job.partition).map_err(Error::Policy)?,
        };
        let reads_only_keys = judge.reads_only_keys();
        let verdicts: Vec<Verdict<'_>> = match judge.describe(records) {
            Ok(verdicts) if verdicts.len() == records.len() => verdicts,
            Ok(_) => return Ok(Err(Failure::Trap("the policy did not answer for each record".into()))),
            Err(failure) => return Ok(Err(failure)),
        };
        for (record, verdict) in records.iter().zip(verdicts) {
            match verdict.and_then(Facts::validated) {
                // A null gets the same key as the records that it deletes, so their own keys need no rows.
                Ok(facts) if reads_only_keys => {
                    let mut as_if_own = *record;
                    as_if_own.key = facts.key;
                    out.push(&as_if_own, &facts)?;
                }
                Ok(facts) => out.push(record, &facts)?,
                Err(_) => out.push_unjudged(record, false)?,
            }
        }
        (self.judge, self.traps_in_a_row) = (Some(judge), 0);
        Ok(Ok(()))
    }
}

/// Why the policy could not judge the record at `offset`, which the cache does not keep.
pub fn ask_again(job: &Job<'_>, offset: Offset) -> String {
    let ask = || -> Option<String> {
        let (range, mut buffer) = (job.log.read(offset, Size(0)).ok()??, Vec::new());
        let record =
            range.batches().next()?.records(&mut buffer).ok()?.flatten().find(|record| record.offset == offset)?;
        match job.policy?.judge(job.partition).ok()?.describe(&[record]) {
            Ok(mut verdicts) => verdicts.pop()?.and_then(Facts::validated).err(),
            Err(failure) => Some(failure.to_string()),
        }
    };
    ask().unwrap_or_else(|| "the error did not recur".into())
}
