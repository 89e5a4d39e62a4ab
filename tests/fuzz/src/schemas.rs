//! Schemas of each type, and records of Avro and Protobuf.

use std::sync::{Arc, LazyLock};

use serde_json::Value;
use weir_log::Size;
use weir_schema::{Decoder, Frame, Malformed, Scalar, Scalars, Schema, SchemaId, SchemaType, Style, Wanted};

const AVRO: &str = r#"{"type": "record", "name": "Order", "fields": [
    {"name": "id", "type": "string"},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
    {"name": "day", "type": {"type": "int", "logicalType": "date"}, "default": 0},
    {"name": "total", "type": {"type": "bytes", "logicalType": "big-decimal"}},
    {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["A", "B"]}},
    {"name": "tags", "type": {"type": "map", "values": {"type": "array", "items": ["null", "double", "boolean"]}}},
    {"name": "parent", "type": ["null", "Order"]},
    {"name": "count", "type": ["int", "long", "boolean", "null", "float"], "default": 0}]}"#;
const AVRO_RECORD: &str = r#"{"id": "a", "at": 5, "total": 1.5, "state": "B", "tags": {"t": [null, 2.5, true]},
    "parent": {"id": "b", "at": 6, "total": 0, "state": "A", "tags": {}}}"#;

const PROTOBUF: &str = r#"syntax = "proto2";
    import "google/protobuf/timestamp.proto"; import "google/protobuf/struct.proto"; import "google/protobuf/duration.proto";
    message Order { optional string id = 1 [default = "x"]; optional google.protobuf.Timestamp at = 2;
        repeated sint32 counts = 3 [packed = true]; map<int32, Order> lines = 4;
        oneof kind { Order parent = 5; float weight = 6; } optional group Extra = 7 { optional State state = 1; }
        optional google.protobuf.Value any = 8; optional google.protobuf.Duration took = 9;
        optional State state = 10; optional uint64 count = 11; optional int32 day = 12; optional sfixed32 total = 13; }
    enum State { A = 1; B = 2; }"#;
const PROTOBUF_RECORD: &str = r#"{"id": "a", "at": "2030-01-31T12:00:00Z", "counts": [1, -2], "lines": {"1": {"weight": 2}},
    "parent": {"id": "b"}, "extra": {"state": "B"}, "any": [{"k": null}], "took": "1.5s",
    "state": "A", "count": 3, "day": -1, "total": -2}"#;

const JSON: &str = r##"{"type": "object", "properties": {"id": {"oneOf": [{"type": "string", "pattern": "a"}, {"enum": [1]}]},
    "lines": {"items": {"$ref": "#/definitions/line"}}}, "definitions": {"line": {"minimum": 1}}, "required": ["id"]}"##;

const SCHEMAS: [(SchemaType, &str, &str); 3] = [
    (SchemaType::Avro, AVRO, AVRO_RECORD),
    (SchemaType::Protobuf, PROTOBUF, PROTOBUF_RECORD),
    (SchemaType::Json, JSON, r#"{"id": "a", "lines": [2]}"#),
];

/// Each schema, and a record of it.
static PARSED: LazyLock<[(Arc<Schema>, Vec<u8>); 3]> = LazyLock::new(|| {
    SCHEMAS.map(|(schema_type, text, json)| {
        let schema = Schema::parse(schema_type, text, &[]).unwrap();
        let record = schema.encode(SchemaId::Id(1), None, json).unwrap();
        (Arc::new(schema), record)
    })
});

const STYLE: Style = Style { limit: Size::mib(1), marks_types: true, keeps_keys_apart: false };

fn decode(schema: &Arc<Schema>, wanted: Wanted, record: &[u8]) -> Result<Value, Malformed> {
    let mut json = Vec::new();
    Decoder::new(schema.clone(), Arc::new(wanted), STYLE).decode(Frame::prefixed(record)?, &mut json)?;
    serde_json::from_slice::<&serde_json::value::RawValue>(&json).expect("a decoder writes JSON");
    // A number may be too long for this parser, or a value too deep.
    Ok(serde_json::from_slice(&json).unwrap_or_default())
}

/// Whatever is read as a scalar is in the JSON too.
fn check_scalars(schema: &Arc<Schema>, record: &[u8]) {
    let Ok(frame) = Frame::prefixed(record) else { return };
    for name in ["id", "at", "day", "total", "state", "count", "weight"] {
        let mut wanted = Wanted::default();
        wanted.add(&[name.into()], true);
        let mut decoder = Decoder::new(schema.clone(), Arc::new(wanted.clone()), STYLE);
        let mut found = Scalars::default();
        let (Ok(()), [Some(scalar), ..]) = (decoder.scalars(frame, &mut found), found) else { continue };
        let expected: Value = match scalar {
            Scalar::Null => Value::Null,
            Scalar::Bool(flag) => flag.into(),
            Scalar::Integer(number) => number.into(),
            Scalar::Text(text) => text.into(),
            Scalar::Symbol(name) => name.into(),
        };
        match decode(schema, wanted, record) {
            // Scalars take fewer steps.
            Err(Malformed::TooManyValues) => {}
            json => assert_eq!(json.expect("it has a scalar").get(name), Some(&expected)),
        }
    }
}

/// What is decoded is JSON, and a part of it is the same when it is decoded alone.
fn run_record(schema: &Arc<Schema>, record: &[u8]) -> bool {
    let mut wanted = Wanted::default();
    wanted.add(&["parent".into(), "id".into()], true);
    let part = decode(schema, wanted, record);
    check_scalars(schema, record);
    let Ok(whole) = decode(schema, Wanted::all().clone(), record) else { return false };
    let part = part.expect("a part of a sound record is sound");
    assert!(whole.is_null() || part["parent"]["id"] == whole["parent"]["id"]);
    true
}

pub fn avro(input: &[u8]) -> bool {
    run_record(&PARSED[0].0, input)
}

pub fn protobuf(input: &[u8]) -> bool {
    run_record(&PARSED[1].0, input)
}

pub fn avro_samples() -> Vec<Vec<u8>> {
    vec![PARSED[0].1.clone()]
}

pub fn protobuf_samples() -> Vec<Vec<u8>> {
    vec![PARSED[1].1.clone()]
}

/// The first byte is the type. A schema that parses is put to every use.
pub fn schemas(input: &[u8]) -> bool {
    let Some((&which, text)) = input.split_first() else { return false };
    let which = usize::from(which) % SCHEMAS.len();
    let ((schema_type, _, json), (known, record)) = (SCHEMAS[which], &PARSED[which]);
    let Ok(schema) = Schema::parse(schema_type, &String::from_utf8_lossy(text), &[]).map(Arc::new) else {
        return false;
    };
    let _ = (schema.check_is_sound(), schema.check_reads(known), known.check_reads(&schema), schema.serialized());
    let _ = (decode(&schema, Wanted::all().clone(), record), schema.encode(SchemaId::Id(1), None, json));
    true
}

pub fn schema_samples() -> Vec<Vec<u8>> {
    let texts = (0..).zip(SCHEMAS).map(|(which, (_, text, _))| [&[which], text.as_bytes()].concat());
    texts.chain([[&[1], PARSED[1].0.serialized().unwrap().as_bytes()].concat()]).collect()
}
