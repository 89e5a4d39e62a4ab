//! The stock plugins through the real ABI. Misbehaving plugins are tested against the running broker.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use weir_cleaner::{Facts, SegmentView};
use weir_log::{Batch, BatchBuilder, Codec, Header, NewRecord, Offset, Record, Segment, Timestamp};

use weir_log::Size;

use super::*;
use crate::stock;

const PARTITION: PartitionName<'static> = PartitionName { topic: "test", index: 0 };

fn load(sandbox: &Sandbox, code: Code<'_>, config: &Value) -> Plugin {
    Plugin::load(sandbox, "test", code, config, Limits::default(), OnError::Hold).unwrap()
}

/// The committed module, and a fresh build of it if `tests/run` made one.
fn builds(name: &str, config: &Value) -> Vec<Plugin> {
    let sandbox = Sandbox::new(CompileLimits::NONE);
    let fresh =
        std::env::var("WEIR_FRESH_PLUGINS").map(|folder| std::fs::read(format!("{folder}/{name}.wasm")).unwrap());
    let codes = [stock::find(name), fresh.as_deref().ok().map(Code::Custom)];
    codes.into_iter().flatten().map(|code| load(&sandbox, code, config)).collect()
}

fn encode(records: &[NewRecord<'_>]) -> Vec<u8> {
    let mut builder = BatchBuilder::new(Codec::None, Size::mib(1));
    records.iter().for_each(|&record| builder.push(record));
    builder.finish()
}

fn decode(batch: &[u8]) -> Vec<Record<'_>> {
    Batch::parse(batch).unwrap().plain_records().unwrap().map(Result::unwrap).collect()
}

#[test]
fn every_fact_and_every_part_of_a_record_crosses_the_boundary() {
    let config = json!({
        "key": "/id", "version": {"record": "offset"}, "tombstone": "/gone", "keep_versions": {"header": "keep"},
        "keep_until": "/hold", "expire_at": {"record": "timestamp"}, "subject": {"record": "key"}, "erases_subject": "/gone",
    });
    let headers = [Header { key: b"null", value: None }, Header { key: b"keep", value: Some(b"3") }];
    let record = |value| NewRecord { timestamp: Timestamp(77), key: Some(b"own"), value, headers: &headers };
    let values =
        [Some(&br#"{"id": 5, "gone": true, "hold": 1800000000000}"#[..]), Some(b"{"), None, Some(br#"{"id": null}"#)];
    let batch = encode(&values.map(record));
    let records = decode(&batch);

    let common =
        Facts { keep_versions: 3, expire_at: Some(Timestamp(77)), subject: Some(b"own"), ..Facts::of(&records[0]) };
    for plugin in builds("json-fields", &config) {
        let mut judge = plugin.judge(PARTITION).unwrap();
        let [full, broken, null, keyless] = judge.describe(&records).unwrap().try_into().unwrap();
        let held = Facts { keep_until: Some(Timestamp(1_800_000_000_000)), ..common };
        assert_eq!(
            full,
            Ok(Facts { key: Some(b"5"), version: Some(0), tombstone: true, erases_subject: true, ..held })
        );
        assert!(broken.unwrap_err().starts_with("the value is not JSON"));
        assert_eq!(null, Ok(Facts { version: Some(2), tombstone: true, ..common }));
        assert_eq!(keyless, Ok(Facts { key: None, version: Some(3), ..common }));
    }
}

#[test]
fn a_plugin_that_reads_nothing_gives_the_default_facts() {
    let batch =
        encode(&[NewRecord { key: Some(b"a"), value: Some(b"1"), ..NewRecord::default() }, NewRecord::default()]);
    let records = decode(&batch);
    for plugin in builds("consumed", &json!({"groups": ["g"]})) {
        let expected: Vec<_> = records.iter().map(Facts::of).map(Ok).collect();
        assert_eq!(plugin.judge(PARTITION).unwrap().describe(&records).unwrap(), expected);
    }
}

#[test]
fn delete_segment_sees_the_clock_the_segment_and_the_groups() {
    let segment = Segment { next_offset: Offset(10), max_timestamp: Some(Timestamp(0)), ..Segment::default() };
    let decide = |plugin: &Plugin, now: i64, committed: i64, past_retention: bool| {
        let groups = BTreeMap::from([("a".into(), Offset(0)), ("g".into(), Offset(committed))]);
        let view = SegmentView {
            now: Timestamp(now),
            segment: &segment,
            past_retention,
            partition_size: Size(0),
            groups: &groups,
        };
        plugin.judge(PARTITION).unwrap().delete_segment(&view).unwrap().unwrap()
    };
    for plugin in builds("consumed", &json!({"groups": ["g"], "max_age": "1s"})) {
        let decisions = [(0, 9), (0, 10), (1001, 9)].map(|(now, committed)| decide(&plugin, now, committed, true));
        assert_eq!(decisions, [false, true, true]);
    }
    for plugin in builds("json-fields", &json!({})) {
        assert_eq!([false, true].map(|past_retention| decide(&plugin, 0, 0, past_retention)), [false, true]);
    }
}

#[test]
fn a_new_build_of_a_stock_plugin_is_the_same_policy_with_new_facts() {
    let (sandbox, config, (name, wasm)) = (Sandbox::new(CompileLimits::NONE), json!({"groups": ["g"]}), stock::ALL[0]);
    let with_empty_custom_section = [wasm, &[0, 1, 0]].concat();
    let [old, new] = [wasm, &with_empty_custom_section].map(|wasm| load(&sandbox, Code::Stock { name, wasm }, &config));
    assert_eq!(old.identity(), new.identity());
    assert_ne!(old.fingerprint(), new.fingerprint());

    let [old, new] = [wasm, &with_empty_custom_section].map(|wasm| load(&sandbox, Code::Custom(wasm), &config));
    assert_ne!(old.identity(), new.identity());
}

#[test]
fn stock_plugins_carry_no_paths_of_the_machine_that_built_them() {
    for (name, wasm) in stock::ALL {
        let text = String::from_utf8_lossy(wasm);
        assert!(["/home/", "/root/", "/Users/", ".cargo", ".rustup"].iter().all(|path| !text.contains(path)), "{name}");
    }
}

#[test]
fn random_replies_are_read_or_refused_and_never_panic() {
    let batch = encode(&[NewRecord::default()]);
    let (records, mut rng) = (decode(&batch), fastrand::Rng::with_seed(4));
    let word = |rng: &mut fastrand::Rng| [rng.u32(..2048), rng.u32(..9), rng.u32(..)][rng.usize(..3)].to_le_bytes();
    let replies = (0..50_000).map(|_| (0..rng.u8(..6)).flat_map(|_| word(&mut rng)).collect::<Vec<u8>>());
    let read = replies.filter(|reply| abi::read_verdicts(reply, &records).is_ok()).count();
    assert!((100..10_000).contains(&read), "{read}");
}
