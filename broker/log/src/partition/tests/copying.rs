//! A follower's log comes out like its leader's, and is cut whole or not at all.

use super::*;

fn follower() -> Rig {
    let mut rig = Rig::new();
    rig.configure(|config| config.is_committed_by_caller = true);
    rig.restart();
    rig
}

fn catch_up(follower: &Log, leader: &Log) {
    while let Some((layout, batches)) = leader.excerpt(follower.end_offset(), Size(250)).unwrap() {
        follower.copy(&layout, &batches).unwrap();
    }
    follower.raise_high_watermark(leader.high_watermark());
}

fn write_in(leader: &Rig, epoch: i32, records: usize) {
    for _ in 0..records {
        leader
            .log
            .flush(leader.log.append(&mut leader.batch(&[NOW.0]), LeaderEpoch(epoch)).unwrap().offsets.end)
            .unwrap();
    }
}

#[test]
fn a_replicas_records_are_not_read_for_being_synced() {
    let replica = follower();
    write_in(&replica, 0, 12);
    assert_eq!(replica.read_from(0).unwrap(), [0; 0]);
    replica.log.raise_high_watermark(Offset(5));
    assert_eq!(replica.read_from(0).unwrap(), range(0..5));
}

#[test]
fn flushed_records_can_be_committed_without_a_sync_until_a_truncation_removes_them() {
    let rig = follower();
    rig.configure(|config| config.flush_records = None);
    let append = || rig.log.append(&mut rig.batch(&[NOW.0]), LeaderEpoch(0)).unwrap();
    let commit_all = || {
        rig.log.raise_high_watermark(Offset(99));
        rig.log.high_watermark()
    };
    write_in(&rig, 0, 3);
    append();
    assert_eq!(rig.log.high_watermark(), Offset(0));
    assert_eq!((commit_all(), rig.log.synced_offset()), (Offset(3), Offset(0)));

    rig.log.truncate(Offset(1)).unwrap();
    rig.log.flush(Offset(4)).unwrap();
    append();
    assert_eq!(commit_all(), Offset(1));
}

#[test]
fn a_follower_rolls_where_its_leader_did_and_learns_epochs_that_cleaning_has_emptied() {
    let leader = Rig::new();
    let follower = follower();
    for (epoch, records) in [(1, 3), (4, 2), (6, 3)] {
        write_in(&leader, epoch, records);
    }
    leader.log.roll().unwrap();
    leader.rewrite(0, &[3, 4]).unwrap();
    write_in(&leader, 6, 12);
    catch_up(&follower.log, &leader.log);
    assert_eq!((follower.bases(), follower.read_from(0).unwrap()), (leader.bases(), leader.read_from(0).unwrap()));
    assert_eq!(follower.log.end_of_epoch(LeaderEpoch(5)), Some((LeaderEpoch(4), Offset(5))));
}

#[test]
fn a_follower_takes_its_leaders_epochs_only_for_offsets_before_its_own() {
    let leader = Rig::new();
    let mut follower = follower();
    for (epoch, records) in [(1, 3), (4, 4), (6, 1)] {
        write_in(&leader, epoch, records);
    }
    let all = leader.log.epochs_before(Offset(8));
    follower.log.adopt_earlier_epochs(all.clone()).unwrap();
    assert_eq!(follower.log.epochs_before(Offset(8)), []);

    follower.log.restart_at(Offset(5)).unwrap();
    catch_up(&follower.log, &leader.log);
    assert_eq!(follower.log.epochs_known_from(), Offset(5));
    follower.log.adopt_earlier_epochs(all.clone()).unwrap();
    follower.restart();
    assert_eq!((follower.log.epochs_known_from(), follower.log.epochs_before(Offset(8))), (Offset(0), all));
}

#[test]
fn a_follower_crosses_a_gap_that_is_wider_than_a_segment_can_span() {
    let mut leader = Rig::with(1);
    let follower = follower();
    leader.log.roll().unwrap();
    std::fs::write(leader.path(5_000_000_000, FileKind::Log), "").unwrap();
    leader.log.folder().remove(MANIFEST).unwrap();
    leader.restart();
    write_in(&leader, 0, 1);
    catch_up(&follower.log, &leader.log);
    assert_eq!(follower.read_from(0).unwrap(), [0, 5_000_000_000]);
}

