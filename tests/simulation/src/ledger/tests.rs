//! Histories that no sound cluster gives, so that each check is known to be able to fail.

use weir_log::LeaderEpoch;

use super::*;
use crate::panics;

const PARTITION: PartitionId = PartitionId(VERSIONED, 0);
const KEY: u8 = 0;

/// A ledger whose one key has these versions, each a tombstone or not, acknowledged at offsets from 0.
fn ledger_with(records: &[(usize, bool)]) -> Ledger {
    let mut ledger = Ledger::new(Arc::default(), Duration::ZERO);
    for (offset, &(version, is_tombstone)) in (0..).zip(records) {
        let record = ledger.make_record(&mut Rng::with_seed(0), PARTITION, Timestamp(0));
        ledger.entries[record.number].record = Record { key: KEY, version, is_tombstone, ..record };
        ledger.place(PARTITION, Offset(offset), record.number);
    }
    ledger
}

/// Shows the ledger just these of its records, long after they were made.
fn show(ledger: &mut Ledger, epoch: i32, numbers: &[Number]) {
    let read = Read {
        partition: PARTITION,
        epoch: LeaderEpoch(epoch),
        start: Offset(0),
        high_watermark: ledger.committed_end(PARTITION),
        records: numbers.iter().map(|&number| (Offset(number as i64), number)).collect(),
        has_pending_decision: false,
    };
    ledger.check_read(read, Timestamp(0) + Duration::from_hours(1));
}

#[track_caller]
fn assert_fails_with(words: &str, history: impl FnOnce()) {
    let failure = panics::catch(history).expect_err("the history passes");
    assert!(failure.contains(words), "{failure}");
}

#[test]
fn only_a_lower_version_may_go() {
    show(&mut ledger_with(&[(2, false), (1, false)]), 0, &[0]);
    assert_fails_with("is lost", || show(&mut ledger_with(&[(2, false), (1, false)]), 0, &[1]));
}

#[test]
fn a_removed_record_may_show_again_only_on_a_deposed_leader() {
    let mut ledger = ledger_with(&[(1, false), (2, false)]);
    show(&mut ledger, 1, &[1]);
    show(&mut ledger, 0, &[0, 1]);
    assert_fails_with("is back", || show(&mut ledger, 2, &[0, 1]));
}

#[test]
fn a_tombstone_may_not_go_before_what_it_hides() {
    show(&mut ledger_with(&[(1, false), (2, true)]), 0, &[]);
    assert_fails_with("has uncovered", || show(&mut ledger_with(&[(1, false), (2, true)]), 0, &[0]));
}

#[test]
fn a_dead_record_may_not_go_under_a_hold() {
    let mut ledger = ledger_with(&[(1, false), (2, false)]);
    let request = ledger.begin_hold(KEY);
    ledger.acknowledge_hold(KEY, request, LeaderEpoch(0));
    show(&mut ledger, 0, &[0, 1]);
    assert_fails_with("held record", || show(&mut ledger, 1, &[1]));
}

#[test]
fn an_offset_has_one_record_and_a_record_one_offset() {
    assert_fails_with("two records", || ledger_with(&[(1, false), (2, false)]).place(PARTITION, Offset(0), 1));
    assert_fails_with("twice", || ledger_with(&[(1, false)]).place(PARTITION, Offset(1), 0));
}
