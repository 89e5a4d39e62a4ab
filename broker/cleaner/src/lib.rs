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
mod pass;
mod permit;
mod plan;
mod policy;
mod report;
mod sealed;

pub use config::{CleanerConfig, Retention};
pub use error::{Error, Result};
pub use facts::Seed;
pub use pass::{Cleaner, Job, past_retention};
pub use permit::Permit;
pub use policy::{Facts, Failure, Fingerprint, Judge, OnError, PartitionName, Policy, SegmentView, Verdict};
pub use report::{Reason, Removal, Removed, Report};

#[cfg(test)]
mod tests;
