//! The key index beside passes: what each leaves to the other, and what readers get while one runs.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use weir_log::{Codec, LogConfig, Offset, Size, Timestamp};

use super::rig::{Literal, Rig, SEED, START, Spec};
use crate::*;

fn rev(key: u8, version: i64) -> Spec {
    Spec { version: Some(version), ..Spec::key(key) }
}

fn expiring(spec: Spec) -> Spec {
    Spec { expire_at: Some(START + 1000), ..spec }
}

fn rig() -> Rig {
    Rig::new(Some(Literal::default()))
}

fn with_markers() -> Rig {
    let mut rig = rig();
    rig.config.markers = MarkedReasons { expired: true, erased: true };
    rig
}

#[test]
fn a_reader_ends_on_the_top_record_though_a_pass_has_made_a_dead_one_look_stale() {
    let mut rig = rig();
    let on = |timeline: u8, version: i64| Spec { timeline: Some(timeline), ..rev(0, version) };
    let held = |spec: Spec, until: i64| Spec { keep_until: Some(until), ..spec };
    rig.write_segment(&[
        held(on(0, 5), i64::MAX),
        on(1, 1),
        held(on(0, 2), START + 1000),
        on(1, 1),
        on(0, 1),
        on(1, 1),
    ]);
    rig.clean().unwrap();
    // Without offset 1 between them, version 5 outranks version 2.
    assert_eq!(rig.offsets(), [0, 2, 3, 4, 5]);

    rig.wait(2);
    rig.restart();
    assert_eq!(rig.reading().select(Wanted::Served), [0, 3, 4, 5]);
    assert_eq!(rig.reading().find(0), [5]);
}

#[test]
fn a_record_is_judged_once_whether_a_reader_or_a_pass_comes_first() {
    let mut rig = rig();
    let shown = rig.policy.as_ref().unwrap().shown.clone();
    let mut written = 0;
    for round in 0..12 {
        for version in 0..10 {
            written += rig.write_as(&[rev(0, round * 10 + version), rev(1, -version), rev(2, 0)], Codec::Lz4).count();
            if round % 2 == 0 {
                rig.reading().select(Wanted::Served);
            }
        }
        match round % 3 {
            0 => drop(rig.clean().unwrap()),
            1 => drop(rig.tend().unwrap()),
            _ => {
                rig.clean().unwrap();
                rig.restart();
            }
        }
        assert_eq!(rig.reading().select(Wanted::Table).len(), 3);
        assert_eq!(shown.load(SeqCst), written as u64, "round {round}");
    }
}

#[test]
fn what_readers_had_judged_of_closed_segments_outlasts_a_restart_though_no_pass_was_due() {
    let mut rig = rig();
    rig.config.min_dirty_ratio = 0.9;
    rig.write_segment(&Vec::from_iter((0..20).map(|key| rev(key, 1))));
    rig.tend().unwrap().unwrap();
    rig.write_segment(&[rev(0, 0), rev(1, 2)]);
    let served = rig.reading().select(Wanted::Served);
    assert!(rig.tend().unwrap().is_none());
    rig.restart();
    assert_eq!(rig.reading().select(Wanted::Served), served);
    assert_eq!(rig.policy.unwrap().shown.load(SeqCst), 22);
}

/// What a reader gets of a late version that arrives below `top` while a pass commits, and what it gets afterwards.
fn read_during_a_pass(top: Spec) -> (Selection, Vec<i64>) {
    let mut rig = rig();
    rig.write_segment(&[top, rev(1, 1)]);
    rig.clean().unwrap();
    rig.write_segment(&[rev(1, 2)]);
    rig.wait(61);
    let meanwhile = Arc::new(Mutex::new(None));
    let noted = meanwhile.clone();
    rig.before_commit = Some(Box::new(move |rig| {
        if noted.lock().is_none() {
            rig.write(&[rev(0, 3)]);
            *noted.lock() = Some(rig.reading().select_from(Offset(3)));
        }
    }));
    rig.clean().unwrap();
    let meanwhile = meanwhile.lock().take().unwrap();
    (meanwhile, rig.reading().select(Wanted::Served))
}

