//! The functions that weir adds to CEL, or replaces to bound their cost or to follow its specification.

use std::ops::RangeInclusive;
use std::sync::Arc;

use cel::common::types::{CelBool, CelBytes, CelDuration, CelInt, CelList, CelNull, CelString, CelTimestamp};
use cel::common::value::{CowVal, Val};
use cel::{Context, ExecutionError, FunctionContext};
use regex::Regex;

use weir_schema::Wanted;

use super::comparisons::Comparison;
use super::guards::Guard;
use super::json;
use super::meter::Meter;
use super::times::{self, Purpose};
use crate::Format;

type Outcome = Result<Box<dyn Val>, String>;

pub struct Function {
    pub name: &'static str,
    pub usage: &'static str,
    /// Counting a method's target as its first argument.
    pub arity: RangeInclusive<usize>,
    /// Its second argument is a regular expression, which is compiled with the script.
    pub takes_pattern: bool,
    run: fn(&Call<'_, '_>) -> Outcome,
}

const fn function(
    name: &'static str,
    usage: &'static str,
    arity: RangeInclusive<usize>,
    run: fn(&Call<'_, '_>) -> Outcome,
) -> Function {
    Function { name, usage, arity, takes_pattern: false, run }
}

#[rustfmt::skip]
pub static ALL: [Function; 16] = [
    function("duration", "duration('30d')", 1..=1, duration),
    function("timestamp", "timestamp(text) or timestamp(epoch_seconds)", 1..=1, timestamp),
    function("timestamp_ms", "timestamp_ms(epoch_milliseconds)", 1..=1, timestamp_ms),
    function("json", "json(text)", 1..=1, |call| json::parse(call.bytes(0)?, Wanted::all(), Format::Raw, call.meter)),
    function("hex", "hex(bytes)", 1..=1, |call| Ok(text(call.bytes(0)?.iter().map(|byte| format!("{byte:02x}")).collect()))),
    function("unhex", "unhex(text)", 1..=1, unhex),
    function("int_hex", "int_hex(text)", 1..=1, int_hex),
    function("int_be", "int_be(bytes)", 1..=1, |call| big_endian(call, true)),
    function("uint_be", "uint_be(bytes)", 1..=1, |call| big_endian(call, false)),
    function("slice", "bytes.slice(start, end)", 2..=3, slice),
    function("indexOf", "text.indexOf(part)", 2..=2, |call| index(call, |text, part| text.find(part))),
    function("lastIndexOf", "text.lastIndexOf(part)", 2..=2, |call| index(call, |text, part| text.rfind(part))),
    function("replace", "text.replace(old, new)", 3..=3, replace),
    function("join", "list.join(separator)", 1..=2, join),
    Function { takes_pattern: true, ..function("matches", "text.matches(r'pattern')", 2..=2, matches) },
    Function { takes_pattern: true, ..function("extract", "text.extract(r'(pattern)')", 2..=2, extract) },
];

/// A name that no script can spell, and that none of `cel`'s own functions has.
pub fn internal_name(name: &str) -> String {
    format!("@weir_{name}")
}

pub fn install(context: &mut Context<'_, '_>, meter: &Arc<Meter>, patterns: &Arc<[Regex]>) {
    type Installed =
        Box<dyn for<'c, 'v> Fn(&mut FunctionContext<'c, 'v>) -> Result<CowVal<'c, 'v>, ExecutionError> + Send + Sync>;
    let mut add = |name: &str, function: Installed| {
        context.add_function(name, function).expect("internal names are not among cel's");
    };
    for function in &ALL {
        let (meter, patterns) = (meter.clone(), patterns.clone());
        add(
            &internal_name(function.name),
            Box::new(move |call| {
                let outcome = (function.run)(&Call { args: &call.args, meter: &meter, patterns: &patterns });
                outcome.map(CowVal::Owned).map_err(|cause| ExecutionError::function_error(function.name, cause))
            }),
        );
    }
    for comparison in Comparison::ALL {
        add(
            &comparison.function_name(),
            Box::new(move |call| {
                let [left, right] = &call.args[..] else { return Err(ExecutionError::MissingArgumentOrTarget) };
                let outcome = comparison.apply(left.as_ref(), right.as_ref());
                let holds = outcome.map_err(|cause| ExecutionError::function_error("", cause))?;
                Ok(CowVal::Owned(Box::new(CelBool::from(holds))))
            }),
        );
    }
    for guard in Guard::ALL {
        let meter = meter.clone();
        add(
            &guard.function_name(),
            Box::new(move |call| {
                let value = call.args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
                guard.apply(value, &meter).map_err(|cause| ExecutionError::function_error("", cause))
            }),
        );
    }
}

struct Call<'a, 'v> {
    args: &'a [CowVal<'a, 'v>],
    meter: &'a Meter,
    patterns: &'a [Regex],
}

impl Call<'_, '_> {
    fn wrong(&self, at: usize, wanted: &str) -> String {
        format!("it wants {wanted}, and got {}", self.args[at].get_type().name())
    }

    fn text(&self, at: usize) -> Result<&str, String> {
        self.args[at].downcast_ref::<CelString<'_>>().map(CelString::inner).ok_or_else(|| self.wrong(at, "a string"))
    }

    /// A string counts as its UTF-8, since a header's bytes may happen to be valid text.
    fn bytes(&self, at: usize) -> Result<&[u8], String> {
        let bytes = self.args[at].downcast_ref::<CelBytes<'_>>().map(CelBytes::inner);
        bytes.or_else(|| self.text(at).ok().map(str::as_bytes)).ok_or_else(|| self.wrong(at, "bytes or a string"))
    }

