//! Crashes, failing disks and damaged files.

use super::*;

#[test]
fn a_torn_write_is_cut_off_at_any_length() {
    for torn in 1..BATCH {
        let mut rig = Rig::with(3);
        let batch = rig.batch(&[0]);
        rig.edit(0, FileKind::Log, |bytes| bytes.extend(&batch[..torn]));
        rig.restart();
        rig.write(&[0]).unwrap();
        assert_eq!((rig.read_from(0).unwrap(), rig.bases()), (range(0..4), vec![0]));
    }
}

#[test]
fn unsynced_writes_that_reached_the_disk_out_of_order_are_a_torn_tail() {
    let mut rig = Rig::with(2);
    for _ in 0..2 {
        rig.log.append(&mut rig.batch(&[0]), LeaderEpoch(0)).unwrap();
    }
    rig.edit(0, FileKind::Log, |bytes| bytes[2 * BATCH..3 * BATCH].fill(0));
    rig.restart();
    assert_eq!((rig.read_from(0).unwrap(), rig.log.high_watermark()), (range(0..2), Offset(2)));
}

#[test]
fn any_flipped_byte_is_reported_costs_no_other_record_and_frees_no_offset() {
    // In a closed segment, amid the active one, and in the very last batch.
    for (base, bad) in [(0, 4), (9, 10), (9, 12)] {
        // No checksum covers the leader's epoch, and no reader depends on it.
        for byte in (0..BATCH).filter(|byte| !(12..16).contains(byte)) {
            let mut rig = Rig::with(13);
            let position = (bad - base) as usize * BATCH;
            rig.edit(base, FileKind::Log, |bytes| bytes[position + byte] ^= 0x10);
            rig.restart();
            assert_eq!(rig.log.high_watermark(), Offset(13), "byte {byte} of offset {bad}");
            rig.write(&[0]).unwrap();

            let damage = damage(rig.read_from(0));
            assert_eq!((damage.path, damage.bytes.start), (rig.path(base, FileKind::Log), position));
            assert_eq!(damage.offsets, Offset(bad)..Offset(bad + 1), "byte {byte} of offset {bad}");
            assert_eq!(rig.read_from(bad + 1).unwrap(), range(bad + 1..14));
            assert!(rig.log.recheck_damage().is_err());
        }
    }
}

#[test]
fn without_a_sync_point_bad_bytes_before_a_sound_batch_are_still_damage() {
    let mut rig = Rig::with(4);
    rig.edit(0, FileKind::Log, |bytes| bytes[BATCH + 80] ^= 1);
    std::fs::remove_file(rig.folder.path().join("weir-synced")).unwrap();
    rig.restart();
    assert_eq!(damage(rig.read_from(0)).offsets, Offset(1)..Offset(2));
    assert_eq!(rig.read_from(2).unwrap(), [2, 3]);
}

#[test]
fn a_short_or_missing_closed_segment_is_damage_and_not_a_gap() {
    let mut rig = Rig::with(30);
    rig.edit(0, FileKind::Log, |bytes| bytes.truncate(7 * BATCH));
    std::fs::remove_file(rig.path(18, FileKind::Log)).unwrap();
    rig.restart();
    assert_eq!(damage(rig.read_from(0)).offsets, Offset(7)..Offset(9));
    assert_eq!(damage(rig.read_from(9)).offsets, Offset(18)..Offset(27));
    assert_eq!(rig.read_from(27).unwrap(), range(27..30));
}

#[test]
fn synced_offsets_are_not_used_again_whatever_becomes_of_the_active_segment() {
    let missing = |rig: &Rig| std::fs::remove_file(rig.path(9, FileKind::Log)).unwrap();
    let short = |rig: &Rig| rig.edit(9, FileKind::Log, |bytes| bytes.truncate(BATCH));
    let cut_far_back = |rig: &Rig| rig.edit(9, FileKind::Log, |bytes| bytes.truncate(2 * BATCH - 7));
    for (harm, lost) in [(&missing as &dyn Fn(&Rig), 9), (&short, 10), (&cut_far_back, 10)] {
        let mut rig = Rig::with(12);
        harm(&rig);
        for _ in 0..2 {
            rig.restart();
            assert_eq!(damage(rig.read_from(0)).offsets, Offset(lost)..Offset(12));
        }
        rig.write(&[0]).unwrap();
        assert_eq!(rig.read_from(12).unwrap(), [12]);
    }

    let mut torn = Rig::with(12);
    torn.edit(9, FileKind::Log, |bytes| bytes.truncate(3 * BATCH - 7));
    torn.restart();
    torn.write(&[0]).unwrap();
    assert_eq!(torn.read_from(9).unwrap(), [9, 10, 12]);
}

#[test]
fn a_segment_that_was_closed_over_damage_is_counted_again_once_restored() {
    let mut rig = Rig::with(3);
    let mut counts = Vec::new();
    for _ in 0..2 {
        rig.edit(0, FileKind::Log, |bytes| bytes[BATCH + 80] ^= 1);
        // Restored under a running broker, it no longer matches what was counted.
        assert!(counts.is_empty() || rig.log.recheck_damage().is_err());
        rig.restart();
        counts.push((rig.log.segments()[0].records, rig.log.recheck_damage().is_ok()));
    }
    assert_eq!(counts, [(2, false), (3, true)]);
}

