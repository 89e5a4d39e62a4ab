//! Folders of format 1, which had no manifest, as that release wrote them.

use serde::{Deserialize, Serialize};

use super::*;
use crate::disk::Document;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

/// Made by `tests/fixtures/make-interrupted`. Each comes with the offsets that it should have, and its end.
fn interrupted() -> [(PathBuf, Vec<i64>, i64); 5] {
    let swapped = [range(0..10), range(26..30)].concat();
    [
        (fixture("interrupted-1/swap-drafted"), range(0..30), 30),
        (fixture("interrupted-1/swap-committed"), swapped.clone(), 30),
        (fixture("interrupted-1/swap-half-done"), swapped, 30),
        (fixture("interrupted-1/truncation-committed"), range(0..13), 13),
        (fixture("interrupted-1/restart-half-done"), Vec::new(), 13),
    ]
}

/// Reads a file as format 1 does.
#[derive(Serialize, Deserialize)]
struct Format1 {}

impl Document for Format1 {
    const VERSION: u32 = 1;
}

fn is_refused_by_format_1(folder: &Folder) -> bool {
    matches!(Format1::load(folder, "weir-synced"), Err(Error::NewerFormat { .. }))
}

fn has_manifest(folder: &Folder) -> bool {
    folder.size_of(MANIFEST).unwrap().is_some()
}

#[test]
fn every_released_partition_gets_a_manifest_and_keeps_its_segments_files_as_they_are() {
    let roots = ["format-1/data", "cluster-1/data"].map(fixture);
    let paths = roots.iter().flat_map(|root| root.read_dir().unwrap()).map(|entry| entry.unwrap().path());
    let partitions = Vec::from_iter(paths.filter(|path| path.is_dir()));
    assert_eq!(partitions.len(), 7);
    for path in partitions {
        let folder = copy_onto(&SimulatedDisk::new(0), &path);
        let before = Audit::of(&folder).unwrap();
        assert!(before.findings.is_empty() && !is_refused_by_format_1(&folder));
        open(&folder).unwrap();
        assert!(has_manifest(&folder) && is_refused_by_format_1(&folder));
        let after = Audit::of(&folder).unwrap();
        assert_eq!((after.records, after.segments, after.findings), (before.records, before.segments, vec![]));
        for name in folder.list().unwrap().iter().filter(|name| name.ends_with(".log") || name.ends_with(".summary")) {
            assert_eq!(folder.map(name).unwrap().unwrap()[..], std::fs::read(path.join(name)).unwrap());
        }
    }
}

#[test]
fn a_released_folder_caught_in_a_change_migrates_whole_through_any_faults() {
    for (path, offsets, end) in interrupted() {
        for seed in 0..500 {
            let disk = SimulatedDisk::new(seed);
            let folder = copy_onto(&disk, &path);
            assert_eq!(Audit::of(&folder).unwrap().records, offsets.len() as u64);
            let log = recover_through_faults(&disk, &folder, &mut fastrand::Rng::with_seed(seed));
            assert_eq!((offsets_in(&log), log.end_offset()), (offsets.clone(), Offset(end)), "{path:?}, seed {seed}");

            append_one(&log).unwrap();
            disk.cut_power();
            let log = open(&folder).unwrap();
            assert_eq!(offsets_in(&log), [&offsets[..], &[end]].concat(), "{path:?}, seed {seed}");
            assert_eq!(Audit::of(&folder).unwrap().findings, [], "{path:?}, seed {seed}");
            assert!(has_manifest(&folder) && !log.has_damaged_files().unwrap());
        }
    }
}

#[test]
fn at_no_step_of_a_migration_does_format_1_accept_a_folder_that_has_a_manifest() {
    let mut outcomes = std::collections::BTreeSet::new();
    for seed in 0..600 {
        let disk = SimulatedDisk::new(seed);
        let folder = copy_onto(&disk, &fixture("format-1/data/rows-0"));
        disk.set_trap(Some(Trap { fault: Fault::Crash, cue: None, after: seed as u32 % 30, counts_syncs: false }));
        let _ = open(&folder);
        disk.cut_power();
        outcomes.insert((has_manifest(&folder), is_refused_by_format_1(&folder)));
    }
    assert_eq!(Vec::from_iter(outcomes), [(false, false), (false, true), (true, true)]);
}

#[test]
fn a_released_folder_on_a_disk_with_no_byte_free_is_served_and_freed_and_then_migrates() {
    let disk = SimulatedDisk::new(0);
    let folder = copy_onto(&disk, &fixture("interrupted-1/swap-drafted"));
    for name in folder.list().unwrap().iter().filter(|name| name.ends_with(".cleaned")) {
        folder.remove(name).unwrap();
    }
    disk.leave_free(Size(0));
    let log = open(&folder).unwrap();
    assert_eq!(offsets_in(&log), range(0..30));
    log.remove(&log.segments()[..1]).and_then(|()| log.purge_deleted()).unwrap();
    assert!(!has_manifest(&folder) && folder.space().unwrap().free > Size(900));

    disk.cut_power();
    disk.leave_free(Size(0));
    let log = open(&folder).unwrap();
    assert!(log.roll().unwrap_err().is_full());
    disk.leave_free(Size::mib(10));
    log.roll().unwrap();
    assert!(has_manifest(&folder));
    disk.cut_power();
    assert_eq!(offsets_in(&open(&folder).unwrap()), range(9..30));
}

#[test]
fn a_released_backup_that_is_copied_over_a_migrated_folder_is_migrated_afresh() {
    let disk = SimulatedDisk::new(0);
    let backup = fixture("interrupted-1/swap-drafted");
    let log = open(&copy_onto(&disk, &backup)).unwrap();
    log.remove(&log.segments()[..2]).unwrap();
    assert_eq!(offsets_in(&open(&copy_onto(&disk, &backup)).unwrap()), range(0..30));
}
