//! What the model leaves out: scheduling, caching, files, and failures that block.

use std::sync::atomic::Ordering;
use std::time::Duration;

use weir_log::{LogConfig, Offset, Size};

use super::rig::{Literal, Rig, START, Spec};
use crate::{Error, History, Reason, Retention, RunHeader, Trigger};

fn with_policy() -> Rig {
    Rig::new(Some(Literal::default()))
}

fn keys(keys: impl IntoIterator<Item = u8>) -> Vec<Spec> {
    keys.into_iter().map(Spec::key).collect()
}

fn tombstone(key: u8) -> Spec {
    Spec { tombstone: true, ..Spec::key(key) }
}

fn flip_a_bit(rig: &Rig, name: &str) {
    let path = rig.folder.path().join(name);
    let mut bytes = std::fs::read(&path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(path, bytes).unwrap();
}

#[test]
fn each_record_is_judged_once_through_rolls_rewrites_and_restarts() {
    let mut rig = with_policy();
    rig.write_segment(&keys([1, 2, 1]));
    rig.write(&keys([3, 3]));
    rig.tend().unwrap();
    rig.write(&keys([2]));
    rig.clean().unwrap();
    rig.restart();
    rig.write(&keys([1]));
    rig.clean().unwrap();

    assert_eq!(rig.offsets(), [4, 5, 6]);
    assert_eq!(rig.policy.unwrap().shown.load(Ordering::SeqCst), 7);
}

#[test]
fn damaged_or_foreign_facts_are_judged_again() {
    let mut rig = with_policy();
    rig.write_segment(&keys([1, 2, 3]));
    rig.clean().unwrap();
    flip_a_bit(&rig, "00000000000000000000.facts");
    rig.clean().unwrap();
    rig.policy.as_mut().unwrap().identity = 1;
    rig.clean().unwrap();

    assert_eq!(rig.offsets(), [0, 1, 2]);
    assert_eq!(rig.policy.unwrap().shown.load(Ordering::SeqCst), 9);
}

#[test]
fn a_tombstone_goes_after_its_retention_across_a_restart_with_no_further_write() {
    let mut rig = Rig::new(None);
    rig.write_segment(&[Spec::key(1), tombstone(1)]);
    rig.tend().unwrap();
    rig.wait(59);
    rig.restart();
    rig.tend().unwrap();
    assert_eq!(rig.offsets(), [1]);

    rig.wait(1);
    assert_eq!(rig.tend().unwrap().unwrap().removed.spent, 1);
    assert_eq!(rig.offsets(), [0; 0]);
    rig.restart();
    assert_eq!((rig.log.start_offset(), rig.log.high_watermark()), (Offset(0), Offset(2)));
}

#[test]
fn tombstone_clocks_start_over_when_damaged_or_under_another_policy() {
    let doubts: [fn(&mut Rig); 2] =
        [|rig| flip_a_bit(rig, "weir-tombstones"), |rig| rig.policy.as_mut().unwrap().identity = 1];
    for doubt in doubts {
        let mut rig = with_policy();
        rig.write_segment(&[tombstone(1)]);
        rig.clean().unwrap();
        rig.wait(60);
        doubt(&mut rig);
        assert_eq!(rig.clean().unwrap().removed.spent, 0);
        rig.wait(60);
        assert_eq!(rig.clean().unwrap().removed.spent, 1);
    }
}

fn refuse_the_next_clocks(rig: &Rig) {
    std::os::unix::fs::symlink("/dev/full", rig.folder.path().join("weir-tombstones.tmp")).unwrap();
}

#[test]
fn a_tombstone_whose_clock_found_no_room_goes_with_no_further_write() {
    let mut rig = Rig::new(None);
    rig.write_segment(&[tombstone(1)]);
    let roomy = rig.log.config();
    rig.log.configure(LogConfig { min_free: Some(Size(1 << 60)), ..roomy });
    refuse_the_next_clocks(&rig);
    rig.tend().unwrap();
    assert!(!rig.folder.path().join("weir-tombstones").exists());
    assert!(rig.tend().unwrap().is_none());

    rig.log.configure(roomy);
    assert!(rig.tend().unwrap().is_some());
    assert!(rig.tend().unwrap().is_none());
    rig.wait(60);
    assert_eq!(rig.tend().unwrap().unwrap().removed.spent, 1);
}

#[test]
fn a_pass_that_lacked_room_on_a_disk_that_shows_plenty_rests_before_the_next() {
    let mut rig = Rig::new(None);
    rig.write_segment(&[Spec::key(0), Spec::key(0), tombstone(1)]);
    refuse_the_next_clocks(&rig);
    rig.before_commit = Some(Box::new(|rig| rig.wait(1)));
    rig.tend().unwrap();

    rig.wait(3);
    assert!(rig.tend().unwrap().is_none());
    rig.wait(1);
    assert!(rig.tend().unwrap().is_some());
    assert!(rig.folder.path().join("weir-tombstones").exists());
}

#[test]
fn a_tombstone_that_waited_for_room_for_the_facts_goes_with_no_further_write() {
    let mut rig = Rig::new(None);
    rig.write_segment(&keys(0..200));
    rig.write_segment(&[tombstone(200)]);
    let roomy = rig.log.config();
    rig.log.configure(LogConfig { min_free: Some(Size(1 << 60)), ..roomy });
    rig.config.memory = Size(1500);
    let report = rig.tend().unwrap().unwrap();
    assert!(report.warnings.iter().any(|it| it.summary.contains("a share at a time")));
    assert!(rig.tend().unwrap().is_none());

    rig.log.configure(roomy);
    assert!(rig.tend().unwrap().is_some());
    rig.wait(60);
    assert_eq!(rig.tend().unwrap().unwrap().removed.spent, 1);
}

#[test]
fn an_idle_partition_gets_no_more_passes() {
    let mut rig = with_policy();
    rig.config.max_lag = Some(Duration::from_secs(10));
    rig.write_segment(&[Spec { keep_until: Some(i64::MAX), ..Spec::key(1) }, Spec::key(1), Spec::key(2), Spec::key(2)]);
    assert!(rig.tend().unwrap().is_some());
    rig.wait(1000);
    assert!(rig.tend().unwrap().is_none());
}

#[test]
fn a_pass_waits_until_enough_of_the_log_is_new() {
    let mut rig = Rig::new(None);
    rig.config.min_dirty_ratio = 0.5;
    rig.write_segment(&keys(0..10));
    rig.tend().unwrap();
    rig.write_segment(&keys(0..8));
    assert!(rig.tend().unwrap().is_none());
    rig.write_segment(&keys(10..14));
    assert_eq!(rig.tend().unwrap().unwrap().removed.superseded, 8);
}

#[test]
fn a_removal_that_does_not_pay_is_made_within_the_maximum_lag() {
    let mut rig = Rig::new(None);
    rig.config.min_dirty_ratio = 0.5;
    rig.config.max_lag = Some(Duration::from_secs(100));
    rig.write_segment(&keys((0..10).chain([0])));
    rig.tend().unwrap();
    rig.wait(99);
    rig.restart();
    rig.tend().unwrap();
    assert_eq!(rig.offsets().len(), 11);
    rig.wait(1);
    rig.tend().unwrap();
    assert_eq!(rig.offsets().len(), 10);
}

#[test]
fn ten_thousand_records_that_expire_together_go_in_one_pass() {
    let mut rig = with_policy();
    rig.write_segment(&vec![Spec { expire_at: Some(START + 5000), ..Spec::keyless() }; 10_000]);
    rig.tend().unwrap();
    rig.wait(5);
    assert_eq!(rig.tend().unwrap().unwrap().removed.expired, 10_000);
    assert!(rig.log.segments().len() <= 3);
}

#[test]
fn small_segments_merge_up_to_the_segment_size() {
    let mut rig = Rig::new(None);
    for key in 0..60 {
        rig.write_segment(&keys([key]));
    }
    let size = rig.clean().unwrap().bytes_after;
    let segments = rig.log.segments();
    assert_eq!(rig.offsets(), Vec::from_iter(0..60));
    assert!(segments.iter().all(|segment| segment.size <= Size::kib(4)));
    assert_eq!(segments.len() as u64, size.0.div_ceil(4096) + 1);
}

#[test]
fn a_held_record_stays_alone_below_the_retention_offset_and_counts_toward_no_limit() {
    let mut rig = with_policy();
    rig.write_segment(&keys([1]));
    rig.write_segment(&[Spec::key(2), Spec { keep_until: Some(START + 100_000), ..Spec::key(3) }, Spec::key(4)]);
    rig.write_segment(&keys([5]));
    let last = rig.log.segments()[2].size;
    rig.config.compact = false;
    rig.config.retention = Some(Retention { age: None, size: Some(last) });
    for _ in 0..2 {
        assert_eq!(rig.clean().unwrap().held, 1);
        assert_eq!((rig.offsets(), rig.log.start_offset()), (vec![2, 4], Offset(1)));
    }

    // The retention offset does not fall when the limit is lifted.
    rig.config.retention = Some(Retention::default());
    rig.wait(100);
    rig.restart();
    rig.tend().unwrap();
    assert_eq!((rig.offsets(), rig.log.start_offset()), (vec![4], Offset(4)));
}

#[test]
fn an_idle_log_under_delete_ends_as_one_empty_segment() {
    let mut rig = Rig::new(None);
    rig.config.compact = false;
    rig.config.retention = Some(Retention { age: Some(Duration::from_secs(10)), size: None });
    rig.write_segment(&keys([1]));
    rig.wait(5);
    rig.write(&keys([2, 3]));
    rig.wait(6);
    rig.tend().unwrap();
    assert_eq!(rig.offsets(), [1, 2]);
    rig.wait(5);
    rig.tend().unwrap();
    let [only] = rig.log.segments()[..] else { panic!("more than one segment") };
    assert_eq!((only.base_offset, only.size), (Offset(3), Size(0)));
}

#[test]
fn a_hundred_traps_in_a_row_block_and_ninety_nine_do_not() {
    let trap = Spec { unjudged: true, traps: true, ..Spec::keyless() };
    for segment_size in [Size::kib(4), Size::mib(1)] {
        let mut rig = with_policy();
        rig.log.configure(weir_log::LogConfig { segment_size, ..rig.log.config() });
        rig.write(&[vec![trap; 99], keys([1, 1])].concat());
        let report = rig.clean().unwrap();
        assert_eq!((report.unjudged, report.removed.superseded), (99, 1));
        assert_eq!(report.warnings[0].to_string(), "99 unjudged, the first at offset 0: told to trap");

        rig.write(&[keys([1]), vec![trap; 100]].concat());
        let error = rig.clean().unwrap_err().to_string();
        assert!(error.contains("100 records in a row, up to offset 201: told to trap"), "{error}");
        assert_eq!(rig.offsets().len(), 201);
    }
}

#[test]
fn facts_that_make_no_sense_leave_the_record_unjudged() {
    let mut rig = with_policy();
    rig.write(&[Spec { keep: 0, ..Spec::key(1) }, Spec { erases: true, ..Spec::key(1) }, Spec::key(1)]);
    let report = rig.clean().unwrap();
    assert_eq!((report.unjudged, report.records_after), (2, 3));
    assert!(report.warnings[0].to_string().contains("keep_versions is 0"));
}

#[test]
fn damage_to_the_winner_blocks_the_removal_of_the_loser_until_it_is_mended() {
    let mut rig = Rig::new(None);
    rig.config.min_dirty_ratio = 0.9;
    rig.log.configure(weir_log::LogConfig { segment_size: Size::kib(1), ..rig.log.config() });
    rig.write_segment(&keys([1, 2, 3, 4]));
    rig.write_segment(&keys([1, 5, 6, 7]));
    rig.tend().unwrap();
    flip_a_bit(&rig, "00000000000000000004.log");
    rig.restart();
    assert!(matches!(rig.clean(), Err(Error::Log(weir_log::Error::Damaged(_)))));

    flip_a_bit(&rig, "00000000000000000004.log");
    assert_eq!(rig.offsets().len(), 8);
    assert_eq!(rig.clean().unwrap().removed.superseded, 1);
}

#[test]
fn the_log_hears_of_damage_that_is_met_in_judging() {
    let mut rig = Rig::new(None);
    rig.write_segment(&keys([1, 2, 1]));
    flip_a_bit(&rig, "00000000000000000000.log");
    assert!(rig.clean().is_err() && rig.log.has_damage());
}

#[test]
fn a_retention_offset_past_the_end_of_a_replaced_log_is_dropped() {
    let mut rig = Rig::new(None);
    rig.config.retention = Some(Retention { age: Some(Duration::from_secs(1)), size: None });
    rig.write_segment(&keys([1, 2]));
    rig.wait(2);
    rig.clean().unwrap();
    for name in rig.files().into_keys().filter(|name| name != "weir-cleaner") {
        rig.log.folder().remove(&name).unwrap();
    }
    rig.restart();
    rig.write(&keys([3]));
    rig.restart();
    assert_eq!(rig.clean().unwrap().records_after, 1);
}

#[test]
fn a_long_chain_of_pins_takes_several_background_passes() {
    let mut rig = with_policy();
    let link =
        |n: u8| [(n, false), (n + 1, true)].map(|(key, erases)| Spec { subject: Some(n), erases, ..Spec::key(key) });
    rig.write_segment(&(0..30).flat_map(link).collect::<Vec<_>>());
    let left = rig.preview().unwrap().records_after;
    assert!(std::iter::from_fn(|| rig.tend().unwrap()).count() > 1);
    assert_eq!(rig.offsets().len() as u64, left);
}

#[test]
fn history_knows_which_run_removed_an_offset_and_stays_bounded() {
    let mut rig = Rig::new(None);
    let found = |rig: &Rig, offset: i64| {
        let history = History::read(rig.log.folder()).unwrap();
        history.find(rig.log.folder(), Offset(offset)).unwrap().map(|(run, reason)| (run.header.id, reason))
    };
    for id in 0..210 {
        rig.write(&keys([1]));
        rig.clean().unwrap();
        let (started_at, finished_at) = Default::default();
        let header = RunHeader {
            id,
            trigger: Trigger::Request,
            policy: None,
            policy_revision: None,
            started_at,
            finished_at,
            interrupted: false,
        };
        History::record(rig.log.folder(), header, &rig.trace).unwrap();
    }
    assert_eq!(
        [8, 9, 208, 209].map(|at| found(&rig, at)),
        [None, Some((10, Reason::Superseded)), Some((209, Reason::Superseded)), None]
    );
    assert_eq!(rig.files().keys().filter(|name| name.starts_with("weir-run-")).count(), 200);
}

#[test]
fn a_revoked_pass_removes_nothing() {
    let mut rig = Rig::new(None);
    rig.write_segment(&keys([1, 1]));
    rig.permit.revoke();
    assert!(matches!(rig.tend(), Err(Error::Revoked)));
    assert_eq!(rig.offsets(), [0, 1]);
}

#[test]
fn a_kill_at_any_step_of_a_pass_leaves_a_log_that_the_next_pass_finishes() {
    for step in 0.. {
        let mut rig = Rig::new(None);
        rig.config.tombstone_retention = Duration::ZERO;
        rig.write(&keys(0..100));
        rig.write_segment(&(1..100).map(tombstone).collect::<Vec<_>>());
        rig.disk.fail_after(step);
        let _ = rig.clean();
        let was_killed = rig.disk.heal();
        rig.restart();

        let left = rig.offsets();
        assert!((1..100).all(|key| !left.contains(&key) || left.contains(&(key + 99))), "a key is back at step {step}");
        rig.clean().unwrap();
        assert_eq!((rig.offsets(), rig.log.high_watermark()), (vec![0], Offset(199)), "at step {step}");
        if !was_killed {
            return assert!(step > 50);
        }
    }
}

#[test]
fn a_lower_version_loses_only_on_the_same_timeline_and_if_the_cross_check_agrees() {
    let change = |timeline, version, cross_check| Spec {
        version: Some(version),
        timeline: Some(timeline),
        cross_check: Some(cross_check),
        ..Spec::key(1)
    };
    for (later, winner) in [(change(0, 4, 40), 0), (change(0, 4, 50), 0), (change(0, 4, 60), 1), (change(1, 4, 40), 1)]
    {
        let mut rig = Rig::new(Some(Literal::default()));
        rig.write(&[change(0, 5, 50), later]);
        rig.clean().unwrap();
        assert_eq!(rig.offsets(), [winner], "{later:?}");
    }
}

#[test]
fn a_tombstone_is_not_spent_while_an_unjudged_record_of_its_key_would_come_back() {
    let mut rig = Rig::new(Some(Literal::default()));
    rig.config.tombstone_retention = std::time::Duration::ZERO;
    let unjudged = |key| Spec { unjudged: true, ..Spec::key(key) };
    let tombstone = |key| Spec { tombstone: true, ..Spec::key(key) };
    rig.write(&[unjudged(1), tombstone(1), tombstone(2), unjudged(2)]);
    assert_eq!(rig.clean().unwrap().keys, Some(2));
    assert_eq!(rig.offsets(), [0, 1, 3]);
}

#[test]
fn one_background_pass_compacts_a_key_that_changes_its_timeline_with_every_record() {
    let mut rig = Rig::new(Some(Literal::default()));
    rig.config.min_dirty_ratio = 0.0;
    let change = |index: u8| Spec { version: Some(-i64::from(index)), timeline: Some(index % 2), ..Spec::key(1) };
    rig.write(&Vec::from_iter((0..200).map(change)));
    rig.log.roll().unwrap();
    rig.tend().unwrap();
    assert_eq!(rig.offsets(), [199]);
}

#[test]
fn a_null_is_not_spent_while_a_record_that_was_written_with_its_key_competes_under_another() {
    let mut rig = Rig::new(Some(Literal::default()));
    rig.config.tombstone_retention = std::time::Duration::ZERO;
    let null = |key| Spec { tombstone: true, ..Spec::key(key) };
    rig.write(&[Spec { written_with: Some(9), ..Spec::key(1) }, null(9)]);
    let report = rig.clean().unwrap();
    assert_eq!((rig.offsets(), report.keys), (vec![0, 1], Some(2)));
    assert!(report.warnings[0].summary.starts_with("1 kept as nulls"));

    rig.write(&[null(1)]);
    assert_eq!(rig.clean().unwrap().warnings, []);
    assert_eq!(rig.offsets(), [0; 0]);
}