#[test]
fn batches_that_were_asked_for_before_a_cut_leave_no_gap_after_it() {
    let leader = Rig::with(3);
    let follower = follower();
    catch_up(&follower.log, &leader.log);
    write_in(&leader, 0, 1);
    let (layout, batches) = leader.log.excerpt(Offset(3), Size(250)).unwrap().unwrap();
    follower.log.restart_at(Offset(0)).unwrap();
    follower.log.copy(&layout, &batches).unwrap();
    catch_up(&follower.log, &leader.log);
    assert_eq!(follower.read_from(0).unwrap(), range(0..4));
}

#[test]
fn a_truncated_log_goes_on_from_the_cut_and_forgets_later_epochs() {
    for cut in [0, 4, 9, 11, 19] {
        let mut rig = follower();
        write_in(&rig, 1, 10);
        write_in(&rig, 3, 10);
        rig.log.truncate(Offset(cut)).unwrap();
        assert_eq!((rig.log.end_offset(), rig.log.truncations()), (Offset(cut), 1));
        write_in(&rig, 2, 3);
        rig.restart();
        rig.log.raise_high_watermark(Offset(99));
        assert_eq!(rig.read_from(0).unwrap(), range(0..cut + 3));
        assert_eq!(rig.log.epoch_at(Offset(cut)), LeaderEpoch(if cut > 10 { 3 } else { 2 }));
    }
}

#[test]
fn damage_is_remembered_until_a_cut_removes_it() {
    let rig = Rig::with(20);
    rig.edit(0, FileKind::Log, |bytes| bytes[80] ^= 1);
    rig.read_from(0).unwrap_err();
    rig.log.truncate(Offset(19)).unwrap();
    assert!(rig.log.has_damage());
    rig.log.restart_at(Offset(0)).unwrap();
    assert!(!rig.log.has_damage());
}

#[test]
fn a_power_cut_at_any_step_of_a_truncation_leaves_the_log_as_it_was_or_cut() {
    let leader = Rig::with(25);
    let clock = Arc::new(ManualClock::new(NOW));
    let config = LogConfig { is_committed_by_caller: true, ..leader.log.config() };
    let mut outcomes = std::collections::BTreeSet::new();
    for seed in 0..1500 {
        let disk = SimulatedDisk::new(seed);
        let folder = Folder::new(Arc::new(disk.clone()), "/log");
        let recover = || {
            disk.cut_power();
            disk.restart();
            let log = Log::open(folder.clone(), clock.clone(), config).unwrap();
            log.raise_high_watermark(Offset(99));
            log.recheck_damage().unwrap();
            let records: u64 = log.segments().iter().map(|segment| segment.records).sum();
            assert_eq!(records as i64, log.end_offset() - log.start_offset(), "seed {seed}");
            log
        };
        folder.create().unwrap();
        let log = recover();
        catch_up(&log, &leader.log);
        disk.set_trap(Some(Trap { fault: Fault::Crash, cue: None, after: seed as u32 / 3 % 125, counts_syncs: false }));
        let (cut, wanted) = match seed % 3 {
            0 => (log.truncate(Offset(4)), 0..4),
            1 => (log.truncate(Offset(9)), 0..9),
            _ => (log.restart_at(Offset(13)), 13..13),
        };
        disk.set_trap(None);

        let log = if cut.is_ok() && seed % 2 == 0 { log } else { recover() };
        let found = log.start_offset().0..log.end_offset().0;
        assert!(found == wanted || cut.is_err() && found == (0..25), "seed {seed}: {found:?}");
        outcomes.insert((cut.is_ok(), found == wanted));
        catch_up(&log, &leader.log);
        assert_eq!(recover().end_offset(), Offset(25), "seed {seed}: the cut was made again");
    }
    assert_eq!(outcomes.len(), 3, "some must fail before the cut is certain, some after, and some not at all");
}
