//! Plugins that misbehave lose no record, and leave the broker serving.

use serde_json::json;

use crate::harness::{Broker, EAGER, MANUAL, eventually};

/// A plugin that starts well, with `extra` fields and `describe` as its body. Its input is at
/// 1024. At 0 is init's reply, and from 8 on are zeros, which are default facts.
pub fn module(extra: &str, describe: &str) -> Vec<u8> {
    wat::parse_str(format!(
        r#"(module {extra}
            (memory (export "memory") 4)
            (func (export "weir_abi_v1"))
            (func (export "weir_buffer") (param i32) (result i32) (i32.const 1024))
            (func (export "weir_init") (param i32) (result i64) (i64.const 8))
            (func $describe (export "weir_describe") (param i32) (result i64) {describe}))"#
    ))
    .unwrap()
}

/// Four bytes of zeros for each record of a topic whose name has three letters.
const DEFAULT_FACTS: &str = "(i64.extend_i32_u (i32.mul (i32.load (i32.const 1035)) (i32.const 4)))";
pub const LOG: &str = r#"(import "weir" "log" (func $log (param i32 i32 i32)))"#;

fn broker_with(mode: &str, wasm: &[u8]) -> Broker {
    let mut broker = Broker::new(&format!(
        "{mode}[policies.p]\nplugin = 'p.wasm'\ntimeout = '200ms'\nmemory = '4MiB'\n\
         [topics.bad]\ncleanup.policy = 'compact,delete'\nretention.ms = -1\nweir.policy = 'p'\nsegment.ms = 1\n\
         [topics.good]\ncleanup.policy = 'compact'\nsegment.ms = 1\nmin.cleanable.dirty.ratio = 0\n"
    ));
    std::fs::write(broker.path("p.wasm"), wasm).unwrap();
    broker.start();
    broker
}

/// With 120 records of one key the partition is blocked, and another topic is still cleaned.
#[track_caller]
fn blocks(wasm: &[u8], cause: &str) -> Broker {
    let broker = broker_with(EAGER, wasm);
    broker.produce_keys("bad", &"k".repeat(120));
    broker.alter("bad", json!({"retention.bytes": 0}));
    // A retry shows as running, so the state and its cause are read at once.
    eventually(&format!("the partition is blocked by {cause}"), || {
        let cleaner = broker.state("bad")["cleaner"].take();
        cleaner["state"] == "blocked" && cleaner["cause"].as_str().is_some_and(|said| said.contains(cause))
    });
    broker.refuses("POST /v1/topics/bad/clean", "", (409, "blocked", cause));

    broker.produce_keys("good", "kkk");
    eventually("the other topic is cleaned", || broker.offsets("good") == [2]);
    broker.produce_keys("bad", "k");
    assert_eq!(broker.offsets("bad"), Vec::from_iter(0..121));
    broker
}

/// The same, and with only a few records they are held as unjudged.
#[track_caller]
fn traps(wasm: &[u8], cause: &str) {
    blocks(wasm, cause);
    let broker = broker_with(MANUAL, wasm);
    broker.produce_keys("bad", "kkk");
    broker.alter("bad", json!({"retention.bytes": 0}));
    let report = broker.clean("bad");
    assert_eq!((&report["unjudged"], broker.offsets("bad")), (&json!(3), vec![0, 1, 2]));
    assert!(report["warnings"][0]["message"].as_str().unwrap().contains(cause), "{report}");
}

#[test]
fn the_same_plugin_without_a_fault_does_remove_records() {
    let broker = broker_with(MANUAL, &module("", DEFAULT_FACTS));
    broker.produce_keys("bad", &"k".repeat(120));
    broker.clean("bad");
    assert_eq!(broker.offsets("bad"), [119]);
}

#[test]
fn a_plugin_that_loops() {
    blocks(&module("", "(loop (br 0)) (unreachable)"), "timed out after 200ms");
}

