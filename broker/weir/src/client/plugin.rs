//! `weir plugin`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;

use super::policy::{Policies, PolicyEntry, next_steps, policy_path};
use super::{Client, Options, segment, topic_path};
use crate::authoring::{self, Language};
use crate::output::{size, table};

#[derive(clap::Args)]
pub struct Plugin {
    #[command(subcommand)]
    action: PluginAction,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum PluginAction {
    /// Make a folder for a new plugin, with a test and sample records
    New {
        /// Its name, which is also its folder's
        name: PathBuf,
        /// Its language
        #[arg(long, value_enum, default_value = "rust")]
        lang: Language,
    },
    /// Build a plugin into NAME.wasm, in its folder
    Build {
        /// The plugin's folder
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
    /// Also give this topic a policy that runs it; may be repeated
    #[arg(short, long)]
    topic: Vec<String>,
    /// That policy's config; other topics keep theirs [default: what it has, or none]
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
            PluginAction::New { name, lang } => authoring::create(&name, lang),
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
        let notes =
            self.attach(client, &name).with_context(|| format!("plugin {name} was uploaded, but not put to use"))?;
        let next_steps = next_steps(client, |entry| runs(entry, &name))?;
        Ok((reply, format!("deployed {name}{notes}{next_steps}")))
    }

    /// Returns a line for each topic whose policy is not named after the plugin.
    fn attach(&self, client: &Client, plugin: &str) -> Result<String> {
        let policies = || Ok::<_, anyhow::Error>(client.get::<Policies>("/policies")?.policies);
        if self.topic.is_empty() && self.plugin_config.is_some() {
            self.put_policy(client, &policies()?, plugin, plugin)?;
        }
        let mut notes = String::new();
        for topic in &self.topic {
            let policies = policies()?;
            let policy = self.policy_for(topic, &policies, plugin);
            let used_elsewhere = policies.iter().any(|entry| entry.name == policy && self.would_change_others(entry));
            ensure!(!used_elsewhere, "other topics name policy {policy}; deploy it with another --name");
            self.put_policy(client, &policies, &policy, plugin)?;
            client.send::<Value>(Method::PATCH, &topic_path(topic), json!({"config": {"weir.policy": policy}}))?;
            if policy != plugin {
                notes += &format!("\ntopic {topic} has its config in policy {policy}");
            }
        }
        Ok(notes)
    }

    /// The topic's present policy if that runs the plugin, or else the one named after the plugin. If that would
    /// change another topic's config, this topic gets a policy of its own.
    fn policy_for(&self, topic: &str, policies: &[PolicyEntry], plugin: &str) -> String {
        let present =
            policies.iter().find(|entry| runs(entry, plugin) && entry.topics.iter().any(|name| name == topic));
        match present.or(policies.iter().find(|entry| entry.name == plugin)) {
            None => plugin.into(),
            Some(entry) if self.would_change_others(entry) => format!("{plugin}.{topic}"),
            Some(entry) => entry.name.clone(),
        }
    }

    fn would_change(&self, entry: &PolicyEntry) -> bool {
        self.plugin_config.is_some() && self.plugin_config.as_ref() != entry.policy.get("config")
    }

    fn would_change_others(&self, entry: &PolicyEntry) -> bool {
        self.would_change(entry) && entry.topics.iter().any(|topic| !self.topic.contains(topic))
    }

    /// Makes the policy called `name`, or gives it the config.
    fn put_policy(&self, client: &Client, policies: &[PolicyEntry], name: &str, plugin: &str) -> Result<()> {
        let mut table = json!({"plugin": plugin});
        if let Some(entry) = policies.iter().find(|entry| entry.name == name) {
            ensure!(
                runs(entry, plugin),
                "policy {name} exists, and does not run this plugin; deploy it with another --name"
            );
            if !self.would_change(entry) {
                return Ok(());
            }
            table = json!(entry.policy);
        }
        if let Some(config) = &self.plugin_config {
            table["config"] = config.clone();
        }
        client.send::<Value>(Method::PUT, &policy_path(name), table).map(drop)
    }
}

fn runs(entry: &PolicyEntry, plugin: &str) -> bool {
    entry.policy.get("plugin").is_some_and(|name| name == plugin)
}
