//! When the cleaner runs, on which threads, whether it may, and what it has to say for itself.

mod explain;
mod fields;
mod pass;
mod policies;
mod pool;
mod report;
mod request;
mod schedule;
mod status;
mod trim;
mod upgrade;

pub use explain::{Explanation, RunReport};
pub use policies::check_policies;
pub(crate) use policies::{Loader, PolicySlot, Uploads};
pub(crate) use pool::Pool;
pub use report::CleanReport;
pub(crate) use request::Errand;
pub use request::PolicyChoice;
pub(crate) use schedule::Due;
pub(crate) use status::Activity;
pub use status::{CleanerState, CleanerStatus};
