//! The command line.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{Broker, MANUAL, run, weir};

fn broker() -> Broker {
    Broker::with(&format!("{MANUAL}[topics.t]\ncleanup.policy = 'compact'\n"))
}

#[test]
fn joined_files_lose_every_byte_order_mark_at_the_start_of_a_line() {
    let broker = broker();
    let files = ["a:1\r\n", "b:2\r\n", "", "\r\nc:in\u{feff}side\r\n", ""];
    broker.weir("produce t -K :", files.map(|file| format!("\u{feff}{file}")).concat()).ok();
    broker.weir("produce t -k a -Z", "\u{feff}").ok();
    assert_eq!(broker.weir("consume t -e -K =", "").ok(), "a=1\nb=2\nc=in\u{feff}side\n");
}

#[test]
fn lines_become_records_as_people_save_them() {
    let broker = broker();
    broker.weir("produce t -K : -H a=b=c", "\u{feff}one:1:2\r\n\r\nempty:\r\ntext:null\n").ok();
    broker.weir("produce t -K \\t -Z", "gone\t").ok();
    broker.weir("produce t -k fixed -Z", "\n").ok();

    assert_eq!(broker.weir("consume t -e -K =", "").ok(), "one=1:2\nempty=\ntext=null\ngone=NULL\nfixed=NULL\n");
    assert_eq!(broker.weir("consume t -o -3 -n 1", "").ok(), "null\n");
    let first: Value = serde_json::from_str(&broker.weir("consume t -n 1 --json", "").ok()).unwrap();
    assert_eq!((&first["partition"], &first["headers"]), (&json!(0), &json!([{"key": "a", "value": "b=c"}])));
}

#[test]
fn a_bad_line_stops_produce_and_says_what_was_written() {
    let broker = broker();
    broker
        .weir("produce t -K :", "a:1\nb\nc:3\n")
        .fails_with("line 2: it has no \":\" to end its key\nerror: records written before that: 1");
    broker.weir("produce t -K :", b"a:\xff\n").fails_with("line 1: stream did not contain valid UTF-8");
    broker.weir("produce t -K :", "a:1\rb:2\r").fails_with("line 1: it has a carriage return within it");
    broker.weir("produce t", "no key\n").fails_with("it has no key");
    broker.weir("produce other", "").fails_with("there is no topic \"other\"");
    assert_eq!(broker.offsets("t"), [0]);
}

#[test]
fn topics_are_created_altered_listed_and_deleted() {
    let broker = broker();
    broker.weir("topic create u -p 2 -c retention.ms=1h -c segment.ms=1m", "").ok();
    broker.weir("topic alter u -c cleanup.policy=compact --reset segment.ms", "").ok();
    broker.weir("produce u -K : -p 1", "a:1\n").ok();
    let row = |table: String, first: &str| {
        table.lines().find(|line| line.starts_with(first)).map(|line| Vec::from_iter(line.split_whitespace()).join(" "))
    };
    assert_eq!(row(broker.weir("topic list", "").ok(), "u ").unwrap(), "u 2 1 70 B compact - idle");
    assert_eq!(row(broker.weir("topic describe u", "").ok(), "retention.ms").unwrap(), "retention.ms 3600000 topic");
    assert_eq!(row(broker.weir("topic describe u", "").ok(), "segment.ms").unwrap(), "segment.ms 604800000 default");
    assert_eq!(broker.weir("consume u -e", "").ok(), "1\n");

    broker.weir("topic alter u -p 1", "").fails_with("would lose records");
    broker.weir("topic delete u", "").ok();
    assert!(!broker.path("data/u-1").exists());
    assert_eq!(
        serde_json::from_str::<Value>(&broker.weir("topic list --json", "").ok()).unwrap(),
        broker.get("/topics")
    );
}

