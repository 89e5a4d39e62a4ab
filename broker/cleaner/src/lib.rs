//! Policies state facts; the cleaner decides.
//!
//! A pass has three steps, each a module:
//!
//! 1. `facts`: a [`Policy`] describes each record once, and the answers are cached by segment.
//! 2. `plan`: the rules turn facts into offsets to remove, each with its [`Reason`].
//! 3. `pass`: segments are rewritten without those offsets, where that pays.
//!
//! Work spreads over the current `rayon` pool.

mod config;
mod error;
mod facts;
mod history;
mod key_sample;
mod orders;
mod pass;
mod permit;
mod plan;
mod policy;
mod replicas;
mod report;
mod sealed;
mod throttle;
mod trace;

pub use config::{CleanerConfig, Retention};
pub use error::{Error, Result};
pub use facts::Seed;
pub use history::{History, Run, RunHeader, Trigger};
pub use key_sample::{KeySample, Placement, SplitKeys};
pub use orders::{Erasure, Orders, SubjectHash, Tally};
pub use pass::{Backlog, Cleaner, Fate, Fates, Finding, Job, Moment, past_retention};
pub use permit::Permit;
pub use policy::{Facts, Failure, Fingerprint, Judge, OnError, PartitionName, Policy, SegmentView, Verdict};
pub use replicas::{Decision, Ranges, Replicas};
pub use report::{Reason, Removal, Removed, Report, Warning};
pub use throttle::Throttle;
pub use trace::{Progress, Trace};

#[cfg(test)]
mod tests;
