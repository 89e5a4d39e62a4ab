//! Appending, rolling, reading and rewriting, when nothing goes wrong.

use std::time::Duration;

use super::*;
use crate::segment::index::{Entry, OffsetEntry, TimeEntry};

#[test]
fn every_offset_can_be_read_from_across_segments() {
    let rig = Rig::with(25);
    assert_eq!(rig.bases(), [0, 9, 18]);
    for start in 0..=25 {
        assert_eq!(rig.read_from(start).unwrap(), range(start..25));
    }
    assert!(matches!(rig.read_from(26), Err(Error::OutOfRange { .. })));
}

#[test]
fn indexes_get_the_entries_that_kafka_would_give_them() {
    let rig = Rig::new();
    [10, 30, 20, 20, 20, 50, 40, 60].iter().for_each(|&time| rig.write(&[time]).unwrap());
    rig.log.roll().unwrap();

    let index = std::fs::read(rig.path(0, FileKind::Index)).unwrap();
    let entries = OffsetEntry::all(&index, Offset(0)).map(|entry| (entry.offset.0, entry.position.as_usize()));
    assert_eq!(entries.collect::<Vec<_>>(), [(2, 2 * BATCH), (4, 4 * BATCH), (6, 6 * BATCH)]);
    let index = std::fs::read(rig.path(0, FileKind::TimeIndex)).unwrap();
    let entries = TimeEntry::all(&index, Offset(0)).map(|entry| (entry.timestamp.0, entry.offset.0));
    assert_eq!(entries.collect::<Vec<_>>(), [(30, 1), (50, 5), (60, 7)]);
}

#[test]
fn a_time_finds_the_first_record_that_late_before_and_after_a_restart() {
    let mut rig = Rig::new();
    let mut rng = fastrand::Rng::with_seed(3);
    let times: Vec<i64> = (0..120).map(|at| at + rng.i64(0..40)).collect();
    times.chunks(3).for_each(|batch| rig.write(batch).unwrap());
    for _ in 0..2 {
        for time in 0..170 {
            let expected = times.iter().position(|&stamp| stamp >= time).map(|at| Offset(at as i64));
            assert_eq!(rig.log.first_since(Timestamp(time)).unwrap().map(|found| found.offset), expected);
        }
        rig.restart();
    }
}

#[test]
fn a_write_is_readable_only_once_synced_and_waiting_writes_share_a_sync() {
    let rig = Rig::with(1);
    let ends = [(); 3].map(|()| rig.log.append(&mut rig.batch(&[0]), LeaderEpoch(0)).unwrap().offsets.end);
    assert_eq!(rig.read_from(0).unwrap(), [0]);

    let syncs = rig.disk.syncs();
    ends.iter().for_each(|&end| rig.log.flush(end).unwrap());
    assert_eq!((rig.read_from(0).unwrap(), rig.disk.syncs()), (range(0..4), syncs + 1));
}

#[test]
fn flush_settings_put_off_the_sync_but_not_the_reading() {
    let rig = Rig::with(1);
    rig.configure(|config| (config.flush_records, config.flush_interval) = (Some(3), Some(Duration::from_secs(1))));
    let before = rig.disk.syncs();
    let syncs = [(); 4].map(|()| rig.write(&[0]).map(|()| rig.disk.syncs() - before).unwrap());
    assert_eq!((syncs, rig.read_from(0).unwrap()), ([0, 0, 1, 1], range(0..5)));

    rig.clock.advance(Duration::from_secs(1));
    rig.log.maintain().unwrap();
    assert_eq!(rig.disk.syncs() - before, 2);
}

#[test]
fn segments_roll_by_the_brokers_clock_across_a_restart_and_by_record_time() {
    let mut rig = Rig::with(1);
    rig.configure(|config| config.segment_age = Duration::from_secs(10));
    rig.clock.advance(Duration::from_secs(9));
    rig.restart();
    rig.log.maintain().unwrap();
    assert_eq!(rig.bases(), [0]);
    rig.clock.advance(Duration::from_secs(1));
    rig.log.maintain().unwrap();
    assert_eq!(rig.bases(), [0, 1]);

    // An empty segment has no age.
    rig.clock.advance(Duration::from_secs(100));
    rig.restart();
    [0, 10_000, 10_001].iter().for_each(|&time| rig.write(&[time]).unwrap());
    assert_eq!(rig.bases(), [0, 1, 3]);
}

#[test]
fn jitter_rolls_each_segment_sooner_by_a_time_of_its_own() {
    let rig = Rig::new();
    rig.configure(|config| {
        config.segment_age = Duration::from_secs(10);
        config.segment_jitter = Duration::from_secs(5);
    });
    let seconds_open = |_| {
        rig.write(&[NOW.0]).unwrap();
        let segments = rig.bases().len();
        let mut seconds = 0;
        while rig.bases().len() == segments {
            rig.clock.advance(Duration::from_secs(1));
            rig.log.maintain().unwrap();
            seconds += 1;
        }
        seconds
    };
    let times = std::collections::BTreeSet::from_iter((0..20).map(seconds_open));
    assert!(times.len() > 1 && times.iter().all(|seconds| (5..=10).contains(seconds)), "{times:?}");
}

