//! Reads JSON as values. The fields that a script names are found in one scan, and each has a slot.

use bumpalo::Bump;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use weir_json_scan::KnownNames;
use weir_schema::{Wanted, marked_bytes, marked_time};
use weir_values::times::check_written_deadline;

use super::value::{COST_OF_A_JSON_BYTE, Entry, Outcome, Stop, Value};
use crate::Format;
use crate::script::json::MAX_DEPTH;
use crate::script::meter::Meter;

/// The slot of the value itself.
pub const ROOT: usize = 0;

/// The value and those of its named fields that it has.
pub type Slots<'a> = [Option<&'a Value<'a>>];

/// For each slot, the names that its object had last, with their places among its [`Field::fields`].
pub type KnownFields = [KnownNames<usize>];

/// What is named of the value, or of one of its fields.
#[derive(Default)]
pub struct Field {
    pub slot: usize,
    /// The interpreter builds all of it.
    pub is_whole: bool,
    pub fields: Vec<(String, Field)>,
}

impl Field {
    /// All of a value, with no slots.
    pub const WHOLE: Self = Self { slot: ROOT, is_whole: true, fields: Vec::new() };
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

                self.slots += 1;
            }
            field = &mut field.fields.iter_mut().find(|(known, _)| known == name).expect("it has been added").1;
        }
        field
    }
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
    pub fn parse(self, bytes: &'a [u8], root: &Field, known: &mut KnownFields, slots: &mut Slots<'a>) -> Outcome<'a> {
        let json = simdutf8::basic::from_utf8(bytes).map_err(|_| Stop::Unsure)?.trim_ascii();
        if json.starts_with('{') {
            self.scan(json, root, known, slots)?;
        } else {
            let may_be_deep = json.bytes().filter(|byte| b"[{".contains(byte)).count() > MAX_DEPTH;
            serde_json::from_str::<IgnoredAny>(json).ok().filter(|_| !may_be_deep).ok_or(Stop::Unsure)?;
        }
        self.read_field(json, root)
    }

    fn scan(self, object: &'a str, parent: &Field, known: &mut KnownFields, slots: &mut Slots<'a>) -> Result<(), Stop> {
        let mut is_usual = true;
        let place_of = |name: &[u8]| parent.fields.iter().position(|(wanted, _)| wanted.as_bytes() == name);
        let scanned = known[parent.slot].members(object, place_of, |place, json| {
            let (_, field) = &parent.fields[place];
            is_usual &= self.read_field(json, field).is_ok_and(|value| slots[field.slot].replace(value).is_none());
        });
        scanned.filter(|()| is_usual).ok_or(Stop::Unsure)?;
        for (_, field) in parent.fields.iter().filter(|(_, field)| !field.fields.is_empty()) {
            if let Some(inner @ &Value::Json(json, _)) = slots[field.slot]
                && inner.is_object()
            {
                self.scan(json, field, known, slots)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn read_field(self, json: &'a str, field: &Field) -> Outcome<'a> {
        if field.is_whole && json.starts_with(['{', '[']) && json.contains('\\') {
            // The interpreter fails on half a surrogate pair and notes a time that was never set, used or not.
            if json.contains("\\ud") || json.contains("\\uD") {
                return Err(Stop::Unsure);
            }
            if self.format == Format::Registry {
                self.meter.note_unset_time();
            }
        }
        self.read(json)
    }

    /// `json` is known to be valid.
    #[inline(always)]
    fn read(self, json: &'a str) -> Outcome<'a> {
        let arena = self.arena;
        Ok(match json.as_bytes() {
            [b'"', ..] if memchr::memchr(b'\\', json.as_bytes()).is_some() => arena.alloc(self.read_escaped(json)?),
            [b'"', ..] => arena.alloc(Value::Text(&json[1..json.len() - 1])),
            [b'{' | b'[', ..] => arena.alloc(Value::Json(json, self.format)),
            [b'n', ..] => &Value::Null,
            [first @ (b't' | b'f'), ..] => Value::flag(*first == b't'),
            _ => match json.parse() {
                Ok(number) => arena.alloc(Value::Int(number)),
                Err(_) if json.parse::<u64>().is_ok() => return Err(Stop::Unsure),
                Err(_) => arena.alloc(Value::Double(json.parse().map_err(|_| Stop::Unsure)?)),
            },
        })
    }

    fn read_escaped(self, json: &str) -> Result<Value<'a>, Stop> {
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
    pub fn open(self, value: &'a Value<'a>) -> Outcome<'a> {
        match *value {
            Value::Json(json, format) => Ok(self.arena.alloc(Self { format, ..self }.open_json(json)?)),
            _ => Ok(value),
        }
    }

    fn open_json(self, json: &'a str) -> Result<Value<'a>, Stop> {
        // A loop may come here again and again.
        self.meter.charge(json.len() * COST_OF_A_JSON_BYTE).map_err(|_| Stop::Unsure)?;
        if json.starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(json).map_err(|_| Stop::Unsure)?;
            let items =
                self.arena.alloc_slice_try_fill_iter(items.into_iter().map(|item| self.read(item.get()).copied()))?;
            return Ok(Value::List(items));
        }
        let mut members = Vec::new();
        weir_json_scan::members(json, |name, json| members.push((name, json))).ok_or(Stop::Unsure)?;
        let entry = |(name, json): (&'a [u8], &'a str)| -> Result<Entry<'a>, Stop> {
            Ok((str::from_utf8(name).map_err(|_| Stop::Unsure)?, *self.read(json)?))
        };
        Ok(Value::Map(self.arena.alloc_slice_try_fill_iter(members.into_iter().map(entry))?))
    }
}
