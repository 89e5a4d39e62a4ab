//! Plugins that import WASI, and the SDK for Go.

use std::process::Command;

use serde_json::{Value, json};

use crate::docs::{blocks, page, shell};
use crate::harness::{Broker, MANUAL, repository, run};
use crate::plugins::module;

fn import(name: &str, parameters: &str) -> String {
    format!(r#"(import "wasi_snapshot_preview1" "{name}" (func ${name} (param {parameters}) (result i32)))"#)
}

/// Deploys a plugin for the topic `t`, and gives that one record.
fn running(wasm: &[u8]) -> Broker {
    let broker = Broker::with(&format!("{MANUAL}[topics.t]\ncleanup.policy = 'compact'"));
    std::fs::write(broker.path("p.wasm"), wasm).unwrap();
    broker.weir("plugin deploy p.wasm --topic t", "").ok();
    broker.produce_keys("t", "a");
    broker
}

fn explain(broker: &Broker, offset: i64) -> Value {
    broker.get(&format!("/topics/t/partitions/0/explain?offset={offset}"))
}

#[test]
fn wasi_gives_no_time_no_chance_no_environment_and_no_files() {
    let imports = [
        import("clock_time_get", "i32 i64 i32"),
        import("random_get", "i32 i32"),
        import("environ_sizes_get", "i32 i32"),
        import("fd_prestat_get", "i32 i32"),
        import("path_open", "i32 i32 i32 i32 i32 i64 i64 i32 i32"),
        import("sock_accept", "i32 i32 i32"),
    ];
    // Each answer goes into one of the facts' numbers, which start at 104.
    let describe = "(i32.store (i32.const 100) (i32.const 0x1c8))
        (drop (call $clock_time_get (i32.const 0) (i64.const 1) (i32.const 104)))
        (i32.store8 (i32.const 112) (call $fd_prestat_get (i32.const 3) (i32.const 200)))
        (i32.store8 (i32.const 113) (call $path_open (i32.const 3) (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 0)
            (i64.const 2) (i64.const 0) (i32.const 0) (i32.const 200)))
        (i32.store8 (i32.const 114) (call $sock_accept (i32.const 3) (i32.const 0) (i32.const 200)))
        (drop (call $random_get (i32.const 120) (i32.const 4)))
        (i64.store (i32.const 128) (i64.const -1))
        (drop (call $environ_sizes_get (i32.const 128) (i32.const 132)))
        (i64.const 0x6400000024)";
    let facts = explain(&running(&module(&imports.concat(), describe)), 0)["facts"].take();
    let numbers = ["version", "keep_versions", "keep_until", "expire_at"].map(|fact| facts[fact].as_i64().unwrap());
    assert_eq!(numbers, [1, i64::from_le_bytes([8, 52, 52, 0, 0, 0, 0, 0]), 0x5a5a_5a5a, 0]);
}

#[test]
fn what_a_plugin_prints_is_logged_unless_it_is_the_cause_of_a_trap() {
    let printing = |then: &str| {
        let data = r#"(data (i32.const 200) "\d0\00\00\00\0b\00\00\00said\1b this\n")"#;
        let describe =
            format!("(drop (call $fd_write (i32.const 2) (i32.const 200) (i32.const 1) (i32.const 300))) {then}");
        running(&module(&(import("fd_write", "i32 i32 i32 i32") + data), &describe))
    };
    let broker = printing("(i64.const 0x800000004)");
    assert_eq!(explain(&broker, 0)["fate"], "live");
    broker.logs(r"policy p: said\u{1b} this");

    let broker = printing("unreachable");
    assert!(explain(&broker, 0)["message"].as_str().unwrap().ends_with(r"trapped: said\u{1b} this"));
    assert!(!broker.log().contains("said"));

    let program = module(&(import("sched_yield", "") + r#"(func (export "_start"))"#), "unreachable");
    std::fs::write(broker.path("program.wasm"), program).unwrap();
    broker.weir("plugin deploy program.wasm", "").fails_with("-buildmode=c-shared");
}

/// It states every fact, leaves much garbage, and tries what a plugin must not be able to do.
const THOROUGH: &str = r#"package main

import ("encoding/json"; "fmt"; "os"; "time"; "weir")

type plugin struct{ Group string }

var garbage []byte

func (plugin) Describe(record *weir.Record) (weir.Facts, error) {
    garbage = make([]byte, 1<<16)
    if _, err := os.ReadFile("weir.toml"); err == nil || time.Now().Year() != 1970 {
        return weir.Facts{}, fmt.Errorf("it can see outside")
    }
    switch string(record.Value) {
    case "panic":
        panic("on purpose")
    case "exit":
        os.Exit(3)
    case "plain":
        return weir.Facts{}, nil
    }
    yes, one := true, int64(1)
    return weir.Facts{Key: []byte(record.Topic), Version: &record.Offset, Timeline: record.Key, CrossCheck: &one, Tombstone: &yes,
        KeepVersions: &one, KeepUntil: record.Timestamp, ExpireAt: weir.Forever, Subject: record.Header("who"), ErasesSubject: true}, nil
}

func (p plugin) DeleteSegment(segment *weir.Segment) (bool, error) {
    return segment.Groups[p.Group] >= segment.NextOffset && segment.Bytes > 0 && !segment.PastRetention, nil
}

func init() {
    weir.Register(func(config []byte) (weir.Policy, error) {
        var p plugin
        err := json.Unmarshal(config, &p)
        return p, err
    })
}

func main() {}
"#;

#[test]
#[ignore = "needs Go"]
fn go_the_guides_commands_take_a_new_plugin_to_a_live_topic_and_every_fact_crosses() {
    run(Command::new("go").args(["test", "./..."]).current_dir(repository().join("plugin-sdk-go")), "").ok();
    let broker = Broker::with(&format!("{MANUAL}[topics.prices]\ncleanup.policy = 'compact'"));
    broker.produce("prices", [2, 1].map(|rev| json!({"key": rev, "value": {"id": "a", "rev": rev}})));
    let output = shell(&broker, &blocks(&page("docs/plugins.md"), "sh")[1]);
    assert!(output.contains("ok  \tweir-plugin/newest") && output.contains("2 dead, 2 live"), "{output}");
    assert_eq!(broker.offsets("prices"), [0]);

    std::fs::write(broker.path("newest/plugin.go"), THOROUGH).unwrap();
    assert!(shell(&broker, "cd newest; weir plugin deploy 2>&1 || true").contains("older than its source"));
    broker.create("t", json!({"cleanup.policy": "compact"}));
    broker.create("read", json!({"cleanup.policy": "delete", "retention.ms": -1}));
    shell(
        &broker,
        r#"cd newest; weir plugin build; weir plugin deploy --name all -t t -t read --plugin-config '{"group": "g"}'"#,
    );

    let record =
        |value: &str| json!({"key": "k", "value": value, "timestamp": 77, "headers": [{"key": "who", "value": "me"}]});
    broker.produce("t", ["all", "panic", "exit"].map(record));
    let facts = json!({"key": "t", "version": 0, "timeline": "k", "cross_check": 1, "tombstone": true, "keep_versions": 1,
        "keep_until": 77, "expire_at": i64::MAX, "subject": "me", "erases_subject": true});
    assert_eq!(explain(&broker, 0)["facts"], facts);
    for (offset, cause) in [(1, "panicked: on purpose"), (2, "exited with status 3")] {
        assert!(explain(&broker, offset)["message"].as_str().unwrap().contains(cause), "{}", explain(&broker, offset));
    }

    // The garbage of these is five times the plugin's memory.
    broker.produce("read", std::iter::repeat_n(record("plain"), 5000));
    assert_eq!(broker.clean("read")["unjudged"], 0);
    assert_eq!(broker.offsets("read").len(), 5000);
    broker.ok("PUT /v1/groups/g/offsets", json!({"offsets": [{"topic": "read", "partition": 0, "offset": 5000}]}));
    assert_eq!(broker.clean("read")["removed"]["retention"], 5000);
}
