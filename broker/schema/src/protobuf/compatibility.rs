//! Which changes of a Protobuf schema keep its records readable. Fields are matched by number, so renaming is free.

use std::collections::{BTreeSet, HashSet};

use prost_reflect::{Cardinality, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, OneofDescriptor};

use crate::comparison::Check;
use crate::error::Incompatible;

/// A reader's message and a writer's.
type Pair = (MessageDescriptor, MessageDescriptor);

pub fn check_reads(reader: &FileDescriptor, writer: &FileDescriptor) -> Check {
    if reader.package_name() != writer.package_name() {
        let (reader, writer) = (reader.package_name(), writer.package_name());
        return Err(Incompatible::new(format!("the writer's package is {writer:?}, and the reader's {reader:?}")));
    }
    let mut pending: Vec<Pair> = Vec::new();
    for written in writer.parent_pool().all_messages().filter(|it| it.parent_file() == *writer && !it.is_map_entry()) {
        let lacking = || Incompatible::new(format!("the reader lacks the message {}", written.full_name()));
        pending.push((reader.parent_pool().get_message_by_name(written.full_name()).ok_or_else(lacking)?, written));
    }
    let mut compared = HashSet::new();
    while let Some((reader, writer)) = pending.pop() {
        if compared.insert((reader.full_name().to_owned(), writer.full_name().to_owned())) {
            compare_messages(&reader, &writer, &mut pending).map_err(|error| error.within(writer.full_name()))?;
        }
    }
    Ok(())
}

fn compare_messages(reader: &MessageDescriptor, writer: &MessageDescriptor, pending: &mut Vec<Pair>) -> Check {
    for field in reader.fields() {
        let outcome = match writer.get_field(field.number()) {
            Some(written) => compare_fields(&field, &written, pending),
            None if field.is_required() => Err(Incompatible::new("the reader requires it, and the writer lacks it")),
            None => Ok(()),
        };
        outcome.map_err(|error| error.within(field.name()))?;
    }
    for written in writer.fields().filter(|written| reader.get_field(written.number()).is_none()) {
        let cause = match oneof_of(&written) {
            _ if written.is_required() => "the writer requires it, and the reader lacks it",
            Some(oneof) if reader.oneofs().any(|it| it.name() == oneof.name()) => {
                "the reader's oneof lacks it, and would seem not to be set"
            }
            _ => continue,
        };
        return Err(Incompatible::new(cause).within(written.name()));
    }
    reader.oneofs().try_for_each(|oneof| check_were_exclusive(&oneof, writer).map_err(|it| it.within(oneof.name())))
}

fn oneof_of(field: &FieldDescriptor) -> Option<OneofDescriptor> {
    field.containing_oneof().filter(|oneof| !oneof.is_synthetic())
}

/// Of the members of a oneof, a reader keeps only the last.
fn check_were_exclusive(oneof: &OneofDescriptor, writer: &MessageDescriptor) -> Check {
    let written = oneof.fields().filter_map(|field| writer.get_field(field.number()));
    let owner = |field: FieldDescriptor| oneof_of(&field).map_or(field.name().to_owned(), |it| it.name().to_owned());
    if written.map(owner).collect::<BTreeSet<String>>().len() > 1 {
        return Err(Incompatible::new("the writer may set several fields of this oneof"));
    }
    Ok(())
}

fn compare_fields(reader: &FieldDescriptor, writer: &FieldDescriptor, pending: &mut Vec<Pair>) -> Check {
    if reader.is_required() && !writer.is_required() {
        return Err(Incompatible::new("the reader requires it, and the writer does not"));
    }
    let (read_as, written_as) = (encoding_of(reader), encoding_of(writer));
    if read_as != written_as {
        return Err(Incompatible::new(format!("{:?} cannot be read as {:?}", writer.kind(), reader.kind())));
    }
    let is_repeated = |field: &FieldDescriptor| field.cardinality() == Cardinality::Repeated;
    if is_repeated(reader) != is_repeated(writer) && !matches!(read_as, Encoding::Bytes | Encoding::Message(_)) {
        return Err(Incompatible::new("only one of the two repeats this number, and a list of numbers may be packed"));
    }
    if let (Kind::Message(reader), Kind::Message(writer)) = (reader.kind(), writer.kind()) {
        pending.push((reader, writer));
    }
    Ok(())
}

/// Types that share one can be read as each other.
#[derive(PartialEq, Eq)]
enum Encoding {
    Varint,
    Zigzag,
    Fixed32,
    Fixed64,
    Float,
    Double,
    Bytes,
    Map,
    Message(String),
    Group(String),
}

fn encoding_of(field: &FieldDescriptor) -> Encoding {
    match field.kind() {
        Kind::Int32 | Kind::Int64 | Kind::Uint32 | Kind::Uint64 | Kind::Bool | Kind::Enum(_) => Encoding::Varint,
        Kind::Sint32 | Kind::Sint64 => Encoding::Zigzag,
        Kind::Fixed32 | Kind::Sfixed32 => Encoding::Fixed32,
        Kind::Fixed64 | Kind::Sfixed64 => Encoding::Fixed64,
        Kind::Float => Encoding::Float,
        Kind::Double => Encoding::Double,
        Kind::String | Kind::Bytes => Encoding::Bytes,
        Kind::Message(_) if field.is_map() => Encoding::Map,
        Kind::Message(message) if field.is_group() => Encoding::Group(message.full_name().into()),
        Kind::Message(message) => Encoding::Message(message.full_name().into()),
    }
}
