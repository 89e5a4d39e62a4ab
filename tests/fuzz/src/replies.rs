//! A plugin's replies, through the real sandbox: the guest answers with the first record's value.

use std::sync::LazyLock;

use weir_cleaner::{OnError, PartitionName, Policy, SegmentView};
use weir_log::{Batch, BatchBuilder, Codec, NewRecord, Record, Size};
use weir_policy::{Code, CompileLimits, Limits, Plugin, Sandbox};

/// With no topic and no key, the value's length is at byte 32 of the input.
const ECHO: &str = r#"(module
    (memory (export "memory") 4)
    (data (i32.const 0) "\00\00\00\00\07\00\00\00")
    (global $reply (mut i64) (i64.const 0))
    (func (export "weir_abi_v1"))
    (func (export "weir_buffer") (param i32) (result i32) (i32.const 1024))
    (func (export "weir_init") (param i32) (result i64) (i64.const 8))
    (func (export "weir_describe") (param i32) (result i64)
        (memory.copy (i32.const 0x20000) (i32.const 1060) (i32.load (i32.const 1056)))
        (global.set $reply (i64.or (i64.const 0x2000000000000) (i64.load32_u (i32.const 1056))))
        (global.get $reply))
    (func (export "weir_delete_segment") (param i32) (result i64) (global.get $reply)))"#;

static PLUGIN: LazyLock<Plugin> = LazyLock::new(|| {
    let (sandbox, wasm) = (Sandbox::new(CompileLimits::NONE), wat::parse_str(ECHO).unwrap());
    Plugin::load(&sandbox, "echo", Code::Custom(&wasm), &serde_json::json!({}), Limits::default(), OnError::Hold)
        .unwrap()
});

pub fn run(input: &[u8]) -> bool {
    let mut builder = BatchBuilder::new(Codec::None, Size::mib(1));
    builder.push(NewRecord { value: Some(&input[..input.len().min(60_000)]), ..NewRecord::default() });
    builder.push(NewRecord::default());
    let (batch, mut judge) = (builder.finish(), PLUGIN.judge(PartitionName { topic: "", index: 0 }).unwrap());
    let records: Vec<Record<'_>> = Batch::frame(&batch).unwrap().plain_records().unwrap().flatten().collect();

    let is_read = judge.describe(&records).is_ok_and(|verdicts| {
        assert_eq!(verdicts.len(), records.len());
        // Errors end up in logs and terminals.
        assert!(verdicts.iter().filter_map(|it| it.as_ref().err()).all(|error| !error.contains(char::is_control)));
        true
    });
    let (now, segment, partition_size, groups) = Default::default();
    let decision = judge.delete_segment(&SegmentView {
        now,
        segment: &segment,
        past_retention: true,
        partition_size,
        groups: &groups,
    });
    assert_eq!(decision == Ok(Ok(true)), input == [0, 0, 0, 0, 1, 0, 0, 0], "only one reply deletes");
    is_read
}

pub fn samples() -> Vec<Vec<u8>> {
    let every_fact: &[u32] = &[0b111_1101_1010, 4, 7, 1, 0, 2, 0, 3, 0, 4, 0, 4, 9, 0];
    [&[0, 0][..], &[0, 1], &[1, 4, 0x0a1b_4141, 0], every_fact]
        .map(|words| words.iter().flat_map(|it| it.to_le_bytes()).collect())
        .into()
}
