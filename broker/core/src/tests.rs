//! The broker in this process, with a clock that is moved by hand and a disk that can fail.

use std::sync::Arc;
use std::time::Duration;

use weir_log::disk::FailingDisk;
use weir_log::{Folder, ManualClock, Size, Timestamp};

use crate::metadata::{Change, LocalStore, MetadataStore, Revision};
use crate::settings::ConfigFile;
use crate::*;

struct Machine {
    folder: tempfile::TempDir,
    disk: FailingDisk,
    clock: Arc<ManualClock>,
}

impl Machine {
    fn new() -> Self {
        let clock = Arc::new(ManualClock::new(Timestamp(1_700_000_000_000)));
        Self { folder: tempfile::tempdir().unwrap(), disk: FailingDisk::default(), clock }
    }

    async fn try_open(&self, settings: &str) -> Result<Arc<Broker>> {
        let file = ConfigFile::parse(settings, &self.folder.path().join("weir.toml"))?;
        Broker::open(file, Arc::new(self.disk.clone()), self.clock.clone()).await
    }

    async fn open(&self, settings: &str) -> Arc<Broker> {
        self.try_open(settings).await.unwrap()
    }

    async fn pass_time(&self, broker: &Arc<Broker>, hours: u64) {
        for _ in 0..hours {
            self.clock.advance(Duration::from_hours(1));
            broker.tick().await;
        }
    }
}

async fn produce(broker: &Broker, keys: &str) {
    let mut prepared = broker.topic("t").unwrap().prepare();
    for key in keys.as_bytes().chunks(1) {
        prepared.push(Submitted { key: Some(key), value: Some(b"{}"), ..Submitted::default() }).unwrap();
    }
    prepared.produce().await.unwrap();
}

fn offsets(broker: &Broker) -> Vec<i64> {
    let (topic, mut offsets) = (broker.topic("t").unwrap(), Vec::new());
    let limits = ReadLimits { records: 1000, size: Size::mib(1) };
    topic
        .read(&topic.partition(0).unwrap(), Position::Earliest, limits, |record| offsets.push(record.offset.0))
        .unwrap();
    offsets
}

fn state(broker: &Broker) -> CleanerState {
    let topic = broker.topic("t").unwrap();
    broker.cleaner_status(&topic, &topic.partition(0).unwrap()).state
}

fn setting(name: &str, value: &str) -> TopicChange {
    TopicChange { config: [(name.into(), Some(value.into()))].into(), ..TopicChange::default() }
}

/// A topic that keeps `count` versions of each key, for a week.
fn keeping(count: u8) -> String {
    format!(
        "[policies.p]\nplugin = 'json-fields'\nconfig.keep_versions = {count}\n\
         [topics.t]\ncleanup.policy = 'compact,delete'\nretention.ms = '7d'\nweir.policy = 'p'\n"
    )
}

#[tokio::test]
async fn a_dead_record_is_off_an_idle_log_within_the_maximum_lag_and_not_before_the_minimum() {
    let machine = Machine::new();
    let broker = machine.open(&(keeping(1) + "min.compaction.lag.ms = '5h'")).await;
    produce(&broker, "abcdefgha").await;
    machine.pass_time(&broker, 4).await;
    assert_eq!(broker.preview("t", PolicyChoice::Current).await.unwrap().totals.records_after, 9);
    machine.pass_time(&broker, 25).await;
    assert_eq!(offsets(&broker), Vec::from_iter(1..9));
}

#[tokio::test]
async fn a_changed_or_removed_policy_removes_nothing_not_even_by_retention_until_it_is_approved() {
    let without_policy = "[topics.t]\ncleanup.policy = 'compact,delete'\n";
    for changed in [&keeping(1), without_policy] {
        let machine = Machine::new();
        produce(&*machine.open(&keeping(3)).await, "aaa").await;
        let broker = machine.open(changed).await;
        machine.pass_time(&broker, 200).await;
        broker.preview("t", PolicyChoice::Current).await.unwrap();
        assert_eq!((state(&broker), offsets(&broker)), (CleanerState::Waiting, vec![0, 1, 2]));
        let topic = broker.topic("t").unwrap();
        let cause = broker.cleaner_status(&topic, &topic.partition(0).unwrap()).cause.unwrap();
        assert!(cause.contains("it would remove 2 of 3 records"), "{cause}");
        drop(topic);

        assert_eq!(broker.clean("t").await.unwrap().totals.records_after, 0);
        produce(&broker, "a").await;
        drop(broker);
        assert_eq!(state(&*machine.open(changed).await), CleanerState::Idle);
    }
}

