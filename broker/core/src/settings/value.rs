//! Reads a setting's value from text, with or without a unit.

use std::fmt;
use std::time::Duration;

use weir_log::Size;

use crate::name::{self, quoted};

/// What Kafka's settings use for "no limit", besides the largest number.
pub(super) const UNLIMITED: i64 = -1;

/// A checked value. It displays as Kafka would have it: bytes and milliseconds, without units.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A count, bytes or milliseconds.
    Number(i64),
    /// From 0 to 1.
    Ratio(f64),
    /// A choice or a name.
    Text(String),
}

/// What a setting takes. Where `min` is [`UNLIMITED`], that value means so.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Count {
        min: i64,
        max: i64,
    },
    Bytes {
        min: i64,
        max: i64,
    },
    /// A bare number counts `unit`s. The value is in milliseconds either way.
    Time {
        min: i64,
        unit: Duration,
    },
    Ratio,
    Choice(&'static [&'static str]),
    CleanupPolicy,
    PolicyName,
}

impl Kind {
    pub const fn millis(min: i64) -> Self {
        Self::Time { min, unit: Duration::from_millis(1) }
    }

    pub fn parse(self, setting: &str, text: &str) -> Result<Value, String> {
        let value = self.read(text.trim());
        value.ok_or_else(|| format!("{setting} is {}, and must be {self}", quoted(text)))
    }

    fn read(self, text: &str) -> Option<Value> {
        let bare = text.parse::<i64>().ok();
        let within =
            |number: Option<i64>, min: i64, max: i64| number.filter(|it| (min..=max).contains(it)).map(Value::Number);
        let has_unit = text.ends_with(char::is_alphabetic);
        match self {
            Self::Count { min, max } => within(bare, min, max),
            Self::Bytes { min, max } if has_unit => {
                within(text.parse::<bytesize::ByteSize>().ok()?.0.try_into().ok(), min, max)
            }
            Self::Bytes { min, max } => within(bare, min, max),
            Self::Time { min, .. } if has_unit => {
                let time = humantime::parse_duration(text).ok().filter(|time| time.subsec_nanos() % 1_000_000 == 0)?;
                within(time.as_millis().try_into().ok(), min, i64::MAX)
            }
            Self::Time { min, unit } => within(
                bare.map(|count| if count < 0 { count } else { count.saturating_mul(unit.as_millis() as i64) }),
                min,
                i64::MAX,
            ),
            Self::Ratio => text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).map(Value::Ratio),
            Self::Choice(choices) => choices
                .iter()
                .find(|choice| choice.eq_ignore_ascii_case(text))
                .map(|&choice| Value::Text(choice.into())),
            Self::CleanupPolicy => {
                let mut parts: Vec<&str> = text.split(',').map(str::trim).collect();
                parts.sort_unstable();
                parts.dedup();
                parts.iter().all(|part| ["compact", "delete"].contains(part)).then(|| Value::Text(parts.join(",")))
            }
            Self::PolicyName => {
                (text.is_empty() || name::check("policy", text).is_ok()).then(|| Value::Text(text.into()))
            }
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |min: i64, max: i64, unit: &str| match (min, max) {
            (UNLIMITED, _) => ", or -1 for no limit".into(),
            (_, i64::MAX) => format!(", at least {min}{unit}"),
            _ => format!(", from {min} to {max}{unit}"),
        };
        match *self {
            Self::Count { min, max } => write!(f, "a whole number{}", range(min, max, "")),
            Self::Bytes { min, max } => write!(f, "a size such as 65536 or \"64KiB\"{}", range(min, max, " bytes")),
            Self::Time { min, .. } => {
                write!(f, "a whole number or a time such as \"30s\" or \"7d\"{}", range(min, i64::MAX, " ms"))
            }
            Self::Ratio => f.write_str("a number from 0 to 1"),
            Self::Choice(choices) => write!(f, "one of {}", choices.join(", ")),
            Self::CleanupPolicy => f.write_str("\"delete\", \"compact\" or \"compact,delete\""),
            Self::PolicyName => f.write_str("the name of a policy"),
        }
    }
}

impl Value {
    pub(super) fn number(&self) -> u64 {
        self.limit().unwrap_or(u64::MAX)
    }

    /// `None` for no limit.
    pub(super) fn limit(&self) -> Option<u64> {
        match *self {
            Self::Number(number) if number != i64::MAX => number.try_into().ok(),
            _ => None,
        }
    }

    pub(super) fn size(&self) -> Size {
        Size(self.number())
    }

    pub(super) fn time(&self) -> Duration {
        Duration::from_millis(self.number())
    }

    pub(super) fn time_limit(&self) -> Option<Duration> {
        self.limit().map(Duration::from_millis)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Ratio(ratio) => ratio.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}
