//! The common operators and functions, for the common types of their arguments. The interpreter does all the others.

use std::cmp::Ordering;

use cel::common::ast::operators;
use chrono::{DateTime, Datelike, TimeDelta, Utc};
use regex::Regex;
use weir_json_scan::KnownNames;

use super::fields::{Field, JsonReader};
use super::value::{COST_OF_A_JSON_BYTE, Value, find};
use crate::Format;
use crate::script::comparisons::Comparison;
use crate::script::functions::{self, extracted};
use crate::script::times::{self, Purpose};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Equals,
    NotEquals,
    Less,
    AtMost,
    Greater,
    AtLeast,
    In,
    Not,
    Negate,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    OrValue,
    HasValue,
    Int,
    Double,
    String,
    Size,
    Contains,
    StartsWith,
    EndsWith,
    Split,
    Substring,
    IndexOf,
    LastIndexOf,
    Trim,
    Lower,
    Upper,
    Matches,
    Extract,
    Json,
    Duration,
    Timestamp,
    TimestampMs,
}

impl Operation {
    /// The one for a call in a guarded tree.
    pub fn named(name: &str, is_method: bool) -> Option<Self> {
        let comparison = Comparison::ALL.into_iter().find(|it| it.function_name() == name);
        let own = functions::ALL.iter().map(|it| it.name).find(|own| functions::internal_name(own) == name);
        Some(match (own.unwrap_or(name), is_method) {
            _ if let Some(comparison) = comparison.or(Comparison::of_operator(name)) => match comparison {
                Comparison::Equals => Self::Equals,
                Comparison::NotEquals => Self::NotEquals,
                Comparison::In => Self::In,
            },
            (operators::LESS, _) => Self::Less,
            (operators::LESS_EQUALS, _) => Self::AtMost,
            (operators::GREATER, _) => Self::Greater,
            (operators::GREATER_EQUALS, _) => Self::AtLeast,
            (operators::LOGICAL_NOT, _) => Self::Not,
            (operators::NEGATE, _) => Self::Negate,
            (operators::ADD, _) => Self::Add,
            (operators::SUBSTRACT, _) => Self::Subtract,
            (operators::MULTIPLY, _) => Self::Multiply,
            (operators::DIVIDE, _) => Self::Divide,
            (operators::MODULO, _) => Self::Remainder,
            ("orValue", true) => Self::OrValue,
            ("hasValue", true) => Self::HasValue,
            ("int", false) => Self::Int,
            ("double", false) => Self::Double,
            ("string", false) => Self::String,
            ("size", _) => Self::Size,
            ("contains", true) => Self::Contains,
            ("startsWith", true) => Self::StartsWith,
            ("endsWith", true) => Self::EndsWith,
            ("split", true) => Self::Split,
            ("substring", true) => Self::Substring,
            ("trim", true) => Self::Trim,
            ("lowerAscii", true) => Self::Lower,
            ("upperAscii", true) => Self::Upper,
            ("indexOf", _) => Self::IndexOf,
            ("lastIndexOf", _) => Self::LastIndexOf,
            ("matches", _) => Self::Matches,
            ("extract", _) => Self::Extract,
            ("json", _) => Self::Json,
            ("duration", _) => Self::Duration,
            ("timestamp", _) => Self::Timestamp,
            ("timestamp_ms", _) => Self::TimestampMs,
            _ => return None,
        })
    }

