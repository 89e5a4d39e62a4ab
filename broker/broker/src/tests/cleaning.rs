//! When the cleaner acts, and when it must not.

use super::*;

fn state(broker: &Broker) -> CleanerState {
    let topic = broker.topics().get("t").unwrap();
    broker.cleaning().monitor.status(&topic, &topic.partition(0).unwrap()).state
}

/// Returns once every other task has gone as far as it can. A paused clock moves on only then.
async fn until_others_wait() {
    tokio::time::pause();
    tokio::time::sleep(Duration::from_millis(1)).await;
    tokio::time::resume();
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
    assert_eq!(broker.cleaning().requests.preview("t", PolicyChoice::Current).await.unwrap().totals.records_after, 9);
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
        broker.cleaning().requests.preview("t", PolicyChoice::Current).await.unwrap();
        assert_eq!((state(&broker), offsets(&broker)), (CleanerState::Waiting, vec![0, 1, 2]));
        let topic = broker.topics().get("t").unwrap();
        let cause = broker.cleaning().monitor.status(&topic, &topic.partition(0).unwrap()).cause.unwrap();
        assert!(cause.contains("it would remove 2 of 3 records"), "{cause}");
        drop(topic);

        assert_eq!(broker.cleaning().requests.clean("t", None).await.unwrap().totals.records_after, 0);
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
    broker.admin().alter("t", setting("weir.cleaner.mode", "paused")).await.unwrap();
    machine.pass_time(&broker, 48).await;
    assert_eq!((state(&broker), offsets(&broker)), (CleanerState::Paused, vec![0, 1, 2]));
    broker.admin().alter("t", setting("weir.cleaner.mode", "auto")).await.unwrap();
    broker.tick().await;
    assert_eq!((state(&broker), offsets(&broker)), (CleanerState::Idle, vec![2]));
}

#[tokio::test]
async fn a_pass_that_began_before_a_change_of_settings_commits_nothing_after_it() {
    let machine = Machine::new();
    let broker = machine.open("").await;
    let topic = broker.admin().create("t", setting("cleanup.policy", "compact")).await.unwrap();
    produce(&broker, "aaa").await;

    let stalled = topic.partition(0).unwrap().lock_cleaner().await;
    let change = async {
        until_others_wait().await;
        broker.admin().alter("t", setting("cleanup.policy", "delete")).await.unwrap();
        drop(stalled);
    };
    let (pass, ()) = tokio::join!(biased; broker.cleaning().requests.clean("t", None), change);
    assert_eq!(kind_of(pass), Some(ErrorKind::Interrupted));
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
    broker.admin().delete(broker.topics().get("t").unwrap()).await.unwrap();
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
        let offsets = [GroupOffset { topic: "t".into(), partition: 0, offset: Offset(offset) }];
        broker.groups().of("g").offsets.set("g", &offsets).await.unwrap();
    };
    commit(1000).await;
    produce(&broker, "ab").await;
    assert_eq!(broker.cleaning().requests.clean("t", None).await.unwrap().totals.records_after, 2);

    commit(1000).await;
    let stalled = broker.topics().get("t").unwrap().partition(0).unwrap().lock_cleaner().await;
    let rewind = async {
        until_others_wait().await;
        commit(0).await;
        drop(stalled);
    };
    let (pass, ()) = tokio::join!(biased; broker.cleaning().requests.clean("t", None), rewind);
    assert_eq!(kind_of(pass), Some(ErrorKind::Interrupted));
    commit(1000).await;
    assert_eq!(broker.cleaning().requests.clean("t", None).await.unwrap().totals.records_after, 0);
}

#[tokio::test]
async fn a_trim_that_is_refused_removes_nothing_later() {
    let machine = Machine::new();
    let broker = machine.open(&keeping(1)).await;
    produce(&broker, "abc").await;
    let topic = broker.topics().get("t").unwrap();
    machine.flip_last_byte("data/t-0/00000000000000000000.log");
    assert_eq!(
        kind_of(broker.cleaning().requests.trim(&topic, &topic.partition(0).unwrap(), Offset(2)).await),
        Some(ErrorKind::Blocked)
    );
    machine.flip_last_byte("data/t-0/00000000000000000000.log");
    assert_eq!(broker.cleaning().requests.clean("t", None).await.unwrap().totals.records_after, 3);
    assert_eq!(
        broker.cleaning().requests.trim(&topic, &topic.partition(0).unwrap(), Offset(2)).await.unwrap(),
        Offset(2)
    );
}

#[tokio::test]
async fn a_commit_that_only_advances_stops_no_pass_even_after_a_restart() {
    let machine = Machine::new();
    let file = "policies.p = { plugin = 'consumed', config.groups = ['g'] }\n\
                topics.t = { cleanup.policy = 'delete', retention.ms = -1, weir.policy = 'p' }";
    let commit = async |broker: &Broker, offset: i64| {
        let offsets = [GroupOffset { topic: "t".into(), partition: 0, offset: Offset(offset) }];
        broker.groups().of("g").offsets.set("g", &offsets).await.unwrap();
    };
    let broker = machine.open(file).await;
    produce(&broker, "ab").await;
    commit(&broker, 1).await;
    drop(broker);

    let broker = machine.open(file).await;
    let stalled = broker.topics().get("t").unwrap().partition(0).unwrap().lock_cleaner().await;
    let advance = async {
        until_others_wait().await;
        commit(&broker, 2).await;
        drop(stalled);
    };
    let (pass, ()) = tokio::join!(biased; broker.cleaning().requests.clean("t", None), advance);
    assert_eq!(pass.unwrap().totals.records_after, 0);
}

