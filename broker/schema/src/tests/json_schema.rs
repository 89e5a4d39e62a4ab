use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::SchemaType;

fn schema(json: &Value) -> Schema {
    Schema::parse(SchemaType::Json, &json.to_string(), &[]).unwrap()
}

#[test]
fn the_usual_changes_get_the_usual_answers() {
    let closed = |properties: Value| json!({"type": "object", "properties": properties, "additionalProperties": false});
    let tree = |of_type: &str| json!({"type": "object", "properties": {"n": {"type": of_type}, "kids": {"items": {"$ref": "#"}}}});
    let tagged = |tag: &str| json!({"type": "object", "properties": {"t": {"const": tag}}, "required": ["t"]});
    let text = json!({"type": "string"});
    for (reader, writer, expected) in [
        (closed(json!({"a": text, "b": text})), closed(json!({"a": text})), ""),
        (closed(json!({"a": text})), closed(json!({"a": text, "b": text})), "at /b: the reader does not allow it"),
        (json!({"properties": {"a": text}}), json!({}), "additionalProperties = false leaves room"),
        (json!({}), json!({"properties": {"a": text}}), ""),
        (json!({"required": ["a"]}), json!({"type": "object"}), "at /a: the reader requires it"),
        (json!({"type": ["number", "null"], "title": "new"}), json!({"type": "integer"}), ""),
        (json!({"type": "integer"}), json!({"type": "number"}), "does not take the type number"),
        (json!({"oneOf": [{"type": "null"}, text]}), text.clone(), ""),
        (json!({"oneOf": [tagged("a"), tagged("b"), tagged("c")]}), json!({"oneOf": [tagged("a"), tagged("b")]}), ""),
        (json!({"oneOf": [text, {"maxLength": 3}]}), text.clone(), "cannot decide"),
        (json!({"enum": ["a", "b"]}), json!({"const": "a"}), ""),
        (json!({"enum": ["a"]}), json!({"enum": ["a", "b"]}), "`enum` is stricter"),
        (json!({"exclusiveMinimum": 0}), json!({"minimum": 0}), "is stricter"),
        (json!({"pattern": "^a"}), json!({"pattern": "^ab"}), "weir cannot decide this: the patterns differ"),
        (json!({"not": text}), json!({"not": {}}), "cannot decide"),
        (tree("number"), tree("integer"), ""),
        (tree("integer"), tree("number"), "does not take the type number"),
    ] {
        assert_reads(&schema(&reader), &schema(&writer), expected);
    }
}

