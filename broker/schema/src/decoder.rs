//! Turns one schema's records into JSON.

use std::sync::Arc;

use serde::de::IgnoredAny;

use crate::error::Malformed;
use crate::framing::Frame;
use crate::json::{JsonWriter, Style};
use crate::protobuf::{self, Scratch};
use crate::scalars::{Scalars, Slots};
use crate::schema::{Parsed, Schema};
use crate::wanted::{Pick, Plan, Wanted};

/// Decodes the wanted fields of records, and passes over the rest.
pub struct Decoder {
    schema: Arc<Schema>,
    wanted: Arc<Wanted>,
    style: Style,
    plan: Plan,
    /// The type of the last record, and what is picked from it.
    root: Option<(usize, Pick)>,
    /// The same for its scalars.
    slots: Option<(usize, Slots)>,
    scratch: Scratch,
}

impl Decoder {
    /// One for records that were written with `schema`.
    pub fn new(schema: Arc<Schema>, wanted: Arc<Wanted>, style: Style) -> Self {
        Self { schema, wanted, style, plan: Plan::default(), root: None, slots: None, scratch: Scratch::default() }
    }

    /// Appends the record as JSON, which has the wanted fields and may have others. If it fails, it appends nothing.
    pub fn decode(&mut self, frame: Frame<'_>, out: &mut Vec<u8>) -> Result<(), Malformed> {
        let start = out.len();
        self.write(frame, &mut JsonWriter::new(out, self.style, frame.payload)).inspect_err(|_| out.truncate(start))
    }

    /// Finds the record's wanted scalars. Each is as [`Self::decode`] gives it, and if this fails, that says why.
    #[inline]
    pub fn scalars<'r, 's>(&'s mut self, frame: Frame<'r>, found: &mut Scalars<'r, 's>) -> Result<(), Malformed> {
        let Self { schema, wanted, slots, style, .. } = self;
        match &schema.0 {
            Parsed::Avro(schema) => {
                let (_, slots) = slots.get_or_insert_with(|| (schema.root, schema.slots(wanted)));
                schema.scalars(
                    frame.payload,
                    slots,
                    &mut JsonWriter::new(&mut Vec::new(), *style, frame.payload),
                    found,
                )
            }
            Parsed::Protobuf(schema) => {
                let (position, payload) = schema.message_of(frame)?;
                let message = &schema.layout.messages[position];
                slots.take_if(|(last, _)| *last != position);
                let (_, slots) = slots.get_or_insert_with(|| (position, protobuf::scalars::slots(message, wanted)));
                protobuf::scalars::read(message, payload, slots, found)
            }
            Parsed::Json(_) => Ok(()),
        }
    }

    /// The name of a Protobuf record's message, unless that is its schema's first.
    pub fn message_name(&self, frame: Frame<'_>) -> Option<&str> {
        let Parsed::Protobuf(schema) = &self.schema.0 else { return None };
        schema.name_unless_first(schema.message_of(frame).ok()?.0)
    }

    fn write(&mut self, frame: Frame<'_>, json: &mut JsonWriter<'_>) -> Result<(), Malformed> {
        let Self { schema, wanted, plan, root, scratch, .. } = self;
        match &schema.0 {
            Parsed::Avro(schema) => {
                if root.is_none() {
                    wanted.check_required(|path| schema.declares(schema.root, path))?;
                }
                let (_, pick) = *root.get_or_insert_with(|| (schema.root, schema.plan(schema.root, wanted, plan)));
                schema.decode(frame.payload, pick, plan, json)?;
            }
            Parsed::Protobuf(schema) => {
                let (message, payload) = schema.message_of(frame)?;
                root.take_if(|(last, _)| *last != message);
                if root.is_none() {
                    wanted.check_required(|path| schema.layout.declares(message, path))?;
                }
                let (_, pick) = *root.get_or_insert_with(|| (message, schema.layout.plan(message, wanted, plan)));
                let tag = json.style.keeps_keys_apart.then(|| schema.name_unless_first(message)).flatten();
                tag.inspect(|tag| json.open_tag(tag));
                schema.layout.decode(message, payload, pick, plan, scratch, json)?;
                tag.inspect(|_| json.close(b'}'));
            }
            Parsed::Json(_) => {
                let text = str::from_utf8(frame.payload).map_err(|_| Malformed::NotUtf8)?;
                serde_json::from_str::<IgnoredAny>(text).map_err(|_| Malformed::NotJson)?;
                json.raw(text.trim_ascii().as_bytes());
            }
        }
        json.check_room(0)
    }
}
