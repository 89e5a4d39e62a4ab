//! What can be wrong with a schema, a pair of schemas, or a record.

use std::fmt;

/// Why a schema cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSchema(String);

impl InvalidSchema {
    pub(crate) fn long_name() -> Self {
        Self(format!("a type's full name has more than {} bytes", crate::LONGEST_NAME))
    }

    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

/// Why a record cannot be decoded. It quotes nothing of the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Malformed {
    #[error("it has no schema id, neither in its first bytes nor in a header")]
    Unframed,
    #[error("its header with the schema id is malformed")]
    BadHeader,
    #[error("it is cut short, or has a malformed number")]
    CutShort,
    #[error("it has bytes left over")]
    BytesLeftOver,
    #[error("it has {0}, which the schema does not allow")]
    Disallowed(&'static str),
    #[error("it has a string that is not UTF-8")]
    NotUtf8,
    #[error(
        "the schema lacks the field that the policy takes `subject`, `keep_until` or `keep_versions` from; \
         a script can read it under another name, or as optional"
    )]
    Undeclared,
    #[error(
        "the schema has the policy's `subject` as bytes, which an erasure of the same text would miss; a script reads them as they are"
    )]
    SubjectIsBytes,
    #[error("it is not JSON")]
    NotJson,
    #[error("it does not name one of the schema's messages")]
    UnknownMessage,
    #[error("its message indexes mean different messages to Java and to Python; declare nested messages before maps")]
    AmbiguousMessage,
    #[error("it is nested more than {} deep", crate::json::MAX_DEPTH)]
    TooDeep,
    #[error("it has a decimal of more than {} digits", crate::json::MAX_DIGITS)]
    LongDecimal,
    #[error("it has far more values than bytes")]
    TooManyValues,
    #[error("it is too large once decoded; raise the policy's `memory`")]
    TooLarge,
}

impl From<weir_log::batch::Flaw> for Malformed {
    fn from(_: weir_log::batch::Flaw) -> Self {
        Self::CutShort
    }
}

/// The names that lead to a place in a record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Place(String);

impl Place {
    fn within(self, name: impl fmt::Display) -> Self {
        Self(format!("/{name}{}", self.0))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { Ok(()) } else { write!(f, "at {}: ", self.0) }
    }
}

/// Why JSON cannot be encoded with a schema.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}{cause}")]
pub struct Unencodable {
    place: Place,
    cause: String,
}

impl Unencodable {
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self { place: Place::default(), cause: cause.to_string() }
    }

    pub(crate) fn within(self, name: impl fmt::Display) -> Self {
        Self { place: self.place.within(name), ..self }
    }
}

/// Why a reader's schema may not read what a writer's has written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}{}{cause}", if *is_undecided { "weir cannot decide this: " } else { "" })]
pub struct Incompatible {
    place: Place,
    cause: String,
    is_undecided: bool,
}

impl Incompatible {
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self { place: Place::default(), cause: cause.to_string(), is_undecided: false }
    }

    pub(crate) fn undecided(cause: impl fmt::Display) -> Self {
        Self::new(cause).in_doubt()
    }

    pub(crate) fn in_doubt(self) -> Self {
        Self { is_undecided: true, ..self }
    }

    pub(crate) fn within(self, name: impl fmt::Display) -> Self {
        Self { place: self.place.within(name), ..self }
    }
}
