//! A policy's table, from the file or from a request.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};
use weir_base::name;
use weir_cleaner::OnError;
use weir_log::Size;
use weir_policy::{EXPRESSIONS, Format, Formats, Limits, Script, stock};

use crate::topic::TopicSettings;
use crate::value::Kind;

const KEYS: [&str; 7] = ["plugin", "config", "memory", "timeout", "on_error", "key_format", "value_format"];
/// The facts that count only under `compact`.
const ABOUT_KEYS: [&str; 4] = ["key", "version", "tombstone", "keep_versions"];
const MEMORY: Kind = Kind::Bytes { min: 64 << 10, max: 1 << 32 };

/// How to make a policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicySpec {
    /// The code that the policy runs.
    #[serde(flatten)]
    pub body: Body,
    memory_bytes: Size,
    timeout_ms: u64,
    /// `on_error`
    pub on_error: OnError,
    /// `key_format` and `value_format`
    #[serde(default, skip_serializing_if = "Formats::are_raw")]
    pub formats: Formats,
}

/// The code that a policy runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Body {
    /// A WebAssembly plugin.
    Plugin {
        /// `plugin`: a stock or uploaded plugin's name, or the absolute path of a `.wasm` file.
        plugin: String,
        /// `config`, which is handed to the plugin.
        config: Json,
    },
    /// Expressions that are written in the table itself.
    Script {
        /// Each expression by its setting, such as `key` or `version`.
        script: BTreeMap<String, String>,
    },
}

/// What is wrong with a policy's table, and the key that is at fault, if a single key is.
pub(super) struct Fault {
    pub key: Option<String>,
    pub cause: String,
}

impl PolicySpec {
    /// Reads a table. `folder` is where a plugin's path starts; a request may name no path.
    pub fn from_json(table: &Map<String, Json>, folder: Option<&Path>) -> Result<Self, String> {
        Self::from_table(table, folder).map_err(|fault| fault.cause)
    }

    pub(super) fn from_table(table: &Map<String, Json>, folder: Option<&Path>) -> Result<Self, Fault> {
        let Limits { memory, timeout } = Limits::default();
        let body = match table.contains_key("plugin") {
            true => Body::Plugin { plugin: String::new(), config: Map::new().into() },
            false => Body::Script { script: BTreeMap::new() },
        };
        let mut spec = Self {
            body,
            memory_bytes: memory,
            timeout_ms: timeout.as_millis() as u64,
            on_error: OnError::Hold,
            formats: Formats::default(),
        };
        for (key, value) in table {
            spec.set(key, value, folder).map_err(|cause| Fault { key: Some(key.clone()), cause })?;
        }
        match &spec.body {
            Body::Script { script } if script.is_empty() && spec.formats.key == Format::Raw => Err(Fault {
                key: None,
                cause: "a policy needs a plugin, or an expression such as key = \"value.id\"".into(),
            }),
            Body::Script { script } => {
                match Script::compile(script, spec.limits(), spec.on_error, spec.formats.value) {
                    Ok(_) => Ok(spec),
                    Err(fault) => {
                        Err(Fault { cause: format!("{}, at {}", fault.name, fault.cause), key: Some(fault.name) })
                    }
                }
            }
            Body::Plugin { .. } => Ok(spec),
        }
    }

    fn set(&mut self, key: &str, value: &Json, folder: Option<&Path>) -> Result<(), String> {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        match (key, &mut self.body) {
            ("memory", _) => self.memory_bytes = MEMORY.parse(key, &text)?.size(),
            ("timeout", _) => self.timeout_ms = Kind::millis(1).parse(key, &text)?.number(),
            ("on_error", _) => {
                self.on_error = match Kind::Choice(&["hold", "skip", "refuse"]).parse(key, &text)?.to_string().as_str()
                {
                    "skip" => OnError::Skip,
                    "refuse" => OnError::Refuse,
                    _ => OnError::Hold,
                };
            }
            ("key_format", _) => self.formats.key = format(key, &text)?,
            ("value_format", _) => self.formats.value = format(key, &text)?,
            ("plugin", Body::Plugin { plugin, .. }) => *plugin = locate(&text, folder)?,
            ("config", Body::Plugin { config, .. }) if value.is_object() => *config = value.clone(),
            ("config", Body::Plugin { .. }) => {
                return Err("config must be a table, as in config = { key = \"/id\" }".into());
            }
            ("config", Body::Script { .. }) => return Err("config is for a plugin; name one, or leave it out".into()),
            _ if !EXPRESSIONS.contains(&key) => {
                return Err(name::unknown("policy setting", key, KEYS.into_iter().chain(EXPRESSIONS)));
            }
            (_, Body::Plugin { .. }) => {
                return Err(format!("a policy is a plugin or a script, not both; put {key} in its config"));
            }
            // A list of strings would be a constant, under which every record had the same key.
            _ if value.is_array() || value.is_object() => {
                return Err(format!("{key} must be an expression, in quotes"));
            }
            (_, Body::Script { script }) => drop(script.insert(key.into(), text)),
        }
        Ok(())
    }

