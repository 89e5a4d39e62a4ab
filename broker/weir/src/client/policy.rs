//! `weir policy`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;

use super::{Client, Options, segment, topic_path};
use crate::output::table;
use crate::trial;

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
    Test(Box<trial::Trial>),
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
pub(super) struct Policies {
    pub policies: Vec<PolicyEntry>,
}

#[derive(Deserialize)]
pub(super) struct PolicyEntry {
    pub name: String,
    pub policy: BTreeMap<String, Value>,
    set_by_file: bool,
    pub topics: Vec<String>,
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
            PolicyAction::Test(trial) => trial.run(options.json, |url| options.registry(url)),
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

pub(super) fn policy_path(name: &str) -> String {
    format!("/policies/{}", segment(name))
}

/// A line for each topic that a changed policy has left waiting.
pub(super) fn next_steps(client: &Client, is_changed: impl Fn(&PolicyEntry) -> bool) -> Result<String> {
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
