//! Stock plugin: takes each fact from a field of a JSON value, from a header, or from a constant.

mod found;
mod source;
mod unit;

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;
use weir_sdk::{Config, Facts, Key, Parts, Policy, Record, Result};
use weir_values::pointers::{Fields, Picked};

use found::{Found, Version};
use source::{Source, Sources};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    key: Option<Value>,
    version: Option<Value>,
    tombstone: Option<Value>,
    keep_versions: Option<Value>,
    keep_until: Option<Value>,
    expire_at: Option<Value>,
    subject: Option<Value>,
    erases_subject: Option<Value>,
}

struct JsonFields {
    fields: Fields,
    parts: Parts,
    /// Empty for the record's own key.
    key: Vec<Source>,
    version: Option<Source>,
    tombstone: Option<Source>,
    keep_versions: Option<Source>,
    keep_until: Option<Source>,
    expire_at: Option<Source>,
    subject: Option<Source>,
    erases_subject: Option<Source>,
}

impl Policy for JsonFields {
    fn new(config: &Config) -> Result<Self> {
        let settings: Settings = config.parse()?;
        if settings.erases_subject.is_some() && settings.subject.is_none() {
            return Err("erases_subject is set, but subject is not; say where the subject is".into());
        }
        let mut sources = Sources::default();
        Ok(Self {
            key: sources.key(settings.key)?,
            version: sources.number("version", settings.version)?,
            tombstone: sources.flag("tombstone", settings.tombstone)?,
            keep_versions: sources.count("keep_versions", settings.keep_versions)?,
            keep_until: sources.time("keep_until", settings.keep_until)?,
            expire_at: sources.time("expire_at", settings.expire_at)?,
            subject: sources.text("subject", settings.subject)?,
            erases_subject: sources.flag("erases_subject", settings.erases_subject)?,
            parts: sources.parts,
            fields: sources.fields,
        })
    }

    fn describe<'a>(&'a self, record: &Record<'a>) -> Result<Facts<'a>> {
        let mut picked = Picked::default();
        if !self.fields.is_empty()
            && let Some(value) = record.value()
        {
            self.fields.pick(value, &mut picked)?;
        }
        let view = View { record, picked: &picked };

        let mut facts = Facts::new();
        facts.key = view.key(&self.key)?;
        if let Some(source) = &self.version {
            // Without a version it would outrank all before it, which a missing field must not cause.
            facts = match source.read(view.required(source)?, Found::version)? {
                Some(Version::Number(number)) => facts.version(number),
                // A field may change from times to numbers, and then neither is newer for being larger.
                Some(Version::Time(nanoseconds)) => facts.version(nanoseconds).timeline("time".as_bytes()),
                None => facts,
            };
        }
        facts.tombstone = Some(record.value_is_null() || view.flag(&self.tombstone)?);
        facts.keep_versions = view.optional(&self.keep_versions, Found::integer)?.unwrap_or(1);
        facts.keep_until = view.time(&self.keep_until)?;
        facts.expire_at = view.time(&self.expire_at)?;
        facts.subject = view.optional(&self.subject, Found::text)?;
        facts.erases_subject = view.flag(&self.erases_subject)?;
        Ok(facts)
    }

    fn reads(&self) -> Parts {
        self.parts
    }
}

weir_sdk::export!(JsonFields);

/// A record, with the named fields picked out of its value.
struct View<'v, 'a> {
    record: &'v Record<'a>,
    picked: &'v Picked<'a>,
}

impl<'a> View<'_, 'a> {
    fn find(&self, source: &'a Source) -> Found<'a> {
        source.find(self.record, self.picked)
    }

    /// Only a record with a null value may lack this.
    fn required(&self, source: &'a Source) -> Result<Found<'a>> {
        match self.find(source) {
            Found::Missing if !self.record.value_is_null() => Err(source.error("it is missing")),
            found => Ok(found),
        }
    }

    fn optional<T>(&self, source: &'a Option<Source>, read: fn(Found<'a>) -> Result<T>) -> Result<Option<T>> {
        source.as_ref().map_or(Ok(None), |source| source.read(self.find(source), read))
    }

    fn flag(&self, source: &'a Option<Source>) -> Result<bool> {
        source.as_ref().map_or(Ok(false), |source| source.test(self.find(source)))
    }

    fn time(&self, source: &'a Option<Source>) -> Result<Option<weir_sdk::Timestamp>> {
        source.as_ref().map_or(Ok(None), |source| source.deadline(self.find(source)))
    }

    fn key(&self, sources: &'a [Source]) -> Result<Key<'a>> {
        let mut list = String::new();
        for source in sources {
            let found = match self.required(source)? {
                Found::Missing => return Ok(Key::Own),
                Found::Null => return Ok(Key::None),
                found => found,
            };
            if sources.len() == 1 {
                return Ok(source.read(found, Found::text)?.map_or(Key::None, Key::Derived));
            }
            list.push(if list.is_empty() { '[' } else { ',' });
            list.extend(source.read(found, Found::json)?);
        }
        Ok(if sources.is_empty() { Key::Own } else { Key::Derived(Cow::Owned((list + "]").into_bytes())) })
    }
}

#[cfg(test)]
mod tests;