    fn int(&self, at: usize) -> Result<i64, String> {
        self.args[at].downcast_ref::<CelInt>().map(|int| *int.inner()).ok_or_else(|| self.wrong(at, "an int"))
    }

    /// `compile` marks a call that reads a deadline with one more argument.
    fn purpose(&self) -> Purpose {
        if self.args.len() > 1 { Purpose::Deadline } else { Purpose::Other }
    }

    fn pattern(&self) -> Result<&Regex, String> {
        Ok(&self.patterns[self.int(1)? as usize])
    }
}

fn text(text: String) -> Box<dyn Val> {
    Box::new(CelString::from(text))
}

fn int(number: i64) -> Box<dyn Val> {
    Box::new(CelInt::from(number))
}

fn duration(call: &Call<'_, '_>) -> Outcome {
    if let Some(duration) = call.args[0].downcast_ref::<CelDuration>() {
        return Ok(Box::new(*duration));
    }
    Ok(Box::new(CelDuration::from(times::duration(call.text(0)?, call.meter)?)))
}

fn timestamp(call: &Call<'_, '_>) -> Outcome {
    if let Some(time) = call.args[0].downcast_ref::<CelTimestamp>() {
        return Ok(Box::new(time.clone()));
    }
    let time = match (call.text(0), call.int(0)) {
        (Ok(text), _) => times::from_text(text, call.purpose(), call.meter)?,
        (_, Ok(seconds)) => times::from_millis(i128::from(seconds) * 1000, call.purpose(), call.meter)?,
        _ => return Err(call.wrong(0, "a string or an int")),
    };
    Ok(Box::new(CelTimestamp::from(times::within_range(time)?)))
}

fn timestamp_ms(call: &Call<'_, '_>) -> Outcome {
    Ok(Box::new(CelTimestamp::from(times::from_millis(call.int(0)?.into(), call.purpose(), call.meter)?)))
}

fn unhex(call: &Call<'_, '_>) -> Outcome {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(pair[0])? * 16 + digit(*pair.get(1)?)?) as u8);
    let bytes: Option<Vec<u8>> = call.bytes(0)?.chunks(2).map(byte).collect();
    Ok(Box::new(CelBytes::from(bytes.ok_or("it is not pairs of hex digits")?)))
}

fn int_hex(call: &Call<'_, '_>) -> Outcome {
    let digits = String::from_utf8_lossy(call.bytes(0)?);
    i64::from_str_radix(digits.trim_start_matches("0x"), 16).map(int).map_err(|error| error.to_string())
}

fn big_endian(call: &Call<'_, '_>, is_signed: bool) -> Outcome {
    let bytes = call.bytes(0)?;
    if !(1..=8).contains(&bytes.len()) {
        return Err(format!("it wants 1 to 8 bytes, and got {}", bytes.len()));
    }
    let sign = if is_signed && bytes[0] >= 0x80 { -1 } else { 0 };
    let number = bytes.iter().fold(sign, |number: i128, &byte| number << 8 | i128::from(byte));
    number.try_into().map(int).map_err(|_| "it does not fit an int".into())
}

fn slice(call: &Call<'_, '_>) -> Outcome {
    let bytes = call.bytes(0)?;
    let (start, end) = (call.int(1)?, if call.args.len() > 2 { call.int(2)? } else { bytes.len() as i64 });
    let part =
        usize::try_from(start).ok().zip(usize::try_from(end).ok()).and_then(|(start, end)| bytes.get(start..end));
    Ok(Box::new(CelBytes::from(part.ok_or_else(|| format!("that part is not within {} bytes", bytes.len()))?.to_vec())))
}

fn index(call: &Call<'_, '_>, find: fn(&str, &str) -> Option<usize>) -> Outcome {
    let text = call.text(0)?;
    Ok(int(find(text, call.text(1)?).map_or(-1, |at| text[..at].chars().count() as i64)))
}

fn replace(call: &Call<'_, '_>) -> Outcome {
    let (whole, old, new) = (call.text(0)?, call.text(1)?, call.text(2)?);
    call.meter.charge(whole.matches(old).count().saturating_mul(new.len()))?;
    Ok(text(whole.replace(old, new)))
}

fn join(call: &Call<'_, '_>) -> Outcome {
    let list = call.args[0].downcast_ref::<CelList<'_>>().ok_or_else(|| call.wrong(0, "a list"))?.inner();
    let separator = if call.args.len() > 1 { call.text(1)? } else { "" };
    call.meter.charge(list.len().saturating_mul(separator.len()))?;
    let parts: Option<Vec<&str>> =
        list.iter().map(|item| item.downcast_ref::<CelString<'_>>().map(CelString::inner)).collect();
    Ok(text(parts.ok_or("it wants a list of strings")?.join(separator)))
}

fn matches(call: &Call<'_, '_>) -> Outcome {
    Ok(Box::new(CelBool::from(call.pattern()?.is_match(call.text(0)?))))
}

fn extract(call: &Call<'_, '_>) -> Outcome {
    Ok(extracted(call.pattern()?, call.text(0)?).map_or(Box::new(CelNull), |found| text(found.into())))
}

/// The first group of the first match, or all of the match if the pattern has no group.
pub fn extracted<'a>(pattern: &Regex, text: &'a str) -> Option<&'a str> {
    Some(pattern.captures(text)?.get(usize::from(pattern.captures_len() > 1))?.as_str())
}