#[test]
fn a_plugin_that_loops_as_it_starts() {
    blocks(&module("(func $start (loop (br 0))) (start $start)", DEFAULT_FACTS), "cannot start: the plugin timed out");
}

#[test]
fn a_plugin_that_traps() {
    traps(&module("", "(unreachable)"), "unreachable");
}

#[test]
fn a_plugin_that_exhausts_its_memory() {
    traps(
        &module("", "(loop (drop (memory.grow (i32.const 1))) (br 0)) (unreachable)"),
        "more than its 4194304 bytes of memory",
    );
}

#[test]
fn a_plugin_that_exhausts_its_stack() {
    traps(&module("", "(i64.add (call $describe (i32.const 0)) (i64.const 1))"), "call stack exhausted");
}

#[test]
fn a_plugin_that_returns_bad_pointers() {
    traps(&module("", "(i64.const -1)"), "reply lies outside its memory");
    traps(&module("", "(i64.const 0x0003fffe00000004)"), "reply lies outside its memory");
    traps(
        &module(LOG, "(call $log (i32.const 3) (i32.const -1) (i32.const 2)) (i64.const 4)"),
        "logged bytes outside its memory",
    );
}

#[test]
fn a_plugin_whose_reply_is_short_long_or_nonsense() {
    let key_past_the_end = "(i64.store (i32.const 8) (i64.const 0x7fffffff00000002)) (i64.const 0x0000000800000008)";
    let unknown_flag = "(i32.store (i32.const 8) (i32.const 0x10000)) (i64.const 0x0000000800000004)";
    for describe in ["(i64.const 0)", "(i64.const 5)", key_past_the_end, unknown_flag] {
        traps(&module("", describe), "does not follow the ABI");
    }
}

#[test]
fn a_plugin_that_imports_unknown_functions() {
    let wasm = module(r#"(import "env" "open" (func))"#, DEFAULT_FACTS);
    let cause = "imports env.open";
    blocks(&wasm, cause).weir("check -c weir.toml", "").fails_with(cause);
}

#[test]
fn a_file_that_is_not_a_plugin() {
    blocks(b"fn main() {}", "not a WebAssembly module");
    blocks(&module("", DEFAULT_FACTS)[..40], "not valid");
    blocks(&wat::parse_str("(module)").unwrap(), "does not export weir_abi_v1");
    blocks(&wat::parse_str(r#"(module (func (export "weir_abi_v2")))"#).unwrap(), "is for weir_abi_v2");
}

#[test]
fn a_plugin_that_goes_missing_blocks_until_it_is_back() {
    let wasm = module("", DEFAULT_FACTS);
    let mut broker = broker_with(EAGER, &wasm);
    broker.produce_keys("bad", "k");
    std::fs::remove_file(broker.path("p.wasm")).unwrap();
    broker.restart();
    broker.produce_keys("bad", "kkk");
    assert!(broker.state("bad")["cleaner"]["cause"].as_str().unwrap().contains("p.wasm: No such file"));

    std::fs::write(broker.path("p.wasm"), wasm).unwrap();
    eventually("cleaning resumes", || {
        broker.offsets("bad") == [3] && broker.state("bad")["cleaner"]["state"] == "idle"
    });
}

#[test]
fn a_plugins_log_lines_are_few_and_cannot_drive_a_terminal() {
    let flood = "(local $n i32) (loop (call $log (i32.const 2) (i32.const 900) (i32.const 9)) \
                 (br_if 0 (i32.lt_u (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 1000))))";
    let broker = broker_with(
        MANUAL,
        &module(&format!(r#"{LOG} (data (i32.const 900) "a\1b[2J\nb\ff!")"#), &format!("{flood} {DEFAULT_FACTS}")),
    );
    broker.produce_keys("bad", "kk");
    broker.clean("bad");
    eventually("the pass is logged", || broker.log().contains("cleaned bad-0"));
    assert!(
        (10..=20).contains(&broker.log().matches("policy p: a\\u{1b}[2J b\u{fffd}!\n").count()),
        "{}",
        broker.log()
    );
}
