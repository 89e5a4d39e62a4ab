//! The manifest, and not the folder's listing, says what the log is.

use std::collections::BTreeSet;
use std::fs;

use super::*;
use crate::partition::manifest::Manifest;

impl Rig {
    fn audit(&self) -> Audit {
        Audit::of(self.log.folder()).unwrap()
    }

    fn repair(&mut self) -> Vec<std::ops::Range<i64>> {
        let repair = Repair::begin(self.log.folder().clone(), self.clock.clone(), self.log.config());
        let losses = repair.and_then(Repair::finish).unwrap();
        assert_eq!(self.audit().findings, []);
        self.restart();
        losses.iter().map(|loss| loss.damage.offsets.start.0..loss.damage.offsets.end.0).collect()
    }

    fn lose_segment(&self, base: i64) {
        let names = self.log.folder().list().unwrap();
        for name in names.iter().filter(|name| name.starts_with(&format!("{base:020}"))) {
            self.log.folder().remove(name).unwrap();
        }
    }

    fn set_aside(&self) -> Vec<Vec<u8>> {
        let names = self.log.folder().list().unwrap().into_iter().filter(|name| name.ends_with(".damaged"));
        names.map(|name| fs::read(self.folder.path().join(name)).unwrap()).collect()
    }

    /// The ids of the closed segments, and then of the active one.
    fn ids(&self) -> Vec<u64> {
        let manifest = Manifest::load(self.log.folder()).unwrap().unwrap();
        manifest.closed().map(|summary| summary.id.0).chain([manifest.active().id.0]).collect()
    }
}

#[test]
fn a_segment_whose_files_are_all_gone_is_damage_until_a_repair_gives_it_up() {
    for lost in [0..9, 9..18, 18..27, 27..30] {
        let mut rig = Rig::with(30);
        rig.lose_segment(lost.start);
        for _ in 0..2 {
            assert!(rig.audit().needs_repair());
            rig.restart();
            assert!(rig.log.has_damage());
            assert_eq!(damage(rig.read_from(0)).offsets, Offset(lost.start)..Offset(lost.end));
        }
        assert_eq!(rig.repair(), std::slice::from_ref(&lost));
        rig.write(&[0]).unwrap();
        assert_eq!(rig.read_from(0).unwrap(), [range(0..lost.start), range(lost.end..31)].concat());
    }
}

#[test]
fn a_lost_segment_is_mended_by_restoring_its_log_file_alone() {
    for base in [9, 27] {
        let mut rig = Rig::with(30);
        let backup = fs::read(rig.path(base, FileKind::Log)).unwrap();
        rig.lose_segment(base);
        rig.restart();
        fs::write(rig.path(base, FileKind::Log), backup).unwrap();
        rig.restart();
        assert_eq!(rig.read_from(0).unwrap(), range(0..30));
        assert_eq!(rig.audit().findings, []);
    }
}

#[test]
fn a_log_whose_active_segment_is_gone_without_word_of_its_end_opens_only_after_a_repair() {
    let mut rig = Rig::with(12);
    rig.lose_segment(9);
    rig.log.folder().remove("weir-synced").unwrap();
    let error = Log::open(rig.log.folder().clone(), rig.clock.clone(), rig.log.config()).err().unwrap();
    assert!(error.to_string().contains("09.log is damaged at byte 0, from offset 9: the file is missing"), "{error}");
    assert_eq!(rig.repair().len(), 1);
    assert_eq!(rig.read_from(0).unwrap(), range(0..9));
}

#[test]
fn an_earlier_version_of_a_segment_is_not_served_even_with_its_own_summary() {
    let mut rig = Rig::with(10);
    let kinds = [FileKind::Log, FileKind::Summary, FileKind::Index, FileKind::TimeIndex];
    let backup = kinds.map(|kind| (kind, fs::read(rig.path(0, kind)).unwrap()));
    rig.rewrite(0, &[0, 1]).unwrap();
    for (kind, bytes) in backup {
        fs::write(rig.path(0, kind), bytes).unwrap();
    }
    rig.restart();
    assert_eq!(damage(rig.read_from(0)).offsets, Offset(0)..Offset(9));
}

#[test]
fn a_log_file_that_the_manifest_does_not_name_is_set_aside_whole_and_never_served() {
    // One that retention removed, one that was merged into its neighbour, and one from beyond the end.
    for base in [0, 18, 36] {
        let mut rig = Rig::with(30);
        let source = Rig::with(50);
        rig.rewrite(1, &range(11..25)).unwrap();
        rig.log.remove(&rig.log.segments()[..1]).unwrap();
        for kind in [FileKind::Log, FileKind::Summary] {
            fs::copy(source.path(base, kind), rig.path(base, kind)).unwrap();
        }
        let [Finding::Unfinished(note)] = &rig.audit().findings[..] else { panic!("{:?}", rig.audit()) };
        assert!(note.contains("is not in the manifest"), "{note}");

        rig.restart();
        assert_eq!((rig.log.start_offset(), rig.bases()), (Offset(9), vec![9, 27]));
        assert_eq!(rig.read_from(9).unwrap(), [range(9..11), range(25..30)].concat());
        assert_eq!(rig.set_aside(), [fs::read(source.path(base, FileKind::Log)).unwrap()]);
        assert!(rig.log.has_damaged_files().unwrap());
    }
}

