//! What is kept for an undo, and how it comes back.

use super::*;

const UNDO: UndoId = UndoId(1);

impl Rig {
    fn keep_all(&self) {
        let segments = self.log.segments();
        self.log.keep_for_undo(UNDO, &segments[..segments.len() - 1], self.log.high_watermark()).unwrap();
    }

    fn restore(&self) {
        let list = self.log.set_aside().unwrap();
        assert!(self.log.restore(list.digest(), list.start).unwrap());
    }
}

#[test]
fn a_segment_that_was_restored_can_be_removed_again_while_its_deleted_file_is_still_there() {
    let mut rig = Rig::with(20);
    rig.keep_all();
    rig.log.remove(&rig.log.segments()[..1]).unwrap();
    rig.restore();
    assert_eq!(rig.read_from(0).unwrap(), range(0..20));
    rig.log.remove(&rig.log.segments()[..1]).unwrap();
    assert!(!rig.path(0, FileKind::Log).exists());
    rig.restart();
    assert!(!rig.log.has_damaged_files().unwrap());
}

#[test]
fn a_merged_segment_is_set_aside_only_where_it_is_new_and_is_restored_around_what_is() {
    let mut rig = Rig::with(30);
    rig.configure(|config| config.segment_size = Size::mib(1));
    rig.log.keep_for_undo(UNDO, &rig.log.segments()[1..2], Offset(30)).unwrap();
    rig.rewrite(0, &[9, 10, 17]).unwrap();
    let list = rig.log.set_aside().unwrap();
    assert_eq!(rig.log.count_restorable(&list, Offset(0)).unwrap(), 3);
    rig.restore();
    assert_eq!((rig.bases(), rig.read_from(0).unwrap()), (vec![0, 9, 18, 27], range(0..30)));

    rig.rewrite(0, &[9]).unwrap();
    rig.keep_all();
    assert_eq!(rig.log.set_aside().unwrap().size(), Size(27 * BATCH as u64));
    rig.rewrite(0, &range(0..26)).unwrap();
    rig.restore();
    rig.restart();
    assert_eq!(rig.read_from(0).unwrap(), range(0..30));
}

#[test]
fn records_that_may_yet_be_cut_off_are_not_set_aside() {
    let rig = Rig::with(10);
    rig.log.keep_for_undo(UNDO, &rig.log.segments()[..1], Offset(4)).unwrap();
    let list = rig.log.set_aside().unwrap();
    assert_eq!((list.segments[0].offsets(), list.size()), (Offset(0)..Offset(4), Size(4 * BATCH as u64)));
}

#[test]
fn a_damaged_file_is_not_restored_over_sound_records() {
    let rig = Rig::with(10);
    rig.keep_all();
    rig.rewrite(0, &[3]).unwrap();
    let list = rig.log.set_aside().unwrap();
    let path = rig.log.map_set_aside(&list.segments[0]).unwrap().path().to_owned();
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[100] ^= 1;
    std::fs::write(path, bytes).unwrap();
    assert!(matches!(rig.log.restore(list.digest(), list.start), Err(Error::Damaged(_))));
    assert!(!rig.log.has_damage());
    assert_eq!(rig.read_from(0).unwrap(), [0, 1, 2, 4, 5, 6, 7, 8, 9]);
}

#[test]
fn a_missing_file_takes_the_others_with_it() {
    let mut rig = Rig::with(20);
    rig.keep_all();
    rig.log.remove(&rig.log.segments()[..2]).unwrap();
    let list = rig.log.set_aside().unwrap();
    std::fs::remove_file(rig.log.map_set_aside(&list.segments[1]).unwrap().path()).unwrap();
    rig.restart();
    let left = rig.log.set_aside().unwrap();
    assert_eq!((left.is_partial, left.size()), (true, Size(0)));
    assert!(!rig.log.restore(list.digest(), list.start).unwrap());
}

#[test]
fn a_fault_at_any_step_of_an_undo_leaves_the_log_as_it_was_or_whole() {
    let rig = Rig::with(40);
    rig.configure(|config| config.segment_size = Size::mib(1));
    rig.log.keep_for_undo(UNDO, &[0, 2].map(|index| rig.log.segments()[index]), Offset(40)).unwrap();
    rig.log.remove(&rig.log.segments()[..1]).unwrap();
    rig.rewrite(0, &[20, 21]).unwrap();
    let before = offsets_in(&rig.log);
    let digest = rig.log.set_aside_digest().unwrap();
    let mut faults = 0;
    for seed in 0..900 {
        let disk = SimulatedDisk::new(seed);
        let folder = copy_onto(&disk, rig.folder.path());
        let log = open(&folder).unwrap();
        let fault = [Fault::Crash, Fault::Error, Fault::Full][seed as usize % 3];
        disk.set_trap(Some(Trap { fault, cue: None, after: seed as u32 / 3 % 150, counts_syncs: false }));
        let is_done = log.restore(digest, Offset(2)).is_ok();
        faults += u32::from(!is_done);
        drop(log);
        let log = recover_through_faults(&disk, &folder, &mut fastrand::Rng::with_seed(seed));
        let found = offsets_in(&log);
        assert!(found == range(2..40) || !is_done && (found == before || found == range(9..40)), "{seed}: {found:?}");
        assert!(log.restore(digest, Offset(2)).unwrap());
        assert_eq!(offsets_in(&log), range(2..40), "seed {seed}");
    }
    assert!((300..900).contains(&faults), "{faults} undos met a fault, so the traps do not span one");
}
