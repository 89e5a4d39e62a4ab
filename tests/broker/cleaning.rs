//! Compaction, retention and the stock plugins, in the background and on request.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::{Broker, EAGER, MANUAL, eventually, offsets};

#[test]
fn background_compaction_leaves_one_record_per_key_in_closed_segments() {
    let topic = "[topics.t]\ncleanup.policy = 'compact'\nsegment.bytes = 25600\nmin.cleanable.dirty.ratio = 0\n";
    let broker = Broker::with(&format!("{EAGER}{topic}"));
    let lines: Vec<String> = (0..6000).map(|n| format!("key-{}:value {n} of a line\n", n * 7 % 50)).collect();
    broker.weir("produce t -K :", lines.concat()).ok();

    let active = broker.segments("t").pop().unwrap();
    let (active_base, active_file) =
        (active["base_offset"].as_i64().unwrap(), broker.files("t", ".log").pop().unwrap());
    let active_bytes = std::fs::read(&active_file).unwrap();
    assert!(active["records"].as_u64() > Some(50), "the active segment should have duplicates to keep");

    let expected = Vec::from_iter(active_base - 50..6000);
    eventually("the closed segments are compacted", || broker.offsets("t") == expected);
    for record in broker.read("t") {
        let line = format!("{}:{}\n", record["key"].as_str().unwrap(), record["value"].as_str().unwrap());
        assert_eq!(line, lines[record["offset"].as_u64().unwrap() as usize]);
    }
    assert_eq!(broker.state("t")["log_start_offset"], 0);
    assert_eq!(std::fs::read(active_file).unwrap(), active_bytes);

    assert!(!broker.files("t", ".log.deleted").is_empty());
    broker.alter("t", json!({"file.delete.delay.ms": 100}));
    eventually("the .deleted files are gone", || broker.files("t", ".deleted").is_empty());
}

#[test]
fn under_delete_an_idle_topic_ends_as_one_empty_segment_at_the_old_end() {
    let topic = "[topics.t]\nsegment.bytes = 25600\nretention.ms = 300\nfile.delete.delay.ms = 0\n";
    let mut broker = Broker::with(&format!("{EAGER}{topic}"));
    broker.weir("produce t -K :", "key:a value of some length\n".repeat(3000)).ok();

    let only = [broker.path("data/t-0/00000000000000003000.log")];
    eventually("one empty segment is left", || {
        broker.files("t", ".log") == only && broker.files("t", ".deleted").is_empty()
    });
    assert_eq!(only[0].metadata().unwrap().len(), 0);
    broker.restart();
    broker.refuses(
        "GET /v1/topics/t/partitions/0/records?offset=0",
        "",
        (400, "offset_out_of_range", "from 3000 to 3000"),
    );
    assert_eq!(broker.produce("t", [json!({"value": 1})])["offsets"][0]["offset"], 3000);
}

#[test]
fn every_reader_of_a_cleaned_log_reaches_the_end_in_order_with_any_codec() {
    let broker = Broker::with(MANUAL);
    for codec in ["uncompressed", "gzip", "snappy", "lz4", "zstd"] {
        broker.create(codec, json!({"cleanup.policy": "compact", "compression.type": codec, "delete.retention.ms": 0}));
        ["abc", "bc", "d", "d", "dd", "e"].iter().for_each(|keys| broker.produce_keys(codec, keys));
        broker.produce(codec, [json!({"key": "e", "value": null})]);
        // Survivors must be readable even if they could no longer be written.
        broker.alter(codec, json!({"max.message.bytes": 128}));
        assert_eq!(
            broker.clean(codec)["removed"],
            json!({"superseded": 6, "spent": 1, "expired": 0, "erased": 0, "retention": 0, "aborted": 0})
        );

        for start in 0..=11 {
            for limit in ["max_records=1", "max_records=7", "max_bytes=1"] {
                let expected = Vec::from_iter([0, 3, 4, 8].into_iter().filter(|&offset| offset >= start));
                assert_eq!(offsets(&broker.read_from(codec, start, limit)), expected);
            }
        }
        assert!(broker.weir(&format!("dump data/{codec}-0"), "").ok().contains(&codec.replace("uncompressed", "none")));
    }
}

