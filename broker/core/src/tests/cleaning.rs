//! When the cleaner acts, and when it must not.

use super::*;

fn state(broker: &Broker) -> CleanerState {
    let topic = broker.topic("t").unwrap();
    broker.cleaner_status(&topic, &topic.partition(0).unwrap()).state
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
        let offsets = [GroupOffset { topic: "t".into(), partition: 0, offset: Offset(offset) }];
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
async fn a_trim_that_is_refused_removes_nothing_later() {
    let machine = Machine::new();
    let broker = machine.open(&keeping(1)).await;
    produce(&broker, "abc").await;
    let topic = broker.topic("t").unwrap();
    machine.flip_last_byte("data/t-0/00000000000000000000.log");
    assert!(matches!(broker.trim(&topic, &topic.partition(0).unwrap(), Offset(2)).await, Err(Error::Blocked(_))));
    machine.flip_last_byte("data/t-0/00000000000000000000.log");
    assert_eq!(broker.clean("t").await.unwrap().totals.records_after, 3);
    assert_eq!(broker.trim(&topic, &topic.partition(0).unwrap(), Offset(2)).await.unwrap(), Offset(2));
}
