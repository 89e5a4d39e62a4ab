//! Where a fact comes from, as the config says it.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use weir_sdk::{Error, Parts, Record, Result, Timestamp};
use weir_values::canonical::canonical;
use weir_values::pointers::{Field, Fields, Picked};

use crate::found::Found;
use crate::unit::Unit;

/// A source written out in full.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    field: Option<String>,
    header: Option<String>,
    record: Option<RecordPart>,
    constant: Option<Value>,
    equals: Option<Value>,
    plus: Option<String>,
    unit: Option<Unit>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum RecordPart {
    Key,
    Timestamp,
    Offset,
}

enum Place {
    Field(Field),
    Header(String),
    Record(RecordPart),
    Constant(String),
}

pub struct Source {
    /// The fact and its place, for errors.
    label: String,
    place: Place,
    /// As canonical JSON.
    equals: Option<String>,
    plus: Duration,
    unit: Unit,
}

impl Source {
    pub fn find<'a>(&'a self, record: &Record<'a>, picked: &Picked<'a>) -> Found<'a> {
        match &self.place {
            Place::Field(field) => picked.get(*field).map_or(Found::Missing, Found::from_json),
            Place::Header(name) => record.header(name).map_or(Found::Missing, Found::Bytes),
            Place::Record(RecordPart::Key) => record.key().map_or(Found::Null, Found::Bytes),
            // Kafka's -1 is no time at all, and a lifetime counted from it would be long over.
            Place::Record(RecordPart::Timestamp) if record.timestamp().0 < 0 => Found::Missing,
            Place::Record(RecordPart::Timestamp) => Found::Timestamp(record.timestamp()),
            Place::Record(RecordPart::Offset) => Found::Number(record.offset().0),
            Place::Constant(json) => Found::from_json(json),
        }
    }

    /// `None` if there is nothing to read.
    pub fn read<'a, T>(&self, found: Found<'a>, read: impl Fn(Found<'a>) -> Result<T>) -> Result<Option<T>> {
        match found {
            Found::Missing | Found::Null => Ok(None),
            _ => read(found).map(Some).map_err(|error| self.error(error)),
        }
    }

    pub fn deadline(&self, found: Found<'_>) -> Result<Option<Timestamp>> {
        Ok(self.read(found, |found| found.deadline(self.unit))?.map(|time| time + self.plus))
    }

    pub fn test(&self, found: Found<'_>) -> Result<bool> {
        Ok(match (&self.equals, found) {
            (None, _) => self.read(found, Found::flag)? == Some(true),
            // A header has no types, so it is compared as text.
            (Some(expected), Found::Bytes(bytes)) => Found::Json(expected).text()? == bytes,
            (Some(expected), _) => self.read(found, Found::json)?.is_some_and(|json| json == *expected),
        })
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        format!("{}: {cause}", self.label).into()
    }

    /// Tries a constant now, so that a bad one is refused with the config.
    fn checked<T>(self, read: impl Fn(Found<'_>) -> Result<T>) -> Result<Self> {
        if let Place::Constant(json) = &self.place {
            read(Found::from_json(json)).map_err(|error| self.error(error))?;
        }
        Ok(self)
    }
}

/// Reads sources from the config, and gathers what they need of each record.
pub struct Sources {
    pub fields: Fields,
    pub parts: Parts,
}

impl Default for Sources {
    fn default() -> Self {
        Self { fields: Fields::default(), parts: Parts::NONE }
    }
}

impl Sources {
    pub fn key(&mut self, setting: Option<Value>) -> Result<Vec<Source>> {
        let settings = match setting {
            Some(Value::Array(list)) if list.is_empty() => {
                return Err("key is an empty list; name at least one field".into());
            }
            Some(Value::Array(list)) => list,
            other => Vec::from_iter(other),
        };
        settings.into_iter().map(|setting| self.source("key", setting, None)).collect()
    }