#[test]
fn json_fields_keeps_the_newest_version_in_whatever_order_records_arrive() {
    let policy = "[policies.rows]\nplugin = 'json-fields'\n\
                  config = { key = ['/id'], version = '/rev', tombstone = { field = '/op', equals = 'd' } }\n";
    let broker = Broker::with(&format!("{MANUAL}{policy}"));
    broker.create("t", json!({"cleanup.policy": "compact", "weir.policy": "rows", "segment.bytes": "8KiB"}));
    let mut rng = fastrand::Rng::with_seed(5);
    let mut rows: Vec<Value> =
        (0..3000).map(|rev| json!({"id": rng.u8(..), "rev": rev, "op": rng.choice(["u", "d"])})).collect();
    let newest: BTreeMap<_, _> = rows.iter().map(|row| (row["id"].as_u64(), row.clone())).collect();
    rng.shuffle(&mut rows);
    broker.produce("t", rows.into_iter().map(|row| json!({"value": row})).chain([json!({"value": "not json"})]));

    let rows = || {
        let mut rows = Vec::from_iter(
            broker.read_from("t", 0, "format=json").into_iter().map(|mut record| record["value"].take()),
        );
        assert_eq!(rows.pop().unwrap(), "not json");
        rows.sort_by_key(|row| row["id"].as_u64());
        rows
    };
    let preview = broker.ok("POST /v1/topics/t/clean", json!({"dry_run": true}));
    assert_eq!(broker.state("t")["records"], 3001);
    assert_eq!(broker.clean("t")["bytes_after"], preview["bytes_after"]);
    assert_eq!(rows(), Vec::from_iter(newest.values().cloned()));
    assert!(
        broker.state("t")["cleaner"]["cause"]
            .as_str()
            .unwrap()
            .contains("1 unjudged, the first at offset 3000: the value is not JSON")
    );

    broker.alter("t", json!({"delete.retention.ms": 0}));
    broker.clean("t");
    assert_eq!(rows(), Vec::from_iter(newest.into_values().filter(|row| row["op"] != "d")));
}

#[test]
fn consumed_deletes_only_what_every_named_group_has_passed() {
    let policy = "[policies.read]\nplugin = 'consumed'\nconfig = { groups = ['a', 'b'] }\n";
    let mut broker = Broker::with(&format!("{EAGER}{policy}"));
    let config = json!({"cleanup.policy": "delete", "retention.ms": -1, "weir.policy": "read"});
    let commit = |broker: &Broker, group: &str, offset: i64| {
        broker.ok(
            &format!("PUT /v1/groups/{group}/offsets"),
            json!({"offsets": [{"topic": "t", "partition": 0, "offset": offset}]}),
        )
    };
    broker.create("t", config.clone());
    for _ in 0..3 {
        broker.produce_keys("t", "xx");
        broker.clean("t");
    }
    commit(&broker, "a", 6);
    assert_eq!(broker.clean("t")["records_after"], 6);
    broker.restart();
    commit(&broker, "b", 3);
    eventually("the first segment goes", || broker.state("t")["log_start_offset"] == 2);
    assert_eq!(broker.clean("t")["records_after"], 4);

    // A new topic of the same name has not been read by anyone.
    broker.ok("DELETE /v1/topics/t", Value::Null);
    broker.create("t", config);
    broker.produce_keys("t", "xx");
    assert_eq!((broker.clean("t")["records_after"].as_i64(), broker.get("/groups")), (Some(2), json!({"groups": []})));
}

#[test]
fn a_dry_run_can_try_another_policy_but_not_a_path() {
    let broker = Broker::with(&format!("{MANUAL}[policies.two]\nplugin = 'json-fields'\nconfig.keep_versions = 2\n"));
    broker.create("t", json!({"cleanup.policy": "compact"}));
    broker.produce_keys("t", "aaaa");
    let left = |policy: Value| {
        broker.ok("POST /v1/topics/t/clean", json!({"dry_run": true, "policy": policy}))["records_after"].take()
    };
    let table = json!({"plugin": "json-fields", "config": {"keep_versions": 3}});
    assert_eq!([left(Value::Null), left(json!("two")), left(table)], [1, 2, 3]);

    let clean = "POST /v1/topics/t/clean";
    broker.refuses(clean, json!({"policy": "two"}), (400, "invalid_policy", "only for a dry run"));
    broker.refuses(clean, json!({"dry_run": true, "policy": "tow"}), (400, "invalid_policy", "the nearest is two"));
    broker.refuses(
        clean,
        json!({"dry_run": true, "policy": {"plugin": "a.wasm"}}),
        (400, "invalid_policy", "only the configuration file"),
    );
    // Were either of these taken for a request to clean, records would go.
    broker.refuses(clean, json!({"dryrun": true}), (400, "invalid_request", "dryrun"));
    broker.refuses("POST /v1/topics/t/clean?dry_run=true", "", (400, "invalid_request", "dry_run"));
    assert_eq!((broker.offsets("t").len(), broker.segments("t").len()), (4, 1));
}