#[tokio::test]
async fn a_paused_topic_loses_nothing_and_auto_needs_no_approval() {
    let machine = Machine::new();
    produce(&*machine.open(&keeping(3)).await, "aaa").await;
    let broker = machine.open(&keeping(1)).await;
    broker.alter_topic("t", setting("weir.cleaner.mode", "paused")).await.unwrap();
    machine.pass_time(&broker, 48).await;
    assert_eq!((state(&broker), offsets(&broker)), (CleanerState::Paused, vec![0, 1, 2]));
    broker.alter_topic("t", setting("weir.cleaner.mode", "auto")).await.unwrap();
    broker.tick().await;
    assert_eq!((state(&broker), offsets(&broker)), (CleanerState::Idle, vec![2]));
}

#[tokio::test]
async fn a_pass_that_began_before_a_change_of_settings_commits_nothing_after_it() {
    let machine = Machine::new();
    let broker = machine.open("").await;
    let topic = broker.create_topic("t", setting("cleanup.policy", "compact")).await.unwrap();
    produce(&broker, "aaa").await;

    let stalled = topic.partition(0).unwrap().cleaner.clone().lock_owned().await;
    let change = async {
        broker.alter_topic("t", setting("cleanup.policy", "delete")).await.unwrap();
        drop(stalled);
    };
    let (pass, ()) = tokio::join!(biased; broker.clean("t"), change);
    assert!(matches!(pass, Err(Error::Interrupted(_))));
    machine.pass_time(&broker, 1).await;
    assert_eq!(offsets(&broker), [0, 1, 2]);
}

#[tokio::test]
async fn a_topic_that_leaves_the_file_keeps_its_data_settings_and_policy() {
    let machine = Machine::new();
    produce(&*machine.open(&keeping(2)).await, "aaa").await;
    let broker = machine.open("").await;
    assert_eq!(state(&broker), CleanerState::Idle);
    machine.pass_time(&broker, 24).await;
    assert_eq!(offsets(&broker), [1, 2]);
    broker.delete_topic(broker.topic("t").unwrap()).await.unwrap();
}

#[tokio::test]
async fn leaving_a_setting_out_never_makes_a_topic_keep_less_but_stating_one_does() {
    for (before, after) in [
        ("log.cleanup.policy = 'compact'\n[topics.t]", ""),
        ("log.retention.hours = -1\n[topics.t]", "[topics.t]"),
        ("[topics.t]\ncleanup.policy = 'compact'", "log.cleanup.policy = 'delete'\n[topics.t]"),
    ] {
        let machine = Machine::new();
        produce(&*machine.open(before).await, "a").await;
        let broker = machine.open(after).await;
        machine.pass_time(&broker, 200).await;
        assert_eq!(offsets(&broker), [0], "{before}");
        drop(broker);

        let broker = machine.open("[topics.t]\ncleanup.policy = 'delete'\nretention.ms = '7d'").await;
        broker.tick().await;
        assert_eq!(offsets(&broker), [0; 0]);
    }
}

#[tokio::test]
async fn records_count_as_consumed_only_if_they_came_before_the_commit_and_no_rewind_followed() {
    let machine = Machine::new();
    let topic = "[topics.t]\ncleanup.policy = 'delete'\nretention.ms = -1\nweir.policy = 'p'";
    let broker = machine.open(&format!("policies.p = {{ plugin = 'consumed', config.groups = ['g'] }}\n{topic}")).await;
    let commit = async |offset: i64| {
        let offsets = [GroupOffset { topic: "t".into(), partition: 0, offset: weir_log::Offset(offset) }];
        broker.commit_offsets("g", &offsets).await.unwrap();
    };
    commit(1000).await;
    produce(&broker, "ab").await;
    assert_eq!(broker.clean("t").await.unwrap().totals.records_after, 2);

    commit(1000).await;
    let stalled = broker.topic("t").unwrap().partition(0).unwrap().cleaner.clone().lock_owned().await;
    let rewind = async {
        commit(0).await;
        drop(stalled);
    };
    let (pass, ()) = tokio::join!(biased; broker.clean("t"), rewind);
    assert!(matches!(pass, Err(Error::Interrupted(_))));
    commit(1000).await;
    assert_eq!(broker.clean("t").await.unwrap().totals.records_after, 0);
}

