//! Reads times and durations.

use std::ops::RangeInclusive;

use chrono::{DateTime, Datelike, FixedOffset, TimeDelta};
use weir_values::times::{check_counted_deadline, check_written_deadline, with_full_zone};

use super::meter::Meter;

/// CEL's timestamps have four digits of years.
pub const YEARS: RangeInclusive<i32> = 1..=9999;

/// Where a time comes from, and what it is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It is read from a record for `keep_until` or `expire_at`, where a wrong unit would remove that record.
    Deadline,
    Other,
}

/// The result is in UTC, as CEL's `getHours` and the like expect.
pub fn from_text(text: &str, purpose: Purpose, meter: &Meter) -> Result<DateTime<FixedOffset>, String> {
    let full = with_full_zone(text);
    let time = DateTime::parse_from_rfc3339(&full).map_err(|error| format!("it is not an RFC 3339 time: {error}"))?;
    if full != text || time.offset().local_minus_utc() != 0 {
        meter.note_new_meaning();
    }
    if purpose == Purpose::Deadline
        && let Err(cause) = check_written_deadline(time.timestamp_millis().into())
    {
        meter.note_new_meaning();
        return Err(cause.into());
    }
    Ok(time.to_utc().fixed_offset())
}

pub fn from_millis(millis: i128, purpose: Purpose, meter: &Meter) -> Result<DateTime<FixedOffset>, String> {
    if purpose == Purpose::Deadline
        && let Err(cause) = check_counted_deadline(millis)
    {
        meter.note_new_meaning();
        return Err(format!("{cause}; timestamp() takes epoch seconds, and timestamp_ms() milliseconds"));
    }
    let time = i64::try_from(millis).ok().and_then(DateTime::from_timestamp_millis);
    Ok(time.ok_or("it is out of range")?.fixed_offset())
}

pub fn within_range(time: DateTime<FixedOffset>) -> Result<DateTime<FixedOffset>, String> {
    if YEARS.contains(&time.year()) { Ok(time) } else { Err("it is out of range".into()) }
}

pub fn duration(text: &str, meter: &Meter) -> Result<TimeDelta, String> {
    let (is_negative, unsigned) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
    let full = with_full_numbers(if is_negative { unsigned } else { text.strip_prefix('+').unwrap_or(text) });
    let span = humantime::parse_duration(&full).map_err(|error| match error {
        humantime::DurationError::NumberOverflow => "it is too long, or finer than a nanosecond",
        _ => "it is not a duration such as 90m, 1.5s or 1d 12h",
    })?;
    let span = TimeDelta::from_std(span).map_err(|_| "it is too long")?;
    if full != unsigned {
        meter.note_new_meaning();
    }
    Ok(if is_negative { -span } else { span })
}

/// CEL allows `.5s` and `1.s`, and either of the two letters mu.
fn with_full_numbers(text: &str) -> String {
    let is_digit_at = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
    let mut full = String::new();
    for (at, character) in text.char_indices() {
        let follows_digit = at.checked_sub(1).is_some_and(is_digit_at);
        match character {
            '.' if !follows_digit && is_digit_at(at + 1) => full.push_str("0."),
            '.' if follows_digit && !is_digit_at(at + 1) => {}
            '\u{3bc}' => full.push('u'),
            _ => full.push(character),
        }
    }
    full
}
