//! Refuses a policy that would void a topic's orders, and approves one that can do no harm.

use std::sync::Arc;

use weir_base::{ErrorKind, Result};
use weir_partition::Partition;
use weir_settings::CleanerMode;

use crate::subjects::check_policy_serves;
use crate::{Rules, TopicError};

/// What this broker can read of a topic.
pub struct Readable {
    /// Its replicas that are in sync.
    pub partitions: Vec<Arc<Partition>>,
    /// Whether those have all its records.
    pub is_whole: bool,
    /// Whether the rest may be sound, and on other brokers.
    pub may_be_elsewhere: bool,
}

/// Sets `rules.approved` for a topic that had the rules `before`, if it was open.
pub fn settle(topic: &str, before: Option<&Rules>, rules: &mut Rules, readable: &Readable) -> Result<()> {
    let Readable { partitions, is_whole, may_be_elsewhere } = readable;
    // A policy that passed no check against the orders, since it had not loaded or was refused at start, has to wait.
    let mut may_skip_approval = rules.orders.is_empty();
    if before.is_none_or(|before| !before.has_same_policy(rules)) {
        if !is_whole && !may_be_elsewhere && before.is_some() && !rules.orders.is_empty() {
            return Err(TopicError::PolicyUnchecked { topic: topic.into() }.into());
        }
        match check_policy_serves(topic, before, rules, partitions) {
            Ok(()) => may_skip_approval |= is_whole,
            Err(refusal) if before.is_some() || rules.policy.is_none() => return Err(refusal),
            // An outage of the schema registry neither keeps a broker from starting, nor costs an approval.
            Err(error) if error.kind() == ErrorKind::Unreachable => {}
            // Only a running broker can release a hold, so it starts, and the topic waits.
            Err(refusal) => {
                tracing::error!("{refusal}");
                rules.approved = None;
            }
        }
    }
    // Without records there is nothing for a wrong policy to destroy.
    let is_empty = || *is_whole && partitions.iter().all(|partition| partition.is_empty());
    if let Ok(meaning) = rules.meaning()
        && meaning != rules.approved
        && may_skip_approval
        && (rules.settings.mode == CleanerMode::Auto || is_empty())
    {
        rules.approved = meaning;
    }
    Ok(())
}
