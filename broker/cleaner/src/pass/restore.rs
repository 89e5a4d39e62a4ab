//! Brings back what passes have removed since a change of rules.

use std::sync::Arc;

use weir_log::{Batch, Offset, SetAside};

use super::{Checkpoint, Cleaner};
use crate::marker::Marker;
use crate::plan::TombstoneClocks;
use crate::undo::{forget, forget_erased, give_up_if_damaged};
use crate::{Decision, Error, Job, Ranges, Restorable, Result, UndoStep};

impl Cleaner {
    /// What [`Cleaner::restore`] would bring back, unless a pending erasure covers it.
    pub fn restorable(&self, job: &Job<'_>) -> Result<Restorable> {
        let Some(list) = set_aside(job) else { return Ok(Restorable::default()) };
        let start = self.start_after_undo(job, &list);
        let records = job.log.count_restorable(&list, start)?;
        let mut from = None;
        for segment in list.segments.iter().filter(|segment| records > 0 && segment.next_offset > start) {
            let missing = Ranges::missing_from(job.log, segment.base_offset.max(start)..segment.next_offset)?;
            from = missing.iter().next().map(|first| first.start);
            if from.is_some() {
                break;
            }
        }
        Ok(Restorable { records, from, size: list.size(), is_partial: list.is_partial })
    }

    /// Has every replica restore what was set aside for the job's undo. To do so again changes nothing.
    pub fn restore(&mut self, job: &Job<'_>) -> Result<Restorable> {
        let _announced = job.announce();
        self.last_pass = None;
        let end = job.log.end_offset();
        job.log.sync_to(end)?;
        job.replicas.await_records(end, job.permit)?;
        self.store(job, Checkpoint { retention_offset: Offset(0), fully_cleaned_at: None, ..self.checkpoint })?;

        let restored = self.restore_set_aside(job, end).or_else(|error| {
            give_up_if_damaged(job, error)?;
            self.restorable(job)
        })?;
        self.withdraw_markers(job, end)?;
        Ok(restored)
    }

    fn restore_set_aside(&self, job: &Job<'_>, end: Offset) -> Result<Restorable> {
        forget_erased(job)?;
        if let Some(list) = set_aside(job) {
            let start = self.start_after_undo(job, &list);
            forget(job, Ranges::missing_from(job.log, start..self.checkpoint.trimmed_to.max(start))?)?;
        }
        let restorable = self.restorable(job)?;
        if let Some(list) = set_aside(job) {
            self.put_back(job, &list, restorable.from, end)?;
        }
        Ok(restorable)
    }

    fn start_after_undo(&self, job: &Job<'_>, list: &SetAside) -> Offset {
        list.start.max(self.checkpoint.trimmed_to).min(job.log.start_offset())
    }

    fn put_back(&self, job: &Job<'_>, list: &SetAside, from: Option<Offset>, end: Offset) -> Result<()> {
        let Some(from) = from else { return Ok(()) };
        let start = self.start_after_undo(job, list);
        let digest = list.digest();
        // A tombstone may come to hide a record again.
        job.permit.commit(|| TombstoneClocks::discard(job.log.folder()))?;
        let outcome = if job.replicas.can_depose() {
            // Once it is proposed, it is too late to find that the files are of no use.
            job.log.check_set_aside(list)?;
            job.replicas.await_set_aside(digest, job.permit)?;
            let decision =
                Decision { end, start, undo: Some(UndoStep::Restore { digest, from }), ..Decision::default() };
            job.commit(decision, Vec::new(), self.decision_limit)
        } else {
            job.permit.commit(|| job.log.restore(digest, start)?.then_some(()).ok_or(Error::Revoked))
        };
        job.readers.lose_track();
        job.readers.unstored().clear();
        outcome
    }

    /// Removes the markers below `end` whose records are in the log. One that is still due is written again.
    fn withdraw_markers(&self, job: &Job<'_>, end: Offset) -> Result<()> {
        let markers = markers_below(job, end)?;
        let stood_for = || markers.iter().map(|&(_, record)| record);
        let (Some(first), Some(last)) = (stood_for().min(), stood_for().max()) else { return Ok(()) };
        let missing = Vec::from_iter(Ranges::missing_from(job.log, first..last + 1)?.iter());
        let is_there = |record: Offset| {
            missing.get(missing.partition_point(|range| range.end <= record)).is_none_or(|range| record < range.start)
        };
        let withdrawn = markers.iter().filter(|&&(_, record)| is_there(record));
        let withdrawn: Ranges = withdrawn.map(|&(marker, _)| marker..marker + 1).collect();
        for gone in self.decision_limit.cut(withdrawn) {
            let decision = Decision { end, gone, ..Decision::to_keep(job.log) };
            Job { undo: None, ..*job }.commit(decision, Vec::new(), self.decision_limit)?;
        }
        Ok(())
    }
}

fn set_aside(job: &Job<'_>) -> Option<Arc<SetAside>> {
    job.log.set_aside().filter(|list| job.undo.is_some_and(|undo| undo.id == list.undo))
}

/// The offset of each marker, and that of the record which it stands for.
fn markers_below(job: &Job<'_>, end: Offset) -> Result<Vec<(Offset, Offset)>> {
    let mut markers = Vec::new();
    let mut buffer = Vec::new();
    for segment in job.log.segments() {
        let file = job.log.map(&segment)?;
        for own in Batch::frames(file.bytes()).filter(|batch| batch.is_brokers_own() && batch.next_offset() <= end) {
            let damaged = |flaw| file.damage_in(&own, flaw);
            for record in Batch::parse(own.bytes()).and_then(|batch| batch.records(&mut buffer)).map_err(damaged)? {
                let record = record.map_err(damaged)?;
                markers.extend(Marker::read(&record).map(|marker| (record.offset, marker.offset)));
            }
        }
    }
    Ok(markers)
}
