//! Settings: their names, which are Kafka's wherever it has one, their values, and the file.

mod advertised;
mod broker;
mod broker_table;
mod cluster;
mod describe;
mod durability;
mod environment;
mod file;
mod kafka;
mod limits;
mod named_file;
mod patterns;
mod policy;
mod properties;
mod registry;
mod tls;
mod topic;
mod topic_config;
mod value;

pub use advertised::Advertised;
pub use broker::{BrokerSettings, replica_count};
pub use cluster::{ClusterSettings, EtcdSettings, GROUPS_PARTITIONS};
pub use describe::{Described, Source, Synonym};
pub use environment::Environment;
pub use file::{ConfigFile, FilePolicy, FileTopic};
pub use limits::{Limits, partition_count};
pub use named_file::NamedFile;
pub use patterns::{Inherited, PatternSettings, Patterns};
pub use policy::{Body, PolicySpec};
pub use properties::from_properties;
pub use registry::RegistrySettings;
pub use tls::TlsFiles;
pub use topic::{CleanerMode, TopicSettings, View};
pub use topic_config::{CLEANING_SETTINGS, TopicConfig, cleaning_settings, keeps_less};
pub use value::{ConfigType, list_items};

#[cfg(test)]
mod tests;
