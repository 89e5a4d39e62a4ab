use weir_sdk::{Header, Timestamp};

use super::*;

fn describe<'a>(config: &str, record: Record<'a>) -> Result<Facts<'a>, String> {
    let policy = Box::leak(Box::new(JsonFields::new(&Config::from_json(config)).unwrap()));
    policy.describe(&record.with_only(policy.reads())).map_err(|error| error.to_string())
}

fn facts<'a>(config: &str, value: &'a str) -> Result<Facts<'a>, String> {
    describe(config, Record::new().with_value(value.as_bytes()))
}

fn key(pointers: &str, value: &str) -> String {
    match facts(&format!(r#"{{"key": {pointers}}}"#), value).unwrap().key {
        Key::Derived(key) => String::from_utf8(key.into_owned()).unwrap(),
        other => format!("{other:?}"),
    }
}

const ROWS: &str =
    r#"{"key": ["/id"], "version": "/rev", "tombstone": {"field": "/op", "equals": "d"}, "keep_versions": 3}"#;

#[test]
fn facts_come_from_fields_and_constants() {
    let expected = Facts::new().key(&b"a"[..]).version(7).keep_versions(3);
    assert_eq!(facts(ROWS, r#"{"op": "d", "rev": 7, "id": "a"}"#), Ok(expected.clone().tombstone(true)));
    assert_eq!(facts(ROWS, r#" {"id": "a", "x": {"op": "d"}, "rev": "7"} "#), Ok(expected.tombstone(false)));
}

#[test]
fn a_null_value_is_a_tombstone_for_the_records_own_key() {
    assert_eq!(describe(ROWS, Record::new().with_key(b"a")), Ok(Facts::new().tombstone(true).keep_versions(3)));
}

#[test]
fn equal_keys_are_spelled_alike_and_unequal_ones_are_not() {
    for (json, expected) in [
        (r#""42""#, "42"),
        ("42", "42"),
        ("4.20e1", "42"),
        ("-0", "0"),
        ("-25E-3", "-0.025"),
        ("123456789012345678901234567890.5", "123456789012345678901234567890.5"),
        (r#""caf\u00e9 \"x\"""#, "café \"x\""),
        (r#"{"b": [1.0, "\u0041"], "a": true}"#, r#"{"a":true,"b":[1,"A"]}"#),
        ("null", "None"),
    ] {
        assert_eq!(key(r#""/id""#, &format!(r#"{{"id": {json}}}"#)), expected);
    }
}

#[test]
fn a_key_of_several_pointers_is_a_json_list_and_none_if_a_part_is_null() {
    let pointers = r#"["/a~1b/1", "/c/d", "/c"]"#;
    assert_eq!(key(pointers, r#"{"c": {"d": 2}, "a/b": [0, "x,y"]}"#), r#"["x,y",2,{"d":2}]"#);
    assert_eq!(key(pointers, r#"{"c": {"d": null}, "a/b": [0, 1]}"#), "None");
}

#[test]
fn headers_and_the_records_own_parts_need_no_json() {
    let config = r#"{"version": {"header": "v"}, "tombstone": {"header": "op", "equals": 2}, "keep_until": "forever",
        "expire_at": {"record": "timestamp", "plus": "1s"}, "subject": {"record": "key"}, "erases_subject": {"header": "forget"}}"#;
    let headers = [("v", "1"), ("op", "2"), ("v", "9"), ("forget", "true")]
        .map(|(name, value)| Header::new(name, value.as_bytes()));
    let record = Record::new().with_key(b"k").with_value(b"\xff").with_headers(&headers).with_timestamp(Timestamp(5));
    let expected = Facts::new().version(9).tombstone(true).keep_until(Timestamp::FOREVER).expire_at(Timestamp(1005));
    assert_eq!(describe(config, record), Ok(expected.subject(&b"k"[..]).erases_subject(true)));
}

#[test]
fn times_may_be_rfc_3339_in_any_zone() {
    let found =
        facts(r#"{"version": "/t", "expire_at": "/t"}"#, r#"{"t": "1970-01-01T02:00:01.000000005+02:00"}"#).unwrap();
    assert_eq!((found.version, found.expire_at), (Some(1_000_000_005), Some(Timestamp(1000))));
}

#[test]
fn a_record_that_does_not_fit_is_an_error_and_never_a_guess() {
    for (value, cause) in [
        (r#"{"rev": 1}"#, "key from field /id: it is missing"),
        (r#"{"id": 1}"#, "version from field /rev: it is missing"),
        (r#"{"id": 1, "rev": 1.5}"#, "neither a whole number"),
        (r#"{"id": 1, "rev": 9223372036854775808}"#, "fits 64 bits"),
        (r#"{"id": 1e999999, "rev": 1}"#, "exponent"),
        (r#"{"id": 1, "rev": 1} x"#, "not JSON"),
        (r#"{"id": 1, "rev": 1, "x": [}"#, "not JSON"),
        ("", "not JSON"),
        ("null", "it is missing"),
    ] {
        let error = facts(ROWS, value).unwrap_err();
        assert!(error.contains(cause), "{value}: {error}");
    }
}

#[test]
fn a_bad_config_is_refused_with_its_cause() {
    for (config, cause) in [
        (r#"{"verison": "/rev"}"#, "unknown field `verison`"),
        (r#"{"key": "id"}"#, r#"key: "id" is not a JSON pointer; write "/id""#),
        (r#"{"key": []}"#, "empty list"),
        (r#"{"keep_versions": 0}"#, "1 or more"),
        (r#"{"version": {"field": "/v", "equals": 1}}"#, "does not take `equals`"),
        (r#"{"version": {"field": "/v", "header": "v"}}"#, "exactly one of"),
        (r#"{"version": {"field": "/v", "unit": "s"}}"#, "does not take `unit`"),
        (r#"{"expire_at": {"field": "/v", "unit": "h"}}"#, "unknown variant `h`"),
        (r#"{"expire_at": 1800000000}"#, "larger unit"),
        (r#"{"tombstone": 3}"#, "neither true nor false"),
        (r#"{"erases_subject": "/forget"}"#, "subject is not"),
    ] {
        let error = JsonFields::new(&Config::from_json(config)).err().unwrap().to_string();
        assert!(error.contains(cause), "{config}: {error}");
    }
}

#[test]
fn a_zone_may_be_written_as_java_and_postgresql_write_it() {
    for time in ["2027-01-15T08:00:00+0000", "2027-01-15 08:00:00+00", "2027-01-15T03:00:00.000-05"] {
        let value = format!(r#"{{"t": "{time}"}}"#);
        let found = facts(r#"{"version": "/t", "expire_at": "/t"}"#, &value).unwrap();
        assert_eq!(found.version, Some(1_800_000_000_000_000_000), "{time}");
        assert_eq!(found.expire_at, Some(Timestamp(1_800_000_000_000)), "{time}");
    }
}

fn deadline(source: &str, json: &str) -> Result<i64, String> {
    let value = format!(r#"{{"t": {json}}}"#);
    let [keep_until, expire_at] = ["keep_until", "expire_at"].map(|fact| {
        let found = facts(&format!(r#"{{"{fact}": {source}}}"#), &value).map_err(|error| error.replace(fact, ""))?;
        Ok(found.keep_until.or(found.expire_at).unwrap().0)
    });
    assert_eq!(keep_until, expire_at);
    expire_at
}

#[test]
fn a_count_since_the_epoch_is_read_in_its_stated_unit() {
    for (unit, json) in [
        ("s", "1800000000.25"),
        ("s", r#""1800000000.2509""#),
        ("ms", "1.80000000025e12"),
        ("us", "1800000000250000"),
        ("ns", "1800000000250000000"),
    ] {
        assert_eq!(deadline(&format!(r#"{{"field": "/t", "unit": "{unit}"}}"#), json), Ok(1_800_000_000_250), "{json}");
    }
    assert_eq!(deadline(r#""/t""#, "1800000000000"), Ok(1_800_000_000_000));
    assert_eq!(deadline(r#""/t""#, "9223372036854775807"), Ok(i64::MAX));
}

#[test]
fn a_deadline_in_another_unit_or_that_means_none_is_an_error() {
    for (source, json, cause) in [
        (r#""/t""#, "1800000000", r#"unit = "s""#),
        (r#""/t""#, "1800000000.5", "larger unit"),
        (r#"{"field": "/t", "plus": "3650d"}"#, r#""1800000000""#, "larger unit"),
        (r#""/t""#, "1800000000000000", "smaller unit"),
        (r#"{"field": "/t", "unit": "s"}"#, "1800000000000", "smaller unit"),
        (r#"{"field": "/t", "unit": "s"}"#, "3600", "before 1974"),
        (r#"{"field": "/t", "unit": "s"}"#, "0", "no such time"),
        (r#""/t""#, "0", "no such time"),
        (r#""/t""#, "-1", "no such time"),
        (r#""/t""#, r#""0001-01-01T00:00:00Z""#, "no such time"),
        (r#""/t""#, r#""1970-01-01T00:00:00Z""#, "no such time"),
    ] {
        let error = deadline(source, json).unwrap_err();
        assert!(error.contains(cause), "{json}: {error}");
    }
}

#[test]
fn a_field_is_missing_only_from_an_object_or_from_null() {
    let subject = |value| facts(r#"{"subject": "/order/customer"}"#, value).map(|facts| facts.subject);
    for value in [r#""{\"order\": {\"customer\": 42}}""#, r#"{"order": "{\"customer\": 42}"}"#, "42", "true", "[{}]"] {
        assert!(subject(value).unwrap_err().contains("which is not an object"), "{value}");
    }
    for value in ["{}", r#"{"order": {}}"#, r#"{"order": null}"#] {
        assert_eq!(subject(value), Ok(None), "{value}");
    }
}

#[test]
fn a_version_that_is_a_time_is_not_compared_with_one_that_is_a_number() {
    let [time, number] = [r#"{"v": "2027-01-15T08:00:00Z"}"#, r#"{"v": 1800000000001}"#]
        .map(|it| facts(r#"{"version": "/v"}"#, it).unwrap());
    assert_ne!(time.timeline, number.timeline);
}