#[test]
fn a_reader_waits_for_a_pass_that_may_remove_what_outranks_a_new_record() {
    for top in [Spec { tombstone: true, ..rev(0, 5) }, expiring(rev(0, 5))] {
        let (meanwhile, afterwards) = read_during_a_pass(top);
        assert!(meanwhile.is_held_back && meanwhile.end == Offset(3), "{meanwhile:?}");
        assert_eq!(afterwards, [2, 3]);
    }
}

#[test]
fn a_reader_does_not_wait_for_a_pass_that_leaves_what_outranks_a_new_record() {
    for top in [rev(0, 5), Spec { expire_at: Some(START + 3_600_000), subject: Some(1), ..rev(0, 5) }] {
        let (meanwhile, afterwards) = read_during_a_pass(top);
        assert!(!meanwhile.is_held_back && meanwhile.left_out == [Offset(3)], "{meanwhile:?}");
        assert_eq!(afterwards, [0, 2]);
    }
}

#[test]
fn an_index_of_any_size_keeps_to_its_memory() {
    let mut rig = Rig::new(None);
    rig.config.index_memory = Size::kib(64);
    rig.log.configure(LogConfig { segment_size: Size::mib(4), ..rig.log.config() });
    let key = |number: u32| (number % 150_000).to_be_bytes();
    rig.write_keys((0..200_000).map(key));
    let reading = rig.reading();
    for number in [0, 49_999, 50_000, 131_072, 149_999] {
        let newest = if number < 50_000 { number + 150_000 } else { number };
        assert_eq!(reading.find_bytes(&key(number)), [i64::from(newest)]);
    }
    assert!(reading.find_bytes(b"none").is_empty());
    assert!(rig.index_memory.used() <= Size::kib(64));
}

#[test]
fn an_index_shrinks_once_most_of_its_records_have_been_removed() {
    let mut rig = Rig::new(None);
    rig.write_keys((0..5000u32).map(|number| [(number % 10) as u8]));
    assert_eq!(rig.reading().find(3), [4993]);
    let before = rig.index_memory.used();
    rig.clean().unwrap();
    assert_eq!(rig.reading().find(3), [4993]);
    assert!(rig.index_memory.used().0 < before.0 / 50, "{} of {before}", rig.index_memory.used());
    rig.restart();
    assert_eq!(rig.index_memory.used(), Size(0));
}

#[test]
fn an_index_never_cuts_into_the_reserve_and_goes_on_when_there_is_room() {
    let mut rig = rig();
    rig.config.index_memory = Size(0);
    rig.write(&[rev(0, 2), rev(0, 1)]);
    let roomy = rig.log.config();
    rig.log.configure(LogConfig { min_free: Some(Size(1 << 60)), ..roomy });
    let source = rig.reading().source();
    assert!(rig.index.catch_up(&source, Offset(2), 9).is_err());
    assert!(rig.index.failure(&source).is_some() && rig.index.is_resting(&source));
    rig.log.configure(roomy);
    assert_eq!(rig.reading().select(Wanted::Served), [0]);
    assert_eq!(rig.index.failure(&source), None);
}

#[test]
fn a_disk_that_fails_once_does_not_block_an_index_and_one_that_fails_again_does() {
    let mut rig = rig();
    rig.config.index_memory = Size(0);
    rig.write(&[rev(0, 2)]);
    let source = rig.reading().source();
    for is_blocked in [false, true] {
        rig.disk.fail_after(0);
        assert!(rig.index.catch_up(&source, Offset(1), 9).is_err());
        assert_eq!((rig.index.failure(&source).is_some(), rig.index.is_resting(&source)), (is_blocked, true));
    }
}

#[test]
fn a_keys_last_record_stays_until_its_marker_is_written() {
    let mut rig = with_markers();
    rig.write(&[rev(0, 1), expiring(rev(0, 2)), expiring(Spec::keyless()), rev(1, 1)]);
    rig.wait(1);
    assert_eq!(rig.preview().unwrap().removed.total(), 3);
    assert_eq!(rig.clean().unwrap().pinned, 1);
    assert_eq!(rig.offsets(), [1, 3]);
    assert_eq!(rig.write_markers().into_values().collect::<Vec<_>>(), [Spec { tombstone: true, ..rev(0, 2) }]);
    assert!(rig.write_markers().is_empty());
    rig.clean().unwrap();
    assert_eq!(rig.offsets(), [3, 4]);
}

