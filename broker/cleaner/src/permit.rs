//! Lets whoever changes the rules stop a pass that began under the old ones.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use tokio::sync::Notify;

use crate::{Error, Result};

/// Permission to commit removals.
#[derive(Debug, Default)]
pub struct Permit {
    revoked: AtomicBool,
    /// How many commits are in progress. A waiter only watches the count, so it cannot hold up a commit or fail one.
    commits: AtomicUsize,
    commit_ended: Notify,
}

impl Permit {
    /// No commit starts afterwards. One that has started goes on, and [`Permit::await_commits`] waits for it.
    pub fn revoke(&self) {
        self.revoked.store(true, Ordering::SeqCst);
    }

    /// Returns once no commit is in progress. If the permit was revoked before the call, none follows.
    pub async fn await_commits(&self) {
        loop {
            let commit_ended = self.commit_ended.notified();
            if self.commits.load(Ordering::SeqCst) == 0 {
                return;
            }
            commit_ended.await;
        }
    }

    /// Fails once it is revoked.
    pub fn check(&self) -> Result<()> {
        if self.revoked.load(Ordering::SeqCst) { Err(Error::Revoked) } else { Ok(()) }
    }

    /// Makes a `change` that the rules call for, unless they have changed.
    pub fn commit<E: Into<Error>>(&self, change: impl FnOnce() -> Result<(), E>) -> Result<()> {
        // Counting comes before checking, so either this commit sees the revocation or the revoker sees this commit.
        let _counted = CountedCommit::new(self);
        self.check()?;
        change().map_err(Into::into)
    }
}

/// Counts a commit until it ends, even by a panic.
struct CountedCommit<'a>(&'a Permit);

impl<'a> CountedCommit<'a> {
    fn new(permit: &'a Permit) -> Self {
        permit.commits.fetch_add(1, Ordering::SeqCst);
        Self(permit)
    }
}

impl Drop for CountedCommit<'_> {
    fn drop(&mut self) {
        self.0.commits.fetch_sub(1, Ordering::SeqCst);
        self.0.commit_ended.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::pin::{Pin, pin};
    use std::task::{Context, Waker};

    use super::*;

    fn is_ready(future: Pin<&mut impl Future>) -> bool {
        future.poll(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    #[test]
    fn revoking_lets_a_commit_in_progress_end_and_refuses_the_next() {
        let permit = Permit::default();
        let mut waiter = pin!(permit.await_commits());
        let in_progress = || {
            permit.revoke();
            assert!(!is_ready(waiter.as_mut()));
            Ok::<_, Error>(())
        };
        permit.commit(in_progress).unwrap();
        assert!(is_ready(waiter));
        assert!(matches!(permit.commit(|| Ok::<_, Error>(())), Err(Error::Revoked)));
    }

    #[test]
    fn a_waiter_fails_no_commit_under_a_permit_that_stands() {
        let permit = Permit::default();
        let mut waiter = pin!(permit.await_commits());
        let in_progress = || {
            assert!(!is_ready(waiter.as_mut()));
            permit.commit(|| Ok::<_, Error>(()))
        };
        permit.commit(in_progress).unwrap();
        assert!(is_ready(waiter));
    }
}
