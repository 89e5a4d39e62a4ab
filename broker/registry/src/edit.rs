//! Changes of the subjects.

use std::sync::Arc;

use weir_catalog::{IdRecord, Mode, SubjectRecord, SubjectSettings, VersionRecord};
use weir_schema::SchemaId;

use crate::compatibility::objections;
use crate::error::{RegistryError, Result};
use crate::subjects::{Deleted, Subjects, Submitted, Version, VersionChoice};
use crate::texts::Candidate;
use crate::{ids, texts};

const LONGEST_SUBJECT: usize = 512;
const MAX_SUBJECTS: usize = 100_000;
/// A subject is one entry of the catalog, which has to fit one request to etcd.
const MAX_VERSIONS: usize = 10_000;

/// What another registry calls a schema. It is taken as it is, without any check of compatibility.
#[derive(Clone, Copy, Debug)]
pub struct Import {
    /// Its id.
    pub id: u32,
    /// Its GUID, if it has one.
    pub guid: Option<SchemaId>,
    /// By default, the subject's next.
    pub version: Option<i32>,
}

/// A copy of the subjects, which is committed if it is changed without an error.
pub struct Edit(pub(crate) Subjects);

impl Edit {
    /// The subjects as they now are.
    pub fn subjects(&self) -> &Subjects {
        &self.0
    }

    /// Makes `schema` a version of `subject`, unless it is one.
    pub fn register(&mut self, subject: &str, schema: &Submitted) -> Result<Version> {
        let new = self.0.candidate(schema)?;
        if let Some(version) = self.0.version_with(subject, &new.digest, Deleted::Hidden) {
            return Ok(version);
        }
        self.check_is_writable(subject)?;
        if self.0.mode(Some(subject)) == Mode::Import {
            return Err(RegistryError::ImportOnly(subject.into()));
        }
        new.schema.check_is_sound()?;
        let causes = objections(&self.0, subject, &new, None)?;
        if !causes.is_empty() {
            return Err(RegistryError::Incompatible { subject: subject.into(), causes });
        }
        let known = ids::get(&self.0.schemas, ids::guid_of(&new.digest)).and_then(|known| known.id);
        let id = known.unwrap_or_else(|| ids::allocate(&self.0.schemas, &new.digest));
        self.add(subject, &new, Import { id, guid: None, version: None })
    }

    /// Adds a version under the names that another registry gave it, unless it is there.
    pub fn import(&mut self, subject: &str, schema: &Submitted, import: Import) -> Result<Version> {
        if !(1..=ids::LAST_ID).contains(&import.id) || import.version.is_some_and(|version| version < 1) {
            return Err(RegistryError::BadRequest(format!("an id and a version are from 1 to {}", ids::LAST_ID)));
        }
        self.check_is_writable(subject)?;
        let new = self.0.candidate(schema)?;
        let same = self.0.versions_of(subject, Deleted::Hidden).rfind(|version| version.id == import.id);
        self.add(subject, &new, Import { version: import.version.or(same.map(|it| it.number)), ..import })
    }

    fn add(&mut self, subject: &str, new: &Candidate, Import { id, guid, version }: Import) -> Result<Version> {
        let schemas = &mut self.0.schemas;
        texts::keep(schemas, &new.digest, &new.record)?;
        let own_guid = ids::guid_of(&new.digest);
        let shown_guid = guid.unwrap_or(own_guid);
        let identity =
            IdRecord { digest: new.digest.clone(), id: Some(id), guid: Some(shown_guid.to_string()), origin: None };
        for name in [SchemaId::Id(id), shown_guid, own_guid] {
            ids::bind(schemas, name, &identity)?;
        }
        self.edit_subject(subject, |record| {
            let next = record.versions.last_key_value().map_or(Some(1), |(last, _)| last.checked_add(1));
            let full =
                || RegistryError::Full(format!("{MAX_VERSIONS} versions of a subject, numbered up to {}", i32::MAX));
            let number = version.or(next).filter(|_| record.versions.len() < MAX_VERSIONS).ok_or_else(full)?;
            match record.versions.insert(number, VersionRecord { id, is_deleted: false }) {
                Some(old) if old.id != id => {
                    Err(RegistryError::VersionTaken { subject: subject.into(), version: number })
                }
                _ => Ok(Version { subject: subject.into(), number, id, is_deleted: false }),
            }
        })
    }

