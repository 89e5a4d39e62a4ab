use weir_cleaner::{Facts, SegmentView};
use weir_log::{Batch, BatchBuilder, Codec, Header, NewRecord, Offset, Segment, Size, Timestamp};

use super::*;

const PARTITION: PartitionName<'static> = PartitionName { topic: "orders", index: 3 };

fn compile(sources: &[(&str, &str)]) -> Result<Script, ScriptFault> {
    let sources = sources.iter().map(|&(name, source)| (name.into(), source.into())).collect();
    let limits = Limits { timeout: std::time::Duration::MAX, memory: Size::mib(8) };
    Script::compile(&sources, limits, OnError::Hold, Format::Raw)
}

/// Judges one record, and shows its verdict to `look`.
fn judge<T>(sources: &[(&str, &str)], value: Option<&[u8]>, look: impl FnOnce(Facts<'_>) -> T) -> Result<T, String> {
    let headers = [(&b"ttl"[..], &b"1h"[..]), (b"ttl", b"30d"), (b"n", &[0xff, 0xfe])]
        .map(|(key, value)| Header { key, value: Some(value) });
    let mut builder = BatchBuilder::new(Codec::None, Size::mib(8));
    builder.push(NewRecord { timestamp: Timestamp(1000), key: Some(b"acme:eu:17"), value, headers: &headers });
    let batch = builder.finish();
    let record = Batch::parse(&batch).unwrap().plain_records().unwrap().next().unwrap().unwrap();
    compile(sources).unwrap().judge(PARTITION).unwrap().describe(&[record]).unwrap().remove(0).map(look)
}

fn key(source: &str, value: &str) -> Result<String, String> {
    judge(&[("key", source)], Some(value.as_bytes()), |facts| {
        facts.key.map_or("(none)".into(), |key| String::from_utf8_lossy(key).into())
    })
}

#[test]
fn every_fact_can_be_an_expression_and_one_left_out_is_the_default() {
    let script = [
        ("key", "value == null ? key : value.order_id"),
        ("version", "value == null ? null : value.rev + 1"),
        ("tombstone", "value == null || value.status == 'cancelled'"),
        ("keep_versions", "offset + partition"),
        ("keep_until", "forever"),
        ("expire_at", "'ttl' in headers ? timestamp + duration(headers['ttl']) : null"),
        ("subject", "topic"),
        ("erases_subject", "value == null"),
    ];
    let common = Facts {
        key: Some(b"42"),
        version: Some(8),
        timeline: None,
        cross_check: None,
        tombstone: true,
        keep_versions: 3,
        keep_until: Some(Timestamp::FOREVER),
        expire_at: Some(Timestamp(1000 + 30 * 86_400_000)),
        subject: Some(b"orders"),
        erases_subject: false,
    };
    judge(&script, Some(br#"{"order_id": 42, "rev": 7, "status": "cancelled"}"#), |facts| assert_eq!(facts, common))
        .unwrap();
    let of_null = Facts { key: Some(b"acme:eu:17"), version: None, erases_subject: true, ..common };
    judge(&script, None, |facts| assert_eq!(facts, of_null)).unwrap();

    let of_null = |script: &[(&str, &str)]| {
        judge(script, None, |facts| (facts.key.is_some(), facts.tombstone, facts.keep_versions))
    };
    assert_eq!(of_null(&[("version", "1")]), Ok((true, true, 1)));
    assert_eq!(of_null(&[("key", "null"), ("tombstone", "null"), ("keep_versions", "null")]), Ok((false, false, 1)));
}

#[test]
fn keys_can_be_made_in_the_ways_that_real_ones_need() {
    let value = r#"{"id": "42", "n": 42.0, "big": 18446744073709551615, "o": {"b": [1, 0.5], "a": null}, "lsn": "16/B374D848", "doc": "{\"x\": 1}"}"#;
    for (source, expected) in [
        ("value.id", "42"),
        ("value.n", "42"),
        ("value['big']", "18446744073709551615"),
        ("value.o", r#"{"a":null,"b":[1,0.5]}"#),
        ("[value.o.b[0], key.split(':')[1], timestamp]", r#"[1,"eu","1970-01-01T00:00:01Z"]"#),
        ("key.substring(0, key.lastIndexOf(':')).replace(':', '/').upperAscii()", "ACME/EU"),
        (r"key.extract(r':(\d+)$') + string(key.matches('^acme'))", "17true"),
        ("key.extract('x')", "(none)"),
        ("value.?missing.deeper", "(none)"),
        ("value.?o.?b.orValue([]).map(x, string(x)).join('+')", "1+0.5"),
        ("has(value.o.c) || has(value.o.a)", "true"),
        ("value.exists(name, name == 'doc') ? json(value.doc).x : 0", "1"),
        ("[{'id': 1}].map(value, value.id)", "[1]"),
        ("[int_be(headers.n), uint_be(headers.n), hex(key_bytes.slice(0, 2))]", r#"[-2,65534,"6163"]"#),
        ("int_hex(value.lsn.split('/')[0]) * 4294967296 + int_hex(value.lsn.split('/')[1])", "97500059720"),
        ("base64.encode(unhex('ff00'))", "/wA="),
        ("string(timestamp_ms(86400000) - duration('1.5h') + duration('-30m'))", "1970-01-01T22:00:00Z"),
    ] {
        assert_eq!(key(source, value).as_deref(), Ok(expected), "{source}");
    }
}

#[test]
fn a_record_that_does_not_fit_is_an_error_that_names_the_fact() {
    for (source, value, cause) in [
        ("value.id", "{}", "key: there is no field `id`"),
        ("value.a.b", r#"{"a": null}"#, "a field was selected from null"),
        ("value == null", "{]", "the value is not JSON"),
        ("value.id", r#"{"id": 1} 2"#, "the value is not JSON"),
        ("value.id", r#"{"id": 9007199254740993.0}"#, "cannot be held exactly"),
        ("value.id", r#"{"id": 1.00000000000000000001}"#, "cannot be held exactly"),
        ("value.id", r#"{"id": 123456789012345678901234567890}"#, "cannot be held exactly"),
        ("'sim:' + string(value.id)", r#"{"id": 89014103211118510721}"#, "cannot be held exactly"),
        ("int(value.id)", r#"{"id": 9007199254740993.0}"#, "cannot be held exactly"),
        ("value == null", " null", "the text null"),
        ("value", &format!("{}{}", "[".repeat(100_000), "]".repeat(100_000)), "nested more than 64 deep"),
        ("string(duration('1h30x'))", "", "duration(): "),
        ("1 / (size(key) - 10)", "", "by zero"),
    ] {
        let error = key(source, value).unwrap_err();
        assert!(error.contains(cause), "{source}: {error}");
    }
    let error = judge(&[("expire_at", "1700000000")], None, |_| ()).unwrap_err();
    assert!(error.starts_with("expire_at: it must give a timestamp"), "{error}");
    assert_eq!(key("key", "not json, and not read").as_deref(), Ok("acme:eu:17"));
}

#[test]
fn a_null_value_deletes_its_key_under_a_script_that_was_written_for_rows() {
    let delete = Facts {
        key: Some(b"acme:eu:17"),
        version: None,
        timeline: None,
        cross_check: None,
        tombstone: true,
        keep_versions: 1,
        keep_until: None,
        expire_at: None,
        subject: None,
        erases_subject: false,
    };
    for (name, source) in [
        ("key", "value.id"),
        ("key", "value.?id"),
        ("key", "[topic, value['a'].b]"),
        ("key", "key + ':' + value.kind"),
        ("key", "hex(value_bytes.slice(0, 4))"),
        ("version", "value.rev"),
        ("version", "value.?rev.orValue(0)"),
        ("version", "offset + size(value)"),
        ("key", "headers.id"),
        ("version", "int(headers.rev)"),
        ("version", "int(headers.?rev.orValue('0'))"),
        ("tombstone", "'op' in headers && headers.op == 'd'"),
        ("tombstone", "value.status == 'cancelled'"),
        ("tombstone", "has(value.deleted_at)"),
        ("tombstone", "value.?deleted.orValue(false)"),
        ("keep_versions", "value.keep"),
        ("keep_until", "'legal' in value ? forever : null"),
        ("expire_at", "timestamp + duration(value.ttl)"),
        ("subject", "json(value_bytes).customer"),
        ("subject", "value.parties.map(party, party.id)[0]"),
        ("erases_subject", "value.type == 'forget'"),
    ] {
        assert_eq!(judge(&[(name, source)], None, |facts| facts == delete), Ok(true), "{name} = {source}");
    }
}

#[test]
fn what_a_script_says_of_a_null_value_stands_and_so_do_its_other_errors() {
    let subject = |source| judge(&[("subject", source)], None, |facts| facts.subject.map(<[u8]>::to_vec));
    assert_eq!(subject("value.?customer.orValue(key)"), Ok(Some(b"acme:eu:17".into())));
    assert_eq!(judge(&[("version", "value == null ? 9 : value.rev")], None, |facts| facts.version), Ok(Some(9)));
    assert_eq!(judge(&[("version", "size(headers.ttl)")], None, |facts| facts.version), Ok(Some(3)));
    for source in ["value == null ? headers.who : value.customer", "headers.who + value.customer"] {
        assert!(subject(source).unwrap_err().contains("no field `who`"), "{source}");
    }
}

#[test]
fn an_optional_field_is_missing_only_from_an_object_or_from_null() {
    let twice_serialised = r#""{\"customer\": 42}""#;
    let nested = format!(r#"{{"order": {twice_serialised}, "list": [{{}}], "none": null}}"#);
    for (source, value) in [
        ("value.?customer", twice_serialised),
        ("value[?'customer']", "[42]"),
        ("'customer' in value ? value.customer : null", r#"[{"customer": 42}]"#),
        ("value.?order.?customer.orValue(0)", &nested),
        ("value.?order['customer']", &nested),
        ("value.?list.customer", &nested),
        ("value.order[?0]", &nested),
    ] {
        assert!(key(source, value).unwrap_err().contains("which is not an object"), "{source}");
    }
    assert_eq!(key("'vip' in value ? 1 : 2", r#"["vip"]"#).as_deref(), Ok("1"));
    for source in ["value.?none.?customer", "value.?other.customer", "value.list[?1]", "value.list[?0].customer"] {
        assert_eq!(key(source, &nested).as_deref(), Ok("(none)"), "{source}");
    }
}

#[test]
fn times_and_durations_follow_cels_specification() {
    let evening = "timestamp('2024-12-31T23:30:00-05:30')";
    for (source, expected) in [
        (
            format!("[{evening}].map(t, [t.getFullYear(), t.getMonth(), t.getDate(), t.getDayOfYear()])[0]"),
            "[2025,0,1,0]",
        ),
        (format!("[{evening}].map(t, [t.getDayOfWeek(), t.getHours(), t.getMinutes()])[0]"), "[3,5,0]"),
        (format!("({evening} + duration('1h')).getHours()"), "6"),
        (format!("{evening}.getHours('-05:30')"), "23"),
        ("['1.5s', '-1.5s', '0.25s'].map(text, duration(text).getMilliseconds())".into(), "[500,-500,250]"),
        ("timestamp('2024-01-01T00:00:01.5Z').getMilliseconds()".into(), "500"),
        ("['.5s', '+1.s', '-1m.5s', '0'].map(text, string(duration(text)))".into(), r#"["0.5s","1s","-60.5s","0s"]"#),
        ("timestamp('2024-01-01T10:00:00+0000')".into(), "2024-01-01T10:00:00Z"),
        ("timestamp('2024-01-01 10:00:00.5+02')".into(), "2024-01-01T08:00:00.500Z"),
    ] {
        assert_eq!(key(&source, "").as_deref(), Ok(expected), "{source}");
    }
}

#[test]
fn a_deadline_in_another_unit_or_that_means_none_is_an_error() {
    let expiry = |source, json: &str| judge(&[("expire_at", source)], Some(json.as_bytes()), |facts| facts.expire_at);
    for (source, json, cause) in [
        ("timestamp_ms(value)", "1800000000", "larger unit"),
        ("timestamp_ms(value) + duration('10y')", "1800000000", "larger unit"),
        ("timestamp_ms(value)", "1800000000000000", "smaller unit"),
        ("timestamp(value)", "1800000000000", "smaller unit"),
        ("timestamp(value)", "0", "no such time"),
        ("timestamp(value)", "-1", "no such time"),
        ("timestamp(value)", r#""0001-01-01T00:00:00Z""#, "no such time"),
    ] {
        let error = expiry(source, json).unwrap_err();
        assert!(error.contains(cause), "{source} of {json}: {error}");
    }
    assert_eq!(expiry("timestamp(value)", "1800000000"), Ok(Some(Timestamp(1_800_000_000_000))));
    assert_eq!(expiry("value ? timestamp(0) : null", "true"), Ok(Some(Timestamp(0))));
}

#[test]
fn a_loop_over_a_map_goes_in_the_order_of_its_keys() {
    let value = r#"{"attrs": {"e": 5, "b": 2, "d": 4, "a": 1, "f": 6, "c": 3}}"#;
    assert_eq!(key("value.attrs.map(k, value.attrs[k])", value).as_deref(), Ok("[1,2,3,4,5,6]"));
    assert_eq!(key("value.attrs.filter(k, k > 'a').join()", value).as_deref(), Ok("bcdef"));
    assert_eq!(key("{3: 0, 1: 0, 4: 0, 2: 0}.map(k, k)", value).as_deref(), Ok("[1,2,3,4]"));
}

#[test]
fn an_error_does_not_quote_the_record() {
    let value = r#"{"card": "4111-secret", "pin": 4111, "large": 41111111111111111111.5, "map": {}}"#;
    for source in [
        "value.card + 1",
        "value.map[value.card]",
        "value.pin / 0",
        "value.pin * 9223372036854775807",
        "[0][value.pin]",
        "value.large",
        "duration(value.card)",
        "timestamp.getHours(value.card)",
        "{value.card: 1, value.card + '': 2}",
    ] {
        let error = key(source, value).unwrap_err();
        assert!(!error.contains("4111") && !error.contains("secret"), "{source}: {error}");
    }
}

#[test]
fn the_fields_that_a_script_names_are_known() {
    let script = [
        ("key", "[value.a.b, value['c/d'], value.list[0]]"),
        ("keep_until", "has(value.legl) || 'hold' in value || 'vip' in value.tags ? forever : null"),
        ("expire_at", "'ttl' in headers ? timestamp + duration(headers.ttl) : null"),
    ];
    let fields = compile(&script).unwrap().named_fields();
    let expected = [
        "the field value.a.b, which key reads",
        "the field value.c/d, which key reads",
        "the field value.list, which key reads",
        "the field value.hold, which keep_until reads",
        "the field value.legl, which keep_until reads",
        "the field value.tags.vip, which keep_until reads",
        "the header ttl, which expire_at reads",
    ];
    assert_eq!(Vec::from_iter(fields.iter().map(|field| field.description.as_str())), expected);
}

#[test]
fn the_groups_that_decide_are_known_if_the_script_writes_them_out() {
    let named = |names: &[&str]| Groups::Named(names.iter().map(|&name| name.into()).collect());
    for (source, expected) in [
        ("segment.past_retention", named(&[])),
        ("groups.a > 0 && groups[?'b'].orValue(0) > 0", named(&["a", "b"])),
        ("['a', 'b'].all(g, g in groups && groups[g] >= segment.next_offset)", named(&["a", "b"])),
        ("groups.exists(g, groups[g] >= segment.next_offset)", Groups::Any),
        ("['a'].all(g, groups['app-' + g] > 0)", Groups::Any),
        ("groups[topic] > 0", Groups::Any),
        ("size(groups) > 0", Groups::Any),
    ] {
        assert_eq!(compile(&[("delete_segment", source)]).unwrap().deciding_groups(), expected, "{source}");
    }
}

#[test]
fn no_script_or_record_can_run_away() {
    let doubling = format!("[key]{}", ".map(x, x + x)".repeat(28));
    let list = format!("{:?}", Vec::from_iter(0..20_000));
    let text = format!("{:?}", "a".repeat(500_000));
    for (source, value) in [
        (doubling.as_str(), ""),
        ("value.all(a, value.all(b, value.all(c, true)))", &list),
        ("value.exists(a, value.exists(b, false)) || true", &list),
        ("value.map(a, value)", &list),
        ("value.filter(a, -1 in value)", &list),
        ("value.replace('', value)", &text),
        ("value.split('').join(value)", &text),
    ] {
        let error = key(source, value).unwrap_err();
        assert!(error.contains("too many bytes"), "{source}: {error}");
    }
}

#[test]
fn only_the_fields_that_a_script_names_are_built() {
    let value = format!(r#"{{"id": 1, "o": {{"id": 2, "large": {:?}}}}}"#, vec![0; 500_000]);
    assert_eq!(key("value == null || !has(value.o.large) ? 0 : value.id + value.o['id']", &value).as_deref(), Ok("3"));
    assert!(key("size(value.o)", &value).unwrap_err().contains("too many bytes"));
}

#[test]
fn faults_are_caught_at_load_with_their_place() {
    for (name, source, cause) in [
        ("key", "value.id +", "column 11: the expression ends too early"),
        ("key", "(value.id", "a ) is missing"),
        ("key", "value id", "column 7: `id` is not expected here"),
        ("key", "value.", "a field's name has to follow the dot"),
        ("key", "'abc", "no closing quote"),
        ("key", "value.a = 1", "write == to compare"),
        ("key", "value.a and value.b", "write && for"),
        ("key", "value.a ? 1", "a ? needs its :"),
        ("key", "1 + vaule.id", "column 5: unknown name `vaule`; the nearest is `value`"),
        ("key", "true &&\n  key.splt(':')", "line 2, column "),
        ("key", "key.splt(':')", "unknown function `splt`; the nearest is `split`"),
        ("key", "key.matches('(')", "unclosed group"),
        ("key", "key.matches(key)", "must be written out"),
        ("key", "hex()", "call it as hex(bytes)"),
        ("key", "Order{id: 1}", "no message types"),
        ("key", " ", "it is empty"),
        ("key", &format!("1{}", "+1".repeat(2000)), "Recursion limit"),
        ("key", &format!("value{}", ".a".repeat(80)), "nested more than 64 deep"),
        ("key", &format!("value{}", ".a".repeat(2000)), "Recursion limit"),
        ("key", &"(".repeat(4000), "column"),
        ("key", &"1".repeat(5000), "longer than 4096 bytes"),
        ("expire_at", "now", "cannot depend on `now`"),
        ("delete_segment", "value.id", "unknown name `value`"),
        ("delete_segment", "segment.byte > 0", "unknown field `byte`; the nearest is `bytes`"),
    ] {
        let fault = compile(&[(name, source)]).err().unwrap();
        assert!(fault.name == name && fault.cause.contains(cause), "{cause}: {fault:?}");
    }
}

#[test]
fn delete_segment_sees_the_clock_the_segment_and_the_groups() {
    let segment =
        Segment { next_offset: Offset(10), size: Size(70), closed_at: Some(Timestamp(1000)), ..Segment::default() };
    let groups = BTreeMap::from([("a".into(), Offset(10)), ("b".into(), Offset(9))]);
    let view = SegmentView {
        now: Timestamp(9000),
        segment: &segment,
        past_retention: true,
        partition_size: Size(100),
        groups: &groups,
    };
    let decide =
        |sources: &[(&str, &str)]| compile(sources).unwrap().judge(PARTITION).unwrap().delete_segment(&view).unwrap();
    for (source, expected) in [
        ("now - segment.closed_at == duration('8s') && segment.max_timestamp == null", true),
        ("partition_bytes - segment.bytes == 30 && segment.base_offset == 0 && segment.past_retention", true),
        ("groups.all(name, groups[name] >= segment.next_offset)", false),
        ("null", false),
    ] {
        assert_eq!(decide(&[("delete_segment", source)]), Ok(expected), "{source}");
    }
    assert_eq!(decide(&[("key", "key")]), Ok(true));
    assert!(decide(&[("delete_segment", "groups['c'] > 0")]).unwrap_err().contains("no field `c`"));
}