#[test]
fn no_marker_follows_a_newer_record_of_its_key_even_one_that_is_not_committed() {
    let rig = with_markers();
    rig.write(&[expiring(Spec::key(0)), expiring(Spec::key(1)), expiring(Spec::key(2)), expiring(Spec::key(3))]);
    rig.wait(1);
    let due = rig.reading().due_markers();
    rig.write(&[Spec::key(0), Spec { unjudged: true, ..Spec::key(3) }]);
    rig.append(&[Spec::key(1)], Codec::None);
    assert_eq!(rig.log.high_watermark(), Offset(6));
    let keys = Vec::from_iter(rig.append_markers(due).into_values().map(|marker| marker.key));
    assert_eq!(keys, [Some(2)]);
}

#[test]
fn an_erasure_is_not_clear_until_the_markers_with_its_keys_are_spent() {
    let mut rig = with_markers();
    rig.write(&[Spec { subject: Some(7), ..expiring(rev(0, 1)) }, Spec { subject: Some(7), ..rev(1, 1) }, rev(2, 1)]);
    rig.wait(1);
    assert_eq!(rig.write_markers().len(), 1);
    rig.orders.erasures.push(Erasure { subject: SubjectHash::of(&[7], SEED), before: Offset(4) });
    assert_eq!(rig.write_markers().len(), 1);
    rig.erase().unwrap();
    let tally = rig.trace.tallies()[0];
    assert_eq!((tally.removed, tally.remaining, tally.markers, tally.is_clear), (2, 0, 2, false));

    rig.write(&[rev(2, 2)]);
    rig.clean().unwrap();
    rig.clock.advance(Duration::from_secs(60));
    rig.clean().unwrap();
    assert_eq!((rig.offsets(), rig.trace.tallies()[0].is_clear), (vec![5], true));
}

#[test]
fn markers_are_found_and_written_on_a_disk_that_is_too_full_for_producers() {
    let mut rig = with_markers();
    rig.config.index_memory = Size(0);
    rig.write(&[expiring(rev(0, 1))]);
    rig.wait(1);
    let free = rig.log.folder().space().unwrap().free;
    rig.log.configure(LogConfig { min_free: Some(Size(free.0 / 15 * 16)), ..rig.log.config() });
    assert!(rig.log.is_short_of_room());
    assert_eq!(rig.write_markers().len(), 1);
}

#[test]
fn a_writer_under_earlier_orders_neither_loses_an_erasures_markers_nor_writes_its_own() {
    let mut rig = with_markers();
    rig.write(&[Spec { subject: Some(7), ..rev(0, 1) }, expiring(rev(1, 1))]);
    rig.wait(1);
    let made_earlier = rig.reading().due_markers();
    rig.orders.erasures.push(Erasure { subject: SubjectHash::of(&[7], SEED), before: Offset(2) });
    drop(rig.reading().due_markers());

    let earlier = IndexSource { orders: &Orders::default(), orders_version: 0, ..rig.reading().source() };
    assert!(rig.index.due_markers(&earlier, Timestamp::FOREVER).unwrap().is_empty());
    assert!(rig.index.marker_batches(&earlier, made_earlier).unwrap().is_empty());
    assert_eq!(rig.write_markers().len(), 2);
}

#[test]
fn a_reader_waits_for_a_pass_that_has_yet_to_look_at_the_log() {
    let rig = rig();
    rig.index.expect(Some(PendingRemoval::unknown(rig.log.end_offset(), &rig.config)));
    rig.write(&[expiring(rev(0, 5)), rev(0, 1)]);
    rig.wait(1);
    assert!(rig.reading().select_from(Offset(0)).is_held_back);
}

#[test]
fn a_marker_comes_once_the_unjudged_record_that_was_in_its_way_has_gone() {
    let mut rig = with_markers();
    rig.policy.as_mut().unwrap().on_error = OnError::Skip;
    rig.config.retention = Some(Retention::default());
    let held = Spec { keep_until: Some(i64::MAX), ..expiring(rev(0, 1)) };
    rig.write(&[held, Spec { unjudged: true, ..Spec::key(0) }, rev(1, 1), rev(2, 1)]);
    rig.wait(1);
    assert!(rig.write_markers().is_empty());
    rig.trim(2).unwrap();
    rig.wait(60);
    assert_eq!(rig.write_markers().len(), 1);
}
