//! The subjects as of one commit. What parses a schema may take a while.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::sync::Arc;

use weir_catalog::{Compatibility, IdRecord, Mode, Reference, SchemaRecord, Schemas, SubjectSettings, VersionRecord};
use weir_schema::{Schema, SchemaId, SchemaType};

use crate::error::{RegistryError, Result};
use crate::ids;
use crate::texts::{self, Candidate, MAX_REFERENCES, ParsedCache};

/// With [`MAX_REFERENCES`], this keeps a schema's entry within what etcd takes.
const LONGEST_REFERENCE_NAME: usize = 1024;

/// A schema as a client gives it.
#[derive(Clone, Debug)]
pub struct Submitted {
    /// Its language.
    pub schema_type: SchemaType,
    /// Its text.
    pub text: String,
    /// The schemas that it uses.
    pub references: Vec<Reference>,
}

/// Whether deleted versions count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deleted {
    /// They do not.
    Hidden,
    /// They do.
    Shown,
}

/// A version, as a request names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VersionChoice {
    /// The highest.
    Latest,
    /// This one.
    Number(i32),
}

impl FromStr for VersionChoice {
    type Err = RegistryError;

    fn from_str(text: &str) -> Result<Self> {
        match (text, text.parse()) {
            ("latest" | "-1", _) => Ok(Self::Latest),
            (_, Ok(number @ 1..)) => Ok(Self::Number(number)),
            _ => Err(RegistryError::BadVersion(text.into())),
        }
    }
}

/// One version of a subject.
#[derive(Clone, Debug)]
pub struct Version {
    /// Its subject.
    pub subject: String,
    /// Its number there.
    pub number: i32,
    /// Its schema's id.
    pub id: u32,
    /// Whether it is deleted.
    pub is_deleted: bool,
}

/// The subjects as of one commit.
pub struct Subjects {
    pub(crate) schemas: Schemas,
    pub(crate) cache: Arc<ParsedCache>,
}

impl Subjects {
    /// The names of those that have a version, in order.
    pub fn names(&self, deleted: Deleted) -> impl Iterator<Item = &str> {
        self.schemas
            .subjects
            .keys()
            .map(String::as_str)
            .filter(move |name| self.versions_of(name, deleted).next().is_some())
    }

    /// A subject's versions, oldest first. There is at least one.
    pub fn versions(&self, subject: &str, deleted: Deleted) -> Result<Vec<Version>> {
        let versions = Vec::from_iter(self.versions_of(subject, deleted));
        if versions.is_empty() { Err(RegistryError::UnknownSubject(subject.into())) } else { Ok(versions) }
    }