#[tokio::test]
async fn the_file_owns_only_what_it_sets_and_cannot_drop_partitions() {
    let machine = Machine::new();
    let broker = machine.open("[topics.t]\npartitions = 2\nsegment.ms = 5\nretention.ms = 6").await;
    broker.alter_topic("t", setting("flush.ms", "7")).await.unwrap();
    assert!(matches!(broker.alter_topic("t", setting("segment.ms", "8")).await, Err(Error::SetByFile(_))));
    drop(broker);

    let error = machine.try_open("[topics.t]\npartitions = 1").await.err().unwrap();
    assert!(error.to_string().contains("weir.toml:1: topic t: it has 2 partitions"), "{error}");
    let topic = machine.open("[topics.t]\nsegment.ms = 9").await.topic("t").unwrap();
    let expected = [("flush.ms", "7"), ("segment.ms", "9")].map(|(name, value)| (name.into(), value.into()));
    assert_eq!((topic.partitions().len(), topic.settings().own.to_text()), (2, expected.into()));
}

#[tokio::test]
async fn a_kill_at_any_step_of_creating_or_deleting_a_topic_leaves_it_whole_or_gone() {
    let two = TopicChange { partitions: Some(2), ..TopicChange::default() };
    for (step, deleting) in (0..45).flat_map(|step| [(step, false), (step, true)]) {
        let machine = Machine::new();
        let broker = machine.open("").await;
        if deleting {
            broker.create_topic("t", two.clone()).await.unwrap();
            produce(&broker, "abcd").await;
        }
        machine.disk.fail_after(step);
        let done = if deleting {
            broker.delete_topic(broker.topic("t").unwrap()).await.is_ok()
        } else {
            broker.create_topic("t", two.clone()).await.is_ok()
        };
        machine.disk.heal();
        assert!(done || step < 44, "the steps do not reach the end");
        drop(broker);

        let broker = machine.open("").await;
        let ends =
            |topic: Arc<Topic>| topic.partitions().iter().map(|partition| partition.high_watermark().0).sum::<i64>();
        match broker.topic("t") {
            Ok(topic) => assert!(!(done && deleting) && ends(topic) == if deleting { 4 } else { 0 }, "step {step}"),
            Err(_) => assert!(
                (deleting || !done) && ends(broker.create_topic("t", two.clone()).await.unwrap()) == 0,
                "step {step}"
            ),
        }
    }
}

#[tokio::test]
async fn a_folder_that_no_topic_has_is_never_removed_or_reused() {
    let machine = Machine::new();
    drop(machine.open("").await);
    let stray = machine.folder.path().join("data/t-0/00000000000000000000.log");
    std::fs::create_dir(stray.parent().unwrap()).unwrap();
    std::fs::write(&stray, "records").unwrap();

    let broker = machine.open("").await;
    assert!(matches!(broker.create_topic("t", TopicChange::default()).await, Err(Error::TopicExists(_))));
    assert_eq!(std::fs::read(stray).unwrap(), b"records");
}

#[tokio::test]
async fn the_store_commits_all_or_nothing_and_only_over_the_revision_that_was_read() {
    let machine = Machine::new();
    let open = || LocalStore::open(Folder::new(Arc::new(machine.disk.clone()), machine.folder.path())).unwrap();
    let put = |key: &str, expected: Option<u64>| Change {
        key: key.into(),
        expected: expected.map(Revision),
        value: Some(1.into()),
    };
    let store = open();
    let watch = store.watch();

    assert!(store.commit(vec![put("a", None)]).await.unwrap());
    assert!(!store.commit(vec![put("b", None), put("a", None)]).await.unwrap());
    assert!(store.commit(vec![put("a", Some(1))]).await.unwrap());
    assert!(!store.commit(vec![put("a", Some(1))]).await.unwrap());
    assert_eq!(*watch.borrow(), Revision(2));
    assert_eq!(Vec::from_iter(open().read().await.unwrap().into_keys()), ["a"]);
}
