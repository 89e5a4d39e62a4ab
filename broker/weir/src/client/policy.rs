//! `weir policy`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;
use weir_log::Timestamp;

use super::{Client, Options, segment, topic_path};
use crate::output::{escaped, table, time};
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
        /// Refuse unless the one policy is still at this revision, as `weir policy list` shows it
        #[arg(long, value_name = "N")]
        if_revision: Option<u64>,
    },
    /// Show every revision of a policy, newest first, with who made it and when
    History {
        /// The policy
        name: String,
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
    revision: u64,
    pub topics: Vec<String>,
}

#[derive(Deserialize)]
struct History {
    revisions: Vec<Revision>,
}

#[derive(Deserialize)]
struct Revision {
    revision: u64,
    policy: BTreeMap<String, Value>,
    plugin_sha256: Option<String>,
    user: Option<String>,
    created_at: Option<Timestamp>,
}

impl Revision {
    /// A section that `weir policy apply` takes.
    fn to_toml(&self, name: &str) -> String {
        let author = self.user.as_deref().unwrap_or("the configuration file");
        let origin = self.created_at.map(|at| format!(", {} by {author}", time(at))).unwrap_or_default();
        let plugin = self.plugin_sha256.as_ref().map(|hash| format!(", with the plugin {hash}")).unwrap_or_default();
        // A request may give a plugin's config a null, which TOML cannot spell.
        let file = toml::to_string(&json!({"policies": {name: self.policy}}))
            .unwrap_or_else(|_| json!(self.policy).to_string());
        let text = format!("# revision {}{origin}{plugin}\n{file}", self.revision);
        Vec::from_iter(text.lines().map(|line| escaped(line.as_bytes()))).join("\n")
    }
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
            [
                entry.name,
                entry.revision.to_string(),
                kind,
                if entry.set_by_file { "file" } else { "request" }.into(),
                entry.topics.join(","),
            ]
        };
        match self.action {
            PolicyAction::Test(trial) => trial.run(options.json, |url| options.registry(url)),
            PolicyAction::List => options.show(client.get("/policies")?, |list: Policies| {
                table(["POLICY", "REVISION", "KIND", "SET BY", "TOPICS"], list.policies.into_iter().map(row))
            }),
            PolicyAction::History { name } => {
                options.show(client.get(&(policy_path(&name) + "/history"))?, |all: History| {
                    Vec::from_iter(all.revisions.iter().map(|revision| revision.to_toml(&name))).join("\n\n")
                })
            }
            PolicyAction::Apply { file, names, if_revision } => {
                let applied = apply(&Client { if_match: if_revision, ..client.clone() }, &file, &names)?;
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

    ensure!(
        client.if_match.is_none() || policies.len() == 1,
        "--if-revision is about one policy; name it after the file"
    );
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
