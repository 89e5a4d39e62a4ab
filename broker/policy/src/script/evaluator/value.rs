//! What an expression comes to. A value borrows from the record, the script or the arena, and so costs nothing to copy.

use bumpalo::Bump;
use chrono::{DateTime, TimeDelta, Utc};

use crate::Format;
use crate::script::meter::VALUE_COST;

/// The most that the interpreter's meter can count for one byte of JSON, as in `[0,0,0]`.
pub const COST_OF_A_JSON_BYTE: usize = 32;

#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Double(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    Time(DateTime<Utc>),
    Span(TimeDelta),
    List(&'a [Value<'a>]),
    /// Of entries with one name, the last counts.
    Map(&'a [Entry<'a>]),
    /// An object or an array that is known to be valid, and has not been taken apart.
    Json(&'a str, Format),
    Optional(Option<&'a Value<'a>>),
}

pub type Entry<'a> = (&'a str, Value<'a>);

/// Why there is no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The interpreter would have an error here, which `||`, `&&` or a null value may yet excuse.
    Fails,
    /// Only the interpreter can tell.
    Unsure,
}

/// A reference fits a register, where a value would be copied through memory at each step.
pub type Outcome<'a> = Result<&'a Value<'a>, Stop>;

impl<'a> Value<'a> {
    #[inline(always)]
    pub fn optional(inner: Option<&'a Self>, arena: &'a Bump) -> &'a Self {
        if inner.is_some() { arena.alloc(Self::Optional(inner)) } else { &Self::Optional(None) }
    }

    #[inline(always)]
    pub fn flag(flag: bool) -> &'a Self {
        if flag { &Self::Bool(true) } else { &Self::Bool(false) }
    }

    #[inline]
    pub fn is_object(&self) -> bool {
        matches!(self, Self::Json(json, _) if json.starts_with('{')) || matches!(self, Self::Map(_))
    }

    /// What is inside any optionals. An empty one counts as null.
    #[inline]
    pub fn unwrapped(&self) -> &Self {
        let mut value = self;
        while let Self::Optional(inner) = value {
            value = inner.unwrap_or(&Self::Null);
        }
        value
    }

    /// No less than the interpreter's meter counts for it.
    #[inline]
    pub fn cost(&self) -> usize {
        let contents = match self {
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Json(json, _) => json.len() * COST_OF_A_JSON_BYTE,
            Self::List(_) | Self::Map(_) | Self::Optional(_) => self.cost_of_parts(),
            _ => 0,
        };
        VALUE_COST + contents
    }

    fn cost_of_parts(&self) -> usize {
        match self {
            Self::List(items) => items.iter().map(Self::cost).sum(),
            Self::Map(entries) => entries.iter().map(|(name, item)| Self::Text(name).cost() + item.cost()).sum(),
            Self::Optional(Some(inner)) => inner.cost(),
            _ => 0,
        }
    }
}

pub fn find<'a>(entries: &'a [Entry<'a>], wanted: &str) -> Option<&'a Value<'a>> {
    entries.iter().rfind(|(name, _)| *name == wanted).map(|(_, value)| value)
}

/// The entries that count, in the order of their names.
pub fn sorted<'a>(entries: &[Entry<'a>]) -> Vec<Entry<'a>> {
    let mut sorted = Vec::from_iter(entries.iter().rev().copied());
    sorted.sort_by_key(|&(name, _)| name);
    sorted.dedup_by_key(|&mut (name, _)| name);
    sorted
}
