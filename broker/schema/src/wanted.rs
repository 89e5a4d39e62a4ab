//! Which fields of a record someone reads.

use std::collections::{BTreeMap, HashMap};

/// The parts of a value that a policy can reach. By default, that is only whether it is null.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    all: bool,
    fields: BTreeMap<String, Wanted>,
}

static ALL: Wanted = Wanted { all: true, fields: BTreeMap::new() };

impl Wanted {
    /// The whole value.
    pub fn all() -> &'static Self {
        &ALL
    }

    /// Adds the field at `path`: `all` of it, or only whether it is there.
    pub fn add(&mut self, path: &[String], all: bool) {
        path.iter().fold(self, |wanted, name| wanted.fields.entry(name.clone()).or_default()).all |= all;
    }

    /// Whether it is the whole value.
    pub fn is_all(&self) -> bool {
        self.all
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
