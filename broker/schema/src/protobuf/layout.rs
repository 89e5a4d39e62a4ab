//! A schema's messages as a list, with just what decoding needs of each field.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use prost_reflect::{Cardinality, DescriptorPool, EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor};

use super::wire::WireType;
use crate::error::Malformed;
use crate::json::label;
use crate::wanted::{Declared, Pick, Plan, Wanted};

pub struct Layout {
    pub messages: Vec<Message>,
    positions: HashMap<String, usize>,
    enums: HashMap<String, Arc<Symbols>>,
}

pub struct Message {
    pub descriptor: MessageDescriptor,
    /// In the order of their numbers.
    pub fields: Vec<Field>,
    /// One more than the highest [`Field::oneof`].
    pub oneofs: usize,
    pub form: Form,
}

/// How a message is shown. Those that only stand in for a value are shown as that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Object,
    Timestamp,
    Duration,
    Decimal,
    /// A wrapper, a `Struct`, a `ListValue` or a `Value`: whichever field it has.
    OnlyField,
}

pub struct Field {
    pub number: u32,
    pub name: String,
    /// The name as it opens a member in JSON.
    pub label: Box<[u8]>,
    pub of_type: Type,
    pub wire_type: WireType,
    pub shape: Shape,
    /// Set if it shares a oneof with other fields.
    pub oneof: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// It has its type's default when it is not written.
    Implicit,
    /// It is missing when it is not written.
    Optional,
    List,
    Map,
}

pub enum Type {
    Double,
    Float,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Bool,
    String,
    Bytes,
    Null,
    Enum(Arc<Symbols>),
    Message(usize),
}

/// An enum's names by their numbers.
pub struct Symbols(BTreeMap<i32, String>);

impl Symbols {
    /// Of aliases, the first that was declared is the name.
    fn of(descriptor: &EnumDescriptor) -> Self {
        let declared = descriptor.enum_descriptor_proto().value.iter();
        Self(declared.rev().map(|value| (value.number(), value.name().to_owned())).collect())
    }

    #[inline]
    pub fn name_of(&self, number: i32) -> Option<&String> {
        self.0.get(&number)
    }
}

impl Layout {
    pub fn of(pool: &DescriptorPool) -> Self {
        let names = pool.all_messages().map(|message| message.full_name().to_owned());
        let enums = pool.all_enums().map(|it| (it.full_name().to_owned(), Arc::new(Symbols::of(&it)))).collect();
        let mut layout = Self { messages: Vec::new(), positions: names.zip(0..).collect(), enums };
        layout.messages = pool.all_messages().map(|message| layout.message(message)).collect();
        layout
    }

    pub fn position_of(&self, message: &MessageDescriptor) -> usize {
        self.positions[message.full_name()]
    }

    /// What to pick from the message at `position`.
    pub fn plan(&self, position: usize, wanted: &Wanted, plan: &mut Plan) -> Pick {
        let message = &self.messages[position];
        if message.form != Form::Object {
            return Pick::All;
        }
        plan.add(position, wanted, |plan| {
            let pick = |field: &Field| match (wanted.field(&field.name), &field.of_type, field.shape) {
                (None, ..) => Pick::Skip,
                (Some(wanted), Type::Message(inner), Shape::Optional) => self.plan(*inner, wanted, plan),
                _ => Pick::All,
            };
            message.fields.iter().map(pick).collect()
        })
    }

    /// Whether the message at `position` can have a field at `path`. Within a list, a map or a `Struct`, it may.
    pub fn declares(&self, position: usize, path: &[String]) -> Declared {
        let message = &self.messages[position];
        let Some((name, rest)) = path.split_first().filter(|_| message.form == Form::Object) else {
            return Declared::Otherwise;
        };
        let Some(field) = message.fields.iter().find(|field| field.name == *name) else { return Declared::No };
        match (&field.of_type, field.shape) {
            (Type::Message(inner), Shape::Optional) => self.declares(*inner, rest),
            (Type::Bytes, _) => Declared::AsBytes,
            _ => Declared::Otherwise,
        }
    }

