//! Reads a Protobuf message. Its fields may come in any order and more than once, so they are gathered and then written.

use std::ops::Range;

use super::layout::{Field, Form, Layout, Message, Shape, Type};
use super::wire::{Cursor, Wire};
use crate::error::Malformed;
use crate::json::JsonWriter;
use crate::wanted::{Pick, Plan};

type Result<T> = std::result::Result<T, Malformed>;

const NANOS: Range<i64> = 0..1_000_000_000;

/// The fields of the messages that are being decoded, outermost first. It is kept between records for its memory.
#[derive(Default)]
pub struct Scratch(Vec<Found>);

/// One occurrence of a field.
#[derive(Clone, Copy)]
struct Found {
    slot: usize,
    wire: Wire,
}

impl Layout {
    pub fn decode(
        &self,
        message: usize,
        payload: &[u8],
        pick: Pick,
        plan: &Plan,
        Scratch(found): &mut Scratch,
        json: &mut JsonWriter<'_>,
    ) -> Result<()> {
        found.clear();
        found.push(Found { slot: 0, wire: Wire::Span { start: 0, end: payload.len() } });
        Reader { layout: self, plan, record: payload, found, json }.message(message, 0..1, pick)
    }
}

/// A range that is passed around here is one of `found`.
struct Reader<'a, 'out> {
    layout: &'a Layout,
    plan: &'a Plan,
    record: &'a [u8],
    found: &'a mut Vec<Found>,
    json: &'a mut JsonWriter<'out>,
}

impl Reader<'_, '_> {
    /// Writes the message that `parts` come to when they are merged.
    fn message(&mut self, position: usize, parts: Range<usize>, pick: Pick) -> Result<()> {
        let message = &self.layout.messages[position];
        self.json.descend()?;
        let fields = self.gather(message, parts, pick)?;
        if message.form == Form::Object || !self.as_value(message, fields.clone())? {
            self.object(message, fields.clone(), pick)?;
        }
        self.found.truncate(fields.start);
        self.json.ascend();
        Ok(())
    }

    /// Finds the fields that are picked, and orders them by slot.
    fn gather(&mut self, message: &Message, parts: Range<usize>, pick: Pick) -> Result<Range<usize>> {
        self.json.charge(1 + message.fields.len())?;
        let start = self.found.len();
        for part in parts {
            let mut cursor = Cursor::new(self.record, self.found[part].wire.span());
            while !cursor.is_done() {
                self.json.charge(1)?;
                let (number, wire_type) = cursor.tag()?;
                let wire = cursor.value(number, wire_type)?;
                let Some(slot) = message.slot_of(number) else {
                    if self.json.style.keeps_keys_apart {
                        return Err(Malformed::Disallowed("a field"));
                    }
                    continue;
                };
                let field = &message.fields[slot];
                field.check_takes(wire_type)?;
                if field.oneof.is_some() || self.plan.part(pick, slot) != Pick::Skip {
                    self.json.check_room(size_of_val(self.found.as_slice()))?;
                    self.found.push(Found { slot, wire });
                }
            }
        }
        if message.oneofs > 0 {
            self.settle_oneofs(message, start);
        }
        self.found[start..].sort_by_key(|found| found.slot);
        Ok(start..self.found.len())
    }

    /// A member of a oneof clears whatever the others had set before it.
    fn settle_oneofs(&mut self, message: &Message, start: usize) {
        let mut winners: Vec<Option<(usize, usize)>> = vec![None; message.oneofs];
        let all = self.found.split_off(start);
        for (index, found) in all.iter().enumerate() {
            if let Some(oneof) = message.fields[found.slot].oneof
                && winners[oneof].is_none_or(|(slot, _)| slot != found.slot)
            {
                winners[oneof] = Some((found.slot, index));
            }
        }
        let stands = |&(index, found): &(usize, Found)| {
            message.fields[found.slot].oneof.and_then(|oneof| winners[oneof]).is_none_or(|(_, since)| index >= since)
        };
        self.found.extend(all.into_iter().enumerate().filter(stands).map(|(_, found)| found));
    }

    /// Takes the occurrences of `slot` off the front of `fields`.
    #[inline]
    fn take(&self, fields: &mut Range<usize>, slot: usize) -> Range<usize> {
        let start = fields.start;
        fields.start += self.found[fields.clone()].iter().take_while(|found| found.slot == slot).count();
        start..fields.start
    }

    #[inline]
    fn last(&self, occurrences: Range<usize>) -> Wire {
        self.found[occurrences].last().map_or(Wire::DEFAULT, |found| found.wire)
    }

    fn object(&mut self, message: &Message, mut fields: Range<usize>, pick: Pick) -> Result<()> {
        self.json.raw(b"{");
        for (slot, field) in message.fields.iter().enumerate() {
            let occurrences = self.take(&mut fields, slot);
            let pick = self.plan.part(pick, slot);
            if pick != Pick::Skip && !(occurrences.is_empty() && field.shape == Shape::Optional) {
                self.json.raw(&field.label);
                self.field(field, occurrences, pick)?;
                self.json.comma()?;
            }
        }
        self.json.close(b'}');
        Ok(())
    }

