//! `weir topic`.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use ureq::http::Method;
use weir_log::Offset;

use super::{Options, topic_path, undo};
use crate::arguments::pair;
use crate::output::{confirm, list, size, table};

#[derive(clap::Args)]
pub struct Topic {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a topic
    Create(Change),
    /// List the topics
    List,
    /// Show a topic's partitions, the state of their cleaners, and its settings
    Describe {
        /// The topic
        topic: String,
    },
    /// Change a topic's settings, or add partitions or replicas
    Alter {
        #[command(flatten)]
        change: Change,
        /// Return a setting to its default; may be repeated
        #[arg(long, value_name = "NAME")]
        reset: Vec<String>,
    },
    /// Delete a topic and all its records
    Delete {
        /// The topic
        topic: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
struct Change {
    /// The topic
    topic: String,
    /// How many partitions it has
    #[arg(short, long, value_name = "COUNT")]
    partitions: Option<u32>,
    /// How many brokers have a copy of each
    #[arg(short, long, value_name = "COUNT")]
    replication_factor: Option<u32>,
    /// A setting, such as cleanup.policy=compact; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = pair)]
    config: Vec<(String, String)>,
}

#[derive(Deserialize)]
pub(super) struct Description {
    name: String,
    config: BTreeMap<String, String>,
    effective_config: BTreeMap<String, String>,
    patterns: BTreeMap<String, String>,
    undo: Option<undo::Status>,
    pub partition_states: Vec<PartitionState>,
    warnings: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct PartitionState {
    pub partition: u32,
    leader: Option<i32>,
    replicas: Vec<i32>,
    isr: Vec<i32>,
    log_start_offset: Option<Offset>,
    high_watermark: Option<Offset>,
    last_stable_offset: Option<Offset>,
    records: Option<u64>,
    bytes: Option<u64>,
    cleaner: Cleaner,
    offline: Option<String>,
}

impl PartitionState {
    /// From the log's start to its last stable offset.
    pub fn offsets(&self) -> Result<Range<Offset>> {
        let offsets = self.log_start_offset.zip(self.last_stable_offset).map(|(start, end)| start..end);
        offsets.ok_or_else(|| anyhow!("{}", self.offline.as_deref().unwrap_or("the partition is offline")))
    }
}

#[derive(Deserialize)]
struct Cleaner {
    state: String,
    cause: Option<String>,
}

#[derive(Deserialize)]
struct List {
    topics: Vec<Description>,
}

impl Topic {
    pub fn run(self) -> Result<()> {
        let client = self.options.client()?;
        let options = &self.options;
        match self.action {
            Action::Create(change) => {
                let reply = client.send(Method::PUT, &topic_path(&change.topic), change.body(Vec::new()))?;
                options.show(reply, |topic: Description| summary(&[topic]))
            }
            Action::List => options.show(client.get("/topics")?, |list: List| summary(&list.topics)),
            Action::Describe { topic } => options.show(client.get(&topic_path(&topic))?, details),
            Action::Alter { change, reset } => {
                let is_a_change = change.partitions.or(change.replication_factor).is_some()
                    || !change.config.is_empty()
                    || !reset.is_empty();
                ensure!(is_a_change, "nothing to change; give --config, --reset, --partitions or --replication-factor");
                let reply = client.send(Method::PATCH, &topic_path(&change.topic), change.body(reset))?;
                options.show(reply, overview)
            }
            Action::Delete { topic, yes } => {
                let path = topic_path(&topic);
                confirm(yes, || Ok(format!("This topic will go:\n{}", summary(&[client.get(&path)?]))))?;
                options.show(client.send(Method::DELETE, &path, "")?, |_: Value| format!("deleted {topic}"))
            }
        }
    }
}

impl Change {
    fn body(&self, reset: Vec<String>) -> Value {
        let set = self.config.iter().map(|(name, value)| (name.clone(), json!(value)));
        let config: Map<String, Value> = reset.into_iter().map(|name| (name, Value::Null)).chain(set).collect();
        json!({"partitions": self.partitions, "replication_factor": self.replication_factor, "config": config})
    }
}

/// One topic's summary, and whether its last change can be undone.
fn overview(topic: Description) -> String {
    let undo = topic.undo.as_ref().map(|undo| format!("\n{}", undo.describe(&topic.name)));
    summary(&[topic]) + &undo.unwrap_or_default()
}

fn summary(topics: &[Description]) -> String {
    let row = |topic: &Description| {
        let partitions = &topic.partition_states;
        let setting = |name: &str| {
            topic.effective_config.get(name).filter(|value| !value.is_empty()).map_or("-".into(), String::clone)
        };
        let mut states: Vec<&str> = partitions.iter().map(|partition| partition.cleaner.state.as_str()).collect();
        states.sort_unstable();
        states.dedup();
        [
            topic.name.clone(),
            partitions.len().to_string(),
            partitions.iter().filter_map(|partition| partition.records).sum::<u64>().to_string(),
            size(partitions.iter().filter_map(|partition| partition.bytes).sum()),
            setting("cleanup.policy"),
            setting("weir.policy"),
            states.join(","),
        ]
    };
    let table =
        table(["TOPIC", "PARTITIONS", "RECORDS", "SIZE", "CLEANUP", "POLICY", "CLEANER"], topics.iter().map(row));
    let warnings = |topic: &Description| {
        let missing = topic.partition_states.iter().filter(|partition| partition.offline.is_some()).count();
        let partial =
            (missing > 0).then(|| format!("the figures of {} leave out {missing} of its partitions", topic.name));
        topic.warnings.clone().into_iter().chain(partial)
    };
    topics.iter().flat_map(warnings).fold(table, |text, warning| format!("{text}\nwarning: {warning}"))
}

fn details(topic: Description) -> String {
    let is_spread = topic.partition_states.iter().any(|state| state.replicas != [weir_broker::NodeId::ALONE.0]);
    let partitions = topic.partition_states.iter().map(|state| {
        let cause = state.cleaner.cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
        let [start, end] = [state.log_start_offset, state.high_watermark].map(|offset| offset.map(|it| it.to_string()));
        let figures = [start, end, state.records.map(|count| count.to_string()), state.bytes.map(size)];
        let [start, end, records, bytes] = figures.map(|figure| figure.unwrap_or("-".into()));
        let brokers = [list(state.leader), list(&state.replicas), list(&state.isr)].into_iter().filter(|_| is_spread);
        let rest = [start, end, records, bytes, format!("{}{cause}", state.cleaner.state)];
        [state.partition.to_string()].into_iter().chain(brokers).chain(rest)
    });
    let settings = topic.effective_config.iter().map(|(name, value)| {
        let source = match topic.patterns.get(name) {
            Some(pattern) => format!("[topics.\"{pattern}\"]"),
            None if topic.config.contains_key(name) => "topic".into(),
            None => "default".into(),
        };
        [name.clone(), value.clone(), source]
    });
    let brokers = ["LEADER", "REPLICAS", "IN SYNC"].into_iter().filter(|_| is_spread);
    let partitions = table(
        ["PARTITION"].into_iter().chain(brokers).chain(["START", "END", "RECORDS", "SIZE", "CLEANER"]),
        partitions,
    );
    let settings = table(["SETTING", "VALUE", "FROM"], settings);
    format!("{}\n\n{partitions}\n\n{settings}", overview(topic))
}