fn random_value(rng: &mut Rng, depth: u32) -> Value {
    match rng.u8(..if depth == 0 { 5 } else { 8 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(-1..5).into(),
        3 => 1.5.into(),
        4 => ["", "a", "ab", "bbb"][rng.usize(..4)].into(),
        5 => (0..rng.u8(..3)).map(|_| random_value(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..3)).map(|_| (["a", "b", "c"][rng.usize(..3)], random_value(rng, depth - 1))).collect(),
    }
}

fn random_keyword(rng: &mut Rng, depth: u32) -> (&'static str, Value) {
    let inner = |rng: &mut Rng| random_schema(rng, depth - 1);
    let name = ["a", "b", "c"][rng.usize(..3)];
    match rng.u8(..if depth == 0 { 7 } else { 14 }) {
        0 | 1 => ("type", ["null", "boolean", "integer", "number", "string", "array", "object"][rng.usize(..7)].into()),
        2 => ("enum", json!([random_value(rng, 0)])),
        3 => (
            ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"][rng.usize(..5)],
            rng.u8(1..5).into(),
        ),
        4 => (
            ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"][rng.usize(..6)],
            rng.u8(..3).into(),
        ),
        5 => ("required", json!([name])),
        6 => ("pattern", name.into()),
        7 | 8 => ("properties", json!({name: inner(rng)})),
        9 => ("patternProperties", json!({format!("[a{name}]"): inner(rng)})),
        10 => (["additionalProperties", "items", "not", "contains", "additionalItems"][rng.usize(..5)], inner(rng)),
        11 => ("additionalProperties", false.into()),
        12 if depth == 2 => ("$ref", "#/definitions/shared".into()),
        _ => (["anyOf", "oneOf", "allOf", "items"][rng.usize(..4)], json!([inner(rng), inner(rng)])),
    }
}

fn random_schema(rng: &mut Rng, depth: u32) -> Value {
    (0..rng.u8(..4)).map(|_| random_keyword(rng, depth)).collect()
}

/// Changes one keyword somewhere, as a new version would.
fn change(schema: &mut Value, rng: &mut Rng) {
    let keywords = schema.as_object_mut().unwrap();
    let chosen = rng.choice(Vec::from_iter(keywords.keys().filter(|it| *it != "definitions").cloned()));
    let within = chosen.as_ref().and_then(|keyword| match (keyword.as_str(), keywords.get_mut(keyword)?) {
        ("properties" | "patternProperties", named) => named.as_object_mut()?.values_mut().next(),
        ("anyOf" | "oneOf" | "allOf", list) => list.get_mut(0),
        ("items" | "additionalProperties" | "not", inner) => Some(inner).filter(|it| it.is_object()),
        _ => None,
    });
    match (rng.u8(..4), within, chosen) {
        (0 | 1, Some(inner), _) => change(inner, rng),
        (0..=2, _, Some(keyword)) => drop(keywords.remove(&keyword)),
        _ => keywords.extend([random_keyword(rng, 1)].map(|(keyword, json)| (keyword.into(), json))),
    }
}

#[test]
fn no_value_of_the_writers_fails_a_reader_that_was_found_compatible() {
    let mut rng = Rng::with_seed(17);
    let values = Vec::from_iter((0..150).map(|_| random_value(&mut rng, 2)));
    let mut compatible = 0;
    for _ in 0..3000 {
        let mut writer = random_schema(&mut rng, 3);
        writer["definitions"] = json!({"shared": random_schema(&mut rng, 1)});
        let mut reader = writer.clone();
        change(if rng.u8(..5) == 0 { &mut reader["definitions"]["shared"] } else { &mut reader }, &mut rng);
        for (reader, writer) in [(&reader, &writer), (&writer, &reader)] {
            if reader != writer && schema(reader).check_reads(&schema(writer)).is_ok() {
                compatible += 1;
                let [reads, writes] = [reader, writer].map(|json| jsonschema::draft7::new(json).unwrap());
                let lost = values.iter().find(|value| writes.is_valid(value) && !reads.is_valid(value));
                assert_eq!(lost, None, "{reader} reading {writer}");
            }
        }
    }
    assert!(compatible > 2000, "{compatible}");
}

#[test]
fn a_reference_leads_to_another_registered_schema_or_nowhere() {
    let order = json!({"properties": {"who": {"$ref": "who.json#/definitions/id"}}}).to_string();
    let with = |of_type: &str| {
        let who = json!({"definitions": {"id": {"type": of_type}}}).to_string();
        Schema::parse(SchemaType::Json, &order, &[("who.json", &who)]).unwrap()
    };
    assert_eq!(with("integer").check_is_sound(), Ok(()));
    assert_reads(&with("string"), &with("integer"), "at /who: the reader does not take the type integer");
    assert_eq!(encode(&with("integer"), r#" {"who": 4} "#), br#"{"who": 4}"#);
    assert!(with("integer").encode(ID, None, r#"{"who": "4"}"#).unwrap_err().to_string().starts_with("at /who: "));

    for (json, expected) in [
        (json!({"$ref": "file:///who.json"}), "weir fetches nothing"),
        (json!({"items": {"$ref": "#/definitions/gone"}}), "leads nowhere"),
        (json!({"type": "record"}), "at #/type"),
    ] {
        let error = schema(&json).check_is_sound().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    let endless = schema(&json!({"allOf": [{"$ref": "#"}, {"$ref": "#"}]}));
    assert!(endless.encode(ID, None, "1").unwrap_err().to_string().contains("recursive"));
    assert_reads(&endless, &schema(&json!({})), "cannot decide");
}
