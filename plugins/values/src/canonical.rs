//! One spelling for each JSON value, so that equal keys compete and unequal ones never do.
//!
//! Numbers are handled as text throughout: a float would make two long ids one.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::Result;

const MAX_DEPTH: usize = 32;
/// An exponent is written out as zeros up to this many.
const MAX_ZEROS: i64 = 400;

/// `json`, which is valid, with sorted fields, no spaces, plain numbers and minimal escapes.
pub fn canonical(json: &str) -> Result<Cow<'_, str>> {
    at_depth(json, 0)
}

fn at_depth(json: &str, depth: usize) -> Result<Cow<'_, str>> {
    if depth > MAX_DEPTH {
        return Err(format!("it is nested more than {MAX_DEPTH} deep").into());
    }
    let inner = |raw: &RawValue| at_depth(raw.get(), depth + 1).map(Cow::into_owned);
    Ok(match json.as_bytes().first() {
        Some(b'{') => {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
            let field =
                |(name, raw): (String, &RawValue)| Ok(format!("{}:{}", serde_json::to_string(&name)?, inner(raw)?));
            format!("{{{}}}", fields.into_iter().map(field).collect::<Result<Vec<_>>>()?.join(",")).into()
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(json)?;
            format!("[{}]", items.into_iter().map(inner).collect::<Result<Vec<_>>>()?.join(",")).into()
        }
        Some(b'"') if has_escape(json) => serde_json::to_string(&unquote(json)?)?.into(),
        Some(b'-' | b'0'..=b'9') => number(json)?,
        _ => json.into(),
    })
}

/// `json` as a key or a subject: a string's bare text, and anything else in canonical form. So 42 and "42" are one.
#[inline]
pub fn bare(json: &str) -> Result<Cow<'_, [u8]>> {
    Ok(match if json.starts_with('"') { unquote(json)? } else { canonical(json)? } {
        Cow::Borrowed(text) => text.as_bytes().into(),
        Cow::Owned(text) => text.into_bytes().into(),
    })
}

/// The text of a JSON string.
pub fn unquote(json: &str) -> Result<Cow<'_, str>> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(plain) if !has_escape(plain) => Ok(plain.into()),
        _ => Ok(serde_json::from_str::<String>(json)?.into()),
    }
}

#[inline]
fn has_escape(json: &str) -> bool {
    json.bytes().fold(false, |found, byte| found | (byte == b'\\'))
}

/// A JSON number in plain decimals: 4.20e1 is 42.
fn number(json: &str) -> Result<Cow<'_, str>> {
    if json != "-0" && !json.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E')) {
        return Ok(json.into());
    }
    let (sign, unsigned) = json.split_at(usize::from(json.starts_with('-')));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let shift = exponent.parse::<i64>().ok().filter(|shift| (-MAX_ZEROS..=MAX_ZEROS).contains(shift));
    let shift = shift.ok_or("its exponent is too large")?;

    let zeros = "0".repeat(shift.unsigned_abs() as usize);
    let digits = format!("{zeros}{whole}{fraction}{zeros}");
    let (whole, fraction) = digits.split_at(((zeros.len() + whole.len()) as i64 + shift) as usize);
    Ok(match (whole.trim_start_matches('0'), fraction.trim_end_matches('0')) {
        ("", "") => "0".into(),
        (whole, "") => format!("{sign}{whole}").into(),
        (whole, fraction) => format!("{sign}{whole:0>1}.{fraction}").into(),
    })
}