#[test]
fn a_manifest_that_is_missing_damaged_short_or_outdated_is_reported_and_rebuilt_without_loss() {
    /// Changes the file's bytes, given those of an outdated copy.
    type Harm = fn(&mut Vec<u8>, Vec<u8>);
    let harms: [Harm; 7] = [
        |bytes, _| bytes.clear(),
        |bytes, _| bytes[20] ^= 1,
        |bytes, _| bytes[600] ^= 1,
        |bytes, _| *bytes.iter_mut().nth_back(450).unwrap() ^= 1,
        |bytes, _| bytes[512..1024].fill(0),
        |bytes, _| bytes.truncate(bytes.len() - 700),
        |bytes, outdated| *bytes = outdated,
    ];
    for (harm, by_repair) in harms.into_iter().flat_map(|harm| [(harm, false), (harm, true)]) {
        let mut rig = Rig::with(30);
        let path = rig.folder.path().join(MANIFEST);
        let outdated = fs::read(&path).unwrap();
        rig.rewrite(1, &range(11..25)).unwrap();
        (0..10).for_each(|_| rig.write(&[0]).unwrap());
        let ids = rig.ids();
        let mut bytes = fs::read(&path).unwrap();
        harm(&mut bytes, outdated);
        if bytes.is_empty() { fs::remove_file(&path) } else { fs::write(&path, bytes) }.unwrap();

        assert!(matches!(&rig.audit().findings[..], [Finding::BadFile { name, .. }] if name == MANIFEST));
        if by_repair {
            assert_eq!(rig.repair(), []);
        }
        rig.restart();
        assert_eq!(rig.read_from(0).unwrap(), [range(0..11), range(25..40)].concat());
        assert_eq!(rig.audit().findings, []);
        assert_eq!(rig.ids()[..3], ids[..3]);
        assert!(rig.ids()[3] > ids[3]);
    }
}

#[test]
fn a_manifest_from_before_a_swap_is_known_for_outdated_though_nothing_was_written_since() {
    let mut rig = Rig::with(30);
    let outdated = fs::read(rig.folder.path().join(MANIFEST)).unwrap();
    rig.rewrite(1, &range(11..25)).unwrap();
    fs::write(rig.folder.path().join(MANIFEST), outdated).unwrap();
    rig.restart();
    assert_eq!(rig.read_from(0).unwrap(), [range(0..11), range(25..30)].concat());
}

#[test]
fn a_manifest_from_before_a_roll_is_known_for_outdated_though_the_sync_point_is_lost() {
    let mut rig = Rig::with(12);
    let outdated = fs::read(rig.folder.path().join(MANIFEST)).unwrap();
    (0..18).for_each(|_| rig.write(&[0]).unwrap());
    fs::write(rig.folder.path().join(MANIFEST), outdated).unwrap();
    rig.log.folder().remove("weir-synced").unwrap();
    rig.restart();
    assert_eq!(rig.read_from(0).unwrap(), range(0..30));
}

#[test]
fn a_backup_that_is_copied_over_a_later_folder_is_the_log_and_later_segments_are_set_aside() {
    let disk = SimulatedDisk::new(0);
    let backup = Rig::with(12);
    let log = open(&copy_onto(&disk, backup.folder.path())).unwrap();
    log.roll().and_then(|()| append_one(&log)).unwrap();
    log.remove(&log.segments()[..1]).unwrap();
    let log = open(&copy_onto(&disk, backup.folder.path())).unwrap();
    assert_eq!(offsets_in(&log), range(0..12));
    assert!(log.has_damaged_files().unwrap());
}

#[test]
fn a_manifest_lost_at_any_step_of_a_swap_costs_no_surviving_records_bytes() {
    for step in 0..40 {
        let mut rig = Rig::with(30);
        rig.disk.fail_after(step);
        let _ = rig.rewrite(1, &range(10..26));
        rig.disk.heal();
        rig.log.folder().remove(MANIFEST).unwrap();
        rig.restart();
        let names = rig.log.folder().list().unwrap();
        let bytes = Vec::from_iter(names.iter().flat_map(|name| fs::read(rig.folder.path().join(name)).unwrap()));
        let text = String::from_utf8_lossy(&bytes);
        assert!([9, 26].iter().all(|offset| text.contains(&format!("{offset:41}\0"))), "at step {step}");
    }
}

