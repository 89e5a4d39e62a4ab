use super::*;
use crate::SchemaType;

fn parse(text: &str) -> Result<Schema, String> {
    Schema::parse(SchemaType::Protobuf, text, &[]).map_err(|error| error.to_string())
}

fn schema(declarations: &str) -> Arc<Schema> {
    Arc::new(parse(&format!("syntax = 'proto3'; package p; {declarations}")).unwrap())
}

/// The first message, with these fields.
fn message(fields: &[u8]) -> Vec<u8> {
    [&[0], fields].concat()
}

#[test]
fn a_field_that_was_not_written_has_its_default_unless_it_has_presence() {
    let order = schema(
        "message M { int64 n = 1; optional int64 o = 2; M m = 3; repeated bool r = 4; E e = 5; oneof k { string s = 6; } } enum E { A = 0; }",
    );
    assert_eq!(decode(&order, &message(&[])).unwrap(), r#"{"n":0,"r":[],"e":"A"}"#);
    assert_eq!(decode(&order, &message(&[0x10, 0, 0x28, 9])).unwrap(), r#"{"n":0,"o":0,"r":[],"e":9}"#);
}

#[test]
fn a_member_of_a_oneof_that_is_not_wanted_still_clears_one_that_is() {
    let either = schema("message M { oneof k { int32 a = 1; int32 b = 2; } }");
    assert_eq!(decode_with(&either, wanting(&["a"]), STYLE, &message(&[0x08, 1, 0x10, 2])).unwrap(), "{}");
    assert_eq!(decode_with(&either, wanting(&["a"]), STYLE, &message(&[0x10, 2, 0x08, 1])).unwrap(), r#"{"a":1}"#);
}

#[test]
fn an_unknown_field_is_passed_over_except_in_a_key_and_a_wrong_type_never_is() {
    let one = schema("message M { int32 a = 1; }");
    let extra = message(&[0x08, 1, 0x10, 2]);
    assert_eq!(decode(&one, &extra).unwrap(), r#"{"a":1}"#);
    assert!(decode_with(&one, Wanted::all().clone(), Style { keeps_keys_apart: true, ..STYLE }, &extra).is_err());
    assert!(decode_with(&one, Wanted::default(), STYLE, &message(&[0x0a, 0])).is_err());
}

#[test]
fn well_known_messages_are_the_values_that_they_stand_for() {
    let imports =
        ["timestamp", "duration", "wrappers", "struct"].map(|it| format!("import 'google/protobuf/{it}.proto';"));
    let known = schema(&format!(
        "{} message M {{ google.protobuf.Timestamp t = 1; google.protobuf.Duration d = 2; google.protobuf.Int32Value w = 3;
            google.protobuf.Struct s = 4; }}",
        imports.concat()
    ));
    let json = r#"{"t":"2030-01-31T12:00:00.250Z","d":"-0.5s","w":0,"s":{"a":[null,true,{"b":"c"}]}}"#;
    assert_eq!(decode(&known, &encode(&known, json)).unwrap(), json);
    let priced = schema("import 'confluent/type/decimal.proto'; message M { confluent.type.Decimal d = 1; }");
    assert_eq!(decode(&priced, &encode(&priced, r#"{"d": {"value": "BOI=", "scale": 2}}"#)).unwrap(), r#"{"d":12.50}"#);
}

#[test]
fn indexes_that_java_and_python_would_mean_differently_are_refused() {
    let nested = schema("message M { map<int32, int32> m = 1; message A { int32 a = 1; } message B { int32 b = 1; } }");
    let inner = |index: u8| decode(&nested, &[4, 0, 2 * index]);
    assert_eq!([inner(0), inner(2)], [Ok(r#"{"a":0}"#.into()), Ok(r#"{"b":0}"#.into())]);
    assert_eq!([inner(1), inner(3)], [Err(Malformed::AmbiguousMessage), Err(Malformed::UnknownMessage)]);
    assert_eq!(nested.encode(ID, Some("p.M.A"), "{}").unwrap(), [ID.prefix(), vec![4, 0, 0]].concat());
}

#[test]
fn a_hostile_record_is_refused() {
    let tree = schema("message M { M inner = 1; }");
    let mut deep = Vec::new();
    for _ in 0..200 {
        deep = [&[0x0a, deep.len() as u8 | 0x80, (deep.len() >> 7) as u8], &deep[..]].concat();
    }
    assert_eq!(decode(&tree, &message(&deep)), Err(Malformed::TooDeep));
    assert_eq!(decode(&tree, &message(&[0x13; 100_000])), Err(Malformed::TooDeep));
    assert_eq!(decode(&tree, &message(&[0x0a, 0xff, 0xff, 0xff, 0xff, 0x0f])), Err(Malformed::CutShort));
    assert_eq!(decode(&tree, &[0xfe, 0xff, 0xff, 0xff, 0x0f]), Err(Malformed::CutShort));
}

#[test]
fn a_schema_reads_no_file_and_cannot_exhaust_the_compiler() {
    let own_file = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    for (text, expected) in [
        (format!("import '{}';", own_file.trim_start_matches('/')), "not found; register that file"),
        ("syntax = 'proto3';\nmessage M { int32 a = }".into(), "2:23: expected"),
        (format!("option (a) = {}", "{ a '}' ".repeat(50_000)), "nested more than 64 deep"),
        (format!("option (a){} = 1;", ".b".repeat(50_000)), "nested more than 64 deep"),
        (format!("option a = '\n{}';", "message M { ".repeat(30_000)), "nested more than 64 deep"),
        (String::from("message M { > ; ").repeat(30_000), "nested more than 64 deep"),
        ("AAAA".into(), "neither .proto text nor a descriptor"),
    ] {
        let error = parse(&text).err().unwrap();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn text_and_descriptor_turn_into_each_other_with_their_options() {
    let text = r#"syntax = "proto2"; package p; import "confluent/meta.proto"; option java_package = "é\"";
        message M {
            message First { extensions 100 to max; }
            map<string, M> by_name = 1 [(confluent.field_meta) = { params: [{key: "b", value: "1"}, {key: "a", value: "2"}], tags: "PII" }];
            optional group G = 2 { optional bytes b = 1 [default = "\001\""]; }
            oneof k { string s = 3 [default = "a\nb", json_name = "S"]; E e = 4 [deprecated = true]; }
            message Last {}
            reserved 7, 9 to 11; reserved "old";
            extend First { repeated sint32 more = 100 [packed = true]; }
        }
        enum E { option allow_alias = true; B = 1; A = 1; reserved 5 to 6; }
        service S { rpc Call(stream M) returns (M); }"#;
    let from_text = parse(text).unwrap();
    let printed = from_text.normal_form();
    assert_eq!(parse(&from_text.serialized().unwrap()).unwrap().normal_form(), printed);
    assert_eq!(parse(printed).unwrap().normal_form(), printed);
    let in_order =
        ["First {", "by_name", r#"key: "a""#, r#"key: "b""#, "PII", "group G", r#"json_name = "S""#, "Last", "stream"];
    assert!(in_order.map(|part| printed.find(part).unwrap()).is_sorted(), "{printed}");
}

#[test]
fn only_changes_that_keep_records_readable_are_compatible() {
    let base = "message M { int32 a = 1; string b = 2; N n = 3; oneof k { bool x = 4; bool y = 5; } } message N { int32 c = 1; }";
    for (from, to, expected) in [
        ("int32 a = 1;", "uint64 renamed = 1; double added = 9;", ""),
        ("string b = 2;", "", ""),
        ("string b = 2;", "repeated bytes b = 2;", ""),
        ("int32 a = 1;", "oneof alone { int32 a = 1; int32 z = 9; }", ""),
        ("int32 a = 1;", "optional int32 a = 1;", ""),
        ("int32 a = 1;", "sint32 a = 1;", "at /p.M/a: int32 cannot be read as sint32"),
        ("int32 a = 1;", "repeated int32 a = 1;", "only one of the two repeats"),
        ("int32 c = 1;", "string c = 1;", "at /p.N/c"),
        ("N n = 3;", "M n = 3;", "p.N cannot be read as p.M"),
        ("int32 a = 1; string b = 2;", "oneof both { int32 a = 1; string b = 2; }", "may set several"),
        ("bool y = 5;", "", "at /p.M/y: the reader's oneof lacks it"),
        ("N n = 3; oneof k { bool x = 4; bool y = 5; } } message N { int32 c = 1; }", "}", "lacks the message p.N"),
    ] {
        assert_reads(&schema(&base.replace(from, to)), &schema(base), expected);
    }
    let [without, with] =
        ["", "required int32 a = 1;"].map(|field| parse(&format!("message M {{ {field} }}")).unwrap());
    assert_reads(&with, &without, "the reader requires it");
    assert_reads(&without, &with, "the writer requires it");
    assert_reads(&without, &schema("message M {}"), "package");
}

#[test]
fn a_very_long_name_and_lines_that_end_in_cr_alone_are_refused() {
    let nested = |len: usize| format!("package p; message {0} {{ message {0} {{}} }}", "M".repeat(len));
    assert!(parse(&nested(254)).is_ok());
    assert!(parse(&nested(255)).err().unwrap().contains("512 bytes"));
    assert!(parse("package p;\r// A comment\rmessage M {}\r").err().unwrap().contains("CR alone"));
}

#[test]
fn a_map_entry_that_is_not_a_key_and_a_value_is_refused() {
    for fields in ["int32 key = 1;", "float key = 1; int32 value = 2;", "int32 key = 1; repeated int32 value = 2;"] {
        let text = format!("syntax = 'proto3'; message E {{ option map_entry = true; {fields} }}");
        assert!(parse(&text).err().unwrap().contains("a map's entry"), "{fields}");
    }
}

#[test]
fn a_descriptor_of_another_syntax_is_refused_by_name() {
    // Its only field is `syntax: "editions"`.
    assert!(parse("YghlZGl0aW9ucw==").err().unwrap().contains("editions are not supported"));
}

#[test]
fn a_descriptor_whose_group_is_not_its_fields_own_is_refused() {
    use base64::Engine;
    use base64::prelude::BASE64_STANDARD;
    use prost_reflect::prost::Message;
    use prost_reflect::prost_types::FileDescriptorProto;
    use prost_reflect::prost_types::field_descriptor_proto::Type;

    for second in ["M", "G"] {
        let text = format!("message M {{ optional group G = 1 {{}} optional {second} second = 2; }}");
        let descriptor = BASE64_STANDARD.decode(parse(&text).unwrap().serialized().unwrap()).unwrap();
        let mut file = FileDescriptorProto::decode(descriptor.as_slice()).unwrap();
        file.message_type[0].field[1].set_type(Type::Group);
        let error = parse(&BASE64_STANDARD.encode(file.encode_to_vec())).err().unwrap();
        assert!(error.contains("M.second is a group"), "{error}");
    }
}
