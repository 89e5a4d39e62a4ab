//! Policies that are WebAssembly modules. The host trusts nothing that one does or returns.

mod abi;
mod guest_log;
mod instance;
mod sandbox;

use std::sync::Arc;

use wasmtime::InstancePre;
use weir_cleaner::{Fingerprint, Judge, OnError, PartitionName, Policy};

pub use sandbox::{CompileLimits, Sandbox};

use crate::{Limits, hash};
use guest_log::GuestLog;
use instance::{Host, Instance};

/// A plugin's module.
#[derive(Clone, Copy, Debug)]
pub enum Code<'a> {
    /// One that comes with weir, and means the same in every build.
    Stock {
        /// Its name.
        name: &'a str,
        /// This build's module.
        wasm: &'a [u8],
    },
    /// The operator's, which is known by its bytes.
    Custom(&'a [u8]),
}

/// A compiled module with its config.
pub struct Plugin {
    module: InstancePre<Host>,
    config: String,
    limits: Limits,
    on_error: OnError,
    log: Arc<GuestLog>,
    identity: Fingerprint,
    fingerprint: Fingerprint,
}

impl Plugin {
    /// Checks that `wasm` is a plugin, as far as that can be told without a config.
    pub fn validate(sandbox: &Sandbox, wasm: &[u8]) -> Result<(), String> {
        let (module, log) = (sandbox.compile(Code::Custom(wasm))?, Arc::new(GuestLog::new("(upload)")));
        Instance::link(&module, log, Limits::default(), PartitionName { topic: "", index: 0 }).map(drop)
    }

    /// Compiles `code` and tries `config` on it. `name` is the policy's, for its log lines.
    pub fn load(
        sandbox: &Sandbox,
        name: &str,
        code: Code<'_>,
        config: &serde_json::Value,
        limits: Limits,
        on_error: OnError,
    ) -> Result<Self, String> {
        let (meaning, wasm) = match code {
            Code::Stock { name, wasm } => (name.as_bytes(), wasm),
            Code::Custom(wasm) => (wasm, wasm),
        };
        let mut config = config.clone();
        config.sort_all_objects();
        let config = config.to_string();
        let plugin = Self {
            module: sandbox.compile(code)?,
            identity: hash(&[meaning, config.as_bytes(), &limits.on_failure(on_error)]),
            // With other memory, other records may trap.
            fingerprint: hash(&[wasm, config.as_bytes(), &limits.memory.0.to_le_bytes()]),
            log: Arc::new(GuestLog::new(name)),
            config,
            limits,
            on_error,
        };
        Instance::new(&plugin, PartitionName { topic: "", index: 0 })?;
        Ok(plugin)
    }
}

impl Policy for Plugin {
    fn identity(&self) -> Fingerprint {
        self.identity
    }

    fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    fn on_error(&self) -> OnError {
        self.on_error
    }

    fn judge(&self, partition: PartitionName<'_>) -> Result<Box<dyn Judge>, String> {
        Ok(Box::new(Instance::new(self, partition)?))
    }
}

#[cfg(test)]
mod tests;
