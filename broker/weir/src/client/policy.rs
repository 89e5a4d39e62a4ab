//! `weir policy` and `weir plugin`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;

use super::{Client, Options, Refusal, segment, topic_path};
use crate::output::{size, table};
use crate::{authoring, trial};

#[derive(clap::Args)]
pub struct Policy {
    #[command(subcommand)]
    action: PolicyAction,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum PolicyAction {
    /// Run a policy over some records, without a broker, and show each one's facts and fate
    Test(trial::Trial),
    /// Send the [policies.NAME] sections of a TOML file to the broker
    Apply {
        /// The file; its other sections are left alone
        file: PathBuf,
        /// Only these policies
        names: Vec<String>,
    },
    /// List the broker's policies
    List,
}

#[derive(Deserialize)]
struct Policies {
    policies: Vec<PolicyEntry>,
}

#[derive(Deserialize)]
struct PolicyEntry {
    name: String,
    policy: BTreeMap<String, Value>,
    set_by_file: bool,
    topics: Vec<String>,
}

impl Policy {
    pub fn run(self) -> Result<()> {
        let (client, options) = (self.options.client()?, &self.options);
        let row = |entry: PolicyEntry| {
            let script = || format!("script: {}", Vec::from_iter(entry.policy.keys().map(String::as_str)).join(", "));
            let kind = entry
                .policy
                .get("plugin")
                .and_then(Value::as_str)
                .map_or_else(script, |plugin| format!("plugin: {plugin}"));
            [entry.name, kind, if entry.set_by_file { "file" } else { "request" }.into(), entry.topics.join(",")]
        };
        match self.action {
            PolicyAction::Test(trial) => trial.run(options.json),
            PolicyAction::List => options.show(client.get("/policies")?, |list: Policies| {
                table(["POLICY", "KIND", "SET BY", "TOPICS"], list.policies.into_iter().map(row))
            }),
            PolicyAction::Apply { file, names } => {
                let applied = apply(&client, &file, &names)?;
                let text = format!(
                    "applied {}{}",
                    applied.join(", "),
                    next_steps(&client, |policy| applied.contains(&policy.name))?
                );
                options.show(json!({"applied": applied}), |_: Value| text)
            }
        }
    }
}

fn apply(client: &Client, path: &Path, names: &[String]) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct File {
        #[serde(default)]
        policies: BTreeMap<String, Value>,
    }
    let read = || -> Result<File> { Ok(toml::from_str(&std::fs::read_to_string(path)?)?) };
    let mut policies = read().with_context(|| format!("cannot read {}", path.display()))?.policies;
    let missing = names.iter().find(|name| !policies.contains_key(*name)).map_or("NAME", String::as_str);
    policies.retain(|name, _| names.is_empty() || names.contains(name));
    ensure!(!policies.is_empty() && missing == "NAME", "{} has no [policies.{missing}] section", path.display());

    let mut applied = Vec::new();
    for (name, table) in policies {
        let so_far =
            if applied.is_empty() { String::new() } else { format!(", after {} went through", applied.join(", ")) };
        client
            .send::<Value>(Method::PUT, &policy_path(&name), table)
            .with_context(|| format!("policy {name} of {} was not applied{so_far}", path.display()))?;
        applied.push(name);
    }
    Ok(applied)
}

fn policy_path(name: &str) -> String {
    format!("/policies/{}", segment(name))
}

/// A line for each topic that a changed policy has left waiting.
fn next_steps(client: &Client, is_changed: impl Fn(&PolicyEntry) -> bool) -> Result<String> {
    let mut text = String::new();
    for topic in
        client.get::<Policies>("/policies")?.policies.into_iter().filter(is_changed).flat_map(|policy| policy.topics)
    {
        if client.get::<Value>(&topic_path(&topic))?["partition_states"][0]["cleaner"]["state"] == "waiting" {
            text += &format!(
                "\ntopic {topic} is waiting: see `weir clean {topic} --dry-run`, and approve with `weir clean {topic}`"
            );
        }
    }
    Ok(text)
}

