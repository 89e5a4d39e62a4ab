//! `weir group`.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ureq::http::Method;
use weir_broker::GroupOffset;
use weir_log::{Offset, Timestamp};

use super::topic::{Description, PartitionState};
use super::{Client, Options, segment, topic_path};
use crate::output::{confirm, escaped, table};

#[derive(clap::Args)]
pub struct Group {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the groups, and how far behind each is
    List,
    /// Show a group's lag in each partition, and its members
    Describe {
        /// The group
        group: String,
    },
    /// Move the offsets of a group whose consumers are stopped
    Reset(Reset),
    /// Delete a group whose consumers are stopped, with its offsets
    Delete {
        /// The group
        group: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
struct Reset {
    /// The group
    group: String,
    /// Where to: earliest, latest, an offset, or a time such as 2026-01-31T08:00:00Z
    #[arg(long, value_name = "WHERE", value_parser = target)]
    to: Target,
    /// Every partition of this topic [default: each partition that the group has an offset in]
    #[arg(short, long)]
    topic: Option<String>,
    /// Only this partition of it
    #[arg(short, long, value_name = "N", requires = "topic")]
    partition: Option<i64>,
    /// Show the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

#[derive(Clone, Copy)]
enum Target {
    At(Offset),
    Since(Timestamp),
}

fn target(text: &str) -> Result<Target, &'static str> {
    let millis =
        || humantime::parse_rfc3339_weak(text).ok()?.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok();
    match (text, text.parse::<i64>()) {
        ("earliest", _) => Ok(Target::At(Offset(0))),
        ("latest", _) => Ok(Target::At(Offset(i64::MAX))),
        (_, Ok(offset @ 0..)) => Ok(Target::At(Offset(offset))),
        _ => millis().map(Timestamp).map(Target::Since).ok_or("give earliest, latest, an offset or a time in UTC"),
    }
}

#[derive(Deserialize)]
struct List {
    groups: Vec<Details>,
}

#[derive(Deserialize)]
struct Details {
    name: String,
    state: String,
    lag: i64,
    lag_is_partial: bool,
    members: Vec<Member>,
    partitions: Vec<Progress>,
}

#[derive(Deserialize)]
struct Member {
    id: String,
    instance_id: Option<String>,
    client_id: String,
    client_host: String,
}

#[derive(Deserialize)]
struct Progress {
    topic: String,
    partition: i64,
    offset: Option<Offset>,
    high_watermark: Option<Offset>,
    lag: Option<i64>,
    member: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Offsets {
    offsets: Vec<GroupOffset>,
}

impl Group {
    pub fn run(self) -> Result<()> {
        let (client, options) = (self.options.client()?, &self.options);
        match self.action {
            Action::List => options.show(client.get("/groups")?, |list: List| summary(&list.groups)),
            Action::Describe { group } => options.show(client.get(&path(&group))?, details),
            Action::Reset(reset) => reset.run(&client, options),
            Action::Delete { group, yes } => {
                confirm(yes, || Ok(format!("This group will go:\n{}", details(client.get(&path(&group))?))))?;
                let reply = client.send(Method::DELETE, &path(&group), "")?;
                options.show(reply, |_: Value| format!("deleted {}", escaped(group.as_bytes())))
            }
        }
    }
}

impl Reset {
    fn run(self, client: &Client, options: &Options) -> Result<()> {
        let route = path(&self.group) + "/offsets";
        let old: Offsets = client.get(&route)?;
        let new = self.plan(client, &old)?;
        let moves = |new: &Offsets| {
            let row = |new: &GroupOffset| {
                let old = old.offsets.iter().find(|old| (&old.topic, old.partition) == (&new.topic, new.partition));
                [
                    new.topic.clone(),
                    new.partition.to_string(),
                    or_dash(old.map(|old| old.offset)),
                    new.offset.to_string(),
                ]
            };
            table(["TOPIC", "PARTITION", "FROM", "TO"], new.offsets.iter().map(row))
        };
        if self.dry_run {
            return options.show(json!(new), |new: Offsets| moves(&new) + "\nnothing was changed");
        }
        confirm(self.yes, || Ok(moves(&new)))?;
        options.show(client.send(Method::PUT, &route, json!(new))?, |new: Offsets| moves(&new))
    }

    fn plan(&self, client: &Client, old: &Offsets) -> Result<Offsets> {
        let mut wanted: BTreeMap<&str, Vec<i64>> = BTreeMap::new();
        match &self.topic {
            Some(topic) => wanted.entry(topic).or_default().extend(self.partition),
            None => old.offsets.iter().for_each(|old| wanted.entry(&old.topic).or_default().push(old.partition)),
        }
        ensure!(!wanted.is_empty(), "group {:?} has no offsets; check its name, or give --topic", self.group);

        let mut offsets = Vec::new();
        for (topic, partitions) in wanted {
            let mut states = client.get::<Description>(&topic_path(topic))?.partition_states;
            let last = states.len().saturating_sub(1);
            states.retain(|state| partitions.is_empty() || partitions.contains(&state.partition.into()));
            ensure!(!states.is_empty(), "topic {topic} has no such partition; choose one from 0 to {last}");
            for state in states {
                let offset = self.offset_in(client, topic, &state)?;
                offsets.push(GroupOffset { topic: topic.into(), partition: state.partition.into(), offset });
            }
        }
        Ok(Offsets { offsets })
    }

    /// A consumer whose offset is outside the log would reset it again, to wherever its own settings say.
    fn offset_in(&self, client: &Client, topic: &str, state: &PartitionState) -> Result<Offset> {
        let log = state.offsets()?;
        let offset = match self.to {
            Target::At(offset) => offset,
            Target::Since(time) => {
                let route = format!("{}/partitions/{}/offsets?timestamp={time}", topic_path(topic), state.partition);
                client.get::<Value>(&route)?["offset"].as_i64().map_or(log.end, Offset)
            }
        };
        Ok(offset.min(log.end).max(log.start))
    }
}

fn path(group: &str) -> String {
    format!("/groups/{}", segment(group))
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn summary(groups: &[Details]) -> String {
    let row = |group: &Details| {
        let mut topics: Vec<&str> = group.partitions.iter().map(|partition| partition.topic.as_str()).collect();
        topics.dedup();
        [
            group.name.clone(),
            group.state.clone(),
            group.members.len().to_string(),
            if group.lag_is_partial { format!("{} or more", group.lag) } else { group.lag.to_string() },
            topics.join(","),
        ]
    };
    table(["GROUP", "STATE", "MEMBERS", "LAG", "TOPICS"], groups.iter().map(row))
}

fn details(group: Details) -> String {
    let partition = |it: Progress| {
        let [end, lag] = it
            .high_watermark
            .map_or_else(|| ["unknown"; 2].map(String::from), |end| [end.to_string(), or_dash(it.lag)]);
        [it.topic, it.partition.to_string(), or_dash(it.offset), end, lag, or_dash(it.member)]
    };
    let member = |it: Member| [it.id, or_dash(it.instance_id), it.client_id, it.client_host];
    let mut tables = vec![summary(std::slice::from_ref(&group))];
    tables.push(table(
        ["TOPIC", "PARTITION", "OFFSET", "END", "LAG", "MEMBER"],
        group.partitions.into_iter().map(partition),
    ));
    if !group.members.is_empty() {
        tables.push(table(["MEMBER", "INSTANCE", "CLIENT", "HOST"], group.members.into_iter().map(member)));
    }
    tables.join("\n\n")
}
