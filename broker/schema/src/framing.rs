//! Where a record says which schema wrote it: in its first bytes, or in a header.

use std::fmt;
use std::str::FromStr;

use uuid::Uuid;
use weir_log::Record;

use crate::error::Malformed;

/// The byte before an id, and the byte before a GUID.
const MAGIC_ID: u8 = 0;
const MAGIC_GUID: u8 = 1;

/// A record's key or its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The key.
    Key,
    /// The value.
    Value,
}

impl Part {
    /// This part of `record`, unless it is null.
    pub fn of<'a>(self, record: &Record<'a>) -> Option<&'a [u8]> {
        if self == Self::Key { record.key } else { record.value }
    }

    /// Whether a header of this `name` says which schema this part has.
    pub fn is_framed_by(self, name: &[u8]) -> bool {
        self.headers().contains(&name)
    }

    /// Confluent's header, and Apicurio's two.
    fn headers(self) -> [&'static [u8]; 3] {
        match self {
            Self::Key => [b"__key_schema_id", b"apicurio.key.contentId", b"apicurio.key.globalId"],
            Self::Value => [b"__value_schema_id", b"apicurio.value.contentId", b"apicurio.value.globalId"],
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Key { "key" } else { "value" })
    }
}

/// What a record calls its schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SchemaId {
    /// A registry's number for it.
    Id(u32),
    /// Confluent's GUID.
    Guid(Uuid),
    /// Apicurio's global id, which it counts apart from ids.
    Global(u32),
}

impl SchemaId {
    /// What goes before a payload that was written with this schema.
    pub fn prefix(self) -> Vec<u8> {
        match self {
            Self::Id(id) => [&[MAGIC_ID][..], &id.to_be_bytes()].concat(),
            Self::Global(id) => [&[MAGIC_ID][..], &u64::from(id).to_be_bytes()].concat(),
            Self::Guid(guid) => [&[MAGIC_GUID][..], guid.as_bytes()].concat(),
        }
    }

    /// Takes one off the front of `bytes`.
    #[inline]
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        match *bytes.split_off_first()? {
            MAGIC_ID => match u32::from_be_bytes(take(bytes)?) {
                // No schema has the id 0. These are the high bytes of the eight that Apicurio 2 writes.
                0 => Some(Self::Global(u32::from_be_bytes(take(bytes)?))),
                id => Some(Self::Id(id)),
            },
            MAGIC_GUID => Some(Self::Guid(Uuid::from_bytes(take(bytes)?))),
            _ => None,
        }
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) | Self::Global(id) => id.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
        }
    }
}

impl FromStr for SchemaId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = text.parse().ok().filter(|&id| id > 0).map(Self::Id);
        id.or_else(|| text.parse().ok().map(Self::Guid)).ok_or("a schema's id is a number above 0, or a GUID")
    }
}

/// Where a Protobuf record says which of its schema's messages it is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Indexes<'a> {
    BeforePayload,
    InHeader(&'a [u8]),
    /// Apicurio's headers have no room for them.
    Optional,
}

/// A key or a value, apart from its schema's id.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// The writer's schema.
    pub id: SchemaId,
    pub(crate) indexes: Indexes<'a>,
    pub(crate) payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// A part of `record`, unless that is null. As in Java's deserializers, a header comes before a prefix.
    #[inline]
    pub fn of(record: &Record<'a>, part: Part) -> Result<Option<Self>, Malformed> {
        let Some(payload) = part.of(record) else { return Ok(None) };
        let names = part.headers();
        let Some(header) = record.headers.filter(|header| names.contains(&header.key)).last() else {
            return Self::prefixed(payload).map(Some);
        };
        let [confluent, content_id, _] = names;
        let mut bytes = header.value.unwrap_or_default();
        if header.key == confluent {
            let id = SchemaId::read(&mut bytes).ok_or(Malformed::BadHeader)?;
            return Ok(Some(Self { id, indexes: Indexes::InHeader(bytes), payload }));
        }
        let number = bytes.try_into().ok().and_then(|long| u64::from_be_bytes(long).try_into().ok());
        let number = number.ok_or(Malformed::BadHeader)?;
        let id = if header.key == content_id { SchemaId::Id(number) } else { SchemaId::Global(number) };
        Ok(Some(Self { id, indexes: Indexes::Optional, payload }))
    }

    /// Bytes that start with their schema's id.
    #[inline]
    pub fn prefixed(mut bytes: &'a [u8]) -> Result<Self, Malformed> {
        let id = SchemaId::read(&mut bytes).ok_or(Malformed::Unframed)?;
        Ok(Self { id, indexes: Indexes::BeforePayload, payload: bytes })
    }
}
