//! Segments that are cut into pieces, because the disk has no room for a second copy.

use super::*;
use crate::disk::SyncCall;

const RECORDS: i64 = 12;

/// A log whose one closed segment has that many batches.
fn with_one_segment(disk: &SimulatedDisk) -> (Folder, Log) {
    let folder = Folder::new(Arc::new(disk.clone()), "/log");
    folder.create().unwrap();
    let log = open(&folder).unwrap();
    (0..RECORDS).for_each(|_| append_one(&log).unwrap());
    log.roll().unwrap();
    assert_eq!(log.segments().len(), 2);
    (folder, log)
}

fn size_of_logs(folder: &Folder) -> Size {
    let logs = folder.list().unwrap().into_iter().filter(|name| name.contains(".log"));
    logs.map(|name| folder.size_of(&name).unwrap().unwrap()).sum()
}

/// Whether a split that meets a fault leaves each record in just one file.
fn survives_a_fault(seed: u64, omitted: Option<SyncCall>) -> bool {
    let (disk, mut rng) = (SimulatedDisk::new(seed), fastrand::Rng::with_seed(seed));
    let (folder, log) = with_one_segment(&disk);
    let size = size_of_logs(&folder);
    omitted.inspect(|call| disk.omit(call));
    let fault = rng.choice([Fault::Crash, Fault::Crash, Fault::Error, Fault::Full]).unwrap();
    disk.set_trap(Some(Trap { fault, cue: None, after: rng.u32(..90), counts_syncs: false }));
    let _ = log.split(&log.segments()[0], Size(300), 2);
    drop(log);
    let log = recover_through_faults(&disk, &folder, &mut rng);
    assert_eq!((offsets_in(&log), log.losses()), (range(0..RECORDS), vec![]), "seed {seed}");
    drop(log);
    disk.cut_power();
    open(&folder).unwrap();
    size_of_logs(&folder) == size
}

#[test]
fn a_fault_at_any_step_of_a_split_loses_no_record_and_leaves_none_twice() {
    assert_eq!((0..1500).find(|&seed| !survives_a_fault(seed, None)), None);
}

#[test]
fn without_its_sync_a_split_would_leave_records_where_no_erasure_looks() {
    let disk = SimulatedDisk::new(0);
    let (_, log) = with_one_segment(&disk);
    log.split(&log.segments()[0], Size(300), 2).unwrap();
    let call = disk.sync_calls().into_iter().find(|call| call.file().ends_with("split.rs")).unwrap();
    assert!((0..1500).any(|seed| !survives_a_fault(seed, Some(call))));
}

#[test]
fn the_pieces_cover_the_offsets_of_a_segment_that_was_dropped_after_them() {
    let (_, log) = with_one_segment(&SimulatedDisk::new(0));
    let head = log.split(&log.segments()[0], Size(300), 1).unwrap().unwrap();
    log.remove(&log.segments()[1..2]).unwrap();
    log.split(&head, Size(300), 1).unwrap().unwrap();
    let segments = log.segments();
    assert!(segments.len() == 3 && segments.windows(2).all(|pair| pair[0].next_offset == pair[1].base_offset));
}

#[test]
fn a_split_waits_for_a_reader_of_the_bytes_that_it_cuts_off() {
    let rig = Rig::new();
    rig.configure(|config| config.segment_size = Size::mib(1));
    (0..200).for_each(|_| rig.write(&[NOW.0]).unwrap());
    rig.log.roll().unwrap();
    let read = rig.log.read(Offset(0), Size::mib(1)).unwrap().unwrap();
    let before = read.bytes().to_vec();
    std::thread::scope(|scope| {
        scope.spawn(|| rig.log.split(&rig.log.segments()[0], Size(BATCH as u64 * 50), 9).unwrap());
        while rig.bases().len() == 2 {
            std::thread::yield_now();
        }
        assert_eq!((rig.read_from(0).unwrap(), read.bytes()), (range(0..200), &before[..]));
        drop(read);
    });
    assert_eq!((rig.bases(), rig.read_from(0).unwrap()), (vec![0, 50, 100, 150, 200], range(0..200)));
    assert_eq!(Audit::of(rig.log.folder()).unwrap().findings, []);
}
