//! Settings: their names, which are Kafka's wherever it has one, their values, and the file.

mod broker;
mod file;
mod limits;
mod policy;
mod properties;
mod topic;
mod value;

pub use broker::{Advertised, BrokerSettings};
pub use file::{ConfigFile, FilePolicy, FileTopic};
pub use limits::Limits;
pub(crate) use policy::Body;
pub use policy::PolicySpec;
pub use properties::from_properties;
pub(crate) use topic::keeps_less;
pub use topic::{CleanerMode, Described, Source, TopicConfig, TopicSettings};
pub use value::Value;

/// The most partitions that a topic may have.
pub const MAX_PARTITIONS: u32 = 4096;

/// Checks a topic's `partitions`.
pub fn partition_count(count: i64) -> Result<u32, String> {
    let allowed = u32::try_from(count).ok().filter(|count| (1..=MAX_PARTITIONS).contains(count));
    allowed.ok_or_else(|| format!("partitions is {count}, and must be from 1 to {MAX_PARTITIONS}"))
}

/// Checks a topic's `replication_factor`.
pub fn check_replication_factor(factor: i64) -> Result<(), String> {
    if factor == 1 { Ok(()) } else { Err(format!("replication_factor is {factor}, and must be 1 on a single broker")) }
}

#[cfg(test)]
mod tests;
