//! How a policy takes keys and values: as they are stored, or decoded by their schemas.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use weir_log::Record;
use weir_schema::{Frame, Part};

/// How a policy takes a key or a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// As it is stored.
    #[default]
    Raw,
    /// As JSON, decoded with the schema that it names.
    Registry,
}

/// A policy's `key_format` and `value_format`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Formats {
    /// `key_format`
    pub key: Format,
    /// `value_format`
    pub value: Format,
}

impl Formats {
    /// Whether nothing is decoded.
    pub fn are_raw(&self) -> bool {
        *self == Self::default()
    }
}

/// A policy's error, with the remedy if the cause may be that `record` needs decoding.
pub(crate) fn with_remedy(cause: String, record: &Record<'_>) -> String {
    let is_json = || serde_json::from_slice::<IgnoredAny>(record.value.unwrap_or_default()).is_ok();
    match Frame::of(record, Part::Value) {
        Ok(Some(_)) if !is_json() => {
            format!("{cause}; the value seems to have a schema id, so give the policy value_format = \"registry\"")
        }
        _ => cause,
    }
}