    /// Hides a subject's versions, or `permanently` frees the numbers of hidden ones. Returns those numbers.
    pub fn delete_subject(&mut self, subject: &str, permanently: bool) -> Result<Vec<i32>> {
        let mut versions = self.0.versions(subject, Deleted::Shown)?;
        match (permanently, versions.iter().all(|version| version.is_deleted)) {
            (true, false) => return Err(RegistryError::SubjectIsLive(subject.into())),
            (false, true) => return Err(RegistryError::SubjectIsDeleted(subject.into())),
            _ => versions.retain(|version| version.is_deleted == permanently),
        }
        let numbers = Vec::from_iter(versions.iter().map(|version| version.number));
        self.delete(subject, &numbers, permanently)?;
        self.set(Some(subject), |settings| *settings = SubjectSettings::default())?;
        Ok(numbers)
    }

    /// The same for one version.
    pub fn delete_version(&mut self, subject: &str, choice: VersionChoice, permanently: bool) -> Result<i32> {
        let deleted = if choice == VersionChoice::Latest && !permanently { Deleted::Hidden } else { Deleted::Shown };
        let Version { number, is_deleted, .. } = self.0.version(subject, choice, deleted)?;
        match (permanently, is_deleted) {
            (true, false) => Err(RegistryError::VersionIsLive(number)),
            (false, true) => Err(RegistryError::VersionIsDeleted(number)),
            _ => self.delete(subject, &[number], permanently).map(|()| number),
        }
    }

    /// `numbers` are in order.
    fn delete(&mut self, subject: &str, numbers: &[i32], permanently: bool) -> Result<()> {
        self.check_is_writable(subject)?;
        self.edit_subject(subject, |record| {
            for number in numbers {
                let Some(version) = record.versions.remove(number) else { continue };
                if permanently {
                    record.former_ids.insert(version.id);
                } else {
                    record.versions.insert(*number, VersionRecord { is_deleted: true, ..version });
                }
            }
            Ok(())
        })?;
        match self.0.referrers(subject).into_iter().find(|(version, _)| numbers.binary_search(version).is_ok()) {
            Some((version, by)) => Err(RegistryError::Referenced { subject: subject.into(), version, by }),
            None => Ok(()),
        }
    }

    /// Changes what is set for `subject`, or for the registry as a whole.
    pub fn set(&mut self, subject: Option<&str>, change: impl FnOnce(&mut SubjectSettings)) -> Result<()> {
        let mut settings = self.0.own_settings(subject);
        change(&mut settings);
        let Some(subject) = subject else {
            Arc::make_mut(&mut self.0.schemas.registry).settings = settings;
            return Ok(());
        };
        self.edit_subject(subject, |record| {
            record.settings = settings;
            Ok(())
        })
    }

    fn check_is_writable(&self, subject: &str) -> Result<()> {
        if self.0.mode(Some(subject)) == Mode::ReadOnly { Err(RegistryError::ReadOnly(subject.into())) } else { Ok(()) }
    }

    fn edit_subject<T>(&mut self, subject: &str, edit: impl FnOnce(&mut SubjectRecord) -> Result<T>) -> Result<T> {
        if subject.is_empty() || subject.len() > LONGEST_SUBJECT || subject.contains(char::is_control) {
            return Err(RegistryError::BadSubject { subject: subject.into(), longest: LONGEST_SUBJECT });
        }
        let subjects = &mut self.0.schemas.subjects;
        let record = Arc::make_mut(subjects.entry(subject.into()).or_default());
        let answer = edit(record)?;
        if *record == SubjectRecord::default() {
            subjects.remove(subject);
        }
        if subjects.len() > MAX_SUBJECTS && subjects.values().filter(|it| it.is_in_use()).count() > MAX_SUBJECTS {
            return Err(RegistryError::Full(format!("{MAX_SUBJECTS} subjects")));
        }
        Ok(answer)
    }
}
