//! The evaluator against the interpreter.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use weir_cleaner::{Failure, Judge, OnError, PartitionName, SegmentView, Verdict};
use weir_log::{Batch, BatchBuilder, Codec, Header, NewRecord, Record, Size, Timestamp};

use super::Evaluator;
use crate::script::Script;
use crate::script::interpreter::Interpreter;
use crate::{Format, Limits};

const PARTITION: PartitionName<'static> = PartitionName { topic: "orders", index: 3 };
const DECLINED: &str = "declined";

struct Declines;

impl Judge for Declines {
    fn describe<'a>(&'a mut self, records: &[Record<'a>]) -> Result<Vec<Verdict<'a>>, Failure> {
        Ok(vec![Err(DECLINED.into()); records.len()])
    }

    fn delete_segment(&mut self, _: &SegmentView<'_>) -> Result<Result<bool, String>, Failure> {
        unreachable!()
    }
}

/// Fails if the two disagree. Returns how many records the evaluator judges, and how many the interpreter does.
fn compare(sources: &BTreeMap<String, String>, format: Format, memory: Size, batch: &[u8]) -> (usize, usize) {
    let limits = Limits { timeout: Duration::MAX, memory };
    let Ok(Script(script)) = Script::compile(sources, limits, OnError::Hold, format) else { return (0, 0) };
    let mut evaluator = Evaluator::new(script.clone(), PARTITION, None, Box::new(Declines));
    let mut interpreter = Interpreter::new(script, PARTITION);
    let (mut evaluated, mut interpreted) = (0, 0);
    for record in Batch::parse(batch).unwrap().plain_records().unwrap().map(Result::unwrap) {
        let expected = interpreter.describe(&[record]).map(|mut verdicts| verdicts.remove(0));
        interpreted += usize::from(matches!(expected, Ok(Ok(_))));
        let found = evaluator.describe(&[record]).map(|mut verdicts| verdicts.remove(0));
        if found != Ok(Err(DECLINED.into())) {
            evaluated += 1;
            let value = record.value.map(String::from_utf8_lossy);
            assert_eq!(found, expected, "{sources:?} in {format:?} with {memory}, on {value:?} of {record:?}");
        }
    }
    (evaluated, interpreted)
}

/// Expressions by the kind of value that they are likely to give. A capital stands for another expression.
#[rustfmt::skip]
const FORMS: [(char, &[&str], &[&str]); 8] = [
    ('B', &["true", "false", "value.b", "has(value.i)", "has(value.x)", "has(value.o.x)", "has(value.?o.i)", "'i' in value",
            "'x' in value.o", "'ttl' in headers", "value == null", "value.n != null", "value_bytes == null", "key == null"],
          &["B || B", "B && B", "!B", "I == I", "S == S", "A == A", "A != A", "I < I", "I >= F", "F > F", "F == I", "S <= S",
            "T > T", "D < D", "A < A", "S in L", "I in L", "A in A", "S in M", "O.hasValue()", "S.contains(S)",
            "S.startsWith(S)", "S.endsWith(S)", "S.matches('^a|1$')", "L.exists(e, e == A)", "L.all(e, B)",
            "L.exists_one(value, value == I)", "M.exists(e, e == S)", "has(M.i)", "contains(S, S)"]),
    ('I', &["0", "1", "-3", "9223372036854775807", "value.i", "value['i']", "value.o.i", "offset", "partition", "1u"],
          &["I + I", "I - I", "I * I", "I / I", "I % I", "-I", "size(A)", "S.size()", "size(L)", "int(A)", "int(T)", "int(F)",
            "S.indexOf(S)", "S.lastIndexOf(S)", "O.orValue(I)", "L[I]", "T.getHours()", "D.getMilliseconds()", "int_be(Y)"]),
    ('F', &["0.5", "0.0", "1e308", "value.f"], &["F + F", "F - F", "F * F", "F / F", "-F", "double(A)"]),
    ('S', &["''", "'a'", "':'", "'i'", "'é'", "value.s", "value.o.s", "key", "topic", "headers.ttl", "headers['n']"],
          &["S + S", "string(A)", "string(I)", "S.split(S)[I]", "S.substring(I)", "S.substring(I, I)", "S.trim()",
            "S.lowerAscii()", "S.upperAscii()", "S.extract('(.):')", "S.replace(S, S)", "L.join(S)", "hex(Y)", "M[S]",
            "O.orValue(S)", "O.value()", "S.charAt(I)"]),
    ('T', &["timestamp", "forever", "timestamp('2024-01-01T10:00:00+02:00')", "timestamp(value.t)", "value.t",
            "timestamp_ms(value.ms)", "timestamp(0)"],
          &["T + D", "D + T", "T - D", "timestamp(A)", "timestamp_ms(I)", "timestamp(I)"]),
    ('D', &["duration('7d')", "duration('-1.5s')", "duration('9000y')", "duration(headers.ttl)"],
          &["T - T", "D + D", "duration(S)"]),
    ('L', &["[]", "value.l", "['a', 'b']", "[1, 2.0, null]"],
          &["[A]", "[S, I]", "L + L", "S.split(':')", "L.map(e, [e, A])", "L.filter(e, B)", "M.map(e, M[e])",
            "L.map(e, e != A, e)", "L.map(e, value.?o.?i)", "[?O]"]),
    ('O', &["value.?i", "value.?x", "value.?o.s", "value.?o.?x", "value.?n.i", "value.?n['i']", "value[?'s']",
            "headers.?ttl", "value.l[?1]", "value.?l[0]"],
          &["M[?S]", "L[?I]", "A.?i", "O.i", "O[A]", "O.or(O)", "optional.of(A)", "O.optMap(e, [e])"]),
];
const MAPS: &[&str] = &["value", "value.o", "headers", "json(value_bytes)", "json(S)", "{'i': A, S: A}", "A.o"];
const BYTES: &[&str] = &["key_bytes", "value_bytes", "b'a'", "headers.n", "key_bytes.slice(I)", "value.y"];

fn expression(rng: &mut Rng, kind: char, depth: u32) -> String {
    let kind = if kind == 'A' || rng.u8(..25) == 0 {
        rng.choice("BIFSTDLOMYN".chars().collect::<Vec<_>>()).unwrap()
    } else {
        kind
    };
    let conditional = format!("B ? {kind} : {kind}");
    let form = match (kind, FORMS.iter().find(|form| form.0 == kind)) {
        _ if depth > 0 && rng.u8(..10) == 0 => &conditional,
        ('M', _) => MAPS[rng.usize(..if depth > 0 { MAPS.len() } else { 4 })],
        ('Y', _) => rng.choice(BYTES).unwrap(),
        (_, None) => "null",
        (_, Some((_, leaves, _))) if depth == 0 || rng.u8(..3) == 0 => rng.choice(*leaves).unwrap(),
        (_, Some((.., branches))) => rng.choice(*branches).unwrap(),
    };
    let characters = Vec::from_iter(form.chars());
    let mut text = String::new();
    for (place, &character) in characters.iter().enumerate() {
        let follows_word = place > 0 && characters[place - 1].is_alphanumeric();
        match character.is_ascii_uppercase() && !follows_word {
            true => text += &format!("({})", expression(rng, character, depth.saturating_sub(1))),
            false => text.push(character),
        }
    }
    text
}

#[rustfmt::skip]
const ODD_JSON: &[&str] = &[
    "null", "true", "7", "-0", "7.0", "1e999", "0.1000000000000000000001", "9007199254740993", "9223372036854775808", "07",
    r#""""#, r#"" a:É ""#, r#""a\n\u0062""#, r#""\ud800""#, r#""\ud83d\ude00""#, r#""12""#, r#""{\"i\":1}""#,
    r#""9999-12-31T23:59:60Z""#, r#""1970-01-01\u005400:00:00Z""#, r#""2030-01-01\u005400:00:00Z""#,
    "[]", "{}", r#"[[1],{"i":"\ud800"}]"#, r#"{"i":1,"i":"a"}"#, r#"{"\u0069":2}"#, r#"["1970-01-01\u005400:00:00Z"]"#, "{",
];

fn object(rng: &mut Rng, depth: u32) -> String {
    let inner = if depth > 0 { object(rng, depth - 1) } else { "null".into() };
    let number = rng.i8(-2..5).to_string();
    #[rustfmt::skip]
    let mut fields = vec![
        ("s", *rng.choice(&[r#""a""#, r#""a:b:1""#]).unwrap()), ("i", &number), ("f", "2.5"), ("b", "false"), ("n", "null"),
        ("t", r#""2030-01-31T12:00:00Z""#), ("ms", "1900000000000"), ("l", r#"["a", 1, "i"]"#), ("o", &inner),
    ];
    for _ in 0..rng.u8(..3) {
        let place = rng.usize(..fields.len());
        match rng.u8(..6) {
            0 => drop(fields.remove(place)),
            1 => fields.push((rng.choice(["x", "i", "o"]).unwrap(), rng.choice(ODD_JSON).unwrap())),
            _ => fields[place].1 = rng.choice(ODD_JSON).unwrap(),
        }
    }
    format!("{{{}}}", Vec::from_iter(fields.iter().map(|(name, json)| format!(r#""{name}": {json}"#))).join(","))
}

fn random_records(rng: &mut Rng) -> Vec<u8> {
    let mut builder = BatchBuilder::new(Codec::None, Size::mib(8));
    let names_and_values: [(&[u8], Option<&[u8]>); 6] = [
        (b"\xff", Some(b"")),
        (b"ttl", None),
        (b"n", Some(b"\xff\x01")),
        (b"ttl", Some(b"1h")),
        (b"ttl", Some(b"90m")),
        (b"i", Some(b"4")),
    ];
    let headers = names_and_values.map(|(key, value)| Header { key, value });
    for _ in 0..40 {
        let value = match rng.u8(..12) {
            0 | 1 => None,
            2 => rng.choice(ODD_JSON).map(|json| json.to_string()),
            _ => Some(object(rng, 1)),
        };
        let keys: [Option<&[u8]>; 5] =
            [Some(b"a:1"), Some(b"a:1"), Some(br#"{"i": 1, "b": [null]}"#), Some(b"\xff"), None];
        let first = rng.usize(..=headers.len());
        builder.push(NewRecord {
            timestamp: Timestamp(if rng.u8(..20) == 0 { -1 } else { 1_800_000_000_123 }),
            key: rng.choice(keys).unwrap(),
            value: value.as_deref().map(str::as_bytes),
            headers: &headers[first..rng.usize(first..=headers.len()).max(first + 3).min(headers.len())],
        });
    }
    builder.finish()
}

#[test]
fn random_scripts_give_the_interpreters_facts_on_random_records() {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = number("WEIR_SEED").map_or(0..number("WEIR_SEEDS").unwrap_or(3000), |seed| seed..seed + 1);
    let facts =
        [("key", 'A'), ("key", 'S'), ("version", 'I'), ("version", 'T'), ("tombstone", 'B'), ("keep_versions", 'I')];
    let facts =
        [&facts[..], &[("keep_until", 'T'), ("expire_at", 'T'), ("subject", 'A'), ("erases_subject", 'B')]].concat();
    let (mut evaluated, mut interpreted) = (0, 0);
    for seed in seeds {
        let rng = &mut Rng::with_seed(seed);
        let mut sources = BTreeMap::new();
        for _ in 0..rng.u8(1..=2) {
            let (fact, kind) = *rng.choice(&facts).unwrap();
            let depth = rng.u32(..4);
            sources.insert(fact.into(), expression(rng, kind, depth));
        }
        let format = if rng.u8(..4) == 0 { Format::Registry } else { Format::Raw };
        let memory = if rng.u8(..10) == 0 { Size(rng.u64(..30_000)) } else { Size::mib(8) };
        let counts = compare(&sources, format, memory, &random_records(rng));
        evaluated += counts.0;
        interpreted += counts.1;
    }
    println!("the evaluator judged {evaluated} of the {interpreted} records that can be judged");
    assert!(evaluated > interpreted * 2 / 3, "{evaluated} of {interpreted}");
}

#[test]
fn no_ordinary_record_goes_to_the_interpreter_under_a_recipe_or_another_spelling_of_it() {
    let value = br#"{"id": 7, "order_id": "o\u00e9", "rev": 2, "total": 9.5, "status": "paid", "customer": "c-1", "aggregate": 4,
        "type": "event", "at": "2030-01-31T12:00:00Z", "ms": 1900000000000, "meta": {"rev": 1}, "items": [{"qty": 2}]}"#;
    let mut builder = BatchBuilder::new(Codec::None, Size::mib(8));
    for value in [Some(&value[..]), None] {
        let headers = &[Header { key: b"ttl", value: Some(b"90m") }];
        builder.push(NewRecord {
            timestamp: Timestamp(1_800_000_000_000),
            key: Some(br#"{"b": 1, "a": "x"}"#),
            value,
            headers,
        });
    }
    let batch = builder.finish();

    let cookbook = include_str!("../../../../../docs/cookbook.md");
    let recipes = cookbook.lines().filter_map(|line| line.strip_suffix('"')?.split_once(" = \""));
    let recipes = Vec::from_iter(recipes.filter(|(name, _)| crate::script::EXPRESSIONS[..8].contains(name)));
    assert!(recipes.len() > 15);
    let spellings = [
        ("key", "value == null ? key : value['order_id']"),
        (
            "key",
            "has(value.tenant) ? value.tenant + ':' + string(value.id) : value.customer.split('-')[1].upperAscii()",
        ),
        ("key", "{'id': value.id, 'day': timestamp(value.at).getDayOfYear()}"),
        ("version", "'rev' in value ? value.rev * 1000 + value.?meta.?rev.orValue(0) : null"),
        ("version", "timestamp_ms(value.ms)"),
        ("tombstone", "value == null || value.status in ['deleted', 'void'] || value.total < 0"),
        ("tombstone", "value.items.all(item, item.qty == 0) && !value.status.matches('^p')"),
        ("keep_until", "value.?legal.hasValue() ? forever : timestamp(value.at) + duration('30d')"),
    ];
    for (fact, source) in recipes.into_iter().chain(spellings) {
        let sources = BTreeMap::from([(fact.into(), source.into())]);
        assert_eq!(compare(&sources, Format::Raw, Size::mib(64), &batch), (2, 2), "{source}");
    }
}

#[test]
fn a_loop_that_would_take_a_list_apart_again_and_again_is_left_to_the_interpreter() {
    let value = format!(r#"{{"l": {:?}}}"#, vec![0; 20_000]);
    let mut builder = BatchBuilder::new(Codec::None, Size::mib(8));
    builder.push(NewRecord { value: Some(value.as_bytes()), ..NewRecord::default() });
    let batch = builder.finish();
    for (source, evaluated) in [("value.l.all(i, i == 0)", 1), ("value.l.all(i, value.l[i] == 0)", 0)] {
        let sources = BTreeMap::from([("tombstone".into(), source.into())]);
        assert_eq!(compare(&sources, Format::Raw, Size::mib(64), &batch), (evaluated, 1), "{source}");
    }
}