#[test]
fn a_repair_keeps_every_byte_of_a_file_that_is_not_the_one_its_summary_describes() {
    let rig = Rig::with(10);
    let before = std::fs::read(rig.path(0, FileKind::Log)).unwrap();
    rig.rewrite(0, &[0, 1]).unwrap();
    rig.edit(0, FileKind::Log, |bytes| bytes.clone_from(&before));
    let folder = rig.log.folder().clone();
    Repair::begin(folder.clone(), rig.clock.clone(), rig.log.config()).and_then(Repair::finish).unwrap();
    let kept = folder.list().unwrap().into_iter().filter(|name| name.ends_with(".damaged"));
    assert_eq!(kept.map(|name| folder.size_of(&name).unwrap().unwrap()).sum::<Size>(), Size::of(&before));
}

#[test]
fn a_base_offset_that_slips_into_a_gap_is_neither_served_nor_rewritten() {
    let mut rig = Rig::with(10);
    rig.rewrite(0, &[3, 4]).unwrap();
    rig.edit(0, FileKind::Log, |bytes| bytes[3 * BATCH + 7] = 4);
    rig.restart();
    assert_eq!(damage(rig.read_from(0)).offsets, Offset(0)..Offset(9));
    assert!(matches!(rig.rewrite(0, &[0]), Err(Error::Damaged(_))));
    assert_eq!(rig.read_from(9).unwrap(), [9]);
}

#[test]
fn after_a_swap_fails_at_any_step_a_read_is_whole_or_fails() {
    for step in 0..40 {
        let rig = Rig::with(30);
        rig.disk.fail_after(step);
        let _ = rig.rewrite(1, &range(10..26));
        if let Ok(found) = rig.read_from(0) {
            assert!(found == range(0..30) || found == [range(0..10), range(26..30)].concat(), "at step {step}");
        }
    }
}

#[test]
fn lost_zeroed_or_short_indexes_and_summaries_are_rebuilt() {
    let harms: [fn(PathBuf) -> std::io::Result<()>; 3] = [
        std::fs::remove_file,
        |path| std::fs::write(&path, vec![0; std::fs::read(&path)?.len()]),
        |path| std::fs::write(&path, &std::fs::read(&path)?[..5]),
    ];
    for (harm, kind) in
        harms.iter().flat_map(|harm| [FileKind::Index, FileKind::TimeIndex, FileKind::Summary].map(|kind| (harm, kind)))
    {
        let mut rig = Rig::with(20);
        let sound = std::fs::read(rig.path(9, kind)).unwrap();
        harm(rig.path(9, kind)).unwrap();
        assert_eq!(rig.read_from(14).unwrap(), range(14..20));
        rig.restart();
        assert_eq!(std::fs::read(rig.path(9, kind)).unwrap(), sound);
    }
}

#[test]
fn after_a_failed_sync_writes_stop_and_reads_go_on() {
    let rig = Rig::with(2);
    rig.disk.fail_after(2);
    assert!(rig.write(&[0]).is_err());
    rig.disk.heal();
    assert!(matches!(rig.write(&[0]), Err(Error::Stopped { .. })));
    assert!(rig.log.sync_to(Offset(3)).is_err());
    assert_eq!(rig.read_from(0).unwrap(), [0, 1]);
}

#[test]
fn a_kill_at_any_step_of_appending_and_rolling_loses_nothing_acknowledged() {
    for step in 0..70 {
        let mut rig = Rig::new();
        rig.disk.fail_after(step);
        let acknowledged = (0..).take_while(|_| rig.write(&[0]).is_ok()).count() as i64;
        rig.disk.heal();
        rig.restart();
        rig.write(&[0]).unwrap();
        let end = rig.log.high_watermark().0;
        assert!(end > acknowledged);
        assert_eq!(rig.read_from(0).unwrap(), range(0..end), "at step {step}");
    }
}

#[test]
fn a_kill_at_any_step_of_a_swap_or_its_recovery_leaves_the_old_segments_or_the_new() {
    for removals in [range(10..26), range(9..27)] {
        let survivors = Vec::from_iter((0..30).filter(|offset| !removals.contains(offset)));
        let mut outcomes = Vec::new();
        for step in 0..40 {
            let mut rig = Rig::with(30);
            rig.disk.fail_after(step);
            let _ = rig.rewrite(1, &removals);
            for step in 0.. {
                rig.disk.fail_after(step);
                if Log::open(rig.log.folder().clone(), rig.clock.clone(), rig.log.config()).is_ok() {
                    break;
                }
            }
            rig.disk.heal();
            rig.restart();
            outcomes.push((rig.read_from(0).unwrap(), rig.bases()));
            assert!(rig.log.folder().list().unwrap().iter().all(|name| name.matches('.').count() <= 1));
        }
        outcomes.dedup();
        assert_eq!(outcomes, [(range(0..30), vec![0, 9, 18, 27]), (survivors, vec![0, 9, 27])]);
    }
}

#[test]
fn a_file_from_a_newer_weir_is_refused_by_name() {
    let rig = Rig::with(10);
    let json = r#"{"version":3}"#;
    std::fs::write(rig.path(0, FileKind::Summary), format!("{json}\n{:08x}\n", crc32c::crc32c(json.as_bytes())))
        .unwrap();
    let error = Log::open(rig.log.folder().clone(), rig.clock.clone(), rig.log.config()).err().unwrap();
    assert!(error.to_string().contains("00000000000000000000.summary has format version 3"), "{error}");
}
