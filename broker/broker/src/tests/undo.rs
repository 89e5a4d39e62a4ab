//! What an undo brings back, and what it must not.

use std::path::Path;

use serde_json::json;
use weir_log::Outcome;
use weir_log::segment::FileKind;

use super::transactions::Producer;
use super::*;
use crate::settings::PolicySpec;

const BY_OWNER: &str = "[policies.p]\nsubject = 'value.owner'\n";

async fn undo(broker: &Broker) -> Result<UndoReport> {
    broker.cleaning().undo.undo("t", "ann", UndoRights::Broker, None).await
}

async fn clean(broker: &Broker) {
    broker.cleaning().requests.clean("t", None).await.unwrap();
}

fn settings(pairs: &[(&str, &str)]) -> TopicChange {
    let config = pairs.iter().map(|&(name, value)| (name.into(), Some(value.into()))).collect();
    TopicChange { config, ..TopicChange::default() }
}

async fn put_policy(broker: &Broker, table: serde_json::Value) {
    let spec = PolicySpec::from_json(table.as_object().unwrap(), None).unwrap();
    broker.library().put_policy("q", spec, "bob", Expected::Anything).await.unwrap();
}

/// Each record is a key and an owner.
async fn produce_owned(broker: &Broker, records: &[(&str, &str)]) {
    let mut prepared = Prepared::new(&broker.topics().get("t").unwrap());
    for (key, owner) in records {
        let value = json!({"owner": owner}).to_string();
        prepared
            .push(Submitted { key: Some(key.as_bytes()), value: Some(value.as_bytes()), ..Submitted::default() })
            .unwrap();
    }
    prepared.produce().await.unwrap();
}

async fn owned_topic(machine: &Machine, cleanup: &str) -> Arc<Broker> {
    let broker = machine.open(BY_OWNER).await;
    let config = [("cleanup.policy", cleanup), ("retention.ms", "-1"), ("weir.policy", "p")];
    broker.admin().create("t", settings(&config)).await.unwrap();
    broker
}

async fn lose_all_to_retention(machine: &Machine, broker: &Arc<Broker>) {
    broker.admin().alter("t", setting("retention.ms", "1")).await.unwrap();
    machine.clock.advance(Duration::from_secs(1));
    clean(broker).await;
}

