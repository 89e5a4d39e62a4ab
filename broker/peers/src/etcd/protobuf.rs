//! Declares structs that prost encodes and decodes.
//!
//! prost's derive macro would do the same, at the cost of one more macro crate and more of `syn` in a cold build.

use bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

/// Declares each struct from its fields and their numbers. Fields that are not declared are skipped when read.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty = $number:literal,)+ })+) => {$(
        $(#[$doc])*
        #[derive(Default)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)+
        }

        impl Nested for $name {}

        impl prost::Message for $name {
            fn encode_raw(&self, output: &mut impl bytes::BufMut) {
                $(self.$field.write($number, output);)+
            }

            fn merge_field(
                &mut self,
                number: u32,
                wire_type: prost::encoding::WireType,
                input: &mut impl bytes::Buf,
                context: prost::encoding::DecodeContext,
            ) -> Result<(), prost::DecodeError> {
                match number {
                    $($number => self.$field.read(wire_type, input, context),)+
                    _ => prost::encoding::skip_field(wire_type, number, input, context),
                }
            }

            fn encoded_len(&self) -> usize {
                0 $(+ self.$field.written_len($number))+
            }

            fn clear(&mut self) {
                *self = Self::default();
            }
        }
    )+};
}
pub(super) use messages;

/// A message that can be a field of another.
pub trait Nested: Message + Default {}

/// A type that a field can have.
pub trait Field {
    fn write(&self, number: u32, output: &mut impl BufMut);
    fn written_len(&self, number: u32) -> usize;
    fn read(&mut self, wire: WireType, input: &mut impl Buf, context: DecodeContext) -> Result<(), DecodeError>;
}

/// A default is left out, as proto3 asks. etcd would take a `range_end` that is there but empty to mean no end.
macro_rules! scalars {
    ($($type:ty => $codec:ident),+) => {$(
        impl Field for $type {
            fn write(&self, number: u32, output: &mut impl BufMut) {
                if *self != Self::default() {
                    encoding::$codec::encode(number, self, output);
                }
            }

            fn written_len(&self, number: u32) -> usize {
                if *self == Self::default() { 0 } else { encoding::$codec::encoded_len(number, self) }
            }

            fn read(&mut self, wire: WireType, input: &mut impl Buf, context: DecodeContext) -> Result<(), DecodeError> {
                encoding::$codec::merge(wire, self, input, context)
            }
        }
    )+};
}
scalars!(bool => bool, i64 => int64, u64 => uint64, String => string, Vec<u8> => bytes);

/// A member of a `oneof`, which is written even if it is 0.
impl Field for Option<u64> {
    fn write(&self, number: u32, output: &mut impl BufMut) {
        if let Some(value) = self {
            encoding::uint64::encode(number, value, output);
        }
    }

    fn written_len(&self, number: u32) -> usize {
        self.as_ref().map_or(0, |value| encoding::uint64::encoded_len(number, value))
    }

    fn read(&mut self, wire: WireType, input: &mut impl Buf, context: DecodeContext) -> Result<(), DecodeError> {
        encoding::uint64::merge(wire, self.get_or_insert_default(), input, context)
    }
}

impl<M: Nested> Field for Option<M> {
    fn write(&self, number: u32, output: &mut impl BufMut) {
        encoding::message::encode_repeated(number, self.as_slice(), output);
    }

    fn written_len(&self, number: u32) -> usize {
        encoding::message::encoded_len_repeated(number, self.as_slice())
    }

    fn read(&mut self, wire: WireType, input: &mut impl Buf, context: DecodeContext) -> Result<(), DecodeError> {
        encoding::message::merge(wire, self.get_or_insert_default(), input, context)
    }
}

impl<M: Nested> Field for Vec<M> {
    fn write(&self, number: u32, output: &mut impl BufMut) {
        encoding::message::encode_repeated(number, self, output);
    }

    fn written_len(&self, number: u32) -> usize {
        encoding::message::encoded_len_repeated(number, self)
    }

    fn read(&mut self, wire: WireType, input: &mut impl Buf, context: DecodeContext) -> Result<(), DecodeError> {
        encoding::message::merge_repeated(wire, self, input, context)
    }
}
