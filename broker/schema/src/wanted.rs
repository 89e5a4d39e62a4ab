//! Which fields of a record someone reads.

use std::collections::{BTreeMap, HashMap};

use crate::error::Malformed;
use crate::scalars::MAX_SCALARS;

/// The parts of a value that a policy can reach. By default, that is only whether it is null.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    all: bool,
    fields: BTreeMap<String, Wanted>,
    /// The paths of fields that a writer's schema has to have.
    required: Vec<Vec<String>>,
    /// The path of the field that is the subject.
    subject: Option<Vec<String>>,
}

/// Whether a schema has a field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Declared {
    No,
    AsBytes,
    Otherwise,
}

static ALL: Wanted = Wanted { all: true, fields: BTreeMap::new(), required: Vec::new(), subject: None };

impl Wanted {
    /// The whole value.
    pub fn all() -> &'static Self {
        &ALL
    }

    /// Adds the field at `path`: `all` of it, or only whether it is there.
    pub fn add(&mut self, path: &[String], all: bool) {
        path.iter().fold(self, |wanted, name| wanted.fields.entry(name.clone()).or_default()).all |= all;
    }

    /// Refuses records whose schema has no field at `path`. It may have been renamed, and must not pass for one that is not set.
    pub fn require(&mut self, path: Vec<String>) {
        self.required.push(path);
    }

    /// Refuses records whose schema has bytes at `path`. They may have been text before, and would now be base64.
    pub fn require_as_subject(&mut self, path: Vec<String>) {
        self.subject = Some(path);
    }

    pub(crate) fn check_required(&self, declared: impl Fn(&[String]) -> Declared) -> Result<(), Malformed> {
        if self.required.iter().any(|path| declared(path) == Declared::No) {
            return Err(Malformed::Undeclared);
        }
        if self.subject.as_ref().is_some_and(|path| declared(path) == Declared::AsBytes) {
            return Err(Malformed::SubjectIsBytes);
        }
        Ok(())
    }

    /// Whether it is the whole value.
    pub fn is_all(&self) -> bool {
        self.all
    }

    /// Where a field of the value itself is among the [`Scalars`](crate::Scalars), if it is there.
    pub fn slot_of(&self, name: &str) -> Option<usize> {
        self.fields.keys().take(MAX_SCALARS).position(|wanted| wanted == name)
    }

    /// The fields that are wanted by name.
    pub fn named_fields(&self) -> impl Iterator<Item = (&str, &Self)> {
        self.fields.iter().map(|(name, wanted)| (name.as_str(), wanted))
    }

    /// What is wanted of a field, if anything.
    pub fn field(&self, name: &str) -> Option<&Self> {
        if self.all { Some(&ALL) } else { self.fields.get(name) }
    }
}

/// What to do with one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    Skip,
    All,
    /// A [`Plan`] has a pick for each of its fields or branches, under this number.
    Parts(usize),
}

/// A [`Wanted`] by the positions of one schema's fields, so that no name is compared for a record.
#[derive(Default)]
pub struct Plan {
    parts: Vec<Vec<Pick>>,
    /// By a type's number and the address of what is wanted of it, so that a plan grows no faster than its schema.
    known: HashMap<(usize, usize), Pick>,
}

impl Plan {
    /// The pick for a type, of which `parts` plans each field or branch.
    pub fn add(&mut self, type_number: usize, wanted: &Wanted, parts: impl FnOnce(&mut Self) -> Vec<Pick>) -> Pick {
        if wanted.is_all() {
            return Pick::All;
        }
        let key = (type_number, std::ptr::from_ref(wanted).addr());
        if let Some(&pick) = self.known.get(&key) {
            return pick;
        }
        let parts = parts(self);
        let pick = Pick::Parts(self.parts.len());
        self.parts.push(parts);
        self.known.insert(key, pick);
        pick
    }

    #[inline]
    pub fn part(&self, whole: Pick, position: usize) -> Pick {
        if let Pick::Parts(number) = whole { self.parts[number][position] } else { whole }
    }
}
