//! Makes policies from their specs. One that cannot load is tried again whenever it is wanted.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_cleaner::{Fingerprint, Policy};
use weir_log::disk::Access;
use weir_log::{Disk, Size};
use weir_policy::{Code, MAX_PLUGIN_SIZE, Plugin, Sandbox, stock};

use crate::settings::{ConfigFile, PolicySpec};
use crate::{Error, Result};

/// The broker's policies, by name.
pub struct Policies {
    loader: Arc<Loader>,
    slots: Mutex<BTreeMap<String, Arc<PolicySlot>>>,
}

struct Loader {
    disk: Arc<dyn Disk>,
    sandbox: Sandbox,
}

/// A policy, or why it is not loaded.
pub struct PolicySlot {
    name: String,
    spec: PolicySpec,
    loader: Arc<Loader>,
    loaded: Mutex<Result<Arc<dyn Policy>, String>>,
}

impl Policies {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { loader: Arc::new(Loader { disk, sandbox: Sandbox::default() }), slots: Mutex::default() }
    }

    /// The slot for `name`, which is a new one if its spec has changed. This may compile.
    pub fn slot(&self, name: &str, spec: &PolicySpec) -> Arc<PolicySlot> {
        if let Some(slot) = self.slots.lock().get(name).filter(|slot| slot.spec == *spec) {
            return slot.clone();
        }
        let slot = self.unlisted(name, spec);
        self.slots.lock().insert(name.into(), slot.clone());
        slot
    }

    /// A slot for one use.
    pub fn unlisted(&self, name: &str, spec: &PolicySpec) -> Arc<PolicySlot> {
        let loaded = Mutex::new(self.loader.load(name, spec));
        Arc::new(PolicySlot { name: name.into(), spec: spec.clone(), loader: self.loader.clone(), loaded })
    }

    /// Loads the file's policies, and gives the faults of those that are `of_interest`.
    pub fn faults(&self, file: &ConfigFile, of_interest: impl Fn(&PolicySpec) -> bool) -> Vec<String> {
        let policies = file.policies.iter().filter(|(_, policy)| of_interest(&policy.spec));
        policies
            .filter_map(|(name, policy)| {
                Some(format!("{}: {}", policy.place, self.slot(name, &policy.spec).identity().err()?))
            })
            .collect()
    }
}

impl PolicySlot {
    pub fn spec(&self) -> &PolicySpec {
        &self.spec
    }

    /// The policy. This may read a file and compile it.
    pub fn load(&self) -> Result<Arc<dyn Policy>, String> {
        let loaded = self.loaded.lock().clone();
        loaded.or_else(|_| {
            let loaded = self.loader.load(&self.name, &self.spec);
            self.loaded.lock().clone_from(&loaded);
            loaded
        })
    }

    /// The policy's identity, as of the last attempt to load it.
    pub fn identity(&self) -> Result<Fingerprint, String> {
        self.loaded.lock().as_ref().map(|policy| policy.identity()).map_err(String::clone)
    }
}

impl Loader {
    fn load(&self, name: &str, spec: &PolicySpec) -> Result<Arc<dyn Policy>, String> {
        let load = |code: Code<'_>| Plugin::load(&self.sandbox, name, code, &spec.config, spec.limits(), spec.on_error);
        let plugin = match stock::find(&spec.plugin) {
            Some(code) => load(code),
            None => self.read(Path::new(&spec.plugin)).and_then(|wasm| load(Code::Custom(&wasm))),
        };
        Ok(Arc::new(plugin.map_err(|cause| format!("policy {name} cannot load {}: {cause}", spec.plugin))?))
    }

    /// Read, not mapped: the file is the operator's, who may overwrite it at any time.
    fn read(&self, path: &Path) -> Result<Vec<u8>, String> {
        let file = self.disk.open(path, Access::Read).map_err(|error| error.to_string())?;
        file.read_up_to(MAX_PLUGIN_SIZE + Size(1)).map_err(|error| error.to_string())
    }
}

/// Loads each of a file's policies, as the broker would.
pub fn check_policies(file: &ConfigFile, disk: Arc<dyn Disk>) -> Result<()> {
    let faults = Policies::new(disk).faults(file, |_| true);
    if faults.is_empty() { Ok(()) } else { Err(Error::InvalidPolicy(faults.join("\n"))) }
}
