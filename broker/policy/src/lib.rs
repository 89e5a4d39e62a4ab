//! The two kinds of [`Policy`](weir_cleaner::Policy). Neither knows anything of the log's files.

mod printable;
mod script;
pub mod stock;
mod wasm;

use std::time::Duration;

use sha2::{Digest, Sha256};
use weir_cleaner::{Fingerprint, OnError};
use weir_log::Size;

pub use printable::printable;
pub use script::{EXPRESSIONS, Script, ScriptFault};
pub use wasm::{Code, CompileLimits, Plugin, Sandbox};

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
    fn on_failure(self, on_error: OnError) -> Vec<u8> {
        if on_error == OnError::Hold { Vec::new() } else { self.memory.0.to_le_bytes().into() }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: Size::mib(64), timeout: Duration::from_secs(1) }
    }
}

fn hash(parts: &[&[u8]]) -> Fingerprint {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    let digest = hasher.finalize();
    Fingerprint(std::array::from_fn(|at| digest[at]))
}
