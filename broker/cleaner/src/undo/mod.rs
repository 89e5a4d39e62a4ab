//! What the cleaner owes an undo: no record that is set aside may outlast its erasure.

mod erased;
mod witness;

use serde::{Deserialize, Serialize};
use weir_log::{Offset, Size};

pub use erased::forget_erased;

use crate::replicas::SizeLimit;
use crate::{Decision, Job, Ranges, Result, UndoStep};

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
