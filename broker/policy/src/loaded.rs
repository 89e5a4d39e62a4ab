//! What scripts and plugins both tell the broker.

use weir_cleaner::{Fingerprint, PartitionName, Policy};

use crate::{Groups, NamedField, UpgradeCheck};

/// A policy, with what the broker knows of it besides its answers.
pub trait LoadedPolicy: Policy {
    /// What an operator approves. Unlike the identity, it changes when a release gives the same text another meaning.
    fn meaning(&self) -> Fingerprint;

    /// Finds out whether an approval that was given to the identity alone still holds for a partition's records.
    fn upgrade_check(&self, partition: PartitionName<'_>) -> Result<UpgradeCheck, String>;

    /// The fields and headers that it reads by name. Of the operator's own plugin none are known.
    fn named_fields(&self) -> Vec<NamedField>;

    /// The consumer groups whose offsets can make its `delete_segment` remove records.
    fn deciding_groups(&self) -> Groups;

    /// Whether there are any such.
    fn reads_groups(&self) -> bool {
        self.deciding_groups() != Groups::NONE
    }
}