#[test]
fn on_a_terminal_removal_is_shown_first_and_needs_a_yes() {
    use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
    let broker = broker();
    broker.produce_keys("t", "aab");
    for (answer, changes_meanwhile, left) in [("\n", false, 3), ("y\n", true, 3), ("y\n", false, 2)] {
        let keyboard = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        unlockpt(&keyboard).unwrap();
        let terminal = std::fs::File::open(ptsname(&keyboard, Vec::new()).unwrap().to_str().unwrap()).unwrap();
        let mut command = Command::new(weir());
        command.args(["clean", "t", "--url", &broker.url]).stdin(terminal).stdout(Stdio::null()).stderr(Stdio::piped());
        let (mut clean, mut shown) = (command.spawn().unwrap(), Vec::new());
        BufReader::new(clean.stderr.as_mut().unwrap()).read_until(b']', &mut shown).unwrap();
        assert!(String::from_utf8(shown).unwrap().contains("WOULD REMOVE"));
        if changes_meanwhile {
            broker.alter("t", json!({"delete.retention.ms": 0}));
        }
        rustix::io::write(&keyboard, answer.as_bytes()).unwrap();
        assert_eq!(clean.wait().unwrap().success(), left == 2);
        assert_eq!(broker.offsets("t").len(), left);
    }
}

#[test]
fn dump_escapes_what_it_shows_and_fails_on_damage() {
    let broker = broker();
    broker.alter("t", json!({"index.interval.bytes": 0}));
    for key in ["\u{1b}[2J", "b", "c"] {
        broker.produce("t", [json!({"key": key, "value_base64": "/wo=", "timestamp": 7})]);
    }
    broker.clean("t");
    let dump = broker.weir("dump data/t-0", "").ok();
    assert!(dump.contains("| offset: 0 CreateTime: 7 keySize: 4 valueSize: 2 sequence: -1 headerKeys: [] key: \\u{1b}[2J payload: \\xff\\n\n"));
    assert!(dump.contains("\noffset: 1 position: 74\n") && dump.contains("\ntimestamp: 7 offset: 0\n"), "{dump}");

    let log = &broker.files("t", ".log")[0];
    let mut bytes = std::fs::read(log).unwrap();
    bytes[140] ^= 1;
    std::fs::write(log, bytes).unwrap();
    let damaged = broker.weir("dump data/t-0", "");
    assert!(
        damaged.out.contains("Damage: position: 74 size: 71 isvalid: false") && damaged.out.contains("| offset: 2 ")
    );
    damaged.fails_with("faults found: 2");
    broker.weir("dump weir.toml", "").fails_with("not named like a segment's file");
}

#[test]
fn check_reports_every_fault_with_its_line_and_touches_no_data() {
    let broker = Broker::new("[log]\nretension.hours = 1\n[topics.t]\nsegment.bytes = 'big'\n");
    let output = broker.weir("check -c weir.toml", "");
    assert!(
        output.err.contains("weir.toml:3: unknown setting \"log.retension.hours\"; the nearest is log.retention.hours")
    );
    output.fails_with("weir.toml:5: topic t: segment.bytes is \"big\"");

    broker.configure("[policies.p]\nplugin = 'json-fields'\nconfig.key = 'id'\n");
    for command in ["check -c weir.toml", "serve -c weir.toml"] {
        broker
            .weir(command, "")
            .fails_with("weir.toml:2: policy p cannot load json-fields: the plugin refuses its config: key:");
    }
    broker.configure("[policies.p]\nplugin = 'json-fields'\nconfig.key = '/id'\n[topics.t]\npartitions = 2\ncleanup.policy = 'compact'\nweir.policy = 'p'");
    let output = broker.weir("check -c weir.toml", "");
    assert!(
        output.succeeded
            && output.err.contains("warning: weir.toml:5: topic t has 2 partitions and a policy that derives keys")
    );
    assert!(!broker.path("data").exists());
}

#[test]
fn consume_ends_quietly_once_head_has_had_enough() {
    let broker = Broker::with("[topics.quiet]\n[topics.busy]");
    broker.produce_keys("quiet", "ab");
    broker.produce("busy", (0..20_000).map(|_| json!({"value": "v".repeat(50)})));
    for arguments in ["quiet", "busy", "busy --exit", "busy --json"] {
        let script = format!(r#"set -o pipefail; timeout 50 "$0" consume {arguments} | head -1"#);
        let output = run(Command::new("bash").args(["-c", &script]).arg(weir()).env("WEIR_URL", &broker.url), "");
        assert_eq!(output.err, "", "{arguments}");
        assert_eq!(output.ok().lines().count(), 1, "{arguments}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let complete = |words: &str| {
        let script = format!(
            r#"source <("$0" completions bash); COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _weir weir "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        run(Command::new("bash").args(["-c", &script]).arg(weir()), "").ok()
    };
    assert_eq!(complete("weir expl"), "explain\n");
    assert_eq!(complete("weir clean --dr"), "--dry-run\n");
}