#[test]
fn records_are_counted_from_any_offset_of_a_cleaned_and_trimmed_log() {
    let rig = Rig::new();
    (0..20).for_each(|_| rig.write(&[NOW.0; 3]).unwrap());
    let removed = [1, 2, 3, 4, 5, 9];
    let first = rig.log.segments()[0];
    let mut rewrite = rig.log.rewrite(first.base_offset, rig.log.high_watermark()).unwrap();
    rewrite.add(&first, removed.into_iter().map(Offset), drop).unwrap();
    rig.log.swap(vec![rewrite.finish().unwrap()]).unwrap();
    rig.log.trim(Offset(1)).unwrap();

    let left = rig.read_from(1).unwrap();
    assert_eq!(left.len(), 59 - removed.len());
    for from in -1..62 {
        let expected = left.iter().filter(|&&offset| offset >= from).count() as u64;
        let count = |max_read| rig.log.count_records(Offset(from)..Offset(60), max_read);
        assert_eq!(count(Size::mib(1)), expected, "from {from}");
        assert!(count(Size(1)) >= expected, "from {from}");
    }
}

#[test]
fn a_full_index_rolls_the_segment() {
    let rig = Rig::new();
    rig.configure(|config| (config.index_interval, config.index_size) = (Size(0), Size(36)));
    (0..6).for_each(|time| rig.write(&[time]).unwrap());
    assert_eq!(rig.bases(), [0, 3]);
    assert!(std::fs::metadata(rig.path(0, FileKind::TimeIndex)).unwrap().len() <= 36);
}

#[test]
fn log_append_time_replaces_the_producers_and_a_far_future_time_does_not_stop_ageing() {
    let rig = Rig::new();
    rig.write(&[NOW.0 * 1000]).unwrap();
    rig.log.roll().unwrap();
    rig.configure(|config| config.timestamp_type = TimestampType::LogAppendTime);
    rig.write(&[NOW.0 * 1000]).unwrap();

    let range = rig.log.read(Offset(1), Size(0)).unwrap().unwrap();
    assert_eq!(range.batches().next().unwrap().plain_records().unwrap().next().unwrap().unwrap().timestamp, NOW);
    let minute = Duration::from_secs(60);
    assert!(rig.log.segments().iter().all(|segment| segment.age(NOW + minute) == minute));
}

#[test]
fn one_bad_batch_writes_none_of_its_neighbours() {
    let rig = Rig::new();
    let too_large = rig.batch(&[0; 30]);
    let mut corrupt = rig.batch(&[0]);
    corrupt[70] ^= 1;
    for (bad, cause) in [(too_large, "segment.bytes"), (corrupt, "checksum")] {
        let error = rig.log.append(&mut [rig.batch(&[0]), bad].concat(), LeaderEpoch(0)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(rig.log.segments()[0].size, Size(0));
}

#[test]
fn each_leader_epoch_is_checkpointed_where_it_starts() {
    let rig = Rig::with(2);
    rig.log.append(&mut rig.batch(&[0]), LeaderEpoch(3)).unwrap();
    let checkpoint = std::fs::read_to_string(rig.folder.path().join("leader-epoch-checkpoint")).unwrap();
    assert_eq!(checkpoint, "0\n2\n0 0\n3 2\n");
}

#[test]
fn readers_pass_the_holes_that_a_rewrite_leaves_and_old_files_go_after_their_delay() {
    let rig = Rig::with(20);
    let in_flight = rig.log.read(Offset(3), Size(0)).unwrap().unwrap();
    rig.rewrite(0, &[range(0..2), range(3..12), range(13..18)].concat()).unwrap();
    assert_eq!(rig.bases(), [0, 18]);
    for start in 0..20 {
        assert_eq!(
            rig.read_from(start).unwrap(),
            Vec::from_iter([2, 12, 18, 19].into_iter().filter(|&at| at >= start))
        );
    }

    let deleted = |rig: &Rig| {
        rig.log.maintain().unwrap();
        rig.log.folder().list().unwrap().iter().filter(|name| name.ends_with(".deleted")).count()
    };
    rig.clock.advance(Duration::from_secs(59));
    assert_eq!(deleted(&rig), 6);
    rig.clock.advance(Duration::from_secs(1));
    assert_eq!(deleted(&rig), 0);
    assert_eq!(Batch::parse(in_flight.bytes()).unwrap().base_offset(), Offset(3));
}

#[test]
fn a_sparse_log_may_span_more_than_two_to_the_31_offsets() {
    let far = 5_000_000_000;
    let mut rig = Rig::with(2);
    rig.log.roll().unwrap();
    std::fs::rename(rig.path(2, FileKind::Log), rig.path(far, FileKind::Log)).unwrap();
    rig.log.folder().remove(MANIFEST).unwrap();
    rig.restart();
    rig.write(&[0]).unwrap();
    rig.log.roll().unwrap();
    assert_eq!(rig.read_from(1).unwrap(), [1, far]);

    let segments = rig.log.segments();
    let mut rewrite = rig.log.rewrite(Offset(0), Offset(far + 1)).unwrap();
    let added = [0, 1].map(|at| rewrite.add(&segments[at], std::iter::empty(), drop).unwrap());
    assert_eq!(added, [true, false]);
}

#[test]
fn readers_see_every_surviving_record_while_others_write_and_rewrite() {
    let rig = Rig::new();
    let kept = |end: i64| Vec::from_iter((0..end).step_by(50));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for end in (20..=400).step_by(20) {
                (0..20).for_each(|_| rig.write(&[0]).unwrap());
                rig.rewrite(0, &Vec::from_iter((0..end).filter(|at| at % 50 != 0))).unwrap();
            }
        });
        while !writer.is_finished() {
            let end = rig.log.high_watermark().0;
            let found = rig.read_from(0).unwrap();
            assert!(found.is_sorted() && kept(end).iter().all(|offset| found.contains(offset)));
        }
    });
    assert!(rig.read_from(0).unwrap().starts_with(&kept(400)));
}
