//! The schema registry as it is stored.
//!
//! A schema's text and its ids are never removed, since a record anywhere may need them. Only subjects lose versions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use weir_log::Size;
use weir_schema::SchemaType;

/// All that the registry has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schemas {
    /// By digest.
    pub texts: OrdMap<String, Arc<SchemaRecord>>,
    /// By id or GUID, as text.
    pub ids: OrdMap<String, IdRecord>,
    /// By name.
    pub subjects: OrdMap<String, Arc<SubjectRecord>>,
    /// What is not about any one of those.
    pub registry: Arc<RegistryRecord>,
}

/// A schema.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaRecord {
    /// Its language.
    pub schema_type: SchemaType,
    /// As it was first given.
    pub text: String,
    /// Each with the digest of the schema that it meant at the time.
    pub references: Vec<(Reference, String)>,
}

/// A schema's use of another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reference {
    /// What the text calls it: a type, a file or a URL.
    pub name: String,
    /// Its subject.
    pub subject: String,
    /// Its version there. In a request, -1 is the latest.
    pub version: i32,
}

/// What an id or a GUID stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdRecord {
    /// The schema.
    pub digest: String,
    /// Its id, if that is known.
    pub id: Option<u32>,
    /// Its GUID, likewise.
    pub guid: Option<String>,
    /// The URL of the registry that it was fetched from, unless it was registered here.
    pub origin: Option<String>,
}

/// A subject. It may have settings before it has versions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubjectRecord {
    /// By number.
    pub versions: BTreeMap<i32, VersionRecord>,
    /// The ids of versions that were deleted for good. Records may still have them, so the subject's readers need their schemas.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub former_ids: BTreeSet<u32>,
    /// Those that differ from the registry's.
    pub settings: SubjectSettings,
}

impl SubjectRecord {
    /// Whether it has any version or setting, and not just former ids.
    pub fn is_in_use(&self) -> bool {
        !self.versions.is_empty() || self.settings != SubjectSettings::default()
    }
}

/// One version of a subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VersionRecord {
    /// Its schema.
    pub id: u32,
    /// It is hidden, and its number is still taken.
    pub is_deleted: bool,
}

/// What is set for one subject, or for all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubjectSettings {
    /// What a new version is checked for.
    pub compatibility: Option<Compatibility>,
    /// Which changes are taken.
    pub mode: Option<Mode>,
}

/// Who has to be able to read whose records, by Confluent's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Compatibility {
    /// Nobody.
    None,
    /// The new version reads the latest one's records.
    #[default]
    Backward,
    /// It reads those of all versions.
    BackwardTransitive,
    /// The latest version reads the new one's records.
    Forward,
    /// All versions do.
    ForwardTransitive,
    /// Backward and forward.
    Full,
    /// Both, for all versions.
    FullTransitive,
}

/// Which changes a subject takes, by Confluent's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Mode {
    /// All.
    #[default]
    ReadWrite,
    /// None.
    ReadOnly,
    /// New versions only if they bring their ids.
    Import,
}

/// The registry as a whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegistryRecord {
    /// For subjects that have none of their own.
    pub settings: SubjectSettings,

    /// That of all schemas' texts.
    pub size: Size,
    /// The ids and GUIDs that records have been left unjudged for.
    pub missing: BTreeSet<String>,
    /// There were more of those than are listed.
    pub has_more_missing: bool,
    /// Counts the times that one of them has turned up. Facts that were found under an earlier count no longer hold.
    pub generation: u64,
}
