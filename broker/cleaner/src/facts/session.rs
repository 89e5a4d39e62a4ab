//! Shows records to the policy, many at a time, and contains its failures.

use weir_log::batch::{Flaw, Records};
use weir_log::{Aborts, Batch, Record, Size};

use super::rows::UnjudgedRow;
use super::writer::FactsWriter;
use crate::marker::Marker;
use crate::policy::MAX_TRAPS_IN_A_ROW;
use crate::{Error, Facts, Failure, Judge, PartitionName, Permit, Policy, Result, Verdict};

/// A call carries this much: enough to hide its cost, little enough to stay in the processor's cache.
const RECORDS_PER_CALL: usize = 512;
const BYTES_PER_CALL: Size = Size::kib(128);

#[derive(Default)]
struct Call<'r> {
    records: Vec<Record<'r>>,
    size: Size,
    /// They are of an aborted transaction.
    is_aborted: bool,
}

/// One thread's calls to the policy. An instance that fails is replaced.
pub struct PolicySession<'a> {
    /// `None` for Kafka's rules.
    policy: Option<&'a dyn Policy>,
    partition: PartitionName<'a>,
    permit: &'a Permit,
    /// An instance that has served without failing.
    pub judge: Option<Box<dyn Judge>>,
    traps_in_a_row: usize,
}

impl<'a> PolicySession<'a> {
    pub fn new(policy: Option<&'a dyn Policy>, partition: PartitionName<'a>, permit: &'a Permit) -> Self {
        Self { policy, partition, permit, judge: None, traps_in_a_row: 0 }
    }

    /// Writes the facts of the batches that `next` gives. `damage_in` says where a flaw in one of them is. Each of
    /// their transactions must have ended, and is taken as committed unless it is among the `aborts`.
    pub fn judge_batches<'b>(
        &mut self,
        mut next: impl FnMut(&FactsWriter) -> Result<Option<Batch<'b>>>,
        aborts: &Aborts,
        damage_in: impl Fn(&Batch<'_>, Flaw) -> weir_log::Error,
        out: &mut FactsWriter,
    ) -> Result<()> {
        let mut buffer = Vec::new();
        let mut waiting = Call::default();
        while let Some(batch) = next(out)? {
            let damaged = |flaw| damage_in(&batch, flaw);
            let is_aborted = aborts.of(&batch).is_some();
            if batch.is_control() {
                self.judge_call(&mut waiting, out)?;
                for record in batch.records(&mut buffer).map_err(damaged)? {
                    out.push_transaction_marker(record.map_err(damaged)?.offset)?;
                }
            } else if batch.is_brokers_own() {
                self.judge_call(&mut waiting, out)?;
                for record in batch.records(&mut buffer).map_err(damaged)? {
                    self.judge_marker(&record.map_err(damaged)?, out)?;
                }
            } else if self.policy.is_none() {
                for record in batch.records(&mut buffer).map_err(damaged)? {
                    let record = record.map_err(damaged)?;
                    match is_aborted {
                        true => out.push_aborted(&record, Some(&Facts::of(&record)))?,
                        false => out.push(&record, &Facts::of(&record))?,
                    }
                }
            } else if let Some(records) = batch.plain_records().filter(|_| !is_aborted) {
                self.gather(&mut waiting, records, damaged, out)?;
            } else {
                // Records that live in the buffer, or are aborted, cannot wait for the next batch's.
                self.judge_call(&mut waiting, out)?;
                let mut call = Call { is_aborted, ..Call::default() };
                self.gather(&mut call, batch.records(&mut buffer).map_err(damaged)?, damaged, out)?;
                self.judge_call(&mut call, out)?;
            }
        }
        self.judge_call(&mut waiting, out)
    }

    fn judge_marker(&mut self, record: &Record<'_>, out: &mut FactsWriter) -> Result<()> {
        let marker = Marker::read(record);
        match (self.policy, marker) {
            (None, _) => out.push(record, &Facts::of(record))?,
            (Some(policy), Some(marker)) => out.push(record, &marker.facts(record, policy.ranking()))?,
            (Some(_), None) => out.push_unjudged(record, 0)?,
        }
        if let Some(marker) = &marker {
            out.note_marker(record, marker);
        }
        Ok(())
    }

