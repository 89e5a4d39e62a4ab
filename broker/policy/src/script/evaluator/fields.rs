//! Reads JSON as values. The fields that a script names are found in one scan, and each has a slot.

use bumpalo::Bump;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use weir_schema::{Wanted, marked_bytes, marked_time};
use weir_values::times::check_written_deadline;

use super::value::{Entry, Outcome, Stop, Value};
use crate::Format;
use crate::script::json::MAX_DEPTH;
use crate::script::meter::Meter;

/// The slot of the value itself.
pub const ROOT: usize = 0;

/// What is named of the value, or of one of its fields.
#[derive(Default)]
pub struct Field {
    pub slot: usize,
    /// The interpreter builds all of it.
    pub is_whole: bool,
    pub fields: Vec<(String, Field)>,
    /// A bit for the length of each of their names, by which most other names are passed over.
    lengths: u64,
}

impl Field {
    /// All of a value, with no slots.
    pub const WHOLE: Self = Self { slot: ROOT, is_whole: true, fields: Vec::new(), lengths: 0 };
}

/// The fields that a script names.
pub struct Fields {
    pub root: Field,
    pub slots: usize,
}

impl Fields {
    pub fn of(wanted: &Wanted) -> Self {
        let mut fields = Self { root: Field::default(), slots: ROOT + 1 };
        fields.add_all(&[], wanted);
        fields
    }

    fn add_all(&mut self, path: &[&str], wanted: &Wanted) {
        self.add(path).is_whole = wanted.is_all();
        for (name, wanted) in wanted.named_fields() {
            self.add_all(&[path, &[name]].concat(), wanted);
        }
    }

    /// The field at `path`, which is given a slot unless it has one.
    pub fn add(&mut self, path: &[&str]) -> &mut Field {
        let mut field = &mut self.root;
        for &name in path {
            if field.fields.iter().all(|(known, _)| known != name) {
                field.fields.push((name.into(), Field { slot: self.slots, ..Field::default() }));
                field.lengths |= bit_for(name.as_bytes());
                self.slots += 1;
            }
            field = &mut field.fields.iter_mut().find(|(known, _)| known == name).expect("it has been added").1;
        }
        field
    }
}

#[inline(always)]
fn bit_for(name: &[u8]) -> u64 {
    1 << (name.len() % 64)
}

#[derive(Clone, Copy)]
pub struct JsonReader<'a> {
    pub arena: &'a Bump,
    pub meter: &'a Meter,
    pub format: Format,
}

impl<'a> JsonReader<'a> {
    /// Checks all of `bytes`, and fills the `slots` of what is named below `root`.
    #[inline]
    pub fn parse(self, bytes: &'a [u8], root: &Field, slots: &mut [Option<Value<'a>>]) -> Outcome<'a> {
        let json = str::from_utf8(bytes).map_err(|_| Stop::Unsure)?.trim_ascii();
        if json.starts_with('{') {
            self.scan(json, root, slots)?;
        } else {
            let may_be_deep = json.bytes().filter(|byte| b"[{".contains(byte)).count() > MAX_DEPTH;
            serde_json::from_str::<IgnoredAny>(json).ok().filter(|_| !may_be_deep).ok_or(Stop::Unsure)?;
        }
        self.read_field(json, root)
    }

    fn scan(self, object: &'a str, parent: &Field, slots: &mut [Option<Value<'a>>]) -> Result<(), Stop> {
        let mut is_repeated = false;
        let scanned = weir_json_scan::members(object, |name, json| {
            if parent.lengths & bit_for(name) != 0
                && let Some((_, field)) = parent.fields.iter().find(|(wanted, _)| wanted.as_bytes() == name)
            {
                is_repeated |= slots[field.slot].replace(Value::Json(json, self.format)).is_some();
            }
        });
        scanned.filter(|()| !is_repeated).ok_or(Stop::Unsure)?;
        for (_, field) in &parent.fields {
            let Some(Value::Json(json, _)) = slots[field.slot] else { continue };
            slots[field.slot] = Some(self.read_field(json, field)?);
            if !field.fields.is_empty() && json.starts_with('{') {
                self.scan(json, field, slots)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn read_field(self, json: &'a str, field: &Field) -> Outcome<'a> {
        let value = self.read(json)?;
        if field.is_whole && matches!(value, Value::Json(..)) && has_escape(json) {
            // The interpreter fails on half a surrogate pair and notes a time that was never set, used or not.
            if json.contains("\\ud") || json.contains("\\uD") {
                return Err(Stop::Unsure);
            }
            if self.format == Format::Registry {
                self.meter.note_unset_time();
            }
        }
        Ok(value)
    }

    /// `json` is known to be valid.
    #[inline(always)]
    fn read(self, json: &'a str) -> Outcome<'a> {
        Ok(match json.as_bytes() {
            [b'"', ..] if has_escape(json) => return self.read_escaped(json),
            [b'"', ..] => Value::Text(&json[1..json.len() - 1]),
            [b'{' | b'[', ..] => Value::Json(json, self.format),
            [b'n', ..] => Value::Null,
            [b't', ..] => Value::Bool(true),
            [b'f', ..] => Value::Bool(false),
            _ => match json.parse() {
                Ok(number) => Value::Int(number),
                Err(_) if json.parse::<u64>().is_ok() => return Err(Stop::Unsure),
                Err(_) => Value::Double(json.parse().map_err(|_| Stop::Unsure)?),
            },
        })
    }

    fn read_escaped(self, json: &str) -> Outcome<'a> {
        if self.format == Format::Registry {
            if let Some(time) = marked_time(json) {
                if check_written_deadline(time.timestamp_millis().into()).is_err() {
                    self.meter.note_unset_time();
                }
                return Ok(Value::Time(time));
            }
            if let Some(bytes) = marked_bytes(json) {
                return Ok(Value::Bytes(self.arena.alloc_slice_copy(&bytes)));
            }
        }
        let text: String = serde_json::from_str(json).map_err(|_| Stop::Unsure)?;
        Ok(Value::Text(self.arena.alloc_str(&text)))
    }

    /// Takes JSON apart by one level, into a list or a map. Any other value stays as it is.
    #[inline]
    pub fn open(self, value: Value<'a>) -> Outcome<'a> {
        match value {
            Value::Json(json, format) => Self { format, ..self }.open_json(json),
            _ => Ok(value),
        }
    }

    fn open_json(self, json: &'a str) -> Outcome<'a> {
        // A loop may come here again and again.
        self.meter.charge(json.len()).map_err(|_| Stop::Unsure)?;
        if json.starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(json).map_err(|_| Stop::Unsure)?;
            let items = self.arena.alloc_slice_try_fill_iter(items.into_iter().map(|item| self.read(item.get())))?;
            return Ok(Value::List(items));
        }
        let mut members = Vec::new();
        weir_json_scan::members(json, |name, json| members.push((name, json))).ok_or(Stop::Unsure)?;
        let entry = |(name, json): (&'a [u8], &'a str)| -> Result<Entry<'a>, Stop> {
            Ok((str::from_utf8(name).map_err(|_| Stop::Unsure)?, self.read(json)?))
        };
        Ok(Value::Map(self.arena.alloc_slice_try_fill_iter(members.into_iter().map(entry))?))
    }
}

#[inline(always)]
fn has_escape(json: &str) -> bool {
    memchr::memchr(b'\\', json.as_bytes()).is_some()
}