    /// Writes a well-known message as the value that it stands for, and says whether it has one.
    fn as_value(&mut self, message: &Message, mut fields: Range<usize>) -> Result<bool> {
        if message.form == Form::OnlyField {
            let slot = self.found[fields.clone()].first().map_or(0, |found| found.slot);
            let Some(field) = message.fields.get(slot) else { return Ok(false) };
            let occurrences = self.take(&mut fields, slot);
            return self.field(field, occurrences, Pick::All).map(|()| true);
        }
        let [first, second, third] = [0, 1, 2].map(|slot| self.last(self.take(&mut fields, slot)));
        let seconds = first.number() as i64;
        let nanos = i64::from(second.number() as i32);
        Ok(match message.form {
            Form::Timestamp => NANOS.contains(&nanos) && self.json.time(seconds, nanos as u32),
            Form::Duration if NANOS.contains(&nanos.abs()) && seconds.signum() * nanos.signum() >= 0 => {
                let sign = if seconds < 0 || nanos < 0 { "-" } else { "" };
                let fraction = format!(".{:09}", nanos.abs());
                let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
                self.json.serialize(&format!("{sign}{}{fraction}s", seconds.unsigned_abs()));
                true
            }
            Form::Decimal => {
                self.json.decimal(&self.record[first.span()], (third.number() as i32).into())?;
                true
            }
            _ => false,
        })
    }

    fn field(&mut self, field: &Field, occurrences: Range<usize>, pick: Pick) -> Result<()> {
        match (field.shape, &field.of_type) {
            (Shape::List, _) => self.list(field, occurrences),
            (Shape::Map, Type::Message(entry)) => self.map(&self.layout.messages[*entry], occurrences),
            (_, Type::Message(inner)) => self.message(*inner, occurrences, pick),
            (_, scalar) => self.scalar(scalar, self.last(occurrences)),
        }
    }

    fn list(&mut self, field: &Field, occurrences: Range<usize>) -> Result<()> {
        self.json.raw(b"[");
        for index in occurrences {
            match (&field.of_type, self.found[index].wire) {
                (Type::Message(inner), _) => self.message(*inner, index..index + 1, Pick::All)?,
                (scalar, Wire::Span { start, end }) if field.may_be_packed() => {
                    let mut cursor = Cursor::new(self.record, start..end);
                    while !cursor.is_done() {
                        self.scalar(scalar, cursor.value(field.number, field.wire_type)?)?;
                        self.json.comma()?;
                    }
                    continue;
                }
                (scalar, wire) => self.scalar(scalar, wire)?,
            }
            self.json.comma()?;
        }
        self.json.close(b']');
        Ok(())
    }

    fn map(&mut self, entry: &Message, occurrences: Range<usize>) -> Result<()> {
        let [key, value] = entry.fields.as_slice() else { return Err(Malformed::Disallowed("a map")) };
        let quote: &[u8] = match key.of_type {
            Type::String => b"",
            Type::Int32 | Type::Int64 | Type::Uint32 | Type::Uint64 | Type::Sint32 | Type::Sint64 | Type::Bool => b"\"",
            _ => return Err(Malformed::Disallowed("a map")),
        };
        self.json.descend()?;
        self.json.raw(b"{");
        for index in occurrences {
            let mut fields = self.gather(entry, index..index + 1, Pick::All)?;
            let start = fields.start;
            self.json.raw(quote);
            self.scalar(&key.of_type, self.last(self.take(&mut fields, 0)))?;
            self.json.raw(quote);
            self.json.raw(b":");
            self.field(value, fields, Pick::All)?;
            self.json.comma()?;
            self.found.truncate(start);
        }
        self.json.close(b'}');
        self.json.ascend();
        Ok(())
    }

    #[inline]
    fn scalar(&mut self, of_type: &Type, wire: Wire) -> Result<()> {
        let number = wire.number();
        let zigzag = |number: u64| (number >> 1) as i64 ^ -((number & 1) as i64);
        match of_type {
            Type::Double => self.json.float(f64::from_bits(number)),
            Type::Float => self.json.float(f32::from_bits(number as u32)),
            Type::Int32 => self.json.integer(number as i32),
            Type::Int64 => self.json.integer(number as i64),
            Type::Uint32 => self.json.integer(number as u32),
            Type::Uint64 => self.json.integer(number),
            Type::Sint32 => self.json.integer(zigzag((number as u32).into())),
            Type::Sint64 => self.json.integer(zigzag(number)),
            Type::Bool => self.json.boolean(number != 0),
            Type::String => self.json.string(&self.record[wire.span()])?,
            Type::Bytes => self.json.bytes(&self.record[wire.span()])?,
            Type::Null => self.json.raw(b"null"),
            Type::Enum(symbols) => match symbols.name_of(number as i32) {
                Some(name) => self.json.string(name.as_bytes())?,
                None => self.json.integer(number as i32),
            },
            Type::Message(_) => unreachable!("a message is no scalar"),
        }
        Ok(())
    }
}
