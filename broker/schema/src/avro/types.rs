//! An Avro schema as a list of types, which refer to each other by position.

use serde_json::Value;

pub struct AvroSchema {
    pub(super) types: Vec<Type>,
    pub root: usize,
    pub normal_form: String,
}

pub enum Type {
    Null,
    Boolean,
    Int(Option<Time>),
    Long(Option<Time>),
    Float,
    Double,
    Bytes(Option<Binary>),
    String,
    Fixed { name: Name, size: usize, logical: Option<Binary> },
    Enum { name: Name, symbols: Vec<String>, has_default: bool },
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record { name: Name, fields: Vec<Field> },
}

/// The logical types of numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Time {
    Date,
    OfDay { per_second: i64 },
    Stamp { per_second: i64 },
}

/// The logical types of bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Binary {
    Decimal {
        precision: usize,
        scale: usize,
    },
    /// Each value has its own scale.
    BigDecimal,
    Uuid,
    Duration,
}

pub struct Name {
    pub full: String,
    /// Full names too.
    pub aliases: Vec<String>,
}

pub struct Field {
    pub name: String,
    /// The name as it opens a member in JSON.
    pub label: Box<[u8]>,
    pub aliases: Vec<String>,
    pub default: Option<Value>,
    pub of_type: usize,
}

pub const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub const SECONDS_PER_DAY: i64 = 86_400;
/// The three numbers of a `duration`.
pub const DURATION_PARTS: [&str; 3] = ["months", "days", "milliseconds"];

impl Type {
    pub fn name(&self) -> Option<&Name> {
        match self {
            Self::Fixed { name, .. } | Self::Enum { name, .. } | Self::Record { name, .. } => Some(name),
            _ => None,
        }
    }

    /// What messages call it.
    pub fn title(&self) -> &str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Int(_) => "int",
            Self::Long(_) => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::Bytes(_) => "bytes",
            Self::String => "string",
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Union(_) => "union",
            Self::Fixed { name, .. } | Self::Enum { name, .. } | Self::Record { name, .. } => &name.full,
        }
    }
}
