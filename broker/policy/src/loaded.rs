//! What scripts and plugins both tell the broker.

use weir_cleaner::{Fingerprint, Judge, PartitionName, Policy};
use weir_schema::{Decoders, Wanted};

use crate::{Groups, NamedField, RecordDecoder, UpgradeCheck};

/// A policy, with what the broker knows of it besides its answers.
pub trait LoadedPolicy: Policy {
    /// What an operator approves. Unlike the identity, it changes when a release gives the same text another meaning.
    fn meaning(&self) -> Fingerprint;

    /// Finds out whether an approval that was given to the identity alone still holds for a partition's records.
    fn upgrade_check(&self, partition: PartitionName<'_>) -> Result<UpgradeCheck, String>;

    /// The fields and headers that it reads by name. Of the operator's own plugin none are known.
    fn named_fields(&self) -> Vec<NamedField>;

    /// What it can reach of a value, so that no more has to be decoded.
    fn wanted(&self) -> Wanted {
        Wanted::all().clone()
    }

    /// Whether it tells decoded times and bytes from strings.
    fn has_typed_values(&self) -> bool {
        false
    }

    /// Whether it fails on a value that is not JSON exactly if it reads that. Then it is asked about undecodable ones too.
    fn can_pass_over_values(&self) -> bool {
        false
    }

    /// A judge that answers as the `general` one does, and faster if it can read what it needs from `values` by itself.
    fn reading_scalars(&self, _: PartitionName<'_>, _values: Decoders, general: Box<dyn Judge>) -> Box<dyn Judge> {
        general
    }

    /// What its records pass through before it sees them, if anything.
    fn decoder(&self) -> Option<RecordDecoder> {
        None
    }

    /// The consumer groups whose offsets can make its `delete_segment` remove records.
    fn deciding_groups(&self) -> Groups;

    /// Whether there are any such.
    fn reads_groups(&self) -> bool {
        self.deciding_groups() != Groups::NONE
    }
}
