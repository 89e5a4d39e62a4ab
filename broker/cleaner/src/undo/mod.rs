//! What the cleaner owes an undo: no record that is set aside may outlast its erasure.

mod erased;
mod restored;
mod witness;

use serde::{Deserialize, Serialize};
use weir_log::{Offset, Size};

pub use erased::{Obstacles, forget_erased};

use crate::replicas::SizeLimit;
use crate::{Decision, Error, Job, Ranges, Result, UndoStep};

/// What an undo brings back to one partition.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Restorable {
    /// How many records.
    pub records: u64,
    /// None of them is before this offset.
    pub from: Option<Offset>,
    /// The size of the files that are set aside.
    pub size: Size,
    /// Whether others were dropped, and cannot come back.
    pub is_partial: bool,
}

/// Has every replica take `offsets` out of what it has set aside.
pub fn forget(job: &Job<'_>, offsets: Ranges) -> Result<()> {
    for part in SizeLimit::DEFAULT.cut(offsets) {
        let decision = Decision { undo: Some(UndoStep::Forget(part)), ..Decision::to_keep(job.log) };
        job.commit(decision, Vec::new(), SizeLimit::DEFAULT)?;
    }
    Ok(())
}

/// Drops what is set aside if that is damaged, and otherwise passes the `error` on.
pub fn give_up_if_damaged(job: &Job<'_>, error: Error) -> Result<()> {
    let is_damage = |error: &weir_log::Error| error.is_not_found() || matches!(error, weir_log::Error::Damaged(_));
    let may_be_the_cause = matches!(&error, Error::Log(error) if is_damage(error));
    if !may_be_the_cause || job.log.set_aside().is_none_or(|list| job.log.check_set_aside(&list).is_ok()) {
        return Err(error);
    }
    job.log.recheck_damage()?;
    job.permit.commit(|| job.log.give_up_set_aside("a file is damaged or missing"))
}
