use serde_json::{Value, json};
use weir_log::batch::varint;

use super::*;
use crate::{SchemaType, marked_time};

fn schema(json: Value) -> Arc<Schema> {
    Arc::new(Schema::parse(SchemaType::Avro, &json.to_string(), &[]).unwrap())
}

fn record(name: &str, fields: &[(&str, Value)]) -> Value {
    let fields = Vec::from_iter(fields.iter().map(|(name, of_type)| json!({"name": name, "type": of_type})));
    json!({"type": "record", "name": name, "fields": fields})
}

fn logical(of_type: &str, logical: &str) -> Value {
    json!({"type": of_type, "logicalType": logical})
}

fn decimal(precision: u32, scale: u32) -> Value {
    json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
}

fn longs(numbers: &[i64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    numbers.iter().for_each(|&number| varint::write(&mut bytes, number));
    bytes
}

#[test]
fn what_is_encoded_decodes_to_the_same_text() {
    let fixed = |size: u32, logical: &str| json!({"type": "fixed", "name": "F", "size": size, "logicalType": logical, "precision": 9, "scale": 2});
    for (of_type, json) in [
        (decimal(40, 10), "-123456789012345678901234567890.1234567890"),
        (fixed(6, "decimal"), "-0.50"),
        (logical("bytes", "big-decimal"), "1.000"),
        (fixed(16, "uuid"), r#""67e55044-10b1-426f-9247-bb680e5fe0c8""#),
        (fixed(12, "duration"), r#"{"months":1,"days":2,"milliseconds":3}"#),
        (logical("int", "date"), r#""1969-12-31T00:00:00Z""#),
        (logical("long", "time-micros"), r#""23:59:59.000001""#),
        (logical("long", "timestamp-nanos"), r#""2030-01-31T12:00:00.000000001Z""#),
        (logical("long", "timestamp-millis"), "9223372036854775807"),
        (json!(["null", "bytes", "string"]), r#""abcd""#),
        (json!(["double", "long"]), "9007199254740993"),
        (json!(["float", "double"]), "0.1234567890123"),
        (
            json!({"type": "map", "values": {"type": "array", "items": "float"}}),
            r#"{"a":[],"b":[0.1,"-Infinity","NaN"]}"#,
        ),
        (json!("bytes"), r#""AAEC""#),
    ] {
        let schema = schema(of_type);
        assert_eq!(decode(&schema, &encode(&schema, json)).unwrap(), json);
    }
}

#[test]
fn json_that_would_lose_something_is_refused_with_its_place() {
    let lines = json!({"type": "array", "items": record("Line", &[("price", decimal(4, 2))])});
    let order =
        schema(record("Order", &[("at", json!(["null", logical("long", "timestamp-millis")])), ("lines", lines)]));
    for (json, expected) in [
        (r#"{"lines": [{"price": 1}, {"price": 0.125}]}"#, "at /lines/1/price: expected at most 4 digits"),
        (r#"{"lines": [{"price": 100}]}"#, "at most 4 digits"),
        (r#"{"lines": [], "att": 1}"#, "at /att: Order has no such field"),
        (r#"{"lines": [], "at": "2030-01-31T12:00:00.0001Z"}"#, "at /at: the time is finer"),
        ("{}", "at /lines: it is missing"),
        (r#"{"lines": []} x"#, "expected JSON"),
    ] {
        let error = order.encode(ID, None, json).unwrap_err().to_string();
        assert!(error.contains(expected), "{json}: {error}");
    }
}

#[test]
fn defaults_fill_missing_fields_and_a_bad_one_spoils_only_a_new_schema() {
    let with = |default: Value| {
        schema(
            json!({"type": "record", "name": "R", "fields": [{"name": "d", "type": decimal(4, 1), "default": default}]}),
        )
    };
    let good = with(json!("\u{ff}"));
    assert_eq!((good.check_is_sound(), decode(&good, &encode(&good, "{}"))), (Ok(()), Ok(r#"{"d":-0.1}"#.into())));
    let bad = with(json!(5));
    assert!(bad.check_is_sound().unwrap_err().to_string().contains("the default of R.d"));
    assert_eq!(decode(&bad, &encode(&bad, r#"{"d": 5}"#)).unwrap(), r#"{"d":5.0}"#);
}

#[test]
fn only_the_wanted_fields_are_written_and_the_rest_is_still_checked() {
    let who = json!(["null", record("Who", &[("id", json!("int")), ("name", json!("string"))])]);
    let order = schema(record("Order", &[("note", json!("string")), ("who", who), ("paid", json!("boolean"))]));
    let mut bytes = encode(&order, r#"{"note": "n", "who": {"id": 4, "name": "x"}, "paid": true}"#);
    assert_eq!(decode_with(&order, wanting(&["who.id", "nothing"]), STYLE, &bytes).unwrap(), r#"{"who":{"id":4}}"#);
    *bytes.last_mut().unwrap() = 2;
    assert!(matches!(decode_with(&order, wanting(&["who.id"]), STYLE, &bytes), Err(Malformed::Disallowed(_))));
}

#[test]
fn a_marked_time_is_the_same_json_and_no_string_passes_for_one() {
    let both = schema(json!({"type": "array", "items": [logical("long", "timestamp-millis"), "string"]}));
    let bytes = encode(&both, r#"[1000, "1970-01-01T00:00:01Z", "1970-01-01\\u005400:00:01Z"]"#);
    let marked = decode_with(&both, Wanted::all().clone(), Style { marks_types: true, ..STYLE }, &bytes).unwrap();
    let parse = |json: &str| serde_json::from_str::<Value>(json).unwrap();
    assert_eq!(parse(&marked), parse(&decode(&both, &bytes).unwrap()));
    let times = marked.trim_matches(['[', ']']).split(',').map(|item| Some(marked_time(item)?.timestamp()));
    assert_eq!(Vec::from_iter(times), [Some(1), None, None]);
}

#[test]
fn a_hostile_record_is_refused_whether_it_is_read_or_passed_over() {
    let mut doubling = record("R0", &[("a", json!("null"))]);
    for level in 1..30 {
        doubling = record(&format!("R{level}"), &[("a", doubling), ("b", json!(format!("R{}", level - 1)))]);
    }
    let chain = record("Link", &[("next", json!(["null", "Link"]))]);
    for (of_type, bytes, expected) in [
        (json!({"type": "array", "items": "null"}), longs(&[i64::MAX, 0]), Malformed::TooManyValues),
        (json!({"type": "array", "items": "null"}), longs(&[i64::MIN, 0, 0]), Malformed::TooManyValues),
        (doubling, Vec::new(), Malformed::TooManyValues),
        (chain, vec![2; 100_000], Malformed::TooDeep),
        (record("Self", &[("me", json!("Self"))]), Vec::new(), Malformed::TooDeep),
        (json!("string"), longs(&[1 << 40]), Malformed::CutShort),
        (json!("string"), longs(&[-1]), Malformed::CutShort),
        (json!("long"), vec![0xff; 11], Malformed::CutShort),
        (json!("long"), vec![0, 0], Malformed::BytesLeftOver),
    ] {
        let outer = schema(record("Outer", &[("inner", of_type)]));
        assert_eq!(decode(&outer, &bytes), Err(expected));
        assert_eq!(decode_with(&outer, Wanted::default(), STYLE, &bytes), Err(expected));
    }
    assert_eq!(
        decode(&schema(decimal(9, 2)), &[longs(&[100_000]), vec![1; 100_000]].concat()),
        Err(Malformed::LongDecimal)
    );
    let wordy = schema(json!({"type": "array", "items": record("R", &[(&"n".repeat(1000), json!("null"))])}));
    let small = Style { limit: Size::kib(64), ..STYLE };
    assert_eq!(decode_with(&wordy, Wanted::all().clone(), small, &longs(&[100, 0])), Err(Malformed::TooLarge));
}

#[test]
fn spellings_of_one_schema_have_one_normal_form() {
    let short = json!({"type": "record", "name": "A", "namespace": "n", "fields": [
        {"name": "b", "type": {"type": "enum", "name": "B", "symbols": ["X"]}}, {"name": "c", "type": "B"}, {"name": "d", "type": "int"}]});
    let long = json!({"name": "n.A", "type": "record", "fields": [
        {"name": "b", "type": {"type": "enum", "name": "n.B", "symbols": ["X"]}, "order": "ascending"},
        {"name": "c", "type": "n.B"}, {"name": "d", "type": {"type": "int"}}]});
    assert_eq!(schema(short).normal_form(), schema(long).normal_form());
}

#[test]
fn a_change_within_a_reference_or_of_a_decimals_scale_is_incompatible() {
    let using = |inner: Value| {
        let outer = record("Outer", &[("inner", json!("Inner"))]).to_string();
        Schema::parse(SchemaType::Avro, &outer, &[("Inner", &record("Inner", &[("n", inner)]).to_string())]).unwrap()
    };
    assert_reads(&using(json!("long")), &using(json!("int")), "");
    assert_reads(&using(json!("int")), &using(json!("long")), "at /inner/n: long cannot be read as int");
    assert_reads(&using(decimal(12, 2)), &using(decimal(9, 2)), "");
    assert_reads(&using(decimal(9, 3)), &using(decimal(9, 2)), "decimal(9, 2) cannot be read as decimal(9, 3)");
}

#[test]
fn a_name_that_would_be_copied_at_great_length_is_refused() {
    let named = |len: usize| json!({"type": "record", "namespace": "n".repeat(len), "name": "R", "fields": []});
    schema(named(510));
    let refusal = Schema::parse(crate::SchemaType::Avro, &named(511).to_string(), &[]).err().unwrap();
    assert!(refusal.to_string().contains("512 bytes"), "{refusal}");
}
