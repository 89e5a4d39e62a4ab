//! Policies state facts; the cleaner decides.
//!
//! A pass has three steps, each a module:
//!
//! 1. `facts`: a [`Policy`] describes each record once, and the answers are cached by segment.
//! 2. `plan`: the rules turn facts into offsets to remove, each with its [`Reason`].
//! 3. `pass`: segments are rewritten without those offsets, where that pays.
//!
//! Readers do not wait for a pass. `index` keeps the same facts by key, and answers for them by the same `ranking`.
//!
//! Work spreads over the current `rayon` pool.

mod config;
mod error;
mod facts;
mod history;
mod index;
mod job;
mod key_sample;
mod marker;
mod orders;
mod pass;
mod permit;
mod plan;
mod policy;
mod ranking;
mod readers;
mod removals;
mod replicas;
mod report;
mod room;
mod sealed;
mod seed;
mod throttle;
mod trace;
mod undo;
mod unstored;

pub use config::{CleanerConfig, Retention};
pub use error::{Error, Result};
pub use history::{History, Run, RunHeader, Trigger};
pub use index::{DueMarkers, IndexSource, KeyIndex, KeyOffsets, Selection, Wanted};
pub use job::{EarlierRanking, Job, UndoWindow};
pub use key_sample::{KeySample, Placement, SplitKeys};
pub use marker::MarkedReasons;
pub use orders::{Erasure, Orders, SubjectHash, SubjectList, SubjectRecords, Tally};
pub use pass::{Backlog, Cleaner, Fate, Fates, Finding, Moment, past_retention};
pub use permit::Permit;
pub use plan::StoredClocks;
pub use policy::{Facts, Failure, Fingerprint, Judge, OnError, PartitionName, Policy, SegmentView, Verdict};
pub use readers::{PendingRemoval, Readers};
pub use replicas::{Decision, NoFollowers, Ranges, Replicas, UndoStep};
pub use report::{Reason, Removal, Removed, Report, Warning};
pub use room::IndexMemory;
pub use seed::Seed;
pub use throttle::Throttle;
pub use trace::{Progress, Trace};
pub use undo::Restorable;
pub use unstored::Unstored;

#[cfg(test)]
mod tests;