    fn message(&self, descriptor: MessageDescriptor) -> Message {
        let mut oneofs = HashMap::new();
        for (index, oneof) in descriptor.oneofs().filter(|oneof| oneof.fields().len() > 1).enumerate() {
            oneofs.extend(oneof.fields().map(|field| (field.number(), index)));
        }
        let field = |field: FieldDescriptor| self.field(&field, oneofs.get(&field.number()).copied());
        let mut fields = Vec::from_iter(descriptor.fields().map(field));
        fields.sort_by_key(|field| field.number);
        let oneofs = oneofs.values().max().map_or(0, |last| last + 1);
        Message { form: form_of(descriptor.full_name()), descriptor, fields, oneofs }
    }

    fn field(&self, field: &FieldDescriptor, oneof: Option<usize>) -> Field {
        let (of_type, wire_type) = match field.kind() {
            Kind::Double => (Type::Double, WireType::Fixed64),
            Kind::Float => (Type::Float, WireType::Fixed32),
            Kind::Int32 => (Type::Int32, WireType::Varint),
            Kind::Int64 => (Type::Int64, WireType::Varint),
            Kind::Uint32 => (Type::Uint32, WireType::Varint),
            Kind::Uint64 => (Type::Uint64, WireType::Varint),
            Kind::Sint32 => (Type::Sint32, WireType::Varint),
            Kind::Sint64 => (Type::Sint64, WireType::Varint),
            Kind::Fixed32 => (Type::Uint32, WireType::Fixed32),
            Kind::Fixed64 => (Type::Uint64, WireType::Fixed64),
            Kind::Sfixed32 => (Type::Int32, WireType::Fixed32),
            Kind::Sfixed64 => (Type::Int64, WireType::Fixed64),
            Kind::Bool => (Type::Bool, WireType::Varint),
            Kind::String => (Type::String, WireType::Delimited),
            Kind::Bytes => (Type::Bytes, WireType::Delimited),
            Kind::Enum(inner) if inner.full_name() == "google.protobuf.NullValue" => (Type::Null, WireType::Varint),
            Kind::Enum(inner) => (Type::Enum(self.enums[inner.full_name()].clone()), WireType::Varint),
            Kind::Message(inner) if field.is_group() => (Type::Message(self.position_of(&inner)), WireType::Group),
            Kind::Message(inner) => (Type::Message(self.position_of(&inner)), WireType::Delimited),
        };
        let shape = match field.cardinality() {
            Cardinality::Repeated if field.is_map() => Shape::Map,
            Cardinality::Repeated => Shape::List,
            _ if field.supports_presence() => Shape::Optional,
            _ => Shape::Implicit,
        };
        let name = field.name();
        Field { number: field.number(), name: name.into(), label: label(name), of_type, wire_type, shape, oneof }
    }
}

fn form_of(name: &str) -> Form {
    match name.strip_prefix("google.protobuf.") {
        Some("Timestamp") => Form::Timestamp,
        Some("Duration") => Form::Duration,
        Some(
            "DoubleValue" | "FloatValue" | "Int64Value" | "UInt64Value" | "Int32Value" | "UInt32Value" | "BoolValue"
            | "StringValue" | "BytesValue" | "Struct" | "ListValue" | "Value",
        ) => Form::OnlyField,
        _ if name == "confluent.type.Decimal" => Form::Decimal,
        _ => Form::Object,
    }
}

impl Field {
    pub fn may_be_packed(&self) -> bool {
        self.shape == Shape::List && !matches!(self.wire_type, WireType::Delimited | WireType::Group)
    }

    #[inline]
    pub fn check_takes(&self, wire_type: WireType) -> Result<(), Malformed> {
        let fits = wire_type == self.wire_type || (wire_type == WireType::Delimited && self.may_be_packed());
        if fits { Ok(()) } else { Err(Malformed::Disallowed("a field of another type")) }
    }
}

impl Message {
    /// The position among its fields of the one with this `number`.
    #[inline]
    pub fn slot_of(&self, number: u32) -> Option<usize> {
        // Most messages number their fields from 1, without gaps.
        let likely = number as usize - 1;
        if self.fields.get(likely).is_some_and(|field| field.number == number) {
            return Some(likely);
        }
        self.fields.binary_search_by_key(&number, |field| field.number).ok()
    }
}
