//! The two kinds of [`Policy`](weir_cleaner::Policy). Neither knows anything of the log's files.

mod fields;
mod printable;
mod script;
pub mod stock;
mod upgrade;
mod wasm;

use std::collections::BTreeSet;
use std::time::Duration;

use sha2::{Digest, Sha256};
use weir_cleaner::{Fingerprint, OnError, PartitionName, Policy};
use weir_log::Size;

pub use fields::NamedField;
pub use printable::printable;
pub use script::{EXPRESSIONS, Script, ScriptFault};
pub use upgrade::UpgradeCheck;
pub use wasm::{Code, CompileLimits, Plugin, Sandbox};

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
}

/// A set of consumer groups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Groups {
    /// These, which may be none.
    Named(BTreeSet<String>),
    /// It cannot be known which.
    Any,
}

impl Groups {
    const NONE: Self = Self::Named(BTreeSet::new());

    /// Whether `group` is among them, or may be.
    pub fn may_include(&self, group: &str) -> bool {
        match self {
            Self::Named(groups) => groups.contains(group),
            Self::Any => true,
        }
    }
}

/// What a policy may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// A plugin's memory, or the bytes that a script may handle for one record.
    pub memory: Size,
    /// The time for one call.
    pub timeout: Duration,
}

impl Limits {
    /// Part of a policy's identity. Where unjudged records are not held, less memory can remove more.
    fn on_failure(self, on_error: OnError) -> Vec<u8> {
        if on_error == OnError::Hold { Vec::new() } else { self.memory.0.to_le_bytes().into() }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: Size::mib(64), timeout: Duration::from_secs(1) }
    }
}

fn hash(parts: &[&[u8]]) -> Fingerprint {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    let digest = hasher.finalize();
    Fingerprint(std::array::from_fn(|at| digest[at]))
}
