//! The consumer groups that a policy goes by.

use std::collections::BTreeSet;

/// A set of consumer groups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Groups {
    /// These, which may be none.
    Named(BTreeSet<String>),
    /// It cannot be known which.
    Any,
}

impl Groups {
    pub(crate) const NONE: Self = Self::Named(BTreeSet::new());

    /// Whether `group` is among them, or may be.
    pub fn may_include(&self, group: &str) -> bool {
        match self {
            Self::Named(groups) => groups.contains(group),
            Self::Any => true,
        }
    }
}
