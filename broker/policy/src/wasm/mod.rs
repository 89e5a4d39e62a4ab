//! Policies that are WebAssembly modules. The host trusts nothing that one does or returns.

mod abi;
mod guest_log;
mod instance;
mod projection;
mod sandbox;
mod wasi;

use std::sync::Arc;

use wasmtime::InstancePre;
use weir_cleaner::{Fingerprint, Judge, OnError, PartitionName, Policy};
use weir_schema::Wanted;

pub use sandbox::{CompileLimits, Sandbox};

use crate::fingerprint::{RANKING_FACTS, hash};
use crate::{Code, Groups, Limits, LoadedPolicy, NamedField, UpgradeCheck, stock, upgrade};
use guest_log::GuestLog;
use instance::{Host, Instance};
use projection::Projection;

/// A compiled module with its config.
pub struct Plugin {
    module: InstancePre<Host>,
    /// Its name, if it comes with weir.
    stock_name: Option<String>,
    config: serde_json::Value,
    config_text: String,
    limits: Limits,
    on_error: OnError,
    log: Arc<GuestLog>,
    identity: Fingerprint,
    fingerprint: Fingerprint,
    ranking: Fingerprint,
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
        let (stock_name, wasm) = match code {
            Code::Stock { name, wasm } => (Some(name), wasm),
            Code::Custom(wasm) => (None, wasm),
        };
        let mut config = config.clone();
        config.sort_all_objects();
        let config_text = config.to_string();
        // Of the operator's own plugin it is not known what bears on its keys.
        let ranked_by =
            stock_name.map_or(config_text.clone(), |_| RANKING_FACTS.map(|fact| config[fact].to_string()).join("\n"));
        let plugin = Self {
            module: sandbox.compile(code)?,
            identity: hash(&[
                stock_name.map_or(wasm, str::as_bytes),
                config_text.as_bytes(),
                &limits.on_failure(on_error),
            ]),
            // With other memory, other records may trap.
            fingerprint: hash(&[wasm, config_text.as_bytes(), &limits.memory.0.to_le_bytes()]),
            ranking: hash(&[stock_name.map_or(wasm, str::as_bytes), ranked_by.as_bytes()]),
            log: Arc::new(GuestLog::new(name)),
            stock_name: stock_name.map(String::from),
            config,
            config_text,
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

    fn ranking(&self) -> Fingerprint {
        self.ranking
    }

    fn on_error(&self) -> OnError {
        self.on_error
    }

    fn judge(&self, partition: PartitionName<'_>) -> Result<Box<dyn Judge>, String> {
        Ok(Projection::around(Box::new(Instance::new(self, partition)?), &self.wanted()))
    }
}

impl LoadedPolicy for Plugin {
    fn meaning(&self) -> Fingerprint {
        match self.stock_name.as_deref() {
            Some(stock::DEBEZIUM | stock::JSON_FIELDS) => upgrade::revised(self.identity),
            _ => self.identity,
        }
    }

    fn upgrade_check(&self, partition: PartitionName<'_>) -> Result<UpgradeCheck, String> {
        let reads_times = ["version", "keep_until", "expire_at"].iter().any(|fact| self.config.get(fact).is_some());
        Ok(match self.stock_name.as_deref() {
            Some(stock::DEBEZIUM) => UpgradeCheck::new(|records| !records.is_empty()),
            Some(stock::JSON_FIELDS) => UpgradeCheck::of_json_fields(self.judge(partition)?, reads_times),
            _ => UpgradeCheck::new(|_| false),
        })
    }

    fn named_fields(&self) -> Vec<NamedField> {
        self.stock_name.as_ref().map_or_else(Vec::new, |name| stock::named_fields(name, &self.config))
    }

    fn wanted(&self) -> Wanted {
        match self.stock_name.as_deref() {
            Some(stock::JSON_FIELDS) => stock::wanted_by_json_fields(&self.config),
            _ => Wanted::all().clone(),
        }
    }

    fn deciding_groups(&self) -> Groups {
        match &self.stock_name {
            Some(name) => stock::deciding_groups(name, &self.config),
            None if self.module.module().get_export(abi::DELETE_SEGMENT).is_some() => Groups::Any,
            None => Groups::NONE,
        }
    }
}

#[cfg(test)]
mod tests;