#[derive(clap::Args)]
pub struct Plugin {
    #[command(subcommand)]
    action: PluginAction,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum PluginAction {
    /// Make a crate for a new plugin, with a test and sample records
    New {
        /// Its name, which is also its folder's
        name: PathBuf,
    },
    /// Build a plugin's crate into NAME.wasm, in its folder
    Build {
        /// The crate's folder
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Upload a plugin to the broker
    Deploy(Deploy),
    /// List the broker's plugins
    List,
}

#[derive(clap::Args)]
struct Deploy {
    /// The .wasm file [default: the one built in this folder]
    file: Option<PathBuf>,
    /// What policies call it [default: the file's name, without .wasm]
    #[arg(long)]
    name: Option<String>,
    /// Also give this topic a policy that has the plugin's name and runs it; may be repeated
    #[arg(short, long)]
    topic: Vec<String>,
    /// That policy's config [default: what it has, or none]
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
    plugin_config: Option<Value>,
}

#[derive(Deserialize)]
struct Plugins {
    plugins: Vec<PluginEntry>,
}

#[derive(Deserialize)]
struct PluginEntry {
    name: String,
    stock: bool,
    bytes: u64,
    sha256: String,
}

impl Plugin {
    pub fn run(self) -> Result<()> {
        let (client, options) = (self.options.client()?, &self.options);
        let row =
            |it: PluginEntry| [it.name, if it.stock { "stock" } else { "uploaded" }.into(), size(it.bytes), it.sha256];
        match self.action {
            PluginAction::New { name } => authoring::new_crate(&name),
            PluginAction::Build { folder } => authoring::build(&folder),
            PluginAction::Deploy(deploy) => {
                let (reply, text) = deploy.run(&client)?;
                options.show(reply, |_: Value| text)
            }
            PluginAction::List => options.show(client.get("/plugins")?, |list: Plugins| {
                table(["PLUGIN", "ORIGIN", "SIZE", "SHA-256"], list.plugins.into_iter().map(row))
            }),
        }
    }
}

impl Deploy {
    fn run(self, client: &Client) -> Result<(Value, String)> {
        let file = self.file.clone().map_or_else(authoring::built_module, Ok)?;
        let wasm = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let name =
            self.name.clone().unwrap_or_else(|| file.file_stem().unwrap_or_default().to_string_lossy().into_owned());
        self.topic.iter().try_for_each(|topic| client.get::<Value>(&topic_path(topic)).map(drop))?;

        let reply = client.send_bytes(Method::PUT, &format!("/plugins/{}", segment(&name)), wasm)?;
        if !self.topic.is_empty() || self.plugin_config.is_some() {
            self.attach(client, &name).with_context(|| format!("plugin {name} was uploaded, but not put to use"))?;
        }
        let next_steps = next_steps(client, |entry| entry.policy.get("plugin").is_some_and(|plugin| *plugin == name))?;
        Ok((reply, format!("deployed {name}{next_steps}")))
    }

    fn attach(&self, client: &Client, name: &str) -> Result<()> {
        let mut policy = match client.get::<Value>(&policy_path(name)) {
            Err(error) if error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.error == "unknown_policy") => {
                json!({"plugin": name})
            }
            existing => existing?,
        };
        ensure!(
            policy["plugin"] == name,
            "policy {name} exists, and does not run this plugin; deploy it with another --name"
        );
        if let Some(config) = &self.plugin_config {
            policy["config"] = config.clone();
        }
        client.send::<Value>(Method::PUT, &policy_path(name), policy)?;
        let change = json!({"config": {"weir.policy": name}});
        self.topic
            .iter()
            .try_for_each(|topic| client.send::<Value>(Method::PATCH, &topic_path(topic), &change).map(drop))
    }
}
