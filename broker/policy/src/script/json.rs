//! JSON as CEL values. All of the text is checked, but only the fields that a script names are built.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use cel::common::types::{
    CelBool, CelBytes, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelTimestamp, CelUInt,
};
use cel::common::value::Val;
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use weir_schema::{Wanted, marked_bytes, marked_time};
use weir_values::times::check_written_deadline;

use super::meter::{Meter, VALUE_COST};
use crate::Format;

pub const MAX_DEPTH: usize = 64;

pub fn parse(bytes: &[u8], wanted: &Wanted, format: Format, meter: &Meter) -> Result<Box<dyn Val>, String> {
    let json = str::from_utf8(bytes).map_err(|error| error.to_string())?.trim_ascii();
    if !json.starts_with(['{', '[']) {
        serde_json::from_str::<IgnoredAny>(json).map_err(|error| error.to_string())?;
    }
    Builder { wanted, format, meter, depth: 0 }.build(json).map_err(|error| error.to_string())
}

#[derive(Clone, Copy)]
struct Builder<'a> {
    wanted: &'a Wanted,
    format: Format,
    meter: &'a Meter,
    depth: usize,
}

impl Builder<'_> {
    /// `json` is a container, or known to be valid.
    fn build(self, json: &str) -> serde_json::Result<Box<dyn Val>> {
        let is_container = json.starts_with(['{', '[']);
        self.meter.charge(VALUE_COST + if is_container { 0 } else { json.len() }).map_err(de::Error::custom)?;
        Ok(match json.as_bytes().first() {
            _ if is_container && self.depth >= MAX_DEPTH => {
                return Err(de::Error::custom(format_args!("it is nested more than {MAX_DEPTH} deep")));
            }
            _ if is_container => {
                let mut parser = serde_json::Deserializer::from_str(json);
                let value = parser.deserialize_any(Self { depth: self.depth + 1, ..self })?;
                parser.end().map(|()| value)?
            }
            Some(b'"')
                if self.format == Format::Registry
                    && let Some(time) = marked_time(json) =>
            {
                if check_written_deadline(time.timestamp_millis().into()).is_err() {
                    self.meter.note_unset_time();
                }
                Box::new(CelTimestamp::from(time.fixed_offset()))
            }
            Some(b'"')
                if self.format == Format::Registry
                    && let Some(bytes) = marked_bytes(json) =>
            {
                Box::new(CelBytes::from(bytes))
            }
            Some(b'"') => Box::new(CelString::from(serde_json::from_str::<String>(json)?)),
            Some(b'n') => Box::new(CelNull),
            Some(b't' | b'f') => Box::new(CelBool::from(json == "true")),
            // Signed wherever it fits, since CEL will not add an int to a uint.
            _ => match (json.parse::<i64>(), json.parse::<u64>()) {
                (Ok(number), _) => Box::new(CelInt::from(number)),
                (_, Ok(number)) => Box::new(CelUInt::from(number)),
                _ => Box::new(CelDouble::from(self.float(json)?)),
            },
        })
    }

    fn float(self, json: &str) -> serde_json::Result<f64> {
        let digits = |number: &str| {
            let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
            String::from_iter(mantissa.chars().filter(char::is_ascii_digit)).trim_matches('0').to_owned()
        };
        let float: f64 = json.parse().map_err(de::Error::custom)?;
        if digits(json) != digits(&format!("{float:e}")) {
            self.meter.note_inexact_number();
        }
        Ok(float)
    }
}

#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = Box<dyn Val>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields: HashMap<CelMapKey<'static>, Box<dyn Val>> = HashMap::new();
        while let Some(Name(name)) = map.next_key()? {
            let Some(wanted) = self.wanted.field(&name) else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            self.meter.charge(VALUE_COST + name.len()).map_err(de::Error::custom)?;
            let value =
                Builder { wanted, ..self }.build(map.next_value::<&RawValue>()?.get()).map_err(de::Error::custom)?;
            fields.insert(name.into_owned().into(), value);
        }
        Ok(Box::new(CelMap::from(fields)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items: Vec<Box<dyn Val>> = Vec::new();
        while let Some(item) = list.next_element::<&RawValue>()? {
            if self.wanted.is_all() {
                items.push(self.build(item.get()).map_err(de::Error::custom)?);
            }
        }
        Ok(Box::new(CelList::from(items)))
    }
}
