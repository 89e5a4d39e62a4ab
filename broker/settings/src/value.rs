//! Reads a setting's value from text, with or without a unit.

use std::fmt;
use std::time::Duration;

use weir_base::name::{self, quoted};
use weir_log::Size;

/// What Kafka's settings use for "no limit", besides the largest number.
pub(super) const UNLIMITED: i64 = -1;

/// A checked value. It displays as Kafka would have it: bytes and milliseconds, without units.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    /// A count, bytes or milliseconds.
    Number(i64),
    /// From 0 to 1, and the way it was written.
    Ratio(f64, String),
    /// A choice, a name or a list.
    Text(String),
}

/// What a setting takes. Where `min` is [`UNLIMITED`], that value means no limit.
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
    /// True or false.
    Switch,
    Choice(&'static [&'static str]),
    /// From 1 to 9, or -1 for gzip's default.
    GzipLevel,
    CleanupPolicy,
    /// The reasons for which markers are written.
    Markers,
    /// `PARTITION:BROKER` pairs, or `*`.
    Replicas,
    PolicyName,
}

/// A setting's type. The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are Kafka's")]
pub enum ConfigType {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Class = 8,
    Password = 9,
}

impl Kind {
    pub const fn millis(min: i64) -> Self {
        Self::Time { min, unit: Duration::from_millis(1) }
    }

    pub fn parse(self, setting: &str, text: &str) -> Result<Value, String> {
        let value = self.read(text.trim());
        value.ok_or_else(|| format!("{setting} is {}, and must be {self}", quoted(text)))
    }

    /// The type that Kafka gives such a setting.
    pub fn config_type(self) -> ConfigType {
        match self {
            Self::Count { max, .. } | Self::Bytes { max, .. } if max <= i32::MAX.into() => ConfigType::Int,
            Self::Count { .. } | Self::Bytes { .. } | Self::Time { .. } => ConfigType::Long,
            Self::GzipLevel => ConfigType::Int,
            Self::Ratio => ConfigType::Double,
            Self::Switch => ConfigType::Boolean,
            Self::Choice(_) | Self::PolicyName => ConfigType::String,
            Self::CleanupPolicy | Self::Markers | Self::Replicas => ConfigType::List,
        }
    }

    /// `value` in the unit that the setting's name states. A part of an hour counts as a whole one.
    pub fn show(self, value: &Value) -> String {
        match (self, value) {
            (Self::Time { unit, .. }, &Value::Number(millis @ 0..)) => {
                u128::from(millis.unsigned_abs()).div_ceil(unit.as_millis()).to_string()
            }
            _ => value.to_string(),
        }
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
            Self::Ratio => {
                let text = without_java_suffix(text);
                let ratio = text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio))?;
                Some(Value::Ratio(ratio, text.into()))
            }
            Self::Switch => Self::Choice(&["true", "false"]).read(text),
            Self::GzipLevel => within(bare.filter(|&level| level != 0), -1, 9),
            Self::Choice(choices) => choices
                .iter()
                .find(|choice| choice.eq_ignore_ascii_case(text))
                .map(|&choice| Value::Text(choice.into())),
            Self::CleanupPolicy => some_of(&["compact", "delete"], text),
            Self::Markers => some_of(&["expired", "erased"], text),
            Self::Replicas => {
                let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
                let is_pair = |item: &str| item.split_once(':').is_some_and(|(a, b)| is_number(a) && is_number(b));
                let items = list_items(text);
                let is_valid = text == "*" || items.iter().all(|item| item.is_empty() || is_pair(item));
                is_valid.then(|| Value::Text(items.join(",")))
            }
            Self::PolicyName => {
                (text.is_empty() || name::check("policy", text).is_ok()).then(|| Value::Text(text.into()))
            }
        }
    }
}

/// A list of `choices`, without repeats.
fn some_of(choices: &[&str], text: &str) -> Option<Value> {
    let mut chosen = Vec::new();
    for item in list_items(text) {
        if !choices.contains(&item) {
            return None;
        }
        if !chosen.contains(&item) {
            chosen.push(item);
        }
    }
    Some(Value::Text(chosen.join(",")))
}

/// The items of a list as Kafka reads one: split at commas and trimmed. Empty text has none.
pub fn list_items(text: &str) -> Vec<&str> {
    if text.trim().is_empty() { Vec::new() } else { text.split(',').map(str::trim).collect() }
}

/// Java takes `0.5d` and `0.5f` for numbers, and so Kafka does.
pub(super) fn without_java_suffix(number: &str) -> &str {
    number.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(number)
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |min: i64, max: i64, unit: &str| match (min, max) {
            (i64::MIN | UNLIMITED, _) => ", or -1 for no limit".into(),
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
            Self::Switch => f.write_str("true or false"),
            Self::GzipLevel => f.write_str("a whole number from 1 to 9, or -1 for gzip's default"),
            Self::CleanupPolicy => f.write_str(r#""delete", "compact", "compact,delete", or "" to keep everything"#),
            Self::Markers => f.write_str(r#""expired", "erased", "expired,erased", or "" for none"#),
            Self::Replicas => f.write_str(r#"pairs of partition and broker such as "0:1,1:2", or "*""#),
            Self::PolicyName => f.write_str("the name of a policy"),
        }
    }
}

impl Value {
    /// The same text for every way to write the value, such as `delete,compact` and `compact,delete`.
    pub(super) fn canonical(&self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Ratio(ratio, _) => ratio.to_string(),
            Self::Text(text) => {
                let mut items = list_items(text);
                items.sort_unstable();
                items.join(",")
            }
        }
    }

    pub(super) fn is_true(&self) -> bool {
        matches!(self, Self::Text(text) if text == "true")
    }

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
            Self::Ratio(_, text) | Self::Text(text) => text.fmt(f),
        }
    }
}
