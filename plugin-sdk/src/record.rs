//! What a policy is shown.

use std::ops::BitOr;

use crate::{Offset, Timestamp};

/// A set of a record's parts, joined with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parts(pub(crate) u32);

impl Parts {
    /// Only the offset, the timestamp, and whether the value is null.
    pub const NONE: Self = Self(0);
    /// The key.
    pub const KEY: Self = Self(1);
    /// The value.
    pub const VALUE: Self = Self(2);
    /// The headers.
    pub const HEADERS: Self = Self(4);
    /// Every part.
    pub const ALL: Self = Self(7);
}

impl BitOr for Parts {
    type Output = Self;

    fn bitor(self, more: Self) -> Self {
        Self(self.0 | more.0)
    }
}

/// A record's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    /// Its name, which producers send as UTF-8.
    pub name: &'a [u8],
    /// Its value, unless null.
    pub value: Option<&'a [u8]>,
}

impl<'a> Header<'a> {
    /// A header with a value.
    pub fn new(name: &'a str, value: &'a [u8]) -> Self {
        Self { name: name.as_bytes(), value: Some(value) }
    }
}

/// One record. Tests build it with [`Record::new`] and the `with_` methods.
///
/// Reading a part that [`Policy::reads`](crate::Policy::reads) left out panics, which keeps the
/// record. Were it to read as empty, every key would be the same key.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub(crate) topic: &'a str,
    pub(crate) partition: u32,
    pub(crate) offset: Offset,
    pub(crate) timestamp: Timestamp,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: &'a [Header<'a>],
    pub(crate) parts: Parts,
}

impl Default for Record<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Record<'a> {
    /// The topic's name.
    pub fn topic(&self) -> &'a str {
        self.topic
    }

    /// The partition's number.
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// The record's place in its partition.
    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// The producer's time, or the broker's if the topic says so.
    pub fn timestamp(&self) -> Timestamp {
        self.timestamp
    }

    /// The key, unless null.
    pub fn key(&self) -> Option<&'a [u8]> {
        self.require(Parts::KEY, "KEY");
        self.key
    }

    /// The value, unless null.
    pub fn value(&self) -> Option<&'a [u8]> {
        self.require(Parts::VALUE, "VALUE");
        self.value
    }

    /// Whether the value is null, which can be asked without reading it.
    pub fn value_is_null(&self) -> bool {
        self.value.is_none()
    }

    /// The headers, in the order sent.
    pub fn headers(&self) -> &'a [Header<'a>] {
        self.require(Parts::HEADERS, "HEADERS");
        self.headers
    }

    /// The value of the last header called `name`, unless there is none or it is null.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers().iter().rfind(|header| header.name == name.as_bytes())?.value
    }

    #[inline]
    fn require(&self, part: Parts, name: &str) {
        assert!(self.parts.0 & part.0 != 0, "add Parts::{name} to Policy::reads");
    }

    /// A record with a null key and value, at offset and time zero.
    pub fn new() -> Self {
        let (offset, timestamp) = Default::default();
        Self { topic: "", partition: 0, offset, timestamp, key: None, value: None, headers: &[], parts: Parts::ALL }
    }

    /// The same record in another topic and partition.
    pub fn with_partition(self, topic: &'a str, partition: u32) -> Self {
        Self { topic, partition, ..self }
    }

    /// The same record at another offset.
    pub fn with_offset(self, offset: Offset) -> Self {
        Self { offset, ..self }
    }

    /// The same record at another time.
    pub fn with_timestamp(self, timestamp: Timestamp) -> Self {
        Self { timestamp, ..self }
    }

    /// The same record with a key.
    pub fn with_key(self, key: &'a [u8]) -> Self {
        Self { key: Some(key), ..self }
    }

    /// The same record with a value.
    pub fn with_value(self, value: &'a [u8]) -> Self {
        Self { value: Some(value), ..self }
    }

    /// The same record with headers.
    pub fn with_headers(self, headers: &'a [Header<'a>]) -> Self {
        Self { headers, ..self }
    }

    /// The record as the broker would show it to a policy that reads only `parts`.
    pub fn with_only(self, parts: Parts) -> Self {
        Self { parts, ..self }
    }
}
