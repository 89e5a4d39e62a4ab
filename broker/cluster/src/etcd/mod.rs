//! This broker's view of what etcd holds. One watch brings every change, so the cost follows the changes.

pub mod keys;
mod metadata;
mod store;
mod upgrade;
mod view;

pub use metadata::{Metadata, TICK, Transaction, in_batches};
pub use store::{EtcdStore, catalog_commit, catalog_step};
pub use upgrade::upgrade;
#[cfg(test)]
pub use view::Versioned;
pub use view::{DiskId, Registration, View};
