//! Writes decoded values as JSON, and bounds the work of doing so.
//!
//! The bounds count bytes and steps, and never time. So whether a record is within them is a fact that can be cached.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use chrono::{DateTime, Datelike, SecondsFormat, Utc};
use serde::Serialize;
use weir_log::Size;

use crate::error::Malformed;

pub const MAX_DEPTH: usize = 100;
/// To print a number takes time by the square of its length.
pub const MAX_DIGITS: usize = 2000;

/// Nulls and defaults take no bytes, so a short record can stand for any number of values.
const STEPS_PER_BYTE: usize = 256;
const STEPS_PER_RECORD: usize = 16_384;
const MEMORY_PER_STEP: usize = 4;

/// The `T` of a time. JSON's readers see no difference, and no string is otherwise written with it.
const MARKED_T: &str = r"\u0054";
const DATE_LEN: usize = "2030-01-31".len();

/// Starts a string that stands for bytes. No slash is otherwise escaped.
const MARK_OF_BYTES: &str = r#""\/"#;

/// How records are decoded.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    /// The most JSON that one record may come to.
    pub limit: Size,
    /// Whether times and bytes are written so that [`marked_time`] and [`marked_bytes`] can tell them from strings.
    pub marks_types: bool,
    /// Whether different records of one schema have to give different JSON. Then a field that the schema lacks is an error,
    /// and a value that could be of several types is the only member of an object, under its type's name.
    pub keeps_keys_apart: bool,
}

/// The time that this JSON string is, if it was written as one under [`Style::marks_types`].
pub fn marked_time(json: &str) -> Option<DateTime<Utc>> {
    let (date, rest) = json.strip_prefix('"')?.split_at_checked(DATE_LEN)?;
    let clock = rest.strip_prefix(MARKED_T)?.strip_suffix('"')?;
    Some(DateTime::parse_from_rfc3339(&format!("{date}T{clock}")).ok()?.to_utc())
}

/// The same for bytes.
pub fn marked_bytes(json: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(json.strip_prefix(MARK_OF_BYTES)?.strip_suffix('"')?).ok()
}

/// Appends one record's JSON to a buffer.
pub struct JsonWriter<'a> {
    out: &'a mut Vec<u8>,
    pub style: Style,
    /// The buffer's length may not pass this.
    end: usize,
    steps_left: usize,
    depth: usize,
}

impl<'a> JsonWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>, style: Style, payload: &[u8]) -> Self {
        let limit = style.limit.as_usize();
        let steps_left = (STEPS_PER_RECORD + STEPS_PER_BYTE * payload.len()).min(limit / MEMORY_PER_STEP);
        Self { end: out.len().saturating_add(limit), out, style, steps_left, depth: 0 }
    }

    /// Counts values that are about to be read.
    #[inline]
    pub fn charge(&mut self, steps: usize) -> Result<(), Malformed> {
        self.steps_left = self.steps_left.checked_sub(steps).ok_or(Malformed::TooManyValues)?;
        Ok(())
    }

    #[inline]
    pub fn check_room(&self, more: usize) -> Result<(), Malformed> {
        if self.out.len() + more > self.end { Err(Malformed::TooLarge) } else { Ok(()) }
    }

    #[inline]
    pub fn descend(&mut self) -> Result<(), Malformed> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(Malformed::TooDeep) } else { Ok(()) }
    }

    #[inline]
    pub fn ascend(&mut self) {
        self.depth -= 1;
    }

    #[inline]
    pub fn raw(&mut self, json: &[u8]) {
        self.out.extend_from_slice(json);
    }

    /// Opens an object whose only member has this name.
    pub fn open_tag(&mut self, name: &str) {
        self.raw(b"{");
        self.raw(&label(name));
    }

    /// Follows each member or item.
    #[inline]
    pub fn comma(&mut self) -> Result<(), Malformed> {
        self.out.push(b',');
        self.check_room(0)
    }

    #[inline]
    pub fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }

    #[inline]
    pub fn boolean(&mut self, flag: bool) {
        self.raw(if flag { b"true" } else { b"false" });
    }

    #[inline]
    pub fn integer(&mut self, number: impl itoa::Integer) {
        self.raw(itoa::Buffer::new().format(number).as_bytes());
    }

    /// JSON has no number for NaN or infinity, so those are strings, spelt as in Protobuf's JSON.
    pub fn float(&mut self, number: impl Serialize + Into<f64> + Copy) {
        match number.into() {
            f64::INFINITY => self.serialize(&"Infinity"),
            f64::NEG_INFINITY => self.serialize(&"-Infinity"),
            double if double.is_nan() => self.serialize(&"NaN"),
            _ => self.serialize(&number),
        }
    }

    #[inline]
    pub fn string(&mut self, bytes: &[u8]) -> Result<(), Malformed> {
        self.check_room(bytes.len())?;
        let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\');
        // Most strings need no escape, and this test has no branch to mispredict.
        if bytes.iter().fold(true, |all, &byte| all & is_plain(byte)) {
            self.out.push(b'"');
            self.raw(bytes);
            self.out.push(b'"');
            return Ok(());
        }
        self.serialize(&str::from_utf8(bytes).map_err(|_| Malformed::NotUtf8)?);
        Ok(())
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> Result<(), Malformed> {
        self.check_room(bytes.len())?;
        let opening = if self.style.marks_types { MARK_OF_BYTES } else { "\"" };
        for part in [opening, &BASE64_STANDARD.encode(bytes), "\""] {
            self.raw(part.as_bytes());
        }
        Ok(())
    }

    /// `unscaled` is big-endian, in two's complement.
    pub fn decimal(&mut self, unscaled: &[u8], scale: i64) -> Result<(), Malformed> {
        if unscaled.len() > MAX_DIGITS / 2 || scale.unsigned_abs() > MAX_DIGITS as u64 {
            return Err(Malformed::LongDecimal);
        }
        let mut decimal = BigDecimal::new(BigInt::from_signed_bytes_be(unscaled), scale);
        if scale < 0 {
            decimal = decimal.with_scale(0);
        }
        self.raw(decimal.to_plain_string().as_bytes());
        Ok(())
    }

    /// Writes a time in RFC 3339, and says whether that has a spelling for it.
    pub fn time(&mut self, seconds: i64, nanos: u32) -> bool {
        let time = DateTime::from_timestamp(seconds, nanos).filter(|time| (1..=9999).contains(&time.year()));
        let Some(time) = time else { return false };
        let text = time.to_rfc3339_opts(SecondsFormat::AutoSi, true);
        let letter = if self.style.marks_types { MARKED_T } else { "T" };
        for part in ["\"", &text[..DATE_LEN], letter, &text[DATE_LEN + 1..], "\""] {
            self.raw(part.as_bytes());
        }
        true
    }

    #[inline]
    pub fn serialize(&mut self, value: &impl Serialize) {
        serde_json::to_writer(&mut *self.out, value).expect("writing to memory cannot fail");
    }
}

/// A field's name as it opens a member of an object.
pub fn label(name: &str) -> Box<[u8]> {
    format!("{}:", serde_json::Value::from(name)).into_bytes().into()
}