    /// The table that would give this spec. Limits that are at their defaults are left out.
    pub fn to_json(&self) -> Json {
        let mut table = match &self.body {
            Body::Plugin { plugin, config } => json!({"plugin": plugin, "config": config}),
            Body::Script { script } => json!(script),
        };
        let limits = self.limits();
        let defaults = Limits::default();
        let on_error = if self.on_error == OnError::Skip { "skip" } else { "refuse" };
        for (key, is_set, value) in [
            ("memory", limits.memory != defaults.memory, self.memory_bytes.to_string()),
            ("timeout", limits.timeout != defaults.timeout, self.timeout_ms.to_string()),
            ("on_error", self.on_error != OnError::Hold, on_error.into()),
            ("key_format", self.formats.key == Format::Registry, "registry".into()),
            ("value_format", self.formats.value == Format::Registry, "registry".into()),
        ] {
            if is_set {
                table[key] = value.into();
            }
        }
        table
    }

    /// `memory` and `timeout`
    pub fn limits(&self) -> Limits {
        Limits { memory: self.memory_bytes, timeout: Duration::from_millis(self.timeout_ms) }
    }

    /// The name or path of its plugin, unless it is a script.
    pub fn plugin(&self) -> Option<&str> {
        if let Body::Plugin { plugin, .. } = &self.body { Some(plugin) } else { None }
    }

    /// Whether it runs the operator's own code, rather than a script or a stock plugin.
    pub fn is_custom(&self) -> bool {
        self.plugin().is_some_and(|plugin| stock::find(plugin).is_none())
    }

    /// Whether it is known to state `fact`. Of the operator's own plugin nothing is known.
    pub fn states(&self, fact: &str) -> bool {
        match &self.body {
            Body::Script { script } => script.contains_key(fact),
            Body::Plugin { config, .. } => !self.is_custom() && config.get(fact).is_some(),
        }
    }

    /// Whether it states `fact`, or is the operator's own plugin and so may.
    pub fn may_state(&self, fact: &str) -> bool {
        self.is_custom() || self.states(fact)
    }

    /// Whether its text gives each record the subject that `other`'s does.
    pub fn has_subjects_of(&self, other: &Self) -> bool {
        let is_alike = match (&self.body, &other.body) {
            (Body::Script { script: own }, Body::Script { script: others }) => {
                own.get("subject") == others.get("subject")
            }
            (own, others) => own == others,
        };
        is_alike && self.formats == other.formats
    }

    /// Whether a record may expire, be erased, or lose to an earlier one. Otherwise readers get all that is stored.
    pub fn may_hide_records(&self) -> bool {
        self.plugin() == Some(stock::DEBEZIUM)
            || ["version", "expire_at", "subject"].iter().any(|it| self.may_state(it))
    }

    /// Whether it is known to decide which segments go, which it is asked only under `delete`.
    pub fn decides_on_segments(&self) -> bool {
        self.states("delete_segment") || self.plugin() == Some(stock::CONSUMED)
    }

    /// Refuses a policy that says something which would do nothing on a topic with these settings.
    pub fn check_suits(&self, settings: &TopicSettings) -> Result<(), String> {
        let only_compacts = self.plugin() == Some(stock::DEBEZIUM) && !self.states("subject");
        let about_keys = ABOUT_KEYS.into_iter().find(|fact| self.states(fact));
        let (what, needs) = match about_keys {
            Some(fact) if !settings.cleaner.compact => (format!("sets {fact}"), "compact"),
            None if only_compacts && !settings.cleaner.compact => ("ranks each key's changes".into(), "compact"),
            _ if self.decides_on_segments() && settings.cleaner.retention.is_none() => {
                ("decides which segments go".into(), "delete")
            }
            _ => return Ok(()),
        };
        Err(format!("its policy {what}, which needs cleanup.policy to have \"{needs}\""))
    }

    /// What is allowed on a topic with this policy, but probably not meant.
    pub fn warnings(&self, topic: &str, partitions: usize, settings: &TopicSettings) -> Vec<String> {
        let mut warnings = Vec::new();
        if partitions > 1 && self.states("key") {
            warnings.push(format!(
                "topic {topic} has {partitions} partitions and a policy that derives keys; a record that has a key of \
                 its own goes to that key's partition, and a dry run counts the derived keys that this splits"
            ));
        }
        if partitions > 1 && settings.cleaner.compact && self.formats.key == Format::Registry {
            warnings.push(format!(
                "topic {topic} has {partitions} partitions and a policy that decodes keys; producers place a key by its \
                 bytes, so a new key schema moves it, and a dry run counts the keys that this splits"
            ));
        }
        // An earlier release may have stored a policy that does not suit its topic.
        if let Err(cause) = self.check_suits(settings) {
            warnings.push(format!("topic {topic}: {cause}"));
        }
        warnings
    }
}

fn format(setting: &str, text: &str) -> Result<Format, String> {
    let choice = Kind::Choice(&["raw", "registry"]).parse(setting, text)?;
    Ok(if choice.to_string() == "registry" { Format::Registry } else { Format::Raw })
}

fn locate(plugin: &str, folder: Option<&Path>) -> Result<String, String> {
    if !plugin.ends_with(".wasm") {
        return name::check("plugin", plugin)
            .map(|()| plugin.into())
            .map_err(|cause| format!("{cause}; a plugin's path ends in .wasm"));
    }
    let folder = folder
        .ok_or("only the configuration file may name a plugin by its path; upload it with `weir plugin deploy`")?;
    let path = std::path::absolute(folder.join(plugin)).map_err(|error| format!("cannot find {plugin}: {error}"))?;
    path.into_os_string().into_string().map_err(|path| format!("{} is not UTF-8; move the plugin", path.display()))
}
