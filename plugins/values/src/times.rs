//! Times as records really have them, and the ones that cannot be what their writers meant.

use std::borrow::Cow;
use std::ops::RangeInclusive;

/// March 1973 to the end of 9999. Today's date falls outside this in any unit but the right one.
const PLAUSIBLE_MILLIS: RangeInclusive<i128> = 100_000_000_000..=253_402_300_799_999;

/// An unset time is the start of 1900 in SQL Server, and earlier still in Excel, Windows, Go and .NET.
const START_OF_1900_MILLIS: i128 = -2_208_988_800_000;
/// A zone moves a time by less than a day, and by whole quarters of an hour.
const DAY_MILLIS: i128 = 86_400_000;
const QUARTER_HOUR_MILLIS: i128 = 900_000;

/// Writes a zone such as Java's `+0000` or PostgreSQL's `+00` as RFC 3339 has it.
pub fn with_full_zone(text: &str) -> Cow<'_, str> {
    // The date's own dashes come before the first colon.
    let zone = text.split_once(':').and_then(|(_, rest)| rest.rsplit_once(['+', '-'])).map(|(_, zone)| zone);
    match zone.filter(|zone| zone.bytes().all(|byte| byte.is_ascii_digit())).map(str::len) {
        Some(2) => format!("{text}:00").into(),
        Some(4) => {
            let (to_the_hour, minutes) = text.split_at(text.len() - 2);
            format!("{to_the_hour}:{minutes}").into()
        }
        _ => text.into(),
    }
}

/// Refuses a deadline, read from a record's number, that shows the number to be in another unit or to mean "none".
pub fn check_counted_deadline(millis: i128) -> Result<(), &'static str> {
    match millis {
        _ if PLAUSIBLE_MILLIS.contains(&millis) => Ok(()),
        ..=0 => Err("it is 0 or less, which may mean that there is no such time"),
        _ if millis < *PLAUSIBLE_MILLIS.start() => Err("that would be before 1974, so it must be in a larger unit"),
        _ => Err("that would be after the year 9999, so it must be in a smaller unit"),
    }
}

/// Refuses a deadline, read from a record's text, that is what languages write for a time that was never set.
pub fn check_written_deadline(millis: i128) -> Result<(), &'static str> {
    let is_zero_in_some_zone = millis.abs() < DAY_MILLIS && millis % QUARTER_HOUR_MILLIS == 0;
    let is_minus_one = (-1000..0).contains(&millis);
    if is_zero_in_some_zone || is_minus_one || millis < START_OF_1900_MILLIS + DAY_MILLIS {
        return Err("it is the start of 1970, or of 1900 or earlier, which may mean that there is no such time");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unset_time_is_refused_in_any_zone_and_a_birthday_is_not() {
        let hour = DAY_MILLIS / 24;
        for unset in [0, -1, -8 * hour, 5 * hour, START_OF_1900_MILLIS + 5 * hour, -62_135_596_800_000] {
            assert!(check_written_deadline(unset).is_err(), "{unset}");
        }
        assert_eq!(check_written_deadline(-5000 * DAY_MILLIS), Ok(()));
    }

    #[test]
    fn a_short_zone_is_completed_and_nothing_else_is_changed() {
        for (short, full) in [("+0000", "+00:00"), ("+00", "+00:00"), ("-0530", "-05:30"), (".5-08", ".5-08:00")] {
            assert_eq!(with_full_zone(&format!("2024-01-01T10:00:00{short}")), format!("2024-01-01T10:00:00{full}"));
        }
        for text in ["2024-01-01T10:00:00Z", "2024-01-01T10:00:00-05:00", "2024-01-01", "10:00+éé", "10:00+"] {
            assert_eq!(with_full_zone(text), text);
        }
    }
}