#[test]
fn a_throttled_pass_waits_until_a_reload_lifts_the_limit() {
    let topic = format!("{MANUAL}topics.t.cleanup.policy = 'compact'");
    let broker = Broker::with(&format!("log.cleaner.io.max.bytes.per.second = 1\n{topic}"));
    broker.produce_keys("t", &"a".repeat(1000));
    std::thread::scope(|scope| {
        let pass = scope.spawn(|| broker.clean("t"));
        eventually("it has read the batch", || broker.state("t")["progress"]["done"].as_u64() > Some(0));
        (0..20).for_each(|_| assert_eq!(broker.state("t")["records"], 1000));
        broker.reconfigure(&topic);
        assert_eq!(pass.join().unwrap()["records_after"], 1);
    });
}

#[test]
fn plain_retention_goes_on_while_throttled_passes_have_every_thread() {
    let cleaner = "log.cleaner = { threads = 1, backoff.ms = 10, io.max.bytes.per.second = 1 }";
    let topics = "topics.t = { cleanup.policy = 'compact', segment.ms = 1 }\ntopics.aged.retention.ms = 1";
    let broker = Broker::with(&format!("{cleaner}\n{topics}"));
    broker.produce_keys("t", &"a".repeat(1000));
    eventually("a pass is stuck", || broker.state("t")["progress"]["done"].as_u64() > Some(0));
    broker.produce_keys("aged", "a");
    eventually("retention has acted", || broker.state("aged")["records"] == 0);
    assert_eq!(broker.state("t")["records"], 1000);
}

#[test]
fn a_pass_on_a_dry_runs_basis_is_refused_once_the_policy_its_plugin_a_setting_or_a_hold_has_changed() {
    let broker = Broker::with(MANUAL);
    let upload = |more: &[u8]| {
        let stock = std::fs::read(crate::harness::repository().join("plugins/json-fields/json-fields.wasm")).unwrap();
        assert_eq!(broker.send("PUT /v1/plugins/mine", "application/wasm", &[&stock, more].concat()).0, 200);
    };
    let put = |versions: u8| {
        let config = json!({"subject": {"record": "key"}, "keep_versions": versions});
        broker.ok("PUT /v1/policies/p", json!({"plugin": "mine", "config": config}));
    };
    upload(b"");
    put(2);
    broker.create("t", json!({"cleanup.policy": "compact", "weir.policy": "p"}));
    broker.ok("PUT /v1/topics/t/holds/a", Value::Null);
    broker.produce_keys("t", "aabbb");

    let seen = || json!({"basis": broker.ok("POST /v1/topics/t/clean", json!({"dry_run": true}))["basis"]});
    let changes: [&dyn Fn(); 4] = [
        &|| put(1),
        // An empty custom section.
        &|| upload(b"\0\x02\x01x"),
        &|| broker.alter("t", json!({"delete.retention.ms": 0})),
        &|| drop(broker.ok("DELETE /v1/topics/t/holds/a", Value::Null)),
    ];
    for change in changes {
        let before = seen();
        change();
        broker.refuses("POST /v1/topics/t/clean", before, (409, "interrupted", "changed since that dry run"));
        assert_eq!((broker.offsets("t").len(), &broker.state("t")["cleaner"]["state"]), (5, &json!("waiting")));
    }
    let last = seen();
    broker.produce_keys("t", "c");
    broker.ok("POST /v1/topics/t/clean", last);
    assert_eq!(broker.offsets("t"), [1, 4, 5]);
}
