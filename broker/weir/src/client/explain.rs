//! `weir explain`.

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;
use weir_log::Timestamp;

use super::{Options, topic_path};
use crate::output::{escaped, size, table, time};
use crate::trial::stated;

#[derive(clap::Args)]
pub struct Explain {
    /// The topic
    topic: String,
    /// The partition
    #[arg(short, long, value_name = "N", default_value_t = 0, requires = "offset")]
    partition: u32,
    /// The record [default: list the topic's past runs]
    #[arg(short, long, value_name = "N")]
    offset: Option<u64>,
    #[command(flatten)]
    options: Options,
}

#[derive(Deserialize)]
struct Explanation {
    facts: Value,
    fate: String,
    until: Option<Timestamp>,
    removed_at: Option<Timestamp>,
    message: String,
}

#[derive(Deserialize)]
struct Runs {
    runs: Vec<Run>,
}

#[derive(Deserialize)]
struct Run {
    id: u64,
    trigger: String,
    policy: Option<String>,
    policy_revision: Option<u64>,
    finished_at: Timestamp,
    interrupted: bool,
    bytes_before: u64,
    bytes_after: u64,
    removed: std::collections::BTreeMap<String, u64>,
}

impl Explain {
    pub fn run(self) -> Result<()> {
        let (client, topic) = (self.options.client()?, topic_path(&self.topic));
        let Some(offset) = self.offset else {
            let header = ["RUN", "FINISHED", "TRIGGER", "POLICY", "SAVED", "REMOVED"];
            return self
                .options
                .show(client.get(&(topic + "/runs"))?, |all: Runs| table(header, all.runs.into_iter().map(Run::row)));
        };
        let reply = client.with_progress(&self.topic, || {
            client.get(&format!("{topic}/partitions/{}/explain?offset={offset}", self.partition))
        })?;
        self.options.show(reply, |Explanation { facts, fate, until, removed_at, message }| {
            let facts = Some(stated(&facts)).filter(|facts| !facts.is_empty());
            let details = [("until", until.map(time)), ("at", removed_at.map(time)), ("facts", facts)];
            let details = details.into_iter().filter_map(|(label, text)| Some(format!("\n{label}: {}", text?)));
            format!("{fate}: {}{}", escaped(message.as_bytes()), String::from_iter(details))
        })
    }
}

impl Run {
    fn row(self) -> [String; 6] {
        let removed =
            self.removed.iter().filter(|&(_, &count)| count > 0).map(|(reason, count)| format!("{count} {reason}"));
        let trigger = self.trigger + if self.interrupted { ", interrupted" } else { "" };
        let revision = self.policy_revision.map(|revision| format!(", revision {revision}"));
        let saved = size(self.bytes_before.saturating_sub(self.bytes_after));
        [
            self.id.to_string(),
            time(self.finished_at),
            trigger,
            self.policy.map_or("-".into(), |name| name + &revision.unwrap_or_default()),
            saved,
            Vec::from_iter(removed).join(", "),
        ]
    }
}
