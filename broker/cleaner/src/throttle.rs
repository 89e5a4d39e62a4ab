//! `log.cleaner.io.max.bytes.per.second`, for all of a broker's passes together.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use weir_log::Size;

use crate::Permit;

/// A pass may run this far ahead of the rate, and notices within this time that it is revoked.
const SLICE: Duration = Duration::from_millis(50);

/// Holds passes back, so that they leave the disk to others.
#[derive(Debug, Default)]
pub struct Throttle {
    /// Zero for no limit.
    bytes_per_second: AtomicU64,
    /// When all that has been done so far will have been paid for.
    paid_at: Mutex<Option<Instant>>,
}

impl Throttle {
    /// Sets the rate, or lifts the limit. What is owed at the old rate is forgiven.
    pub fn set(&self, per_second: Option<Size>) {
        let rate = per_second.map_or(0, |size| size.0);
        if self.bytes_per_second.swap(rate, Relaxed) != rate {
            *self.paid_at.lock() = None;
        }
    }

    /// Accounts for `size` bytes that were read or written, and waits if they were too many.
    #[inline]
    pub(crate) fn pay(&self, size: Size, permit: &Permit) {
        if self.bytes_per_second.load(Relaxed) > 0 {
            let mut wait = self.charge(size, Instant::now());
            while !wait.is_zero() && permit.check().is_ok() {
                std::thread::sleep(wait.min(SLICE));
                wait = self.charge(Size(0), Instant::now());
            }
        }
    }

    /// How long to wait before going on.
    fn charge(&self, size: Size, now: Instant) -> Duration {
        let (mut paid_at, rate) = (self.paid_at.lock(), self.bytes_per_second.load(Relaxed));
        let cost = Duration::try_from_secs_f64(size.0 as f64 / rate as f64).unwrap_or_default();
        let due = paid_at.unwrap_or(now).max(now) + cost;
        (*paid_at.insert(due) - now).saturating_sub(SLICE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_paid_for_at_the_rate_and_idle_time_is_not_saved_up() {
        let (throttle, start) = (Throttle::default(), Instant::now());
        let wait =
            |size: u64, millis: u64| throttle.charge(Size(size), start + Duration::from_millis(millis)).as_millis();
        throttle.set(Some(Size(1000)));
        assert_eq!([wait(50, 0), wait(500, 0), wait(0, 400), wait(250, 9000)], [0, 500, 100, 200]);
        throttle.set(None);
        assert_eq!(wait(1 << 40, 9000), 0);
    }
}
