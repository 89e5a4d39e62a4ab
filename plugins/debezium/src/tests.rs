//! Shapes of records. Their order is tested with what real connectors write, in `tests/broker/debezium`.

use weir_sdk::testing::Harness;

use super::*;

const SOURCE: &str = r#""source": {"connector": "postgresql", "sequence": "[\"90\",\"70\"]", "ts_us": 5}"#;

fn describe<T>(config: &str, key: &str, value: Option<&str>, look: fn(Facts<'_>) -> T) -> Result<T, String> {
    let plugin = Harness::<Debezium>::new(config).unwrap();
    let record = Record::new().with_key(key.as_bytes());
    let record = value.map_or(record, |value| record.with_value(value.as_bytes()));
    plugin.describe(record).map(look).map_err(|error| error.to_string())
}

fn rank(value: &str) -> (Option<i64>, bool) {
    describe("{}", "k", Some(value), |facts| (facts.version, facts.tombstone == Some(true))).unwrap()
}

fn subject(key: &str, value: Option<&str>) -> Result<Option<String>, String> {
    let text = |facts: Facts<'_>| facts.subject.map(|subject| String::from_utf8(subject.into_owned()).unwrap());
    describe(r#"{"subject": "/customer"}"#, key, value, text)
}

#[test]
fn an_envelope_reads_the_same_with_or_without_its_schema() {
    let event = format!(r#"{{"before": {{"op": 1}}, "after": null, {SOURCE}, "op": "d"}}"#);
    assert_eq!(rank(&event), (Some(90), true));
    assert_eq!(rank(&format!(r#"{{"schema": {{"fields": []}}, "payload": {event}}}"#)), rank(&event));
}

#[test]
fn every_encoding_of_a_null_is_a_tombstone() {
    for value in ["null", r#"{"schema": null, "payload": null}"#, r#"{"schema": {"type": "struct"}, "payload": null}"#]
    {
        assert_eq!(rank(value), (None, true), "{value}");
    }
}

#[test]
fn a_row_is_not_taken_for_an_envelope_by_the_names_of_its_columns() {
    for value in [
        r#"{"id": 1, "payload": null}"#,
        r#"{"id": 1, "schema": null, "payload": null}"#,
        r#"{"schema": "public", "payload": null}"#,
        r#"{"id": 1, "op": "d", "source": "web"}"#,
        r#"{"id": 1, "op": "d", "source": {"lsn": 7}}"#,
        "[null, null]",
        "avro",
    ] {
        assert!(describe("{}", "k", Some(value), |facts| facts == Facts::new()).unwrap(), "{value}");
    }
}

#[test]
fn a_change_whose_order_is_unknown_has_no_version() {
    for source in [
        r#""connector": "sqlserver", "change_lsn": "00000027:00000758:0003", "commit_lsn": "00000027:00000758:0005""#,
        r#""connector": "mariadb", "gtid": "0-1-7", "file": "bin.000001", "pos": 4"#,
        r#""connector": "postgresql", "lsn": 70"#,
        r#""connector": "postgresql", "sequence": "[null,\"70\"]""#,
        r#""connector": "postgresql", "sequence": "[\"60\",\"70\"]", "snapshot": "incremental""#,
        r#""connector": "mysql", "file": "bin.000001", "pos": 4294967296"#,
        r#""connector": "mysql", "file": "", "pos": 0"#,
    ] {
        assert_eq!(rank(&format!(r#"{{"op": "d", "source": {{{source}}}}}"#)), (None, true), "{source}");
    }
}

#[test]
fn the_subject_comes_from_the_row_or_else_from_the_key() {
    let change = |op, before, after| format!(r#"{{"op": "{op}", "before": {before}, "after": {after}, {SOURCE}}}"#);
    let (old, new) = (r#"{"customer": 41}"#, r#"{"customer": "42"}"#);
    assert_eq!(subject("k", Some(&change("u", old, new))), Ok(Some("42".into())));
    assert_eq!(subject("k", Some(&change("d", old, "null"))), Ok(Some("41".into())));
    assert_eq!(subject("k", Some(&format!(r#"{{"schema": {{}}, "payload": {new}}}"#))), Ok(Some("42".into())));
    assert_eq!(subject(&format!(r#"{{"schema": {{}}, "payload": {old}}}"#), None), Ok(Some("41".into())));
    assert_eq!(subject("k", Some(&change("u", old, r#"{"customer": null}"#))), Ok(Some("41".into())));
    assert_eq!(subject("k", Some(&format!(r#"{{"op": "c", "after": {new}}}"#))), Ok(Some("42".into())));
    assert_eq!(subject("k", Some(r#"{"after": "lunch"}"#)), Ok(None));
    assert_eq!(subject("k", None), Ok(None));
    assert_eq!(subject("k", Some(r#"{"ts_ms": 1}"#)), Ok(None));
}

#[test]
fn a_row_that_might_hide_a_subject_is_an_error() {
    let row_as_text = format!(r#"{{"op": "c", "after": "{{\"customer\": 42}}", {SOURCE}}}"#);
    assert!(subject("k", Some(&row_as_text)).unwrap_err().contains("not an object"));
    assert!(subject("k", Some("avro")).unwrap_err().contains("not JSON"));
}
