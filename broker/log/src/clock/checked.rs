//! A clock that is checked against the time that has passed, and against other brokers' clocks.
//!
//! When they disagree, records are stamped with the later time and removed by the earlier one. Both keep them longer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::{Clock, Initiative};
use crate::Timestamp;

/// A step of the clock is a leap if it is larger than this.
const LEAP: Duration = Duration::from_mins(10);

/// A leap is believed once it has stood for this long. Another broker's word holds for as long.
const STANDING: Duration = Duration::from_hours(1);

/// What a broker says of the time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reading {
    /// What its clock shows.
    shown: Timestamp,
    /// The same without a leap that has yet to stand.
    steady: Timestamp,
}

impl Reading {
    fn at_least(self) -> Timestamp {
        self.shown.min(self.steady)
    }
}

/// A reading, and the uptime when it was taken.
#[derive(Clone, Copy)]
struct Taken(Reading, Duration);

impl Taken {
    fn as_of(self, uptime: Duration) -> Reading {
        let Self(Reading { shown, steady }, taken_at) = self;
        let elapsed = uptime.saturating_sub(taken_at);
        Reading { shown: shown + elapsed, steady: steady + elapsed }
    }
}

struct State {
    /// The last time that was believed, and the uptime then.
    steady: (Timestamp, Duration),
    /// The first reading after a leap that has yet to stand.
    leap: Option<Taken>,
    peers: BTreeMap<i32, Taken>,
    /// Until this uptime, nothing is removed by time unless another broker has been heard.
    awaits_peers_until: Duration,
}

/// A broker's clock.
pub struct CheckedClock {
    clock: Arc<dyn Clock>,
    state: Mutex<State>,
}

impl CheckedClock {
    /// One that goes on from the time that the broker `last_went_by`, if it has run before.
    pub fn new(clock: Arc<dyn Clock>, last_went_by: Option<Timestamp>) -> Self {
        let steady = (last_went_by.unwrap_or_else(|| clock.now()), clock.uptime());
        let state = State { steady, leap: None, peers: BTreeMap::new(), awaits_peers_until: Duration::ZERO };
        Self { clock, state: Mutex::new(state) }
    }

    /// What to tell another broker.
    pub fn reading(&self) -> Reading {
        self.read().1
    }

    /// Takes up what another broker has just said.
    pub fn hear(&self, peer: i32, reading: Reading) {
        let mut state = self.state.lock();
        state.peers.insert(peer, Taken(reading, self.clock.uptime()));
        state.awaits_peers_until = Duration::ZERO;
    }

    /// Has removal by time wait for another broker's word, for up to an hour, or ends that wait.
    pub fn await_peers(&self, awaits: bool) {
        self.state.lock().awaits_peers_until = if awaits { self.clock.uptime() + STANDING } else { Duration::ZERO };
    }

    /// The time that background removal goes by, unless it waits for another broker's word.
    pub fn trusted(&self) -> Option<Timestamp> {
        Some(self.removal_time(Initiative::Background)).filter(|&time| time > Timestamp(0))
    }

    /// How far the clock is ahead of what is believed, in milliseconds, or behind it if negative.
    pub fn doubted_by(&self) -> i64 {
        let shown = self.clock.now();
        let ahead = self.trusted().map_or(Duration::ZERO, |trusted| shown.since(trusted));
        let behind = self.now().since(shown);
        if ahead > behind { ahead.as_millis() as i64 } else { -(behind.as_millis() as i64) }
    }

    /// Returns the state, this broker's reading and its uptime.
    fn read(&self) -> (MutexGuard<'_, State>, Reading, Duration) {
        let mut state = self.state.lock();
        let shown = self.clock.now();
        let uptime = self.clock.uptime();
        let is_near = |expected: Timestamp| shown.since(expected).max(expected.since(shown)) <= LEAP;
        let mut reading = Reading { shown, steady: state.steady.0 + uptime.saturating_sub(state.steady.1) };
        let leap = state.leap.filter(|leap| is_near(leap.as_of(uptime).shown)).unwrap_or(Taken(reading, uptime));
        state.leap = Some(leap);
        if is_near(reading.steady) || uptime.saturating_sub(leap.1) >= STANDING {
            state.steady = (shown, uptime);
            state.leap = None;
            reading.steady = shown;
        }
        state.peers.retain(|_, Taken(_, heard_at)| uptime.saturating_sub(*heard_at) < STANDING);
        (state, reading, uptime)
    }
}

