//! Why the registry turns a request down.

use weir_base::{Cause, ErrorKind, quoted};
use weir_log::Size;
use weir_schema::{InvalidSchema, SchemaId};

/// Why the registry turns a request down.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum RegistryError {
    #[error("there is no subject {}; `weir schema list` shows them", quoted(.0))]
    UnknownSubject(String),
    #[error("subject {} has no version {version}", quoted(subject))]
    UnknownVersion { subject: String, version: i32 },
    #[error("the registry has no schema {0}; if another registry gave that id, copy it with `weir schema import`")]
    UnknownId(SchemaId),
    #[error("there is no such schema: {0}")]
    NoSuchId(&'static str),
    #[error("no version of subject {} is this schema; register it first", quoted(.0))]
    NotRegistered(String),
    #[error("subject {} is deleted already; add permanent=true to free its version numbers", quoted(.0))]
    SubjectIsDeleted(String),
    #[error("subject {} has to be deleted before it is deleted permanently", quoted(.0))]
    SubjectIsLive(String),
    #[error("version {0} is deleted already; add permanent=true to free its number")]
    VersionIsDeleted(i32),
    #[error("version {0} has to be deleted before it is deleted permanently")]
    VersionIsLive(i32),
    #[error("subject {} has no compatibility level of its own; add defaultToGlobal=true", quoted(.0))]
    NoOwnCompatibility(String),
    #[error("subject {} has no mode of its own; add defaultToGlobal=true", quoted(.0))]
    NoOwnMode(String),
    #[error("{} has no associations; its subjects are TOPIC-key and TOPIC-value", quoted(.0))]
    NoAssociations(String),

    #[error("the schema is incompatible with subject {}: {}", quoted(subject), causes.join("; "))]
    Incompatible { subject: String, causes: Vec<String> },
    #[error("the schema is invalid: {0}")]
    Invalid(#[from] InvalidSchema),
    #[error("the schema's reference {}: {cause}", quoted(name))]
    BadReference { name: String, cause: String },
    #[error("the schema refers to more than {most} others, or to more than {size} bytes of them")]
    TooManyReferences { most: usize, size: Size },
    #[error("{0}")]
    BadRequest(String),
    #[error("{} is not a version; give a number from 1, or latest", quoted(.0))]
    BadVersion(String),
    #[error("{0}")]
    BadCompatibility(String),
    #[error("{0}")]
    BadMode(String),
    #[error("{} is not a subject's name, which has 1 to {longest} bytes and no control characters", quoted(subject))]
    BadSubject { subject: String, longest: usize },
    #[error(
        "version {version} of subject {} is a reference of schema {by}; delete that one's versions first",
        quoted(subject)
    )]
    Referenced { subject: String, version: i32, by: u32 },

    #[error("subject {} is in the mode READONLY; change that under /registry/mode", quoted(.0))]
    ReadOnly(String),
    #[error("subject {} is in the mode IMPORT, so a schema has to bring its id; change that under /registry/mode", quoted(.0))]
    ImportOnly(String),
    #[error("the id {0} is another schema's, and stored records may rely on that")]
    IdTaken(SchemaId),
    #[error("version {version} of subject {} is another schema; delete it permanently first", quoted(subject))]
    VersionTaken { subject: String, version: i32 },
    #[error("the registry is full: it takes {0}")]
    Full(String),
    #[error("this broker takes its schemas from {0}; ask that registry, or remove [registry] from the file")]
    NotOwn(String),

    #[error("the schema registry at {url} cannot be used: {cause}")]
    Remote { url: String, cause: String },
    #[error("the metadata kept changing; try again")]
    Contended,
    #[error("the broker is stopping")]
    Stopping,
}

impl RegistryError {
    /// Confluent's code for it, which starts with its HTTP status.
    pub fn code(&self) -> u32 {
        match self {
            Self::UnknownSubject(_) => 40401,
            Self::UnknownVersion { .. } => 40402,
            Self::UnknownId(_) | Self::NoSuchId(_) | Self::NotRegistered(_) => 40403,
            Self::SubjectIsDeleted(_) => 40404,
            Self::SubjectIsLive(_) => 40405,
            Self::VersionIsDeleted(_) => 40406,
            Self::VersionIsLive(_) => 40407,
            Self::NoOwnCompatibility(_) => 40408,
            Self::NoOwnMode(_) => 40409,
            Self::NoAssociations(_) => 404,
            Self::Incompatible { .. } => 409,
            Self::Invalid(_) | Self::BadReference { .. } | Self::TooManyReferences { .. } | Self::BadRequest(_) => {
                42201
            }
            Self::BadVersion(_) => 42202,
            Self::BadCompatibility(_) => 42203,
            Self::BadMode(_) => 42204,
            Self::ReadOnly(_)
            | Self::ImportOnly(_)
            | Self::IdTaken(_)
            | Self::VersionTaken { .. }
            | Self::Full(_)
            | Self::NotOwn(_) => 42205,
            Self::Referenced { .. } => 42206,
            Self::BadSubject { .. } => 42208,
            Self::Remote { .. } | Self::Contended | Self::Stopping => 50301,
        }
    }
}

impl Cause for RegistryError {
    fn kind(&self) -> ErrorKind {
        match self.code() / 100 {
            404 => ErrorKind::UnknownSchema,
            503 => ErrorKind::Unreachable,
            _ => ErrorKind::InvalidSchema,
        }
    }
}

pub type Result<T, E = RegistryError> = std::result::Result<T, E>;
