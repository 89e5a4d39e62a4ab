//! Reads a message's [`Scalars`], in one walk over its fields.

use super::layout::{Field, Form, Message, Shape, Type};
use super::wire::{Cursor, Wire};
use crate::error::Malformed;
use crate::scalars::{MAX_SCALARS, Scalar, Scalars, Slots};
use crate::wanted::Wanted;

/// A member of a oneof has none, since another may have cleared it.
pub fn slots(message: &Message, wanted: &Wanted) -> Slots {
    let is_single = |field: &Field| matches!(field.shape, Shape::Implicit | Shape::Optional) && field.oneof.is_none();
    let slot = |field: &Field| wanted.slot_of(&field.name).filter(|_| is_single(field) && message.form == Form::Object);
    message.fields.iter().map(slot).collect()
}

#[inline]
pub fn read<'r, 's>(
    message: &'s Message,
    payload: &'r [u8],
    slots: &Slots,
    found: &mut Scalars<'r, 's>,
) -> Result<(), Malformed> {
    let mut written: [Option<Wire>; MAX_SCALARS] = Default::default();
    let mut cursor = Cursor::new(payload, 0..payload.len());
    while !cursor.is_done() {
        let (number, wire_type) = cursor.tag()?;
        let wire = cursor.value(number, wire_type)?;
        let Some(position) = message.slot_of(number) else { continue };
        message.fields[position].check_takes(wire_type)?;
        if let Some(slot) = slots.of_fields[position] {
            written[usize::from(slot)] = Some(wire);
        }
    }
    for &(position, slot) in &slots.wanted {
        let field = &message.fields[position];
        let wire = written[slot].or((field.shape == Shape::Implicit).then_some(Wire::DEFAULT));
        found[slot] = wire.and_then(|wire| scalar(&field.of_type, wire, payload));
    }
    Ok(())
}

#[inline]
fn scalar<'r, 's>(of_type: &'s Type, wire: Wire, payload: &'r [u8]) -> Option<Scalar<'r, 's>> {
    let number = wire.number();
    Some(match of_type {
        Type::Int32 => Scalar::Integer((number as i32).into()),
        Type::Int64 => Scalar::Integer(number as i64),
        Type::Uint32 => Scalar::Integer((number as u32).into()),
        Type::Uint64 => Scalar::Integer(number.try_into().ok()?),
        Type::Bool => Scalar::Bool(number != 0),
        Type::String => Scalar::Text(str::from_utf8(&payload[wire.span()]).ok()?),
        Type::Enum(symbols) => Scalar::Symbol(symbols.name_of(number as i32)?),
        _ => return None,
    })
}
