//! When the cleaner runs, on which threads, whether it may, and what it has to say for itself.

mod explain;
mod pass;
mod policies;
mod pool;
mod request;
mod schedule;
mod status;
mod trim;

pub use explain::{Explanation, RunReport};
pub use policies::check_policies;
pub(crate) use policies::{Loader, PolicySlot, Uploads};
pub(crate) use pool::Pool;
pub(crate) use request::Errand;
pub use request::{CleanReport, PolicyChoice};
pub(crate) use schedule::Due;
pub(crate) use status::Activity;
pub use status::{CleanerState, CleanerStatus};
