//! Protobuf's wire format, without a schema.

use std::ops::Range;

use crate::error::Malformed;
use crate::json::MAX_DEPTH;

type Result<T> = std::result::Result<T, Malformed>;

const MAX_FIELD_NUMBER: u64 = (1 << 29) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WireType {
    Varint,
    Fixed64,
    Delimited,
    Group,
    EndOfGroup,
    Fixed32,
}

/// One value as it was written.
#[derive(Clone, Copy)]
pub enum Wire {
    Number(u64),
    /// A stretch of the record.
    Span {
        start: usize,
        end: usize,
    },
}

impl Wire {
    /// What a field that was not written reads as.
    pub const DEFAULT: Self = Self::Number(0);

    #[inline]
    pub fn number(self) -> u64 {
        if let Self::Number(number) = self { number } else { 0 }
    }

    #[inline]
    pub fn span(self) -> Range<usize> {
        if let Self::Span { start, end } = self { start..end } else { 0..0 }
    }
}

/// Reads one stretch of a record.
pub struct Cursor<'a> {
    /// The record, up to the stretch's end.
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(record: &'a [u8], span: Range<usize>) -> Self {
        Self { bytes: &record[..span.end], at: span.start }
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.at == self.bytes.len()
    }

    /// A field's number and wire type.
    #[inline(always)]
    pub fn tag(&mut self) -> Result<(u32, WireType)> {
        let tag = self.varint()?;
        let wire_type = match tag & 7 {
            0 => WireType::Varint,
            1 => WireType::Fixed64,
            2 => WireType::Delimited,
            3 => WireType::Group,
            4 => WireType::EndOfGroup,
            5 => WireType::Fixed32,
            _ => return Err(Malformed::Disallowed("a wire type")),
        };
        match tag >> 3 {
            number @ 1..=MAX_FIELD_NUMBER => Ok((number as u32, wire_type)),
            _ => Err(Malformed::Disallowed("a field number")),
        }
    }

    /// The value that follows the tag of field `number`.
    #[inline(always)]
    pub fn value(&mut self, number: u32, wire_type: WireType) -> Result<Wire> {
        Ok(match wire_type {
            WireType::Varint => Wire::Number(self.varint()?),
            WireType::Fixed32 => Wire::Number(u32::from_le_bytes(self.array()?).into()),
            WireType::Fixed64 => Wire::Number(u64::from_le_bytes(self.array()?)),
            WireType::Delimited => {
                let len = self.varint()?;
                if len > (self.bytes.len() - self.at) as u64 {
                    return Err(Malformed::CutShort);
                }
                let start = self.at;
                self.at += len as usize;
                Wire::Span { start, end: self.at }
            }
            WireType::Group => self.group(number, 1)?,
            WireType::EndOfGroup => return Err(Malformed::Disallowed("the end of a group")),
        })
    }

    #[cold]
    fn group(&mut self, number: u32, depth: usize) -> Result<Wire> {
        if depth > MAX_DEPTH {
            return Err(Malformed::TooDeep);
        }
        let start = self.at;
        loop {
            let end = self.at;
            match self.tag()? {
                (closed, WireType::EndOfGroup) if closed == number => return Ok(Wire::Span { start, end }),
                (inner, WireType::Group) => self.group(inner, depth + 1)?,
                (inner, wire_type) => self.value(inner, wire_type)?,
            };
        }
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Malformed::CutShort)
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let bytes = *self.bytes[self.at..].first_chunk().ok_or(Malformed::CutShort)?;
        self.at += N;
        Ok(bytes)
    }
}
