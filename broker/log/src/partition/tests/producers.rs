//! A log that knows thousands of idempotent producers.

use super::*;

/// Returns the offset that the batch has, be it new or a retry.
fn send(log: &Log, id: i64, sequence: i32) -> i64 {
    let mut builder = BatchBuilder::new(Codec::None, Size::mib(1));
    builder.push(NewRecord { timestamp: NOW, ..NewRecord::default() });
    let mut batch = builder.finish();
    batch[43..57].copy_from_slice(&[&id.to_be_bytes()[..], &[0, 0], &sequence.to_be_bytes()].concat());
    let checksum = crc32c::crc32c(&batch[21..]);
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    log.append(&mut batch, LeaderEpoch(0)).unwrap().offsets.start.0
}

#[test]
fn a_roll_stores_only_the_producers_that_have_written_and_all_are_known_after_their_batches_have_gone() {
    let disk = SimulatedDisk::new(0);
    let folder = Folder::new(Arc::new(disk.clone()), "/");
    let open = || Log::open(folder.clone(), Arc::new(ManualClock::new(NOW)), LogConfig::default()).unwrap();
    let stored = |name: &str| folder.map(name).unwrap().unwrap().to_vec();
    let mut log = open();
    (0..3000).for_each(|id| _ = send(&log, id, 0));
    log.roll().unwrap();
    let all = stored("weir-producers");
    for id in 0..10 {
        send(&log, id, 1);
        log.roll().unwrap();
        let segments = log.segments();
        log.remove(&segments[..segments.len() - 1]).unwrap();
        disk.cut_power();
        log = open();
    }
    assert!(stored("weir-producers") == all && stored("weir-producers-recent").len() < all.len() / 100);
    assert_eq!(
        [(0, 1), (9, 1), (9, 0), (2999, 0)].map(|(id, sequence)| send(&log, id, sequence)),
        [3000, 3009, 9, 2999]
    );

    (0..3000).for_each(|id| _ = send(&log, id, 1));
    log.roll().unwrap();
    assert_eq!(folder.size_of("weir-producers-recent").unwrap(), None);
}
