//! Write a cleaning policy for the weir log broker.
//!
//! A policy states [`Facts`] about each [`Record`]; the broker decides what to remove. Implement
//! [`Policy`], name it in [`export!`], and build a `cdylib` for `wasm32-unknown-unknown`. The same
//! code runs natively, so plain `cargo test` tests it.
//!
//! ```
//! use weir_sdk::{Config, Facts, Policy, Record, Result};
//!
//! /// Keeps the record with the highest `version` header of each key.
//! struct NewestByHeader;
//!
//! impl Policy for NewestByHeader {
//!     fn new(_: &Config) -> Result<Self> {
//!         Ok(Self)
//!     }
//!
//!     fn describe<'a>(&'a self, record: &Record<'a>) -> Result<Facts<'a>> {
//!         let version = match record.header("version") {
//!             Some(version) => version,
//!             // A null value with the default facts deletes its key.
//!             None if record.value_is_null() => return Ok(Facts::new()),
//!             None => return Err("there is no version header".into()),
//!         };
//!         Ok(Facts::new().version(str::from_utf8(version)?.parse()?))
//!     }
//! }
//!
//! weir_sdk::export!(NewestByHeader);
//!
//! # fn main() -> Result<()> {
//! let headers = [weir_sdk::Header::new("version", b"7")];
//! let record = Record::new().with_key(b"a").with_value(b"...").with_headers(&headers);
//! assert_eq!(NewestByHeader.describe(&record)?.version, Some(7));
//! # Ok(())
//! # }
//! ```

#[doc(hidden)]
pub mod abi;
mod facts;
mod log;
mod record;
mod segment;
pub mod testing;
mod units;

pub use facts::{Facts, Key};
pub use log::{Level, log};
pub use record::{Header, Parts, Record};
pub use segment::Segment;
pub use units::{Offset, Timestamp};

/// Any error. Its text reaches the operator.
pub type Error = Box<dyn std::error::Error>;

/// The result of a call to a policy.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A cleaning policy. The broker makes and drops instances as it likes.
pub trait Policy: Sized + 'static {
    /// Makes an instance from the policy's `config` table. An error stops all cleaning under it.
    fn new(config: &Config) -> Result<Self>;

    /// States a record's facts, which must depend on the record and the config alone: the broker
    /// asks once and remembers. An error or a panic leaves the record unjudged, and so kept.
    fn describe<'a>(&'a self, record: &Record<'a>) -> Result<Facts<'a>>;

    /// Whether retention passes over the oldest closed segment, under `cleanup.policy = "delete"`.
    /// On an error the segment stays. By default, Kafka's time and size rule decides.
    fn delete_segment(&self, segment: &Segment<'_>) -> Result<bool> {
        Ok(segment.past_retention)
    }

    /// The parts of a record that [`Policy::describe`] reads. Leaving one out saves copying it.
    fn reads(&self) -> Parts {
        Parts::ALL
    }
}

/// The policy's `config` table.
#[derive(Clone, Debug)]
pub struct Config(String);

impl Config {
    /// A config from its JSON text, for tests.
    pub fn from_json(json: impl Into<String>) -> Self {
        Self(json.into())
    }

    /// The table as JSON text; `{}` if the policy has none.
    pub fn json(&self) -> &str {
        &self.0
    }

    /// The table as any type that serde can read.
    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        // By way of a value, so that errors do not cite columns of text that nobody wrote.
        Ok(serde_json::from_value(serde_json::from_str(&self.0)?)?)
    }
}