    fn gather<'r>(
        &mut self,
        call: &mut Call<'r>,
        records: Records<'r>,
        damaged: impl Fn(Flaw) -> weir_log::Error,
        out: &mut FactsWriter,
    ) -> Result<()> {
        for record in records {
            let record = record.map_err(&damaged)?;
            call.size += record.size();
            call.records.push(record);
            if call.records.len() >= RECORDS_PER_CALL || call.size >= BYTES_PER_CALL {
                self.judge_call(call, out)?;
            }
        }
        Ok(())
    }

    /// Judges the records of `call`, and empties it.
    fn judge_call(&mut self, call: &mut Call<'_>, out: &mut FactsWriter) -> Result<()> {
        if call.records.len() < 2 || self.ask(&call.records, call.is_aborted, out)?.is_err() {
            call.records.iter().try_for_each(|record| self.judge_alone(record, call.is_aborted, out))?;
        }
        call.records.clear();
        call.size = Size(0);
        Ok(())
    }

    fn judge_alone(&mut self, record: &Record<'_>, is_aborted: bool, out: &mut FactsWriter) -> Result<()> {
        self.permit.check()?;
        let records = std::slice::from_ref(record);
        let was_fresh = self.judge.is_none();
        let mut outcome = self.ask(records, is_aborted, out)?;
        if outcome.is_err() && !was_fresh {
            // What earlier records did to an instance is not this record's fault.
            outcome = self.ask(records, is_aborted, out)?;
        }
        match outcome {
            Ok(()) => Ok(()),
            Err(Failure::Timeout(cause) | Failure::Unavailable(cause)) => {
                Err(Error::Policy(format!("at offset {}: {cause}", record.offset)))
            }
            // A producer may have aborted because its records were bad, and that must not block the partition.
            Err(Failure::Trap(_)) if is_aborted => Ok(out.push_aborted(record, None)?),
            Err(Failure::Trap(cause)) => {
                self.traps_in_a_row += 1;
                if self.traps_in_a_row >= MAX_TRAPS_IN_A_ROW {
                    return Err(Error::Traps { last: record.offset, cause });
                }
                let keys = self.decoded_keys(records)?;
                let flags = UnjudgedRow::TRAPPED | key_flag(record, keys.first());
                Ok(out.push_unjudged(&as_readers_see(record, keys.first()), flags)?)
            }
        }
    }

    /// The instance that has served so far, or else a new one.
    pub fn take_judge(&mut self) -> Result<Box<dyn Judge>> {
        let policy = self.policy.expect("only a policy is asked");
        self.judge.take().map_or_else(|| policy.judge(self.partition), Ok).map_err(Error::Policy)
    }

    /// Each record's, or none at all if the policy does not decode keys.
    fn decoded_keys(&mut self, records: &[Record<'_>]) -> Result<Vec<Option<Vec<u8>>>> {
        if !self.policy.is_some_and(Policy::decodes_keys) {
            return Ok(Vec::new());
        }
        let mut judge = self.take_judge()?;
        let keys = records.iter().map(|record| judge.decoded_key(record)).collect::<Result<_, _>>();
        self.judge = Some(judge);
        keys.map_err(|failure| Error::Policy(failure.to_string()))
    }

    /// Makes one call. If it fails, nothing is written and the instance is dropped.
    fn ask(&mut self, records: &[Record<'_>], is_aborted: bool, out: &mut FactsWriter) -> Result<Result<(), Failure>> {
        let keys = self.decoded_keys(records)?;
        let mut judge = self.take_judge()?;
        let reads_only_keys = judge.reads_only_keys();
        let verdicts: Vec<Verdict<'_>> = match judge.describe(records) {
            Ok(verdicts) if verdicts.len() == records.len() => verdicts,
            Ok(_) => return Ok(Err(Failure::Trap("the policy did not answer for each record".into()))),
            Err(Failure::Unavailable(cause)) => return Err(Error::Policy(cause)),
            Err(failure) => return Ok(Err(failure)),
        };
        for (index, (record, verdict)) in records.iter().zip(&verdicts).enumerate() {
            let record = &as_readers_see(record, keys.get(index));
            match verdict.as_ref().ok().filter(|facts| facts.check().is_ok()) {
                facts if is_aborted => out.push_aborted(record, facts)?,
                // A null gets the same key as the records that it deletes, so their own keys need no rows.
                Some(facts) if reads_only_keys => {
                    let mut as_if_own = *record;
                    as_if_own.key = facts.key;
                    out.push(&as_if_own, facts)?;
                }
                Some(facts) => out.push(record, facts)?,
                None => out.push_unjudged(record, key_flag(record, keys.get(index)))?,
            }
        }
        self.judge = Some(judge);
        self.traps_in_a_row = 0;
        Ok(Ok(()))
    }
}

fn key_flag(record: &Record<'_>, decoded_key: Option<&Option<Vec<u8>>>) -> u8 {
    if record.key.is_some() && decoded_key == Some(&None) { UnjudgedRow::UNKNOWN_KEY } else { 0 }
}

/// A null has to be matched with the records that readers take it to delete, whichever schemas their keys have.
#[inline(always)]
fn as_readers_see<'a>(record: &Record<'a>, decoded_key: Option<&'a Option<Vec<u8>>>) -> Record<'a> {
    let mut seen = *record;
    seen.key = decoded_key.and_then(Option::as_deref).or(record.key);
    seen
}