    pub(crate) fn versions_of<'a>(
        &'a self,
        subject: &'a str,
        deleted: Deleted,
    ) -> impl DoubleEndedIterator<Item = Version> {
        let all = self.schemas.subjects.get(subject).into_iter().flat_map(|record| &record.versions);
        all.filter(move |(_, version)| deleted == Deleted::Shown || !version.is_deleted).map(
            |(&number, &VersionRecord { id, is_deleted })| Version { subject: subject.into(), number, id, is_deleted },
        )
    }

    /// One version.
    pub fn version(&self, subject: &str, choice: VersionChoice, deleted: Deleted) -> Result<Version> {
        let mut newest_first = self.versions_of(subject, deleted).rev().peekable();
        let latest = newest_first.peek().cloned().ok_or_else(|| RegistryError::UnknownSubject(subject.into()))?;
        let VersionChoice::Number(version) = choice else { return Ok(latest) };
        let found = newest_first.find(|it| it.number == version);
        found.ok_or_else(|| RegistryError::UnknownVersion { subject: subject.into(), version })
    }

    /// What an id or a GUID stands for.
    pub fn identify(&self, id: SchemaId) -> Result<&IdRecord> {
        ids::get(&self.schemas, id).ok_or(RegistryError::UnknownId(id))
    }

    /// The same for a version's id.
    pub fn identity_of(&self, version: &Version) -> &IdRecord {
        self.identify(SchemaId::Id(version.id)).expect("an id is never removed")
    }

    /// A schema as it is stored.
    pub fn record(&self, identity: &IdRecord) -> &SchemaRecord {
        &self.schemas.texts[&identity.digest]
    }

    /// A schema, parsed.
    pub fn parsed(&self, identity: &IdRecord) -> Result<Arc<Schema>> {
        self.cache.get(&identity.digest, &self.schemas)
    }

    /// A schema's text. For Protobuf that is a `.proto` file, or if it is to be `serialized` a descriptor in base64.
    pub fn text(&self, identity: &IdRecord, serialized: bool) -> Result<String> {
        let SchemaRecord { schema_type, text, .. } = self.record(identity);
        if *schema_type != SchemaType::Protobuf || Schema::is_serialized(text) == serialized {
            return Ok(text.clone());
        }
        let schema = self.parsed(identity)?;
        Ok(schema.serialized().filter(|_| serialized).unwrap_or_else(|| schema.normal_form().into()))
    }

    /// The versions of all subjects that have this `id`.
    pub fn uses_of(&self, id: Option<u32>, deleted: Deleted) -> impl Iterator<Item = Version> {
        let subjects = self.schemas.subjects.iter();
        let having = subjects.filter(move |(_, record)| record.versions.values().any(|it| Some(it.id) == id));
        having.flat_map(move |(name, _)| self.versions_of(name, deleted)).filter(move |it| Some(it.id) == id)
    }

    /// The subjects that have deleted a version with this `id` for good.
    pub fn former_subjects_of(&self, id: Option<u32>) -> impl Iterator<Item = &str> {
        let subjects = self.schemas.subjects.iter();
        subjects
            .filter(move |(_, record)| id.is_some_and(|id| record.former_ids.contains(&id)))
            .map(|(name, _)| name.as_str())
    }

    /// Each reference to `subject` from a live version: the version that is referred to, and the referring schema's id.
    pub fn referrers(&self, subject: &str) -> BTreeSet<(i32, u32)> {
        let mut referrers = BTreeSet::new();
        for version in self.schemas.subjects.keys().flat_map(|name| self.versions_of(name, Deleted::Hidden)) {
            let references = self.record(self.identity_of(&version)).references.iter();
            referrers
                .extend(references.filter(|(it, _)| it.subject == subject).map(|(it, _)| (it.version, version.id)));
        }
        referrers
    }

    /// What is set for `subject` itself, or for the registry as a whole.
    pub fn own_settings(&self, subject: Option<&str>) -> SubjectSettings {
        match subject {
            Some(subject) => self.schemas.subjects.get(subject).map(|record| record.settings).unwrap_or_default(),
            None => self.schemas.registry.settings,
        }
    }

    /// The level that holds for it.
    pub fn compatibility(&self, subject: Option<&str>) -> Compatibility {
        self.own_settings(subject).compatibility.or(self.own_settings(None).compatibility).unwrap_or_default()
    }

    /// The mode that holds for it.
    pub fn mode(&self, subject: Option<&str>) -> Mode {
        self.own_settings(subject).mode.or(self.own_settings(None).mode).unwrap_or_default()
    }

    /// The newest version of `subject` that is this schema.
    pub fn look_up(&self, subject: &str, schema: &Submitted, deleted: Deleted) -> Result<Version> {
        self.version(subject, VersionChoice::Latest, deleted)?;
        let found = self.version_with(subject, &self.candidate(schema)?.digest, deleted);
        found.ok_or_else(|| RegistryError::NotRegistered(subject.into()))
    }

    /// The same by its text alone, whatever its type and references are.
    pub fn look_up_text(&self, subject: &str, text: &str) -> Result<Version> {
        let mut tried = Vec::new();
        for version in self.versions(subject, Deleted::Hidden)?.iter().rev() {
            let SchemaRecord { schema_type, references, .. } = self.record(self.identity_of(version));
            if tried.contains(&(schema_type, references)) {
                continue;
            }
            tried.push((schema_type, references));
            let record = SchemaRecord { schema_type: *schema_type, text: text.into(), references: references.clone() };
            if let Ok(candidate) = Candidate::parse(record, &self.schemas)
                && let Some(found) = self.version_with(subject, &candidate.digest, Deleted::Hidden)
            {
                return Ok(found);
            }
        }
        Err(RegistryError::NotRegistered(subject.into()))
    }

    pub(crate) fn version_with(&self, subject: &str, digest: &str, deleted: Deleted) -> Option<Version> {
        self.versions_of(subject, deleted).rfind(|version| self.identity_of(version).digest == digest)
    }

    pub(crate) fn candidate(&self, Submitted { schema_type, text, references }: &Submitted) -> Result<Candidate> {
        if references.len() > MAX_REFERENCES {
            return Err(texts::too_many_references());
        }
        let references = references.iter().map(|reference| self.follow(reference)).collect::<Result<_>>()?;
        Candidate::parse(SchemaRecord { schema_type: *schema_type, text: text.clone(), references }, &self.schemas)
    }

    fn follow(&self, reference: &Reference) -> Result<(Reference, String)> {
        let bad = |cause: String| RegistryError::BadReference { name: reference.name.clone(), cause };
        if reference.name.len() > LONGEST_REFERENCE_NAME || reference.name.contains(char::is_control) {
            return Err(bad(format!("its name has a control character, or more than {LONGEST_REFERENCE_NAME} bytes")));
        }
        let choice = reference.version.to_string().parse();
        let version = choice.and_then(|choice| self.version(&reference.subject, choice, Deleted::Hidden));
        let version = version.map_err(|error| bad(error.to_string()))?;
        Ok((Reference { version: version.number, ..reference.clone() }, self.identity_of(&version).digest.clone()))
    }
}
