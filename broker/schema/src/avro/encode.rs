//! Encodes JSON as an Avro datum. It takes what the decoder gives, and a number for any time.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bigdecimal::BigDecimal;
use chrono::{DateTime, NaiveDate, NaiveTime, Timelike};
use serde::Deserialize;
use serde_json::value::RawValue;
use uuid::Uuid;
use weir_log::batch::varint;

use super::types::{AvroSchema, Binary, DURATION_PARTS, Field, NANOS_PER_SECOND, SECONDS_PER_DAY, Time, Type};
use crate::error::{InvalidSchema, Unencodable};
use crate::json::{MAX_DEPTH, MAX_DIGITS};

type Result<T> = std::result::Result<T, Unencodable>;

/// Each branch of a union is tried in turn, and defaults have defaults, so the work needs a bound of its own.
const WORK_PER_BYTE: usize = 256;
const WORK_PER_RECORD: usize = 4 << 20;

impl AvroSchema {
    pub fn encode(&self, json: &str, out: &mut Vec<u8>) -> Result<()> {
        let json = read::<&RawValue>(json, "JSON")?.get();
        if let Type::Bytes(None) = self.types[self.root] {
            out.extend(base64(json)?);
            return Ok(());
        }
        Encoder::new(self, json, out).value(self.root, json)
    }

    pub fn check_defaults(&self) -> std::result::Result<(), InvalidSchema> {
        let mut out = Vec::new();
        let mut encoder = Encoder::new(self, &self.normal_form, &mut out);
        for record in &self.types {
            let Type::Record { name, fields } = record else { continue };
            for field in fields.iter().filter(|field| field.default.is_some()) {
                let invalid =
                    |cause| InvalidSchema::new(format!("the default of {}.{}: {cause}", name.full, field.name));
                encoder.missing(field).map_err(invalid)?;
            }
        }
        Ok(())
    }
}

struct Encoder<'a> {
    types: &'a [Type],
    out: &'a mut Vec<u8>,
    /// A default has no logical types, and spells bytes as the characters up to U+00FF.
    is_in_default: bool,
    depth: usize,
    work_left: usize,
}

impl<'a> Encoder<'a> {
    fn new(schema: &'a AvroSchema, json: &str, out: &'a mut Vec<u8>) -> Self {
        let work_left = WORK_PER_RECORD + WORK_PER_BYTE * json.len();
        Self { types: &schema.types, out, is_in_default: false, depth: 0, work_left }
    }

    fn charge(&mut self, work: usize) -> Result<()> {
        self.work_left = self.work_left.saturating_sub(work);
        if self.work_left == 0 { Err(Unencodable::new("it takes too much work to encode")) } else { Ok(()) }
    }

