//! A policy's table, from the file or from a request.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use weir_cleaner::OnError;
use weir_log::Size;
use weir_policy::{Limits, stock};

use super::TopicSettings;
use super::value::Kind;
use crate::name;

const KEYS: [&str; 5] = ["plugin", "config", "memory", "timeout", "on_error"];
const MEMORY: Kind = Kind::Bytes { min: 64 << 10, max: 1 << 32 };

/// How to make a policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicySpec {
    /// A stock plugin's name, or the absolute path of a `.wasm` file.
    pub(crate) plugin: String,
    pub(crate) config: Json,
    memory_bytes: Size,
    timeout_ms: u64,
    pub(crate) on_error: OnError,
}

/// What is wrong with a policy's table, and under which key if it is one's fault.
pub(super) struct Fault {
    pub key: Option<String>,
    pub cause: String,
}

impl PolicySpec {
    /// Reads a table from a request, which may name no file.
    pub fn from_request(table: &Map<String, Json>) -> Result<Self, String> {
        Self::from_table(table, None).map_err(|fault| fault.cause)
    }

    /// `folder` is where a plugin's path starts, if paths are allowed.
    pub(super) fn from_table(table: &Map<String, Json>, folder: Option<&Path>) -> Result<Self, Fault> {
        let Limits { memory, timeout } = Limits::default();
        let (config, timeout_ms) = (Map::new().into(), timeout.as_millis() as u64);
        let mut spec =
            Self { plugin: String::new(), config, memory_bytes: memory, timeout_ms, on_error: OnError::Hold };
        for (key, value) in table {
            spec.set(key, value, folder).map_err(|cause| Fault { key: Some(key.clone()), cause })?;
        }
        if spec.plugin.is_empty() {
            return Err(Fault { key: None, cause: "a policy needs a plugin, as in plugin = \"json-fields\"".into() });
        }
        Ok(spec)
    }

    fn set(&mut self, key: &str, value: &Json, folder: Option<&Path>) -> Result<(), String> {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        match key {
            "plugin" => self.plugin = locate(&text, folder)?,
            "config" if value.is_object() => self.config = value.clone(),
            "config" => return Err("config must be a table, as in config = { key = \"/id\" }".into()),
            "memory" => self.memory_bytes = MEMORY.parse(key, &text)?.size(),
            "timeout" => self.timeout_ms = Kind::millis(1).parse(key, &text)?.number(),
            "on_error" => {
                let skips = Kind::Choice(&["hold", "skip"]).parse(key, &text)?.to_string() == "skip";
                self.on_error = if skips { OnError::Skip } else { OnError::Hold };
            }
            _ => {
                return Err(
                    name::unknown("policy setting", key, KEYS) + ", and a plugin's own settings go in its config"
                );
            }
        }
        Ok(())
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits { memory: self.memory_bytes, timeout: Duration::from_millis(self.timeout_ms) }
    }

    /// Whether the plugin comes with weir.
    pub fn is_stock(&self) -> bool {
        stock::find(&self.plugin).is_some()
    }

    /// What is allowed on a topic with this policy, but probably not meant.
    pub(crate) fn warnings(&self, topic: &str, partitions: usize, settings: &TopicSettings) -> Vec<String> {
        let states = |fact: &str| self.is_stock() && self.config.get(fact).is_some();
        let split_keys = format!(
            "{partitions} partitions and a policy that derives keys; records compete only within a partition, so send \
             those of one key to one partition"
        );
        let competes = ["key", "version", "tombstone", "keep_versions"].into_iter().any(states);
        let warnings = [
            (partitions > 1 && states("key"), split_keys.as_str()),
            (
                competes && !settings.cleaner.compact,
                "a policy about keys, which counts only if cleanup.policy has compact",
            ),
            (
                self.plugin == "consumed" && settings.cleaner.retention.is_none(),
                "a policy that counts only if cleanup.policy has delete",
            ),
        ];
        warnings
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, what)| format!("topic {topic} has {what}"))
            .collect()
    }
}

fn locate(plugin: &str, folder: Option<&Path>) -> Result<String, String> {
    if stock::find(plugin).is_some() {
        return Ok(plugin.into());
    }
    if !plugin.ends_with(".wasm") {
        let unknown = name::unknown("plugin", plugin, stock::ALL.map(|(name, _)| name));
        return Err(format!("{unknown}, and a plugin's path ends in .wasm"));
    }
    let folder = folder.ok_or("only the configuration file may name a plugin by its path; name a stock plugin")?;
    let path = std::path::absolute(folder.join(plugin)).map_err(|error| format!("cannot find {plugin}: {error}"))?;
    path.into_os_string().into_string().map_err(|path| format!("{} is not UTF-8; move the plugin", path.display()))
}
