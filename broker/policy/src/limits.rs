//! The bounds on a running policy.

use std::time::Duration;

use weir_cleaner::OnError;
use weir_log::Size;

/// What a policy may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// A plugin's memory, or the bytes that a script may handle for one record.
    pub memory: Size,
    /// The time for one call.
    pub timeout: Duration,
}

impl Limits {
    /// Part of a policy's identity. Where unjudged records are not held, less memory can remove more.
    pub(crate) fn on_failure(self, on_error: OnError) -> Vec<u8> {
        if on_error == OnError::Skip { self.memory.0.to_le_bytes().into() } else { Vec::new() }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: Size::mib(64), timeout: Duration::from_secs(1) }
    }
}