    fn value(&mut self, position: usize, json: &str) -> Result<()> {
        self.charge(json.len())?;
        // A union counts as a level here.
        if self.depth >= 2 * MAX_DEPTH {
            return Err(Unencodable::new(format!("it is nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let outcome = self.of_type(&self.types[position], json);
        self.depth -= 1;
        outcome
    }

    fn of_type(&mut self, of_type: &Type, json: &str) -> Result<()> {
        match of_type {
            Type::Null => read::<()>(json, "null")?,
            Type::Boolean => self.out.push(read::<bool>(json, "true or false")?.into()),
            Type::Int(logical) => {
                let number =
                    i32::try_from(number(json, *logical)?).map_err(|_| expected("a number that fits an int"))?;
                varint::write(self.out, number.into());
            }
            Type::Long(logical) => varint::write(self.out, number(json, *logical)?),
            Type::Float => self.out.extend(float::<f32>(json)?.to_le_bytes()),
            Type::Double => self.out.extend(float::<f64>(json)?.to_le_bytes()),
            Type::String => varint::write_bytes(self.out, Some(read::<String>(json, "a string")?.as_bytes())),
            Type::Bytes(logical) => {
                let bytes = self.binary(json, *logical)?;
                varint::write_bytes(self.out, Some(&bytes));
            }
            Type::Fixed { size, logical, .. } => self.fixed(json, *size, *logical)?,
            Type::Enum { name, symbols, .. } => {
                let symbol = read::<String>(json, "a symbol")?;
                let index = symbols.iter().position(|known| *known == symbol);
                varint::write(self.out, index.ok_or_else(|| expected(&format!("a symbol of {}", name.full)))? as i64);
            }
            Type::Array(items) => {
                let list: Vec<&RawValue> = read(json, "a list")?;
                self.block(list.into_iter().enumerate(), |encoder, (index, item)| {
                    encoder.value(*items, item.get()).map_err(|error| error.within(index))
                })?;
            }
            Type::Map(values) => self.block(object(json)?.into_iter(), |encoder, (key, value)| {
                varint::write_bytes(encoder.out, Some(key.as_bytes()));
                encoder.value(*values, value.get()).map_err(|error| error.within(key))
            })?,
            Type::Union(branches) => self.union(branches, json)?,
            Type::Record { name, fields } => {
                let mut members = object(json)?;
                let given = Vec::from_iter(fields.iter().map(|field| members.remove(&field.name)));
                self.charge(fields.len())?;
                if let Some(unknown) = members.keys().next().filter(|_| !self.is_in_default) {
                    return Err(Unencodable::new(format!("{} has no such field", name.full)).within(unknown));
                }
                for (field, json) in fields.iter().zip(given) {
                    let outcome = match json {
                        Some(json) => self.value(field.of_type, json.get()),
                        None => self.missing(field),
                    };
                    outcome.map_err(|error| error.within(&field.name))?;
                }
            }
        }
        Ok(())
    }

    fn missing(&mut self, field: &Field) -> Result<()> {
        let Some(default) = &field.default else {
            return self
                .value(field.of_type, "null")
                .map_err(|_| Unencodable::new("it is missing, and has no default"));
        };
        let was_in_default = std::mem::replace(&mut self.is_in_default, true);
        let outcome = self.value(field.of_type, &default.to_string());
        self.is_in_default = was_in_default;
        outcome
    }

    fn block<T>(
        &mut self,
        mut items: impl ExactSizeIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        if items.len() > 0 {
            varint::write(self.out, items.len() as i64);
            items.try_for_each(|item| write(self, item))?;
        }
        varint::write(self.out, 0);
        Ok(())
    }

    /// Takes the first branch that fits, of those that keep the value best.
    fn union(&mut self, branches: &[usize], json: &str) -> Result<()> {
        let types = self.types;
        let mut order = Vec::from_iter(branches.iter().copied().enumerate());
        if !self.is_in_default {
            order.sort_by_key(|&(_, branch)| match types[branch] {
                Type::Int(None) | Type::Long(None) | Type::String | Type::Enum { .. } => 0,
                Type::Double => 2,
                Type::Float => 3,
                Type::Null => 4,
                _ => 1,
            });
        }
        let start = self.out.len();
        let mut first_error = None;
        for (index, branch) in order {
            varint::write(self.out, index as i64);
            let Err(error) = self.value(branch, json) else { return Ok(()) };
            self.out.truncate(start);
            first_error.get_or_insert(error);
            self.charge(1)?;
        }
        Err(first_error.unwrap_or_else(|| Unencodable::new("its union has no branches")))
    }

    fn fixed(&mut self, json: &str, size: usize, logical: Option<Binary>) -> Result<()> {
        self.charge(size)?;
        let bytes = self.binary(json, logical)?;
        let is_decimal = matches!(logical, Some(Binary::Decimal { .. })) && !self.is_in_default;
        if bytes.len() > size || bytes.len() < size && !is_decimal {
            return Err(expected(&format!("a value of {size} bytes")));
        }
        let sign = if bytes.first().is_some_and(|&byte| byte >= 0x80) { 0xff } else { 0 };
        self.out.extend(std::iter::repeat_n(sign, size - bytes.len()).chain(bytes));
        Ok(())
    }

    fn binary(&self, json: &str, logical: Option<Binary>) -> Result<Vec<u8>> {
        if self.is_in_default {
            let bytes =
                read::<String>(json, "a string")?.chars().map(|it| u8::try_from(it).ok()).collect::<Option<_>>();
            return bytes.ok_or_else(|| expected("characters up to U+00FF"));
        }
        match logical {
            None => base64(json),
            Some(Binary::Decimal { precision, scale }) => {
                let exact = decimal(json)?;
                let scaled = exact.with_scale(scale.min(MAX_DIGITS) as i64);
                if scaled != exact || scaled.digits() > precision as u64 || scale > MAX_DIGITS {
                    return Err(expected(&format!("at most {precision} digits, {scale} of them after the point")));
                }
                Ok(scaled.into_bigint_and_scale().0.to_signed_bytes_be())
            }
            Some(Binary::BigDecimal) => {
                let (unscaled, scale) = decimal(json)?.into_bigint_and_scale();
                let mut bytes = Vec::new();
                varint::write_bytes(&mut bytes, Some(&unscaled.to_signed_bytes_be()));
                varint::write(&mut bytes, scale);
                Ok(bytes)
            }
            Some(Binary::Uuid) => {
                Ok(Uuid::try_parse(&read::<String>(json, "a UUID")?).map_err(|_| expected("a UUID"))?.as_bytes().into())
            }
            Some(Binary::Duration) => {
                let what = "months, days and milliseconds";
                let parts: BTreeMap<String, u32> = read(json, what)?;
                let numbers: Option<Vec<&u32>> = DURATION_PARTS.iter().map(|&name| parts.get(name)).collect();
                let numbers = numbers.filter(|numbers| numbers.len() == parts.len()).ok_or_else(|| expected(what))?;
                Ok(numbers.into_iter().flat_map(|number| number.to_le_bytes()).collect())
            }
        }
    }
}

fn expected(what: &str) -> Unencodable {
    Unencodable::new(format!("expected {what}"))
}

fn read<'a, T: Deserialize<'a>>(json: &'a str, what: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|_| expected(what))
}

fn object(json: &str) -> Result<BTreeMap<String, &RawValue>> {
    read(json, "an object")
}

fn base64(json: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(read::<String>(json, "bytes in base64")?).map_err(|_| expected("bytes in base64"))
}

fn float<T: std::str::FromStr + Into<f64> + Copy>(json: &str) -> Result<T> {
    let number = match json {
        r#""NaN""# | r#""Infinity""# | r#""-Infinity""# => json.trim_matches('"').parse().ok(),
        _ => json.parse().ok().filter(|&number: &T| number.into().is_finite()),
    };
    number.ok_or_else(|| expected("a number"))
}

/// A number, or one in a string. Its digits never pass through a float.
fn decimal(json: &str) -> Result<BigDecimal> {
    let decimal =
        Some(json).filter(|json| json.len() <= MAX_DIGITS).and_then(|json| json.trim_matches('"').parse().ok());
    let is_short = |decimal: &BigDecimal| decimal.fractional_digit_count().unsigned_abs() <= MAX_DIGITS as u64;
    decimal.filter(is_short).ok_or_else(|| expected("a decimal number"))
}

fn number(json: &str, logical: Option<Time>) -> Result<i64> {
    let Some(logical) = logical.filter(|_| json.starts_with('"')) else { return read(json, "a whole number") };
    let text: String = read(json, "a time")?;
    let in_nanos = |seconds: i64, nanos: u32| i128::from(seconds) * i128::from(NANOS_PER_SECOND) + i128::from(nanos);
    let stamp = || {
        let midnight = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc());
        let time = DateTime::parse_from_rfc3339(&text).ok().map(|time| time.to_utc()).or_else(midnight);
        let time = time.ok_or_else(|| expected("a time such as 2030-01-31T12:00:00Z"))?;
        Ok(in_nanos(time.timestamp(), time.timestamp_subsec_nanos()))
    };
    let (nanos, unit) = match logical {
        Time::Date => (stamp()?, SECONDS_PER_DAY * NANOS_PER_SECOND),
        Time::Stamp { per_second } => (stamp()?, NANOS_PER_SECOND / per_second),
        Time::OfDay { per_second } => {
            let time: NaiveTime = text.parse().map_err(|_| expected("a time of day such as 12:00:00"))?;
            (in_nanos(time.num_seconds_from_midnight().into(), time.nanosecond()), NANOS_PER_SECOND / per_second)
        }
    };
    if nanos % i128::from(unit) != 0 {
        return Err(Unencodable::new("the time is finer than its type"));
    }
    (nanos / i128::from(unit)).try_into().map_err(|_| Unencodable::new("the time is out of its type's range"))
}
