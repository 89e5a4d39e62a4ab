//! What the broker lends an index for each call.

use weir_log::Log;

use crate::{CleanerConfig, IndexMemory, Orders, PartitionName, Permit, Policy, Seed};

/// A log, and its topic's rules as of one moment.
#[derive(Clone, Copy)]
pub struct IndexSource<'a> {
    /// The log.
    pub log: &'a Log,
    /// Its name, which the policy is told.
    pub partition: PartitionName<'a>,
    /// The topic's settings.
    pub config: &'a CleanerConfig,
    /// `None` for Kafka's rules.
    pub policy: Option<&'a dyn Policy>,
    /// The secret under which keys are hashed.
    pub seed: Seed,
    /// The operators' holds and erasures.
    pub orders: &'a Orders,
    /// Grows with each change to those.
    pub orders_version: u64,
    /// Is revoked when the rules change, which ends a step.
    pub permit: &'a Permit,
    /// What the broker's indexes hold between them.
    pub memory: &'a IndexMemory,
}
