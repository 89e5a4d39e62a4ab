//! What a source yields for one record, and how that reads as each kind of fact.

use std::borrow::Cow;

use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use weir_sdk::{Result, Timestamp};
use weir_values::canonical::{bare, canonical, unquote};
use weir_values::times::{check_written_deadline, with_full_zone};

use crate::unit::Unit;

#[derive(Clone, Copy, Debug)]
pub enum Found<'a> {
    Missing,
    Null,
    /// Valid JSON text.
    Json(&'a str),
    /// A header's value or the record's key, which reads like a JSON string.
    Bytes(&'a [u8]),
    Number(i64),
    /// The record's own timestamp, whose unit is known.
    Timestamp(Timestamp),
}

pub enum Version {
    Number(i64),
    /// In nanoseconds since the epoch.
    Time(i64),
}

impl<'a> Found<'a> {
    pub fn from_json(json: &'a str) -> Self {
        if json == "null" { Self::Null } else { Self::Json(json) }
    }

    /// A string's bare text, and anything else as canonical JSON. So 42 and "42" are one.
    pub fn text(self) -> Result<Cow<'a, [u8]>> {
        match self {
            Self::Bytes(bytes) => Ok(bytes.into()),
            Self::Json(json) => bare(json),
            _ => Ok(self.json()?.into_owned().into_bytes().into()),
        }
    }

    fn string(self) -> Result<Cow<'a, str>> {
        match self {
            Self::Json(json) if json.starts_with('"') => unquote(json),
            Self::Bytes(bytes) => Ok(str::from_utf8(bytes)?.into()),
            _ => self.json(),
        }
    }

    pub fn json(self) -> Result<Cow<'a, str>> {
        match self {
            Self::Missing | Self::Null => Ok("null".into()),
            Self::Json(json) => canonical(json),
            Self::Bytes(_) => Ok(serde_json::to_string(&self.string()?)?.into()),
            Self::Number(number) | Self::Timestamp(Timestamp(number)) => Ok(number.to_string().into()),
        }
    }

    pub fn integer(self) -> Result<i64> {
        match self {
            Self::Number(number) | Self::Timestamp(Timestamp(number)) => Ok(number),
            _ => self.string()?.parse().map_err(|_| "it is not a whole number that fits 64 bits".into()),
        }
    }

    pub fn flag(self) -> Result<bool> {
        self.string()?.parse().map_err(|_| "it is neither true nor false; to compare it, use `equals`".into())
    }

    pub fn version(self) -> Result<Version> {
        if let Ok(number) = self.integer() {
            return Ok(Version::Number(number));
        }
        let nanoseconds = i64::try_from(self.nanoseconds()?).map_err(|_| "it is not between 1678 and 2262")?;
        Ok(Version::Time(nanoseconds))
    }

    /// A count of `unit` since the epoch, a date and time, or "forever".
    pub fn deadline(self, unit: Unit) -> Result<Timestamp> {
        if let Self::Timestamp(time) = self {
            return Ok(time);
        }
        let text = self.string()?;
        if text == "forever" {
            return Ok(Timestamp::FOREVER);
        }
        if let Some(counted) = unit.deadline(&text) {
            return counted;
        }
        let millis = self.nanoseconds()?.div_euclid(1_000_000);
        check_written_deadline(millis)?;
        Ok(Timestamp(millis.try_into()?))
    }

    fn nanoseconds(self) -> Result<i128> {
        let time = OffsetDateTime::parse(&with_full_zone(&self.string()?), &Rfc3339);
        Ok(time
            .map_err(|_| "it is neither a whole number that fits 64 bits nor an RFC 3339 time")?
            .unix_timestamp_nanos())
    }
}
