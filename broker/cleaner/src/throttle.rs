//! Holds work to so many bytes a second, such as all of a broker's passes together.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use weir_log::Size;

use crate::Permit;

/// A pass may run this far ahead of the rate, and notices within this time that it is revoked.
const SLICE: Duration = Duration::from_millis(50);

/// Holds work back, so that it leaves the disk or the network to others.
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

    /// How much is allowed in a second, if there is a limit.
    pub fn rate(&self) -> Option<Size> {
        Some(Size(self.bytes_per_second.load(Relaxed))).filter(|&rate| rate > Size(0))
    }

    /// Accounts for `size` bytes, and waits until they are paid for or the rate is changed. Those who pay later wait longer.
    pub async fn pay_and_wait(&self, size: Size) {
        let Some(rate) = self.rate() else { return };
        let now = Instant::now();
        let paid_at = now + self.charge(size, now);
        while self.rate() == Some(rate) && Instant::now() < paid_at {
            sleep((paid_at - Instant::now()).min(Duration::from_secs(1))).await;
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
        let mut paid_at = self.paid_at.lock();
        let rate = self.bytes_per_second.load(Relaxed);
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
        let throttle = Throttle::default();
        let start = Instant::now();
        let wait =
            |size: u64, millis: u64| throttle.charge(Size(size), start + Duration::from_millis(millis)).as_millis();
        throttle.set(Some(Size(1000)));
        assert_eq!([wait(50, 0), wait(500, 0), wait(0, 400), wait(250, 9000)], [0, 500, 100, 200]);
        throttle.set(None);
        assert_eq!(wait(1 << 40, 9000), 0);
    }
}