#[tokio::test]
async fn a_new_group_stops_no_pass_whose_policy_reads_no_groups() {
    let machine = Machine::new();
    let broker = machine.open(&keeping(1)).await;
    produce(&broker, "aa").await;
    let stalled = broker.topics().get("t").unwrap().partition(0).unwrap().lock_cleaner().await;
    let commit = async {
        until_others_wait().await;
        let offset = GroupOffset { topic: "t".into(), partition: 0, offset: Offset(0) };
        broker.groups().of("g").offsets.set("new", &[offset]).await.unwrap();
        drop(stalled);
    };
    let (pass, ()) = tokio::join!(biased; broker.cleaning().requests.clean("t", None), commit);
    assert_eq!(pass.unwrap().totals.records_after, 1);
}

#[tokio::test]
async fn explanations_that_wait_behind_a_slow_pass_hold_up_no_other_topic() {
    let machine = Machine::new();
    let broker =
        machine.open("log.cleaner.threads = 2\nlog.cleanup.policy = 'compact'\n[topics.t]\n[topics.other]").await;
    produce(&broker, "aa").await;
    let topic = broker.topics().get("t").unwrap();
    let _stalled = topic.partition(0).unwrap().lock_cleaner().await;
    for _ in 0..5 {
        let (broker, topic) = (broker.clone(), topic.clone());
        tokio::spawn(async move {
            broker.cleaning().explainer.explain(&topic, &topic.partition(0).unwrap(), Offset(0)).await.map(drop)
        });
        until_others_wait().await;
    }
    let other = broker.cleaning().requests.clean("other", None);
    tokio::time::timeout(Duration::from_mins(1), other).await.unwrap().unwrap();
}

#[tokio::test]
async fn the_deletion_of_a_topic_with_a_slow_pass_holds_up_only_a_topic_of_the_same_name() {
    for is_made_again in [false, true] {
        let machine = Machine::new();
        let broker = machine.open("").await;
        let create = |name: &'static str| {
            let broker = broker.clone();
            tokio::spawn(async move { broker.admin().create(name, TopicChange::default()).await.unwrap() })
        };
        let topic = create("t").await.unwrap();
        produce(&broker, "old").await;
        let stalled = topic.partition(0).unwrap().lock_cleaner().await;
        let deletion = tokio::spawn({
            let (broker, topic) = (broker.clone(), topic.clone());
            async move { broker.admin().delete(topic).await.unwrap() }
        });
        while !topic.is_deleted() {
            until_others_wait().await;
        }
        tokio::time::timeout(Duration::from_mins(1), create("other")).await.unwrap().unwrap();
        let again = is_made_again.then(|| create("t"));
        until_others_wait().await;
        assert!(!deletion.is_finished() && again.as_ref().is_none_or(|again| !again.is_finished()));

        drop(stalled);
        deletion.await.unwrap();
        if let Some(again) = again {
            again.await.unwrap();
            produce(&broker, "n").await;
            assert_eq!(offsets(&broker), [0]);
        }
        assert_eq!(machine.folder.path().join("data/t-0").exists(), is_made_again);
    }
}

#[tokio::test]
async fn retention_goes_on_while_a_dry_run_of_its_partition_waits_for_a_thread() {
    let machine = Machine::new();
    let file = "log.cleaner.threads = 1\ntopics.t.retention.ms = '1h'\ntopics.busy.cleanup.policy = 'compact'";
    let broker = machine.open(file).await;
    produce(&broker, "ab").await;
    machine.clock.advance(Duration::from_hours(2));

    let _stalled = broker.topics().get("busy").unwrap().partition(0).unwrap().lock_cleaner().await;
    for topic in ["busy", "t"] {
        let broker = broker.clone();
        tokio::spawn(async move { broker.cleaning().requests.preview(topic, PolicyChoice::Current).await });
        until_others_wait().await;
    }
    let cleaning = broker.clone();
    tokio::spawn(async move { cleaning.cleaning().run().await });
    let emptied = async {
        while !offsets(&broker).is_empty() {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(Duration::from_mins(1), emptied).await.unwrap();
}

#[tokio::test]
async fn an_erasure_is_complete_though_its_log_was_restored_to_before_the_order() {
    let machine = Machine::new();
    let file = |mode: &str| {
        format!(
            "policies.p.subject = 'key'\n[topics.t]\ncleanup.policy = 'compact'\nweir.policy = 'p'\nweir.cleaner.mode = '{mode}'"
        )
    };
    let folder = |name: &str| machine.folder.path().join(name);
    produce(&*machine.open(&file("paused")).await, "ab").await;
    std::fs::create_dir(folder("backup")).unwrap();
    for entry in folder("data/t-0").read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), folder("backup").join(entry.file_name())).unwrap();
    }
    let broker = machine.open(&file("paused")).await;
    produce(&broker, "cde").await;
    broker.cleaning().erasures.order("t", "a").await.unwrap();
    drop(broker);
    std::fs::remove_dir_all(folder("data/t-0")).unwrap();
    std::fs::rename(folder("backup"), folder("data/t-0")).unwrap();

    let broker = machine.open(&file("auto")).await;
    broker.tick().await;
    assert_eq!(broker.cleaning().erasures.get("t", "1").await.unwrap().state, ErasureState::Complete);
    produce(&broker, "a").await;
    broker.cleaning().requests.clean("t", None).await.unwrap();
    assert_eq!(offsets(&broker), [1, 2]);
}