#[test]
fn no_id_is_given_twice_and_the_manifest_stays_in_proportion_to_the_log() {
    let mut rig = Rig::with(20);
    let mut current = BTreeSet::from_iter(rig.ids());
    let mut highest = *current.last().unwrap();
    for round in 0..200 {
        match round % 50 {
            20 => rig.log.truncate(rig.log.end_offset() + -1).unwrap(),
            30 => rig.restart(),
            _ if round % 3 == 0 => rig.write(&[0]).and_then(|()| rig.log.roll()).unwrap(),
            _ if round % 3 == 1 => rig.rewrite(rig.bases().len() - 2, &[]).unwrap(),
            _ if rig.bases().len() > 3 => rig.log.remove(&rig.log.segments()[..1]).unwrap(),
            _ => {}
        }
        let ids = BTreeSet::from_iter(rig.ids());
        assert_eq!(ids.len(), rig.bases().len());
        assert!(ids.difference(&current).all(|&new| new > highest), "in round {round}");
        highest = highest.max(*ids.last().unwrap());
        current = ids;
        assert!(rig.log.folder().size_of(MANIFEST).unwrap().unwrap() < Size::kib(20));
    }
}

#[test]
fn a_roll_adds_one_line_to_the_manifest_and_syncs_two_files() {
    let rig = Rig::with(300);
    let read = || fs::read(rig.folder.path().join(MANIFEST)).unwrap();
    rig.log.append(&mut rig.batch(&[0]), LeaderEpoch(0)).unwrap();
    let before = read();
    let syncs = rig.disk.syncs();
    rig.log.roll().unwrap();
    assert_eq!(read().strip_prefix(&before[..]).map(<[u8]>::len), Some(512));
    assert_eq!(rig.disk.syncs() - syncs, 2);
}

#[test]
fn on_a_disk_with_no_byte_free_a_roll_fails_harmlessly_and_every_removal_works() {
    let disk = SimulatedDisk::new(0);
    let folder = copy_onto(&disk, Rig::with(30).folder.path());
    disk.leave_free(Size(0));
    let log = open(&folder).unwrap();
    for start in [9, 18, 27] {
        disk.leave_free(Size(0));
        assert!(log.roll().unwrap_err().is_full());
        disk.leave_free(Size(0));
        log.remove(&log.segments()[..1]).and_then(|()| log.purge_deleted()).unwrap();
        assert_eq!(log.start_offset(), Offset(start));
        assert!(folder.space().unwrap().free > Size(900));
    }
    disk.cut_power();
    assert_eq!(offsets_in(&open(&folder).unwrap()), range(27..30));
}

#[test]
fn a_change_that_a_fault_interrupts_is_whole_or_undone_and_stays_as_a_start_has_shown_it() {
    let swap_two = |log: &Log| {
        let stage = |segment: &Segment| {
            let mut rewrite = log.rewrite(segment.base_offset, log.end_offset())?;
            rewrite.add(segment, [segment.base_offset].into_iter(), drop)?;
            rewrite.finish()
        };
        log.swap(log.segments()[..2].iter().map(stage).collect::<Result<_>>()?)
    };
    let without = |gone: &[i64]| Vec::from_iter((0..30).filter(|offset| !gone.contains(offset)));
    let source = Rig::with(30);
    let mut outcomes = BTreeSet::new();
    for seed in 0..6000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let disk = SimulatedDisk::new(seed);
        let folder = copy_onto(&disk, source.folder.path());
        let log = open(&folder).unwrap();
        let fault = rng.choice([Fault::Crash, Fault::Error, Fault::Full]).unwrap();
        let counts_syncs = rng.bool();
        disk.set_trap(Some(Trap {
            fault,
            cue: None,
            after: rng.u32(..if counts_syncs { 8 } else { 60 }),
            counts_syncs,
        }));
        let (result, wanted) = match seed % 4 {
            0 => (swap_two(&log), without(&[0, 9])),
            1 => (log.remove(&log.segments()[1..2]), without(&range(9..18))),
            2 => (log.truncate(Offset(13)), range(0..13)),
            _ => (log.roll(), range(0..30)),
        };
        let found = offsets_in(&recover_through_faults(&disk, &folder, &mut rng));
        let is_undone = found == range(0..30) || seed % 4 == 0 && found == without(&[0]);
        assert!(found == wanted || result.is_err() && is_undone, "seed {seed}: {found:?}");
        outcomes.insert((result.is_ok(), found == wanted));

        disk.cut_power();
        assert!(!Audit::of(&folder).unwrap().needs_repair(), "seed {seed}");
        let log = open(&folder).unwrap();
        assert_eq!(offsets_in(&log), found, "seed {seed}");
        assert!(!log.has_damaged_files().unwrap(), "seed {seed}");
    }
    assert_eq!(outcomes.len(), 3, "some must fail before the commit, some after, and some not at all");
}
