//! Settings: their names, which are Kafka's wherever it has one, their values, and the file.

mod broker;
mod cluster;
mod describe;
mod file;
mod kafka;
mod limits;
mod policy;
mod topic;
mod value;

pub use broker::{Advertised, BrokerSettings};
pub use cluster::{ClusterSettings, EtcdSettings, NamedFile};
pub use describe::{ConfigType, Described, Source, Synonym};
pub use file::{ConfigFile, FilePolicy, FileTopic};
pub use kafka::from_properties;
pub use limits::Limits;
pub(crate) use policy::Body;
pub use policy::PolicySpec;
pub(crate) use topic::keeps_less;
pub use topic::{CleanerMode, TopicConfig, TopicSettings};
pub use value::{Value, list_items};

/// The most partitions that a topic may have.
pub const MAX_PARTITIONS: u32 = 4096;

/// Checks a topic's `partitions`.
pub fn partition_count(count: i64) -> Result<u32, String> {
    let allowed = u32::try_from(count).ok().filter(|count| (1..=MAX_PARTITIONS).contains(count));
    allowed.ok_or_else(|| format!("partitions is {count}, and must be from 1 to {MAX_PARTITIONS}"))
}

/// The most replicas that a partition may have.
const MAX_REPLICAS: u32 = 16;

/// Checks a topic's `replication_factor`, as far as that can be done without counting brokers.
pub(crate) fn replica_count(factor: i64, broker: &BrokerSettings) -> Result<u32, String> {
    let allowed = u32::try_from(factor).ok().filter(|factor| (1..=MAX_REPLICAS).contains(factor));
    match &broker.cluster {
        None if factor != 1 => Err(format!("replication_factor is {factor}, and must be 1 on a single broker")),
        _ => allowed.ok_or_else(|| format!("replication_factor is {factor}, and must be from 1 to {MAX_REPLICAS}")),
    }
}

#[cfg(test)]
mod tests;
