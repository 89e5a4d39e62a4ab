//! Lets whoever changes the rules stop a pass that began under the old ones.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;

use crate::{Error, Result};

/// Permission to commit removals.
#[derive(Debug, Default)]
pub struct Permit {
    revoked: AtomicBool,
    committing: RwLock<()>,
}

impl Permit {
    /// Waits for any commit in progress. None starts afterwards.
    pub fn revoke(&self) {
        self.revoked.store(true, Ordering::SeqCst);
        drop(self.committing.write());
    }

    /// Fails once it is revoked.
    pub fn check(&self) -> Result<()> {
        if self.revoked.load(Ordering::SeqCst) { Err(Error::Revoked) } else { Ok(()) }
    }

    pub(crate) fn commit<E: Into<Error>>(&self, change: impl FnOnce() -> Result<(), E>) -> Result<()> {
        let _committing = self.committing.read();
        self.check()?;
        change().map_err(Into::into)
    }
}