    /// `None` if it is not for such `arguments`, or fails on them. A method's target is the first.
    #[inline(always)]
    pub fn apply<'a>(
        self,
        arguments: &[&'a Value<'a>],
        json: JsonReader<'a>,
        patterns: &[Regex],
    ) -> Option<&'a Value<'a>> {
        use Value::{Bool, Int, Optional};
        let int = |number: i64| &*json.arena.alloc(Int(number));
        Some(match (self, arguments) {
            (Self::Equals, [left, right]) => Value::flag(equals(left, right)?),
            (Self::NotEquals, [left, right]) => Value::flag(!equals(left, right)?),
            (Self::Less, [left, right]) => Value::flag(compare(left, right)?.is_lt()),
            (Self::AtMost, [left, right]) => Value::flag(compare(left, right)?.is_le()),
            (Self::Greater, [left, right]) => Value::flag(compare(left, right)?.is_gt()),
            (Self::AtLeast, [left, right]) => Value::flag(compare(left, right)?.is_ge()),
            (Self::Not, [Bool(flag)]) => Value::flag(!flag),
            (Self::Negate, [Int(number)]) => int(number.checked_neg()?),
            (Self::Add, [Int(left), Int(right)]) => int(left.checked_add(*right)?),
            (Self::Subtract, [Int(left), Int(right)]) => int(left.checked_sub(*right)?),
            (Self::Multiply, [Int(left), Int(right)]) => int(left.checked_mul(*right)?),
            (Self::Divide, [Int(left), Int(right)]) => int(left.checked_div(*right)?),
            (Self::Remainder, [Int(left), Int(right)]) => int(left.checked_rem(*right)?),
            (Self::OrValue, [Optional(inner), otherwise]) => inner.unwrap_or(otherwise),
            (Self::HasValue, [Optional(inner)]) => Value::flag(inner.is_some()),
            (Self::In, [item, container]) => Value::flag(contains(container, item, json)?),
            (_, [Value::Text(text), rest @ ..]) => json.arena.alloc(self.apply_to_text(text, rest, json, patterns)?),
            _ => json.arena.alloc(self.apply_to_others(arguments, json)?),
        })
    }

    #[inline(always)]
    fn apply_to_text<'a>(
        self,
        text: &'a str,
        rest: &[&'a Value<'a>],
        json: JsonReader<'a>,
        patterns: &[Regex],
    ) -> Option<Value<'a>> {
        use Value::{Bool, Int, Text};
        let JsonReader { arena, meter, .. } = json;
        let place = |found: Option<usize>| Int(found.map_or(-1, |at| text[..at].chars().count() as i64));
        Some(match (self, rest) {
            (Self::Add, &[&Text(more)]) => {
                let joined = arena.alloc_slice_fill_copy(text.len() + more.len(), 0);
                joined[..text.len()].copy_from_slice(text.as_bytes());
                joined[text.len()..].copy_from_slice(more.as_bytes());
                Text(str::from_utf8(joined).ok()?)
            }
            (Self::Int, []) => Int(text.parse().ok()?),
            (Self::String, []) => Text(text),
            (Self::Size, []) => Int(text.chars().count() as i64),
            (Self::Contains, &[&Text(part)]) => Bool(text.contains(part)),
            (Self::StartsWith, &[&Text(part)]) => Bool(text.starts_with(part)),
            (Self::EndsWith, &[&Text(part)]) => Bool(text.ends_with(part)),
            (Self::IndexOf, &[&Text(part)]) => place(text.find(part)),
            (Self::LastIndexOf, &[&Text(part)]) => place(text.rfind(part)),
            (Self::Split, &[&Text(separator)]) => {
                let &[byte] = separator.as_bytes() else { return None };
                let mut parts = text.split(char::from(byte));
                let count = text.bytes().filter(|&other| other == byte).count() + 1;
                Value::List(arena.alloc_slice_fill_with(count, |_| Text(parts.next().unwrap_or_default())))
            }
            (Self::Substring, &[&Int(start)]) if text.is_ascii() => Text(text.get(start.try_into().ok()?..)?),
            (Self::Substring, &[&Int(start), &Int(end)]) if text.is_ascii() => {
                Text(text.get(start.try_into().ok()?..end.try_into().ok()?)?)
            }
            (Self::Trim, []) => Text(text.trim()),
            (Self::Lower | Self::Upper, []) => {
                let copy = arena.alloc_str(text);
                if self == Self::Lower {
                    copy.make_ascii_lowercase()
                } else {
                    copy.make_ascii_uppercase()
                }
                Text(copy)
            }
            (Self::Matches, &[&Int(pattern)]) => Bool(patterns[pattern as usize].is_match(text)),
            (Self::Extract, &[&Int(pattern)]) => extracted(&patterns[pattern as usize], text).map_or(Value::Null, Text),
            (Self::Json, []) => parse(text.as_bytes(), json)?,
            (Self::Duration, []) => Value::Span(times::duration(text, meter).ok()?),
            (Self::Timestamp, _) => {
                let time = times::from_text(text, purpose(rest), meter).and_then(times::within_range);
                Value::Time(time.ok()?.to_utc())
            }
            _ => return None,
        })
    }

    #[inline(always)]
    fn apply_to_others<'a>(self, arguments: &[&'a Value<'a>], json: JsonReader<'a>) -> Option<Value<'a>> {
        use Value::{Double, Int, Span, Time};
        Some(match (self, arguments) {
            (Self::Add, &[&Time(time), &Span(span)] | &[&Span(span), &Time(time)]) => Time(later(time, span)?),
            (Self::Subtract, &[&Time(time), &Span(span)]) => Time(later(time, -span)?),
            (Self::Add, &[&Double(left), &Double(right)]) => Double(left + right),
            (Self::Subtract, &[&Double(left), &Double(right)]) => Double(left - right),
            (Self::Multiply, &[&Double(left), &Double(right)]) => Double(left * right),
            (Self::Divide, &[&Double(left), &Double(right)]) => Double(left / right),
            (Self::Int, &[number @ Int(_)]) | (Self::Double, &[number @ Double(_)]) => *number,
            (Self::Int, &[&Time(time)]) => Int(time.timestamp()),
            (Self::Double, &[&Int(number)]) => Double(number as f64),
            (Self::String, &[&Int(number)]) => Value::Text(json.arena.alloc_str(itoa::Buffer::new().format(number))),
            (Self::Size, &[&Value::Bytes(bytes)]) => Int(bytes.len() as i64),
            (Self::Size, &[container]) => match json.open(container).ok()? {
                Value::List(items) => Int(items.len() as i64),
                _ => return None,
            },
            (Self::Json, &[&Value::Bytes(bytes)]) => parse(bytes, json)?,
            (Self::Timestamp, &[&Int(seconds), ref rest @ ..]) => {
                let time = times::from_millis(i128::from(seconds) * 1000, purpose(rest), json.meter);
                Time(time.and_then(times::within_range).ok()?.to_utc())
            }
            (Self::TimestampMs, &[&Int(millis), ref rest @ ..]) => {
                Time(times::from_millis(millis.into(), purpose(rest), json.meter).ok()?.to_utc())
            }
            _ => return None,
        })
    }
}

