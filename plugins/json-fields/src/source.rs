//! Where a fact comes from, as the config says it.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use weir_sdk::{Error, Parts, Record, Result};

use crate::canonical::canonical;
use crate::fields::{Field, Fields, Picked};
use crate::found::Found;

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
    pub plus: Duration,
}

impl Source {
    pub fn find<'a>(&'a self, record: &Record<'a>, picked: &Picked<'a>) -> Found<'a> {
        match &self.place {
            Place::Field(field) => picked.get(*field).map_or(Found::Missing, Found::from_json),
            Place::Header(name) => record.header(name).map_or(Found::Missing, Found::Bytes),
            Place::Record(RecordPart::Key) => record.key().map_or(Found::Null, Found::Bytes),
            // Kafka's -1 is no time at all, and a lifetime counted from it would be long over.
            Place::Record(RecordPart::Timestamp) if record.timestamp().0 < 0 => Found::Missing,
            Place::Record(RecordPart::Timestamp) => Found::Number(record.timestamp().0),
            Place::Record(RecordPart::Offset) => Found::Number(record.offset().0),
            Place::Constant(json) => Found::from_json(json),
        }
    }

    /// `None` if there is nothing to read.
    pub fn read<'a, T>(&self, found: Found<'a>, read: fn(Found<'a>) -> Result<T>) -> Result<Option<T>> {
        match found {
            Found::Missing | Found::Null => Ok(None),
            _ => read(found).map(Some).map_err(|error| self.error(error)),
        }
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
    fn checked<T>(self, read: fn(Found<'_>) -> Result<T>) -> Result<Self> {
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
        setting.map(|setting| self.source(fact, setting, Some("plus"))?.checked(|found| found.time())).transpose()
    }

    /// `modifier` is the one of `equals` and `plus` that this fact takes.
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
        for (name, is_set) in [("equals", table.equals.is_some()), ("plus", table.plus.is_some())] {
            if is_set && modifier != Some(name) {
                return Err(format!("this fact does not take `{name}`").into());
            }
        }
        let (label, part, place) = match (table.field, table.header, table.record, table.constant) {
            (Some(pointer), None, None, None) => {
                (format!("field {pointer}"), Parts::VALUE, Place::Field(self.fields.add(&pointer)?))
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
        })
    }
}
