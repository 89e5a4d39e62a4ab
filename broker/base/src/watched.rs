//! A value that tasks can wait on.

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

/// A value under a lock, whose waiters are woken in the order in which they came.
#[derive(Debug, Default)]
pub struct Watched<T> {
    value: Mutex<T>,
    changed: Notify,
}

impl<T> Watched<T> {
    /// One that holds `value`.
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(value), changed: Notify::new() }
    }

    /// The value. Waiters learn of a change through this only at the next [`Watched::notify`].
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.value.lock()
    }

    /// Has the waiters look again.
    pub fn notify(&self) {
        self.changed.notify_waiters();
    }

    /// Changes the value, and has the waiters look again.
    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.value.lock());
        self.notify();
        result
    }

    /// Replaces the value, and has the waiters look again.
    pub fn set(&self, value: T) {
        self.update(|old| *old = value);
    }

    /// Waits until `find` makes something of the value. It is called under the lock, now and after each change.
    pub async fn wait_for<R>(&self, mut find: impl FnMut(&mut T) -> Option<R>) -> R {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = find(&mut self.value.lock()) {
                return found;
            }
            changed.await;
        }
    }

    /// Waits until the value `is_so`.
    pub async fn wait_until(&self, mut is_so: impl FnMut(&T) -> bool) {
        self.wait_for(|value| is_so(value).then_some(())).await;
    }
}

impl<T: Clone> Watched<T> {
    /// A copy of the value.
    pub fn get(&self) -> T {
        self.value.lock().clone()
    }
}