/// `None` for different types, which are unequal in JSON and an error in decoded values.
#[inline(always)]
fn equals(left: &Value<'_>, right: &Value<'_>) -> Option<bool> {
    match (left, right) {
        (Value::Text(left), Value::Text(right)) => Some(left == right),
        (Value::Null, other) | (other, Value::Null) => Some(matches!(other, Value::Null)),
        (Value::Bool(left), Value::Bool(right)) => Some(left == right),
        (Value::Bytes(left), Value::Bytes(right)) => Some(left == right),
        _ => compare(left, right).map(Ordering::is_eq),
    }
}

#[inline]
fn compare(left: &Value<'_>, right: &Value<'_>) -> Option<Ordering> {
    match (left, right) {
        (Value::Int(left), Value::Int(right)) => Some(left.cmp(right)),
        (Value::Text(left), Value::Text(right)) => Some(left.cmp(right)),
        (Value::Time(left), Value::Time(right)) => Some(left.cmp(right)),
        (Value::Span(left), Value::Span(right)) => Some(left.cmp(right)),
        (Value::Double(left), Value::Double(right)) => left.partial_cmp(right),
        (Value::Int(left), Value::Double(right)) => (*left as f64).partial_cmp(right),
        (Value::Double(left), Value::Int(right)) => left.partial_cmp(&(*right as f64)),
        _ => None,
    }
}

fn contains<'a>(container: &'a Value<'a>, item: &Value<'a>, json: JsonReader<'a>) -> Option<bool> {
    match (json.open(container).ok()?, item) {
        (Value::Map(entries), Value::Text(name)) => Some(find(entries, name).is_some()),
        (Value::List(items), _) => items.iter().try_fold(false, |found, other| Some(found | equals(other, item)?)),
        _ => None,
    }
}

fn later(time: DateTime<Utc>, span: TimeDelta) -> Option<DateTime<Utc>> {
    let sum = time.checked_add_signed(span)?;
    let is_leap_second = sum.timestamp_subsec_nanos() >= 1_000_000_000;
    (times::YEARS.contains(&sum.naive_utc().year()) && !is_leap_second).then_some(sum)
}

/// `compile` marks a call that reads a deadline with one more argument.
fn purpose(rest: &[&Value<'_>]) -> Purpose {
    if rest.is_empty() { Purpose::Other } else { Purpose::Deadline }
}

fn parse<'a>(bytes: &'a [u8], json: JsonReader<'a>) -> Option<Value<'a>> {
    json.meter.charge(Value::Bytes(bytes).cost() + bytes.len() * COST_OF_A_JSON_BYTE).ok()?;
    JsonReader { format: Format::Raw, ..json }
        .parse(bytes, &Field::WHOLE, &mut [KnownNames::default()], &mut [])
        .ok()
        .copied()
}
