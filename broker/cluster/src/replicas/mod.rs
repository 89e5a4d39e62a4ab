//! This broker's replicas in a cluster.

mod lifecycle;
mod replication;
mod roles;

pub use lifecycle::Lifecycle;
pub use replication::serve;
pub use roles::Roles;
