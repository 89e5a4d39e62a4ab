//! What a log knows of transactions, against what its batches say.

use std::collections::BTreeMap;

use super::*;
use crate::batch::make_transactional;

const EPOCH: LeaderEpoch = LeaderEpoch(0);

fn producer(id: i64, epoch: i16) -> ProducerIdAndEpoch {
    ProducerIdAndEpoch { id, epoch }
}

impl Rig {
    fn send(&self, producer: ProducerIdAndEpoch, sequence: i32, enrolled: Option<i32>) -> Result<i64> {
        let mut batch = self.batch(&[NOW.0]);
        make_transactional(&mut batch, producer, sequence).unwrap();
        let appended = self.log.append_enrolled(&mut batch, enrolled.map(TransactionNumber), EPOCH)?;
        self.log.flush(appended.offsets.end).map(|()| appended.offsets.start.0)
    }

    fn end(&self, producer: ProducerIdAndEpoch, outcome: Outcome, number: i32) {
        let marker = TransactionMarker { producer, outcome, number: TransactionNumber(number) };
        self.log.flush(self.log.end_transaction(&marker, EPOCH).unwrap().offsets.end).unwrap();
    }

    /// Each batch that has a record: its offset, its producer, any marker, and whether the log calls it aborted.
    fn batches(&self) -> Vec<(i64, i64, Option<Outcome>, bool)> {
        let (mut all, mut next) = (Vec::new(), self.log.start_offset());
        while let Some(range) = self.log.read(next, Size::mib(1)).unwrap() {
            for batch in range.batches().filter(|batch| batch.record_count() > 0) {
                let marker = batch.transaction_marker().map(|marker| marker.outcome);
                all.push((batch.base_offset().0, batch.producer_id(), marker, range.abort_of(&batch).is_some()));
            }
            next = range.offsets().end;
        }
        all
    }

    fn idle_markers(&self) -> Vec<i64> {
        let mut idle = Vec::new();
        self.log
            .segments()
            .iter()
            .for_each(|it| self.log.visit_idle_markers(it, |offset| idle.push(offset.0)).unwrap());
        idle.sort();
        idle
    }

    /// Works out the same from the batches alone.
    #[track_caller]
    fn check_transactions(&self) {
        let batches = self.batches();
        let (mut first_open, mut idle, mut last_was_marker) = (None, Vec::new(), BTreeMap::new());
        for (index, &(offset, id, marker, is_aborted)) in batches.iter().enumerate().filter(|(_, it)| it.1 >= 0) {
            let next_marker = batches[index + 1..].iter().filter(|it| it.1 == id).find_map(|it| it.2);
            assert_eq!(is_aborted, marker.is_none() && next_marker == Some(Outcome::Abort), "offset {offset}");
            if marker.or(next_marker).is_none() {
                first_open.get_or_insert(offset);
            }
            if last_was_marker.insert(id, marker.is_some()).unwrap_or(true) && marker.is_some() {
                idle.push(offset);
            }
        }
        let stable = first_open.unwrap_or(self.log.high_watermark().0);
        assert_eq!((self.log.stable_offset().0, self.idle_markers()), (stable, idle));
        assert_eq!(self.log.decided().unwrap().segments.last().unwrap().next_offset.0, stable);
    }
}

#[test]
fn no_roll_rewrite_split_truncation_restart_or_lost_file_changes_what_the_batches_say() {
    for seed in 0..150 {
        let (mut rig, mut rng) = (Rig::new(), fastrand::Rng::with_seed(seed));
        for step in 1..120 {
            let id = rng.i64(0..3);
            let closed = rig.log.segments().len() - 1;
            let state = rig.log.producer_states().into_iter().find(|state| state.producer.id == id);
            let sequence = state.and_then(|state| state.last_sequence).map_or(0, |last| last + 1);
            match rng.u8(..20) {
                0..8 => _ = rig.send(producer(id, 0), sequence, Some(step)).unwrap(),
                8..13 => rig.end(producer(id, 0), if rng.bool() { Outcome::Abort } else { Outcome::Commit }, step),
                13 => rig.write(&[NOW.0]).unwrap(),
                14 => rig.log.roll().unwrap(),
                15 if closed > 0 => {
                    let idle = rig.idle_markers();
                    let may_go = |it: &&(i64, i64, Option<Outcome>, bool)| it.2.is_none() || idle.contains(&it.0);
                    let removals =
                        Vec::from_iter(rig.batches().iter().filter(may_go).map(|it| it.0).filter(|_| rng.bool()));
                    rig.configure(|config| config.segment_size = Size::mib(1));
                    rig.rewrite(rng.usize(..closed), &removals).unwrap();
                    rig.log.configure(config());
                }
                16 if closed > 0 => _ = rig.log.split(&rig.log.segments()[rng.usize(..closed)], Size(200), 2).unwrap(),
                17 if closed > 1 && rng.bool() => rig.log.remove(&rig.log.segments()[..1]).unwrap(),
                17 => rig
                    .log
                    .truncate(Offset((rig.log.end_offset().0 - rng.i64(0..4)).max(rig.log.start_offset().0)))
                    .unwrap(),
                18 => drop(std::fs::remove_file(rig.path(rig.bases()[rng.usize(..=closed)], FileKind::Transactions))),
                _ => rig.restart(),
            }
            rig.check_transactions();
        }
    }
}

