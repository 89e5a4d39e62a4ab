//! Makes policies from their specs. One that cannot load is tried again whenever it is wanted.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_cleaner::Fingerprint;
use weir_log::disk::Access;
use weir_log::{Disk, Folder, Size};
use weir_policy::{Code, LoadedPolicy, Plugin, Sandbox, Script, stock};

use crate::metadata::{Catalog, LocalStore, MetadataStore};
use crate::settings::{Body, BrokerSettings, ConfigFile, PolicySpec};
use crate::{Error, Result, blocking, name};

/// The uploaded plugins' modules, by name.
pub type Uploads = BTreeMap<String, Arc<[u8]>>;

/// Turns specs into policies. Its methods may read files and compile.
pub struct Loader {
    disk: Arc<dyn Disk>,
    sandbox: Sandbox,
}

/// A policy, or why it is not loaded.
pub struct PolicySlot {
    name: String,
    spec: PolicySpec,
    upload: Option<Arc<[u8]>>,
    loader: Arc<Loader>,
    loaded: Mutex<Result<Arc<dyn LoadedPolicy>, String>>,
}

impl Loader {
    pub fn new(disk: Arc<dyn Disk>, settings: &BrokerSettings) -> Arc<Self> {
        Arc::new(Self { disk, sandbox: Sandbox::new(settings.limits.plugins) })
    }

    /// Fails only if the spec names a plugin that does not exist.
    pub fn slot(self: &Arc<Self>, name: &str, spec: &PolicySpec, uploads: &Uploads) -> Result<Arc<PolicySlot>, String> {
        let upload = spec.plugin().and_then(|plugin| uploads.get(plugin)).cloned();
        if let Some(plugin) =
            spec.plugin().filter(|plugin| spec.is_custom() && upload.is_none() && !plugin.ends_with(".wasm"))
        {
            let known = stock::ALL.iter().map(|&(name, _)| name).chain(uploads.keys().map(String::as_str));
            return Err(format!("policy {name}: {}", name::unknown("plugin", plugin, known)));
        }
        let loaded = Mutex::new(self.load(name, spec, upload.as_deref()));
        Ok(Arc::new(PolicySlot { name: name.into(), spec: spec.clone(), upload, loader: self.clone(), loaded }))
    }

    /// Checks an upload, as far as that can be done without a config.
    pub fn validate(&self, wasm: &[u8]) -> Result<(), String> {
        Plugin::validate(&self.sandbox, wasm)
    }

    /// Loads those of the file's policies that are `of_interest`, and fails with all their faults.
    pub fn check(
        self: &Arc<Self>,
        file: &ConfigFile,
        uploads: &Uploads,
        of_interest: fn(&PolicySpec) -> bool,
    ) -> Result<()> {
        let fault = |(name, policy): (&String, &crate::settings::FilePolicy)| {
            let cause = self.slot(name, &policy.spec, uploads).and_then(|slot| slot.identity()).err()?;
            Some(format!("{}: {cause}", policy.place))
        };
        let faults: Vec<String> =
            file.policies.iter().filter(|(_, policy)| of_interest(&policy.spec)).filter_map(fault).collect();
        if faults.is_empty() { Ok(()) } else { Err(Error::InvalidPolicy(faults.join("\n"))) }
    }

    fn load(&self, name: &str, spec: &PolicySpec, upload: Option<&[u8]>) -> Result<Arc<dyn LoadedPolicy>, String> {
        let (plugin, config) = match &spec.body {
            Body::Plugin { plugin, config } => (plugin, config),
            Body::Script { script } => {
                let script = Script::compile(script, spec.limits(), spec.on_error);
                return Ok(Arc::new(
                    script.map_err(|fault| format!("policy {name}: {}, at {}", fault.name, fault.cause))?,
                ));
            }
        };
        let load = |code: Code<'_>| Plugin::load(&self.sandbox, name, code, config, spec.limits(), spec.on_error);
        // An upload comes first, should a later weir have a stock plugin of the same name.
        let loaded = match upload.map(Code::Custom).or_else(|| stock::find(plugin)) {
            Some(code) => load(code),
            None => self.read(Path::new(plugin)).and_then(|wasm| load(Code::Custom(&wasm))),
        };
        Ok(Arc::new(loaded.map_err(|cause| format!("policy {name} cannot load {plugin}: {cause}"))?))
    }

    /// Read, not mapped: the file is the operator's, who may overwrite it at any time.
    fn read(&self, path: &Path) -> Result<Vec<u8>, String> {
        let file = self.disk.open(path, Access::Read).map_err(|error| error.to_string())?;
        file.read_up_to(self.sandbox.limits().size + Size(1)).map_err(|error| error.to_string())
    }
}

impl PolicySlot {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn spec(&self) -> &PolicySpec {
        &self.spec
    }

    /// Whether it was made from this spec and, if that names an upload, from this module.
    pub fn is_made_from(&self, spec: &PolicySpec, uploads: &Uploads) -> bool {
        self.spec == *spec && self.upload.as_ref() == spec.plugin().and_then(|plugin| uploads.get(plugin))
    }

    /// The policy. This may read a file and compile it.
    pub fn load(&self) -> Result<Arc<dyn LoadedPolicy>, String> {
        self.last_loaded().or_else(|_| {
            let loaded = self.loader.load(&self.name, &self.spec, self.upload.as_deref());
            self.loaded.lock().clone_from(&loaded);
            loaded
        })
    }

    /// The outcome of the last attempt to load it.
    pub fn last_loaded(&self) -> Result<Arc<dyn LoadedPolicy>, String> {
        self.loaded.lock().clone()
    }

    /// The policy's identity, as of that attempt.
    pub fn identity(&self) -> Result<Fingerprint, String> {
        self.last_loaded().map(|policy| policy.identity())
    }
}

/// Loads each of a file's policies as the broker would, with the plugins that were uploaded to it.
/// It changes nothing, and the broker may be running.
pub async fn check_policies(file: ConfigFile, disk: Arc<dyn Disk>) -> Result<()> {
    let mut uploads = Uploads::new();
    let mut folders = file.broker.dirs.iter().map(|dir| Folder::new(disk.clone(), dir));
    if let Some(folder) = folders.find(|folder| matches!(folder.size_of(LocalStore::FILE), Ok(Some(_)))) {
        let store = LocalStore::open(folder)?;
        for (name, record) in Catalog::read(&store).await?.plugins {
            uploads.insert(name, store.blob(&record.sha256).await?);
        }
    }
    // A cluster's uploads are in etcd, and are checked when the file is applied.
    let of_interest: fn(&PolicySpec) -> bool =
        if file.broker.cluster.is_some() { |spec| !spec.is_custom() } else { |_| true };
    blocking(move || Loader::new(disk, &file.broker).check(&file, &uploads, of_interest)).await
}
