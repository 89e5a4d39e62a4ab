//! The form of decisions, and how commits are split to keep them small.

use weir_log::{Offset, Size};

use super::mirror::Mirror;
use super::rig::{Literal, Rig, START, Spec};
use crate::replicas::SizeLimit;
use crate::{Decision, Error, Ranges};

/// A leader and a follower, whose decisions each hold one range.
fn with_smallest_decisions() -> Rig {
    let mut rig = Rig::new(Some(Literal::default()));
    rig.mirror = Some(Mirror::new(Size::kib(4), rig.clock.clone()));
    rig.decision_limit = Size(0);
    rig
}

fn live() -> Spec {
    Spec::keyless()
}

fn dead() -> Spec {
    Spec { expire_at: Some(START), ..Spec::keyless() }
}

/// The offsets that each decision of the last pass removed.
fn decided(rig: &Rig) -> Vec<Vec<i64>> {
    rig.commits.lock().iter().map(|commit| commit.decision.gone.offsets().map(|it| it.0).collect()).collect()
}

#[test]
fn a_decision_of_the_first_release_is_read_and_written_as_it_was() {
    let stored = r#"{"end":300,"start":2,"gone":"BgSGAwI=","merged":[{"start":0,"end":250}]}"#;
    let decision: Decision = serde_json::from_str(stored).unwrap();
    assert_eq!(Vec::from_iter(decision.gone.iter()), [Offset(3)..Offset(5), Offset(200)..Offset(201)]);
    let encoded_afresh = Decision { gone: decision.gone.iter().collect(), ..decision };
    assert_eq!(serde_json::to_string(&encoded_afresh).unwrap(), stored);
}

#[test]
fn a_decision_that_fills_its_limit_with_the_longest_numbers_keeps_to_it() {
    let limit = SizeLimit(Size(1000));
    let far = Offset(i64::MAX - 100_000);
    for stretches in 0..10 {
        let every_other = (0..50_000).map(|half| far + 2 * half..far + (2 * half + 1));
        let (gone, is_all) = Ranges::leading(every_other, limit.room_for_ranges(stretches).unwrap());
        let decision = Decision { end: far, start: far, gone, merged: vec![far..far; stretches], undo: None };
        let len = serde_json::to_vec(&decision).unwrap().len();
        assert!(!is_all && (500..=1000).contains(&len), "{len} bytes with {stretches} stretches");
    }
}

#[test]
fn a_random_half_of_ten_million_records_takes_two_decisions() {
    let mut rng = fastrand::Rng::with_seed(1);
    let removals = Vec::from_iter((0..10_000_000).filter(|_| rng.bool()).map(Offset));
    let room = SizeLimit::DEFAULT.room_for_ranges(1).unwrap();
    let leading = |from: Offset| {
        let rest = &removals[removals.partition_point(|&offset| offset < from)..];
        Ranges::leading(rest.iter().map(|&offset| offset..offset + 1), room)
    };
    let (first, first_is_all) = leading(Offset(0));
    let (second, second_is_all) = leading(first.end());
    assert!(!first_is_all && second_is_all);
    assert!(first.offsets().chain(second.offsets()).eq(removals));
}

#[test]
fn one_segment_with_too_many_removals_is_cleaned_from_its_start_in_several_decisions() {
    let mut rig = with_smallest_decisions();
    rig.write(&[dead(), live(), dead(), dead(), live(), dead(), live()]);
    let report = rig.clean().unwrap();
    assert_eq!(decided(&rig), [vec![0], vec![2, 3], vec![5]]);
    assert_eq!(rig.offsets(), [1, 4, 6]);
    assert_eq!((report.removed.expired, report.bytes_after), (4, rig.log.segments()[0].size));

    rig.clean().unwrap();
    assert_eq!(rig.policy.unwrap().shown.load(std::sync::atomic::Ordering::SeqCst), 7, "the facts were lost");
}

#[test]
fn a_group_with_too_many_removals_is_merged_in_parts() {
    let mut rig = with_smallest_decisions();
    // This leaves room for three ranges.
    rig.decision_limit = Size(144);
    for _ in 0..5 {
        rig.write_segment(&[dead(), live()]);
    }
    rig.clean().unwrap();
    assert_eq!(decided(&rig), [vec![0, 2, 4], vec![6, 8]]);
    assert_eq!(Vec::from_iter(rig.log.segments().iter().map(|segment| segment.base_offset.0)), [0, 6, 10]);
}

#[test]
fn too_many_segments_to_drop_are_dropped_oldest_first() {
    let mut rig = with_smallest_decisions();
    for spec in [live(), dead(), dead(), live(), dead(), live()] {
        rig.write_segment(&[spec]);
    }
    rig.clean().unwrap();
    assert_eq!(decided(&rig)[..2], [vec![1, 2], vec![4]]);
    assert_eq!(rig.offsets(), [0, 3, 5]);
}

#[test]
fn a_kill_at_any_step_of_a_split_commit_leaves_whole_decisions_that_the_next_pass_finishes() {
    let states = [vec![0, 1, 2, 3, 4, 5], vec![1, 2, 3, 4, 5], vec![1, 3, 4, 5], vec![1, 3, 5]];
    let mut reached = std::collections::BTreeSet::new();
    for step in 0.. {
        let mut rig = Rig::new(Some(Literal::default()));
        rig.decision_limit = Size(0);
        rig.write_segment(&[dead(), live(), dead(), live(), dead(), live()]);
        rig.disk.fail_after(step);
        let _ = rig.clean();
        let was_killed = rig.disk.heal();
        rig.restart();
        assert!(states.contains(&rig.offsets()), "at step {step}");
        reached.insert(rig.offsets());
        rig.clean().unwrap();
        assert_eq!(rig.offsets(), [1, 3, 5], "at step {step}");
        if !was_killed {
            break;
        }
    }
    assert_eq!(reached.len(), states.len());
}

#[test]
fn a_trim_past_the_end_is_refused_before_anything_is_proposed() {
    let mut rig = Rig::new(None);
    rig.write(&[live(), live()]);
    assert!(matches!(rig.trim(3), Err(Error::Log(weir_log::Error::OutOfRange { .. }))));
    assert!(rig.commits.lock().is_empty());
    rig.trim(1).unwrap();
    assert_eq!((rig.commits.lock()[0].decision.start, rig.log.start_offset()), (Offset(1), Offset(1)));
}

#[test]
fn a_decision_that_reaches_past_what_it_went_by_removes_nothing() {
    let rig = Rig::new(None);
    rig.write_segment(&[live(), live(), live()]);
    let gone = std::iter::once(Offset(1)..Offset(3)).collect();
    let decision = Decision { end: Offset(2), start: Offset(0), gone, ..Decision::default() };
    assert!(matches!(decision.carry_out(&rig.log), Err(weir_log::Error::OutOfRange { .. })));
    assert_eq!(rig.offsets(), [0, 1, 2]);
}