#[test]
fn a_marker_that_is_sent_again_does_not_end_the_next_transaction_even_after_a_truncation() {
    let (mut rig, sender) = (Rig::new(), producer(7, 0));
    rig.send(sender, 0, Some(1)).unwrap();
    rig.end(sender, Outcome::Abort, 1);
    rig.send(sender, 1, Some(2)).unwrap();
    rig.end(sender, Outcome::Commit, 2);
    rig.log.roll().unwrap();
    rig.log.truncate(Offset(3)).unwrap();
    rig.restart();
    rig.end(sender, Outcome::Abort, 1);
    assert_eq!((rig.log.end_offset(), rig.log.stable_offset()), (Offset(3), Offset(2)));
    rig.end(sender, Outcome::Commit, 2);
    assert_eq!(Vec::from_iter(rig.batches().iter().map(|it| it.3)), [true, false, false, false]);
    assert_eq!(rig.log.stable_offset(), Offset(4));
}

#[test]
fn a_batch_opens_a_transaction_only_on_the_coordinators_word_and_never_after_its_marker() {
    let (rig, sender) = (Rig::new(), producer(7, 0));
    let refusal = |result: Result<i64>| match result {
        Err(Error::Misorder(misorder)) => misorder,
        other => panic!("{other:?}"),
    };
    assert_eq!(refusal(rig.send(sender, 0, None)), Misorder::Unconfirmed { id: 7 });
    rig.end(sender, Outcome::Abort, 1);
    assert_eq!(refusal(rig.send(sender, 0, Some(1))), Misorder::Ended { id: 7 });
    assert_eq!(rig.send(sender, 0, Some(2)).unwrap(), 1);
    assert_eq!(rig.send(sender, 1, None).unwrap(), 2);
    rig.end(producer(7, 1), Outcome::Commit, 2);
    assert!(matches!(refusal(rig.send(sender, 2, Some(3))), Misorder::Epoch { .. }));
    assert!(matches!(refusal(rig.send(producer(7, 1), 2, Some(3))), Misorder::Sequence { expected: 0, .. }));
}

#[test]
fn a_transaction_is_stable_only_once_its_marker_is_committed() {
    let (rig, sender) = (Rig::with(1), producer(7, 0));
    rig.send(sender, 0, Some(1)).unwrap();
    let marker = TransactionMarker { producer: sender, outcome: Outcome::Commit, number: TransactionNumber(1) };
    let end = rig.log.end_transaction(&marker, EPOCH).unwrap().offsets.end;
    assert_eq!((rig.log.stable_offset(), rig.log.high_watermark()), (Offset(1), Offset(2)));
    rig.log.flush(end).unwrap();
    assert_eq!(rig.log.stable_offset(), Offset(3));
}

/// A log with a committed transaction, an aborted one and another committed one, whose `lost`th batch is damaged.
fn with_lost_batch(lost: usize, is_closed: bool) -> Rig {
    let (mut rig, sender) = (Rig::new(), producer(7, 0));
    rig.configure(|config| config.segment_size = Size::mib(1));
    for (number, outcome) in (1..).zip([Outcome::Commit, Outcome::Commit, Outcome::Abort, Outcome::Commit]) {
        rig.send(sender, number - 1, Some(number)).unwrap();
        rig.end(sender, outcome, number);
    }
    if is_closed {
        rig.log.roll().unwrap();
    }
    rig.log.close().unwrap();
    rig.edit(0, FileKind::Log, |bytes| {
        let end: usize = Batch::frames(bytes).take(lost + 1).map(|batch| batch.bytes().len()).sum();
        bytes[end - 2] ^= 1;
    });
    rig.restart();
    rig
}

#[test]
fn a_transaction_whose_marker_damage_may_hide_is_undecided() {
    assert_eq!(with_lost_batch(5, false).log.stable_offset(), Offset(4));
    assert_eq!(with_lost_batch(4, false).log.stable_offset(), Offset(8));
    assert_eq!(with_lost_batch(5, true).log.stable_offset(), Offset(8));
    assert!(matches!(with_lost_batch(5, false).log.check_outcomes_are_known(), Err(crate::Error::Damaged(_))));
    with_lost_batch(5, true).log.check_outcomes_are_known().unwrap();
}

#[test]
fn a_repair_leaves_each_transaction_its_outcome_though_the_marker_is_lost() {
    for lost in [1, 3, 5, 7] {
        let mut rig = with_lost_batch(lost, true);
        Repair::begin(rig.log.folder().clone(), rig.clock.clone(), rig.log.config()).unwrap().finish().unwrap();
        rig.restart();
        let records = rig.batches().into_iter().filter(|it| it.2.is_none());
        assert_eq!(Vec::from_iter(records.map(|it| (it.0, it.3))), [(0, false), (2, false), (4, true), (6, false)]);
        assert_eq!(rig.log.stable_offset(), Offset(8));
    }
}

#[test]
fn a_repair_that_cannot_know_an_outcome_keeps_the_records_and_says_so() {
    let mut rig = with_lost_batch(3, false);
    let losses =
        Repair::begin(rig.log.folder().clone(), rig.clock.clone(), rig.log.config()).unwrap().finish().unwrap();
    assert_eq!(losses[0].undecided, [Offset(2)]);
    rig.restart();
    let records = rig.batches().into_iter().filter(|it| it.2.is_none());
    assert_eq!(Vec::from_iter(records.map(|it| (it.0, it.3))), [(0, false), (2, false), (4, true), (6, false)]);
}
