//! Finding damage before a reader does, and remembering it.

use super::*;

/// Scrubs a batch at a time, and does `meanwhile` after each step.
fn scrub(rig: &Rig, mut meanwhile: impl FnMut(usize)) -> Result<()> {
    let mut scrub = Scrub::starting_at(&rig.log, Offset(0));
    for step in 0.. {
        if scrub.is_done() {
            break;
        }
        rig.log.scrub(&mut scrub, Size(1))?;
        meanwhile(step);
    }
    Ok(())
}

#[test]
fn a_scrub_finds_a_flipped_bit_in_any_segment_and_a_restart_remembers_it_until_it_is_mended() {
    for base in [0, 9, 18] {
        let mut rig = Rig::with(22);
        scrub(&rig, drop).unwrap();
        let flip = |rig: &Rig| rig.edit(base, FileKind::Log, |bytes| bytes[2 * BATCH + 80] ^= 1);
        flip(&rig);
        assert!(matches!(scrub(&rig, drop), Err(Error::Damaged(damage)) if damage.offsets.start == Offset(base + 2)));
        flip(&rig);
        rig.restart();
        assert_eq!(rig.log.sound_below(), Some(Offset(base)));
        rig.log.recheck_damage().unwrap();
        rig.restart();
        assert_eq!(rig.log.sound_below(), None);
    }
}

#[test]
fn a_scrub_takes_no_write_roll_rewrite_or_truncation_for_damage() {
    for busy_at in 0..25 {
        for truncates in [false, true] {
            let rig = Rig::with(22);
            let change = |step: usize| match step == busy_at {
                true if truncates => rig.log.truncate(Offset(3)).unwrap(),
                true => rig.log.roll().and_then(|()| rig.rewrite(2, &[18, 20])).unwrap(),
                false if step > busy_at => rig.write(&[NOW.0]).unwrap(),
                false => {}
            };
            scrub(&rig, change).unwrap();
        }
    }
}

#[test]
fn what_a_repair_or_a_lost_manifest_may_have_taken_is_remembered_until_it_is_cut_off() {
    let mut rig = Rig::with(40);
    rig.edit(27, FileKind::Log, |bytes| bytes[BATCH + 80] ^= 1);
    Repair::begin(rig.log.folder().clone(), rig.clock.clone(), config()).unwrap().finish().unwrap();
    for path in [rig.path(9, FileKind::Log), rig.path(9, FileKind::Summary), rig.folder.path().join(MANIFEST)] {
        std::fs::remove_file(path).unwrap();
    }
    rig.restart();
    rig.restart();
    assert_eq!(rig.log.losses(), [Offset(9)..Offset(18), Offset(28)..Offset(29)]);
    assert!(!rig.log.has_damage());
    rig.log.truncate(Offset(27)).unwrap();
    rig.restart();
    assert_eq!(rig.log.losses().len(), 1);
    rig.log.restart_at(Offset(50)).unwrap();
    assert_eq!(rig.log.sound_below(), None);
}

#[test]
fn a_file_that_is_cut_short_under_its_map_stops_the_log_and_not_the_process() {
    let rig = Rig::new();
    rig.configure(|config| config.segment_size = Size::mib(1));
    (0..200).for_each(|_| rig.write(&[NOW.0]).unwrap());
    rig.log.roll().unwrap();
    let read = rig.log.read(Offset(0), Size::mib(1)).unwrap().unwrap();
    std::fs::File::options().write(true).open(rig.path(0, FileKind::Log)).unwrap().set_len(0).unwrap();

    assert_eq!(read.bytes().last(), Some(&0));
    for refused in [rig.read_from(0).map(drop), rig.write(&[NOW.0]), rig.rewrite(0, &[]), rig.log.purge_deleted()] {
        assert!(matches!(refused, Err(Error::ReadFailed { .. })), "{refused:?}");
    }
    Rig::with(200).read_from(0).unwrap();
}