fn files(machine: &Machine) -> Vec<std::path::PathBuf> {
    machine.folder.path().join("data/t-0").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn keeps_files_for_an_undo(machine: &Machine) -> bool {
    files(machine).iter().any(|path| path.to_str().unwrap().contains("weir-undo"))
}

fn has_on_disk(machine: &Machine, text: &str) -> bool {
    let has_it = |path: &Path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(text);
    files(machine).iter().any(|path| has_it(path))
}

#[tokio::test]
async fn several_changes_go_back_together_and_later_writes_stay() {
    let machine = Machine::new();
    let broker = machine.open("").await;
    broker.admin().create("t", setting("retention.ms", "30d")).await.unwrap();
    produce(&broker, "aabb").await;
    broker.admin().alter("t", setting("cleanup.policy", "compact,delete")).await.unwrap();
    clean(&broker).await;
    produce(&broker, "a").await;
    lose_all_to_retention(&machine, &broker).await;
    broker.admin().alter("t", setting("retention.ms", "30d")).await.unwrap();
    produce(&broker, "c").await;
    assert_eq!(offsets(&broker), [5]);

    drop(broker);
    let broker = machine.open("").await;
    let report = undo(&broker).await.unwrap();
    assert_eq!((report.records, report.waits, report.settings), (5, false, [("cleanup.policy".into(), None)].into()));
    machine.pass_time(&broker, 48).await;
    assert_eq!(offsets(&broker), [0, 1, 2, 3, 4, 5]);
    assert_eq!(kind_of(undo(&broker).await), Some(ErrorKind::NothingToUndo));
    assert!(!keeps_files_for_an_undo(&machine));
}

#[tokio::test]
async fn an_undo_or_a_discard_that_follows_a_preview_does_not_reach_a_later_change() {
    let machine = Machine::new();
    let broker = owned_topic(&machine, "delete").await;
    let undo = &broker.cleaning().undo;
    produce_owned(&broker, &[("a", "kim")]).await;
    broker.admin().alter("t", setting("retention.ms", "1d")).await.unwrap();
    let harmless = undo.preview("t", UndoRights::Broker).await.unwrap();
    assert_eq!(harmless.records, 0);

    lose_all_to_retention(&machine, &broker).await;
    // The rules are as they were at the preview, but a record has gone meanwhile.
    broker.admin().alter("t", setting("retention.ms", "1d")).await.unwrap();
    let stale = Some(harmless.basis.as_str());
    assert_eq!(kind_of(undo.discard("t", stale).await), Some(ErrorKind::Interrupted));
    assert_eq!(kind_of(undo.undo("t", "ann", UndoRights::Broker, stale).await), Some(ErrorKind::Interrupted));
    let current = undo.preview("t", UndoRights::Broker).await.unwrap();
    produce_owned(&broker, &[("b", "kim")]).await;
    assert_eq!(undo.undo("t", "ann", UndoRights::Broker, Some(&current.basis)).await.unwrap().records, 1);
}

#[tokio::test]
async fn a_discard_that_follows_a_preview_does_not_reach_what_a_later_approval_removes() {
    let machine = Machine::new();
    let broker = owned_topic(&machine, "compact").await;
    let undo = &broker.cleaning().undo;
    produce_owned(&broker, &[("a", "kim")]).await;
    put_policy(&broker, json!({"expire_at": "timestamp"})).await;
    broker.admin().alter("t", setting("weir.policy", "q")).await.unwrap();
    let waiting = undo.preview("t", UndoRights::Broker).await.unwrap();
    assert_eq!(waiting.records, 0);

    machine.clock.advance(Duration::from_secs(1));
    clean(&broker).await;
    assert_eq!(kind_of(undo.discard("t", Some(&waiting.basis)).await), Some(ErrorKind::Interrupted));
    let approved = undo.preview("t", UndoRights::Broker).await.unwrap();
    assert_eq!(approved.records, 1);
    undo.discard("t", Some(&approved.basis)).await.unwrap();
    assert_eq!(kind_of(undo.preview("t", UndoRights::Broker).await), Some(ErrorKind::NothingToUndo));
}

#[tokio::test]
async fn nothing_is_kept_without_a_change_or_after_its_deadline() {
    let machine = Machine::new();
    let broker = machine.open("").await;
    broker.admin().create("t", setting("cleanup.policy", "compact")).await.unwrap();
    broker.admin().alter("t", settings(&[("segment.ms", "1d"), ("retention.ms", "7d")])).await.unwrap();
    produce(&broker, "aa").await;
    clean(&broker).await;
    assert!(!keeps_files_for_an_undo(&machine));

    broker.admin().alter("t", setting("delete.retention.ms", "5")).await.unwrap();
    produce(&broker, "a").await;
    clean(&broker).await;
    machine.clock.advance(Duration::from_mins(59));
    broker.tick().await;
    assert!(keeps_files_for_an_undo(&machine));
    machine.pass_time(&broker, 2).await;
    assert!(!keeps_files_for_an_undo(&machine));

    broker.admin().alter("t", settings(&[("delete.retention.ms", "6"), ("weir.undo.ms", "0")])).await.unwrap();
    assert_eq!(kind_of(undo(&broker).await), Some(ErrorKind::NothingToUndo));
}

#[tokio::test]
async fn the_hour_counts_from_the_approval_and_the_policys_earlier_text_comes_back() {
    let machine = Machine::new();
    let broker = machine.open("").await;
    put_policy(&broker, json!({"keep_versions": "3"})).await;
    broker.admin().create("t", settings(&[("cleanup.policy", "compact"), ("weir.policy", "q")])).await.unwrap();
    produce(&broker, "aaab").await;
    put_policy(&broker, json!({"key": "'oops'"})).await;
    machine.pass_time(&broker, 5).await;
    clean(&broker).await;
    assert_eq!(offsets(&broker), [3]);
    broker.tick().await;

    let report = undo(&broker).await.unwrap();
    assert_eq!((report.records, report.policy_revision, report.waits), (3, Some(1), false));
    clean(&broker).await;
    assert_eq!(offsets(&broker), [0, 1, 2, 3]);
    let history = broker.library().history("q").await.unwrap();
    let users = Vec::from_iter(history.iter().map(|it| it.policy.stamp.user.as_deref().unwrap()));
    assert_eq!((users, &history[2].policy.spec), (vec!["bob", "bob", "ann"], &history[0].policy.spec));
}

#[tokio::test]
async fn what_the_file_sets_stays_and_the_topic_waits_until_the_file_is_mended() {
    let auto = "weir.cleaner.mode = 'auto'\n";
    let policy = |count: u8| {
        format!("[policies.p]\nkeep_versions = '{count}'\n[topics.t]\ncleanup.policy = 'compact'\nweir.policy = 'p'")
    };
    for (right, wrong) in [
        ("[topics.t]\nretention.ms = -1".into(), "[topics.t]\nretention.ms = 1".into()),
        ("log.retention.ms = -1\n[topics.t]".into(), "log.retention.ms = 1\n[topics.t]".into()),
        ("[topics.t]\n[topics.'*']\nretention.ms = -1".into(), "[topics.t]\n[topics.'*']\nretention.ms = 1".into()),
        (policy(3), policy(1)),
    ] {
        let [right, wrong] = [right, wrong].map(|file: String| format!("{auto}{file}"));
        let machine = Machine::new();
        produce(&*machine.open(&right).await, "aaa").await;
        let broker = machine.open(&wrong).await;
        machine.clock.advance(Duration::from_secs(1));
        clean(&broker).await;
        assert!(offsets(&broker).len() < 3);
        assert!(undo(&broker).await.unwrap().waits, "{wrong}");
        drop(broker);

        let broker = machine.open(&format!("log.cleaner.delete.retention.ms = 7\n{wrong}")).await;
        machine.pass_time(&broker, 48).await;
        assert_eq!(offsets(&broker), [0, 1, 2], "{wrong}");
        drop(broker);
        let broker = machine.open(&right).await;
        assert_eq!(broker.topics().get("t").unwrap().waiting(), None);
        assert_eq!(kind_of(undo(&broker).await), Some(ErrorKind::NothingToUndo));
        machine.pass_time(&broker, 48).await;
        assert_eq!(offsets(&broker), [0, 1, 2], "{wrong}");
    }
}

#[tokio::test]
async fn one_who_may_not_change_policies_gets_only_the_records_back() {
    let machine = Machine::new();
    let broker = machine.open("").await;
    put_policy(&broker, json!({"keep_versions": "3"})).await;
    broker.admin().create("t", settings(&[("cleanup.policy", "compact"), ("weir.policy", "q")])).await.unwrap();
    produce(&broker, "aaa").await;
    put_policy(&broker, json!({"keep_versions": "1"})).await;
    clean(&broker).await;
    assert!(broker.cleaning().undo.undo("t", "ann", UndoRights::Topic, None).await.unwrap().waits);
    assert_eq!((offsets(&broker), broker.library().policy("q").await.unwrap().revision), (vec![0, 1, 2], 2));

    // To approve it once more is a change like any other.
    clean(&broker).await;
    assert_eq!(undo(&broker).await.unwrap().records, 2);
}

#[tokio::test]
async fn an_erasure_takes_its_records_out_of_what_is_set_aside_with_those_that_they_outrank() {
    let machine = Machine::new();
    let broker = owned_topic(&machine, "compact,delete").await;
    produce_owned(&broker, &[("a", "kim"), ("b", "kim"), ("a", "erased-one"), ("c", "erased-one")]).await;
    lose_all_to_retention(&machine, &broker).await;
    assert!(has_on_disk(&machine, "erased-one"));

    broker.cleaning().erasures.order("t", "erased-one").await.unwrap();
    broker.tick().await;
    assert_eq!(broker.cleaning().erasures.get("t", "1").await.unwrap().state, ErasureState::Complete);
    assert!(!has_on_disk(&machine, "erased-one"));
    assert_eq!(undo(&broker).await.unwrap().records, 1);
    assert_eq!(offsets(&broker), [1]);
}

/// Writes each of `values` under one key, loses all to retention, erases the owner `x`, and undoes the loss.
async fn restored_after_erasure(values: &[(serde_json::Value, Outcome)]) -> Vec<i64> {
    let machine = Machine::new();
    let policy = "[policies.p]\nsubject = 'value.owner'\nversion = 'value.?rev'\nkeep_versions = 'value.?keep'\n";
    let broker = machine.open(policy).await;
    let config = [
        ("cleanup.policy", "compact,delete"),
        ("retention.ms", "-1"),
        ("weir.policy", "p"),
        ("weir.read.view", "stored"),
    ];
    broker.admin().create("t", settings(&config)).await.unwrap();
    let mut producer = Producer::new(&broker, "p").await.unwrap();
    for (value, outcome) in values {
        producer.write(&broker, &[("a", &value.to_string())], *outcome).await;
    }
    lose_all_to_retention(&machine, &broker).await;
    broker.cleaning().erasures.order("t", "x").await.unwrap();
    broker.tick().await;
    undo(&broker).await.unwrap();
    // Each record is followed by its transaction's marker.
    offsets(&broker).into_iter().map(|offset| offset / 2).collect()
}

#[tokio::test]
async fn an_erased_record_that_is_set_aside_outranks_only_what_it_did_in_the_log() {
    let of = |owner: &str, rev: i64| (json!({"owner": owner, "rev": rev}), Outcome::Commit);
    let unversioned = || (json!({"owner": "kim"}), Outcome::Commit);
    let aborted = (json!({"owner": "x", "rev": 9}), Outcome::Abort);
    let unjudged = (json!({"owner": "kim", "rev": "soon"}), Outcome::Commit);

    assert_eq!(restored_after_erasure(&[of("kim", 3), of("x", 2), of("kim", 1)]).await, [0]);
    assert_eq!(restored_after_erasure(&[of("x", 9), unversioned(), of("kim", 1)]).await, [1, 2]);
    assert_eq!(restored_after_erasure(&[of("kim", 9), unversioned(), of("x", 1), of("kim", 2)]).await, [3]);
    assert_eq!(restored_after_erasure(&[of("kim", 1), aborted]).await, [0]);
    assert_eq!(restored_after_erasure(&[unjudged, of("x", 1)]).await, [0]);
    let senseless = (json!({"owner": "kim", "keep": 0}), Outcome::Commit);
    assert_eq!(restored_after_erasure(&[senseless, of("x", 1)]).await, [0]);
}

#[tokio::test]
async fn a_record_that_is_still_in_the_log_starts_the_versions_of_those_that_are_set_aside_over() {
    // The small size gives each record a segment of its own.
    for segment_bytes in ["1MiB", "1KiB"] {
        let machine = Machine::new();
        let broker = machine.open("[policies.p]\nsubject = 'value.owner'\nversion = 'value.?rev'").await;
        let config = [
            ("cleanup.policy", "compact"),
            ("segment.bytes", segment_bytes),
            ("weir.policy", "p"),
            ("weir.read.view", "stored"),
        ];
        broker.admin().create("t", settings(&config)).await.unwrap();
        for mut value in [json!({"owner": "x", "rev": 9}), json!({"owner": "kim"}), json!({"owner": "kim", "rev": 1})] {
            value["padding"] = ".".repeat(600).into();
            let value = value.to_string();
            let mut prepared = Prepared::new(&broker.topics().get("t").unwrap());
            prepared
                .push(Submitted { key: Some(b"a"), value: Some(value.as_bytes()), ..Submitted::default() })
                .unwrap();
            prepared.produce().await.unwrap();
        }
        let wrong =
            json!({"subject": "value.owner", "key": "offset", "expire_at": "has(value.rev) ? timestamp : null"});
        put_policy(&broker, wrong).await;
        broker.admin().alter("t", setting("weir.policy", "q")).await.unwrap();
        machine.clock.advance(Duration::from_secs(1));
        clean(&broker).await;
        assert_eq!(offsets(&broker), [1], "{segment_bytes}");

        broker.cleaning().erasures.order("t", "x").await.unwrap();
        broker.tick().await;
        undo(&broker).await.unwrap();
        assert_eq!(offsets(&broker), [1, 2], "{segment_bytes}");
    }
}

#[tokio::test]
async fn an_undo_does_not_bring_back_the_records_of_an_erasure_that_has_yet_to_run() {
    let machine = Machine::new();
    let broker = owned_topic(&machine, "delete").await;
    produce_owned(&broker, &[("a", "kim"), ("b", "lee")]).await;
    lose_all_to_retention(&machine, &broker).await;
    broker.cleaning().erasures.order("t", "lee").await.unwrap();
    undo(&broker).await.unwrap();
    assert_eq!(offsets(&broker), [0]);
}

#[tokio::test]
async fn a_hold_keeps_its_records_set_aside_and_their_erasure_pending() {
    let machine = Machine::new();
    let broker = owned_topic(&machine, "delete").await;
    produce_owned(&broker, &[("a", "kim")]).await;
    lose_all_to_retention(&machine, &broker).await;
    broker.cleaning().holds.place("t", "kim").await.unwrap();
    broker.cleaning().erasures.order("t", "kim").await.unwrap();
    broker.tick().await;
    let receipt = broker.cleaning().erasures.get("t", "1").await.unwrap();
    assert_eq!((receipt.state, receipt.held), (ErasureState::Pending, 1));
    undo(&broker).await.unwrap();
    assert_eq!(offsets(&broker), [0]);
}

#[tokio::test]
async fn a_policy_that_would_void_a_hold_is_not_put_back_but_the_records_are() {
    let machine = Machine::new();
    let broker = machine.open(BY_OWNER).await;
    broker.admin().create("t", TopicChange::default()).await.unwrap();
    produce_owned(&broker, &[("a", "kim"), ("a", "lee")]).await;
    broker.admin().alter("t", settings(&[("cleanup.policy", "compact"), ("weir.policy", "p")])).await.unwrap();
    clean(&broker).await;
    broker.cleaning().holds.place("t", "lee").await.unwrap();
    assert!(undo(&broker).await.unwrap().waits);
    machine.pass_time(&broker, 48).await;
    assert_eq!(offsets(&broker), [0, 1]);
}

#[tokio::test]
async fn what_delete_records_asked_for_stays_away_even_if_retention_came_first() {
    for has_policy in [false, true] {
        let machine = Machine::new();
        let broker = owned_topic(&machine, "delete").await;
        if !has_policy {
            broker.admin().alter("t", setting("weir.policy", "")).await.unwrap();
            broker.cleaning().undo.discard("t", None).await.unwrap();
        }
        produce_owned(&broker, &[("a", "kim"); 5]).await;
        lose_all_to_retention(&machine, &broker).await;
        let topic = broker.topics().get("t").unwrap();
        broker.cleaning().requests.trim(&topic, &topic.partition(0).unwrap(), Offset(2)).await.unwrap();
        assert_eq!(undo(&broker).await.unwrap().records, 3);
        drop((topic, broker));
        assert_eq!(offsets(&*machine.open(BY_OWNER).await), [2, 3, 4]);
    }
}

#[tokio::test]
async fn the_markers_of_records_that_come_back_are_withdrawn() {
    let machine = Machine::new();
    let broker = machine.open("").await;
    put_policy(&broker, json!({"keep_versions": "1"})).await;
    let config = [("cleanup.policy", "compact"), ("weir.policy", "q"), ("weir.markers", "expired")];
    broker.admin().create("t", settings(&config)).await.unwrap();
    produce(&broker, "ab").await;
    put_policy(&broker, json!({"expire_at": "timestamp + duration('1s')"})).await;
    machine.clock.advance(Duration::from_secs(5));
    clean(&broker).await;
    assert_eq!(offsets(&broker), [2, 3]);
    undo(&broker).await.unwrap();
    produce(&broker, "c").await;
    clean(&broker).await;
    assert_eq!(offsets(&broker), [0, 1, 4]);
    assert_eq!(look_up(&broker.topics().get("t").unwrap(), b"a").await.unwrap().iter().count(), 1);
}

#[tokio::test]
async fn a_disk_that_runs_short_drops_what_is_set_aside_before_it_refuses_a_write() {
    let machine = Machine::new();
    let disk = weir_log::disk::SimulatedDisk::new(0);
    let file = machine.file("log.min.free.bytes = '10MiB'").unwrap();
    let broker = Broker::open(file, Arc::new(disk.clone()), machine.clock.clone()).await.unwrap();
    broker.admin().create("t", TopicChange::default()).await.unwrap();
    produce(&broker, "ab").await;
    lose_all_to_retention(&machine, &broker).await;
    assert_eq!(broker.cleaning().undo.preview("t", UndoRights::Broker).await.unwrap().records, 2);

    disk.leave_free(Size::mib(15));
    broker.tick().await;
    produce(&broker, "c").await;
    let names = broker.topics().get("t").unwrap().partition(0).unwrap().log().folder().list().unwrap();
    assert!(
        names.iter().all(|name| !name.starts_with("weir-undo-") && !name.starts_with(&FileKind::Log.name(Offset(0))))
    );
    let report = undo(&broker).await.unwrap();
    assert_eq!((report.records, report.status.partial), (0, true));
}

/// A compacted topic whose policy, `q`, has the owner as its subject.
async fn topic_with_own_policy(machine: &Machine) -> Arc<Broker> {
    let broker = machine.open("").await;
    put_policy(&broker, json!({"subject": "value.owner"})).await;
    let config = [("cleanup.policy", "compact,delete"), ("retention.ms", "-1"), ("weir.policy", "q")];
    broker.admin().create("t", settings(&config)).await.unwrap();
    broker
}

#[tokio::test]
async fn an_erasure_that_a_wrong_policy_could_not_serve_is_carried_out_again_after_the_undo() {
    let machine = Machine::new();
    let broker = topic_with_own_policy(&machine).await;
    produce_owned(&broker, &[("a", "kim"), ("b", "erased-one")]).await;
    put_policy(&broker, json!({"subject": "key"})).await;
    clean(&broker).await;
    broker.cleaning().erasures.order("t", "erased-one").await.unwrap();
    broker.tick().await;
    produce_owned(&broker, &[("c", "erased-one")]).await;
    assert_eq!(broker.cleaning().erasures.get("t", "1").await.unwrap().state, ErasureState::Complete);

    assert!(!undo(&broker).await.unwrap().waits);
    broker.tick().await;
    let receipt = broker.cleaning().erasures.get("t", "1").await.unwrap();
    assert_eq!((receipt.state, receipt.removed, offsets(&broker)), (ErasureState::Complete, 1, vec![0, 2]));
}

#[tokio::test]
async fn a_set_aside_record_that_no_policy_can_judge_stays_and_keeps_an_erasure_pending() {
    let machine = Machine::new();
    let broker = machine.open(&format!("{BY_OWNER}on_error = 'skip'")).await;
    broker.admin().create("t", TopicChange::default()).await.unwrap();
    produce(&broker, "a").await;
    produce_owned(&broker, &[("b", "kim")]).await;
    let config = [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("weir.policy", "p")];
    broker.admin().alter("t", settings(&config)).await.unwrap();
    lose_all_to_retention(&machine, &broker).await;
    broker.cleaning().erasures.order("t", "nobody").await.unwrap();
    broker.tick().await;
    let receipt = broker.cleaning().erasures.get("t", "1").await.unwrap();
    assert_eq!((receipt.state, receipt.unjudged), (ErasureState::Pending, 1));
    assert_eq!(broker.cleaning().undo.preview("t", UndoRights::Broker).await.unwrap().records, 2);

    broker.cleaning().undo.discard("t", None).await.unwrap();
    broker.tick().await;
    assert_eq!(broker.cleaning().erasures.get("t", "1").await.unwrap().state, ErasureState::Complete);
}

#[tokio::test]
async fn a_hold_in_the_later_policys_terms_binds_the_records_that_are_set_aside_and_restored() {
    let machine = Machine::new();
    let broker = topic_with_own_policy(&machine).await;
    put_policy(&broker, json!({"subject": "key"})).await;
    produce_owned(&broker, &[("z", "kim")]).await;
    broker.cleaning().undo.discard("t", None).await.unwrap();
    produce_owned(&broker, &[("a", "kim"), ("a", "lee")]).await;
    put_policy(&broker, json!({"subject": "value.owner", "key": "offset"})).await;
    lose_all_to_retention(&machine, &broker).await;
    broker.cleaning().holds.place("t", "kim").await.unwrap();
    broker.cleaning().erasures.order("t", "lee").await.unwrap();
    broker.tick().await;
    assert!(undo(&broker).await.unwrap().waits);
    machine.pass_time(&broker, 48).await;
    assert_eq!(offsets(&broker), [0, 1]);
}

#[tokio::test]
async fn damage_to_what_is_set_aside_makes_the_undo_partial_and_holds_up_nothing() {
    let machine = Machine::new();
    let broker = owned_topic(&machine, "delete").await;
    produce_owned(&broker, &[("a", "kim")]).await;
    lose_all_to_retention(&machine, &broker).await;
    let path = files(&machine).into_iter().find(|path| path.to_str().unwrap().contains("weir-undo-0")).unwrap();
    let mut bytes = std::fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(path, bytes).unwrap();

    let report = undo(&broker).await.unwrap();
    assert_eq!((report.records, report.status.partial), (0, true));
    clean(&broker).await;
}
