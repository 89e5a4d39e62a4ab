//! When the cleaner runs, on which threads, and whether it may.

mod policies;
mod pool;
mod request;
mod schedule;
mod status;

pub use policies::check_policies;
pub(crate) use policies::{Policies, PolicySlot};
pub(crate) use pool::Pool;
pub use request::{CleanReport, PolicyChoice};
pub(crate) use status::Activity;
pub use status::{CleanerState, CleanerStatus};
