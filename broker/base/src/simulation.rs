//! Lets one seed decide what threads and chance otherwise would.
//!
//! While a [`Simulation`] lasts on a thread, disk work runs on that thread after a delay that the seed picks, a
//! cleaner's pass runs only while that thread stands still, and random bytes come from the seed.
//!
//! Code that a simulation runs must not use Tokio's own randomness. So each `select!` is `biased`, and
//! [`Watched`](crate::Watched) stands in for the `watch` channel, which wakes its waiters in a random order.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::Duration;

use fastrand::Rng;

thread_local! {
    static RNG: RefCell<Option<Rng>> = const { RefCell::new(None) };
    static REACHED: RefCell<BTreeMap<&'static str, u64>> = const { RefCell::new(BTreeMap::new()) };
}

/// Lasts until it is dropped.
pub struct Simulation {
    /// It belongs to the thread that began it.
    not_send: PhantomData<*const ()>,
}

impl Simulation {
    /// Begins one on this thread, whose runtimes must each have a single thread and a timer.
    pub fn begin(seed: u64) -> Self {
        let earlier = RNG.replace(Some(Rng::with_seed(seed)));
        assert!(earlier.is_none(), "a thread runs one simulation at a time");
        REACHED.take();
        Self { not_send: PhantomData }
    }

    /// How often [`reach`] has been called with each name since it began.
    pub fn reached(&self) -> BTreeMap<&'static str, u64> {
        REACHED.with_borrow(Clone::clone)
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        RNG.set(None);
    }
}

/// Whether a simulation runs on this thread.
fn is_running() -> bool {
    RNG.with_borrow(Option::is_some)
}

/// Counts a rare state, so that a simulation can show that its seeds get there. It does nothing outside one, or on
/// the thread of a cleaner's pass.
pub fn reach(state: &'static str) {
    if is_running() {
        REACHED.with_borrow_mut(|reached| *reached.entry(state).or_default() += 1);
    }
}

/// `None` outside a simulation.
pub(crate) fn with_rng<T>(draw: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    RNG.with_borrow_mut(|rng| rng.as_mut().map(draw))
}

/// How long work waits for a thread: mostly not at all, and now and then for long. `None` outside a simulation.
pub(crate) fn thread_delay() -> Option<Duration> {
    with_rng(|rng| match rng.u8(..100) {
        0 => Duration::from_millis(rng.u64(..200)),
        1..20 => Duration::from_millis(rng.u64(..10)),
        _ => Duration::ZERO,
    })
}

pub(crate) async fn pause(delay: Duration) {
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
}
