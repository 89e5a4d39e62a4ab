//! What every layer of the broker uses: errors, names, ids, and ways to wait.
//!
//! The broker reaches threads and chance only through this crate, so that a [`simulation`] can take both over.

mod error;
mod id;
pub mod name;
mod random;
pub mod simulation;
mod task;
mod thread;
mod watched;

pub use error::{Cause, Error, ErrorKind, Result};
pub use id::{NodeId, Revision, TopicId, sha256, unique_name};
pub use name::quoted;
pub use random::random;
pub use task::{blocking, detached, every};
pub use thread::{Abandoned, Waiter, on_thread};
pub use watched::Watched;