impl Clock for CheckedClock {
    fn now(&self) -> Timestamp {
        let (state, own, uptime) = self.read();
        // One broker whose clock is ahead must not outvote a third.
        let agreed = state.peers.values().map(|peer| peer.as_of(uptime).at_least()).min();
        let later = own.steady.max(agreed.unwrap_or_default());
        if later.since(own.shown) > LEAP { later } else { own.shown }
    }

    fn uptime(&self) -> Duration {
        self.clock.uptime()
    }

    fn removal_time(&self, initiative: Initiative) -> Timestamp {
        let (state, own, uptime) = self.read();
        let time_of = |reading: Reading| match initiative {
            Initiative::Background => reading.at_least(),
            Initiative::Operator => reading.shown,
        };
        match state.peers.values().map(|peer| time_of(peer.as_of(uptime))).max() {
            Some(confirmed) => own.shown.min(confirmed),
            None if uptime < state.awaits_peers_until => Timestamp(0),
            None => time_of(own),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ManualClock;

    const START: Timestamp = Timestamp(1_700_000_000_000);
    const YEAR: i64 = 365 * 86_400_000;

    fn clocks(last_went_by: Option<Timestamp>) -> (Arc<ManualClock>, CheckedClock) {
        let manual = Arc::new(ManualClock::new(START));
        (manual.clone(), CheckedClock::new(manual, last_went_by))
    }

    /// The times for stamps, for background removal and for an operator's, less [`START`].
    fn times(clock: &CheckedClock) -> [i64; 3] {
        let [background, operator] = [Initiative::Background, Initiative::Operator].map(|it| clock.removal_time(it));
        [clock.now(), background, operator].map(|time| time.0 - START.0)
    }

    #[test]
    fn a_leap_forward_removes_nothing_in_the_background_until_it_has_stood_for_an_hour() {
        let (manual, clock) = clocks(None);
        manual.leap(YEAR);
        assert_eq!((times(&clock), clock.doubted_by()), ([YEAR, 0, YEAR], YEAR));
        manual.advance(STANDING - Duration::from_millis(1));
        assert_eq!(times(&clock)[1], 3_599_999);
        manual.advance(Duration::from_millis(1));
        assert_eq!((times(&clock), clock.doubted_by()), ([YEAR + 3_600_000; 3], 0));
    }

    #[test]
    fn a_leap_that_is_undone_or_changes_has_not_stood_and_a_small_step_is_none() {
        let (manual, clock) = clocks(None);
        for leap in [YEAR, YEAR, -2 * YEAR] {
            manual.leap(leap);
            clock.now();
            manual.advance(STANDING / 2);
        }
        manual.leap(60_000);
        assert_eq!(times(&clock), [5_460_000; 3]);
    }

    #[test]
    fn a_leap_back_stamps_no_record_as_old() {
        let (manual, clock) = clocks(None);
        manual.leap(-YEAR);
        assert_eq!((times(&clock), clock.doubted_by()), ([0, -YEAR, -YEAR], -YEAR));
    }

    #[test]
    fn a_leap_across_a_restart_counts_too() {
        assert_eq!(times(&clocks(Some(Timestamp(START.0 - YEAR))).1), [0, -YEAR, 0]);
    }

    #[test]
    fn among_brokers_a_time_counts_once_another_confirms_it_and_not_if_the_others_dispute_it() {
        let at = |millis: i64| Reading { shown: Timestamp(START.0 + millis), steady: Timestamp(START.0 + millis) };
        let (_, clock) = clocks(Some(Timestamp(START.0 - YEAR)));
        clock.await_peers(true);
        assert_eq!(clock.trusted(), None);
        clock.hear(1, at(-YEAR));
        assert_eq!(times(&clock), [0, -YEAR, -YEAR]);
        clock.hear(2, at(YEAR));
        assert_eq!(times(&clock), [0; 3]);
        clock.hear(1, at(YEAR));
        assert_eq!(times(&clock), [YEAR, 0, 0]);
    }

    #[test]
    fn a_new_broker_whose_clock_is_behind_stamps_by_the_only_other_that_it_has_heard() {
        let (_, clock) = clocks(None);
        let ahead = Timestamp(START.0 + YEAR);
        clock.hear(1, Reading { shown: ahead, steady: ahead });
        assert_eq!(times(&clock), [YEAR, 0, 0]);
    }
}
