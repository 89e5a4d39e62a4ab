//! Java's Avro and Python's Protobuf check the decoders on random schemas, in `tests/broker/schemas`.

mod avro;
mod framing;
mod json_schema;
mod protobuf;

use std::sync::Arc;

use weir_log::Size;

use crate::{Decoder, Frame, Malformed, Schema, SchemaId, Style, Wanted};

const ID: SchemaId = SchemaId::Id(7);
const STYLE: Style = Style { limit: Size::mib(64), marks_types: false, keeps_keys_apart: false };

fn decode_with(schema: &Arc<Schema>, wanted: Wanted, style: Style, payload: &[u8]) -> Result<String, Malformed> {
    let bytes = [&ID.prefix(), payload].concat();
    let mut out = Vec::new();
    let outcome =
        Decoder::new(schema.clone(), Arc::new(wanted), style).decode(Frame::prefixed(&bytes).unwrap(), &mut out);
    assert_eq!(outcome.is_err(), out.is_empty());
    outcome.map(|()| String::from_utf8(out).unwrap())
}

fn decode(schema: &Arc<Schema>, payload: &[u8]) -> Result<String, Malformed> {
    decode_with(schema, Wanted::all().clone(), STYLE, payload)
}

/// The payload, without its prefix.
fn encode(schema: &Schema, json: &str) -> Vec<u8> {
    schema.encode(ID, None, json).unwrap().split_off(ID.prefix().len())
}

/// Each path has dots between its names.
fn wanting(paths: &[&str]) -> Wanted {
    let mut wanted = Wanted::default();
    paths.iter().for_each(|path| wanted.add(&Vec::from_iter(path.split('.').map(String::from)), true));
    wanted
}

/// `expected` is part of the objection, or empty if there is to be none.
#[track_caller]
fn assert_reads(reader: &Schema, writer: &Schema, expected: &str) {
    let objection = reader.check_reads(writer).err().map(|it| it.to_string()).unwrap_or_default();
    let context = format!("{} reading {}: {objection}", reader.normal_form(), writer.normal_form());
    assert!(objection.contains(expected) && objection.is_empty() == expected.is_empty(), "{context}");
}
