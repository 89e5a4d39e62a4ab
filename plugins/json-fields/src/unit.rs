//! Times that are given as a count since the epoch.

use serde::Deserialize;
use weir_sdk::{Result, Timestamp};
use weir_values::times::check_counted_deadline;

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub enum Unit {
    #[serde(rename = "s")]
    Seconds,
    #[default]
    #[serde(rename = "ms")]
    Milliseconds,
    #[serde(rename = "us")]
    Microseconds,
    #[serde(rename = "ns")]
    Nanoseconds,
}

impl Unit {
    /// `None` unless `number` is in plain decimals.
    pub fn deadline(self, number: &str) -> Option<Result<Timestamp>> {
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let whole: i64 = whole.parse().ok().filter(|_| fraction.bytes().all(|byte| byte.is_ascii_digit()))?;
        if whole == Timestamp::FOREVER.0 {
            return Some(Ok(Timestamp::FOREVER));
        }
        let whole = i128::from(whole);
        let (millis, name) = match self {
            Self::Seconds => (whole * 1000 + format!("{fraction:0<3.3}").parse::<i128>().ok()?, "seconds"),
            Self::Milliseconds => (whole, "milliseconds"),
            Self::Microseconds => (whole / 1000, "microseconds"),
            Self::Nanoseconds => (whole / 1_000_000, "nanoseconds"),
        };
        let remedy = r#"a source states its unit as in { field = "/at", unit = "s" }, with s, ms, us or ns"#;
        Some(match check_counted_deadline(millis) {
            Ok(()) => Ok(Timestamp(millis as i64)),
            Err(cause) => Err(format!("it was read as epoch {name}, and {cause}; {remedy}").into()),
        })
    }
}