    pub fn text(&mut self, fact: &str, setting: Option<Value>) -> Result<Option<Source>> {
        setting.map(|setting| self.source(fact, setting, None)).transpose()
    }

    pub fn number(&mut self, fact: &str, setting: Option<Value>) -> Result<Option<Source>> {
        setting.map(|setting| self.source(fact, setting, None)?.checked(|found| found.version())).transpose()
    }

    pub fn count(&mut self, fact: &str, setting: Option<Value>) -> Result<Option<Source>> {
        let positive =
            |found: Found<'_>| if found.integer()? > 0 { Ok(()) } else { Err("it must be 1 or more".into()) };
        setting.map(|setting| self.source(fact, setting, None)?.checked(positive)).transpose()
    }

    pub fn flag(&mut self, fact: &str, setting: Option<Value>) -> Result<Option<Source>> {
        setting.map(|setting| self.source(fact, setting, Some("equals"))?.checked(|found| found.flag())).transpose()
    }

    pub fn time(&mut self, fact: &str, setting: Option<Value>) -> Result<Option<Source>> {
        let Some(setting) = setting else { return Ok(None) };
        let source = self.source(fact, setting, Some("plus"))?;
        let unit = source.unit;
        source.checked(|found| found.deadline(unit)).map(Some)
    }

    /// `modifier` is the one of `equals` and `plus` that this fact takes. `unit` goes with `plus`.
    fn source(&mut self, fact: &str, setting: Value, modifier: Option<&str>) -> Result<Source> {
        self.try_source(fact, setting, modifier).map_err(|error| format!("{fact}: {error}").into())
    }

    fn try_source(&mut self, fact: &str, setting: Value, modifier: Option<&str>) -> Result<Source> {
        let table = match setting {
            Value::Object(_) => serde_json::from_value(setting)?,
            Value::Array(_) => return Err("only key takes a list".into()),
            Value::String(pointer) if pointer != "forever" || modifier != Some("plus") => {
                Table { field: Some(pointer), ..Table::default() }
            }
            constant => Table { constant: Some(constant), ..Table::default() },
        };
        let modifiers = [
            ("equals", "equals", table.equals.is_some()),
            ("plus", "plus", table.plus.is_some()),
            ("unit", "plus", table.unit.is_some()),
        ];
        for (name, goes_with, is_set) in modifiers {
            if is_set && modifier != Some(goes_with) {
                return Err(format!("this fact does not take `{name}`").into());
            }
        }
        if table.unit.is_some() && table.record.is_some_and(|part| !matches!(part, RecordPart::Key)) {
            return Err("only a field, a header, the key or a constant takes `unit`".into());
        }
        let (label, part, place) = match (table.field, table.header, table.record, table.constant) {
            (Some(pointer), None, None, None) => {
                let or_constant = |error| match pointer.starts_with('/') {
                    true => error,
                    false => Error::from(format!("{error}, or for the text itself {{ constant = {pointer:?} }}")),
                };
                let field = self.fields.add(&pointer).map_err(or_constant)?;
                (format!("field {pointer}"), Parts::VALUE, Place::Field(field))
            }
            (None, Some(name), None, None) => (format!("header {name}"), Parts::HEADERS, Place::Header(name)),
            (None, None, Some(part), None) => ("the record".into(), Parts::KEY, Place::Record(part)),
            (None, None, None, Some(value)) => {
                (format!("constant {value}"), Parts::NONE, Place::Constant(value.to_string()))
            }
            _ => return Err("give exactly one of `field`, `header`, `record` and `constant`".into()),
        };
        self.parts = self.parts | part;
        Ok(Source {
            label: format!("{fact} from {label}"),
            place,
            equals: table.equals.map(|value| canonical(&value.to_string()).map(String::from)).transpose()?,
            plus: table.plus.map(|text| humantime::parse_duration(&text)).transpose()?.unwrap_or_default(),
            unit: table.unit.unwrap_or_default(),
        })
    }
}
