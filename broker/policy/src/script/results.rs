//! Reads an expression's result as a fact. None of these is given a null.

use std::collections::BTreeMap;

use cel::Value;
use cel::objects::Key;
use chrono::{DateTime, Datelike, FixedOffset};
use weir_log::Timestamp;
use weir_values::times::check_written_deadline;

use super::meter::Meter;

/// Floats hold every whole number below this, and from here on only some.
const FIRST_INEXACT: f64 = (1u64 << 53) as f64;

/// CEL's last year stands for forever.
const LAST_YEAR: i32 = 9999;

/// That of a decoded version which is a time.
pub const TIMELINE_OF_TIMES: &[u8] = b"time";

pub fn forever() -> DateTime<FixedOffset> {
    const LAST_SECOND: i64 = 253_402_300_799;
    DateTime::from_timestamp(LAST_SECOND, 0).unwrap_or_default().fixed_offset()
}

fn wrong(value: &Value, wanted: &str) -> String {
    format!("it must give {wanted} or null, and gave {}", value.type_of())
}

pub fn flag(value: Value, _: &Meter) -> Result<bool, String> {
    if let Value::Bool(flag) = value { Ok(flag) } else { Err(wrong(&value, "a bool")) }
}

pub fn integer(value: Value, meter: &Meter) -> Result<i64, String> {
    match value {
        Value::Int(number) => Ok(number),
        Value::UInt(number) => number.try_into().map_err(|_| "it does not fit a signed 64-bit integer".into()),
        Value::Float(number) if number.fract() == 0.0 => exact(number, meter).map(|number| number as i64),
        _ => Err(wrong(&value, "an integer")),
    }
}

#[derive(Clone, Copy)]
pub struct Version {
    /// A time counts as nanoseconds.
    pub number: i64,
    pub is_time: bool,
}

pub fn version(value: Value, meter: &Meter) -> Result<Version, String> {
    let number = match value {
        Value::Timestamp(time) => time.timestamp_nanos_opt().ok_or("the time is not between 1678 and 2262")?,
        Value::Int(_) | Value::UInt(_) | Value::Float(_) => integer(value.clone(), meter)?,
        _ => return Err(wrong(&value, "an integer, a timestamp")),
    };
    Ok(Version { number, is_time: matches!(value, Value::Timestamp(_)) })
}

/// A number is refused: seconds taken for milliseconds would expire everything at once.
pub fn time(value: Value, meter: &Meter) -> Result<Timestamp, String> {
    match value {
        Value::Timestamp(time) => deadline(time, meter),
        _ => Err(wrong(&value, "a timestamp") + "; timestamp(seconds) and timestamp_ms(milliseconds) make one"),
    }
}

pub fn deadline(time: DateTime<FixedOffset>, meter: &Meter) -> Result<Timestamp, String> {
    if time.year() >= LAST_YEAR {
        return Ok(Timestamp::FOREVER);
    }
    check_is_set(time, meter).map(|()| Timestamp(time.timestamp_millis()))
}

/// Refuses a deadline that comes from a decoded time which was never set. Other times are checked as they are converted.
pub fn check_is_set(time: DateTime<FixedOffset>, meter: &Meter) -> Result<(), String> {
    if meter.saw_unset_time() { Ok(check_written_deadline(time.timestamp_millis().into())?) } else { Ok(()) }
}

/// A key or a subject: bare text, and anything else as canonical JSON. So 42 and "42" are one.
pub fn text(value: Value, meter: &Meter) -> Result<Vec<u8>, String> {
    Ok(match value {
        Value::String(text) => text.as_bytes().into(),
        Value::Bytes(bytes) => bytes.to_vec(),
        Value::Timestamp(time) => rfc_3339(time).into(),
        _ => canonical(&value, meter)?.into(),
    })
}

fn canonical(value: &Value, meter: &Meter) -> Result<String, String> {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    Ok(match value {
        Value::Null => "null".into(),
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number) => number.to_string(),
        Value::UInt(number) => number.to_string(),
        Value::Float(number) => (exact(*number, meter)? + 0.0).to_string(),
        Value::String(text) => quoted(text),
        Value::Timestamp(time) => quoted(&rfc_3339(*time)),
        Value::List(items) => {
            format!("[{}]", items.iter().map(|item| canonical(item, meter)).collect::<Result<Vec<_>, _>>()?.join(","))
        }
        Value::Map(map) => {
            let mut fields = BTreeMap::new();
            for (key, item) in map.map.iter() {
                let Key::String(name) = key else { return Err("a map in it has a key that is not a string".into()) };
                fields.insert(name, format!("{}:{}", quoted(name), canonical(item, meter)?));
            }
            format!("{{{}}}", Vec::from_iter(fields.into_values()).join(","))
        }
        _ => return Err(format!("it has {} where JSON is wanted; use string() or hex()", value.type_of())),
    })
}

fn rfc_3339(time: DateTime<FixedOffset>) -> String {
    time.to_utc().to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true)
}

/// Refuses a float that may stand for several numbers, which would then compete.
pub fn exact(number: f64, meter: &Meter) -> Result<f64, String> {
    if number.abs() < FIRST_INEXACT && !meter.saw_inexact_number() {
        return Ok(number);
    }
    Err("it has a number that cannot be held exactly".into())
}
