//! Makes policies from their specs. One that cannot load is tried again whenever it is wanted.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_base::{Result, name};
use weir_cleaner::Fingerprint;
use weir_log::disk::Access;
use weir_log::{Disk, Size};
use weir_policy::{Code, Decoding, LoadedPolicy, Plugin, Sandbox, SchemaView, Script, stock};
use weir_settings::{Body, BrokerSettings, ConfigFile, FilePolicy, PolicySpec};

use crate::TopicError;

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
    schemas: SchemaView,
    loader: Arc<Loader>,
    loaded: Mutex<Result<Arc<dyn LoadedPolicy>, String>>,
}

impl Loader {
    /// One that reads plugins' files from `disk`.
    pub fn new(disk: Arc<dyn Disk>, settings: &BrokerSettings) -> Arc<Self> {
        Arc::new(Self { disk, sandbox: Sandbox::new(settings.limits.plugins) })
    }

    /// Fails only if the spec names a plugin that does not exist.
    pub fn slot(
        self: &Arc<Self>,
        name: &str,
        spec: &PolicySpec,
        uploads: &Uploads,
        schemas: &SchemaView,
    ) -> Result<Arc<PolicySlot>, String> {
        let upload = spec.plugin().and_then(|plugin| uploads.get(plugin)).cloned();
        if let Some(plugin) =
            spec.plugin().filter(|plugin| spec.is_custom() && upload.is_none() && !plugin.ends_with(".wasm"))
        {
            let known = stock::ALL.iter().map(|&(name, _)| name).chain(uploads.keys().map(String::as_str));
            return Err(format!("policy {name}: {}", name::unknown("plugin", plugin, known)));
        }
        let loaded = Mutex::new(self.load(name, spec, upload.as_deref(), schemas));
        Ok(Arc::new(PolicySlot {
            name: name.into(),
            spec: spec.clone(),
            upload,
            schemas: schemas.clone(),
            loader: self.clone(),
            loaded,
        }))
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
        let fault = |(name, policy): (&String, &FilePolicy)| {
            let cause = self
                .slot(name, &policy.spec, uploads, &SchemaView::default())
                .and_then(|slot| slot.identity())
                .err()?;
            Some(format!("{}: {cause}", policy.place))
        };
        let faults: Vec<String> =
            file.policies.iter().filter(|(_, policy)| of_interest(&policy.spec)).filter_map(fault).collect();
        if faults.is_empty() { Ok(()) } else { Err(TopicError::InvalidPolicy { cause: faults.join("\n") }.into()) }
    }

    fn load(
        &self,
        name: &str,
        spec: &PolicySpec,
        upload: Option<&[u8]>,
        schemas: &SchemaView,
    ) -> Result<Arc<dyn LoadedPolicy>, String> {
        Ok(Decoding::around(self.load_body(name, spec, upload)?, spec.formats, spec.limits(), schemas))
    }

    fn load_body(&self, name: &str, spec: &PolicySpec, upload: Option<&[u8]>) -> Result<Arc<dyn LoadedPolicy>, String> {
        let (plugin, config) = match &spec.body {
            Body::Plugin { plugin, config } => (plugin, config),
            Body::Script { script } => {
                let script = Script::compile(script, spec.limits(), spec.on_error, spec.formats.value);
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
    /// The policy's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How it is made.
    pub fn spec(&self) -> &PolicySpec {
        &self.spec
    }

    /// Whether it was made from this spec, and from as much of `uploads` and `schemas` as that uses.
    pub fn is_made_from(&self, spec: &PolicySpec, uploads: &Uploads, schemas: &SchemaView) -> bool {
        self.spec == *spec
            && self.upload.as_ref() == spec.plugin().and_then(|plugin| uploads.get(plugin))
            && (spec.formats.are_raw() || self.schemas.generation == schemas.generation)
    }

    /// The policy. This may read a file and compile it.
    pub fn load(&self) -> Result<Arc<dyn LoadedPolicy>, String> {
        self.last_loaded().or_else(|_| {
            let loaded = self.loader.load(&self.name, &self.spec, self.upload.as_deref(), &self.schemas);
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
