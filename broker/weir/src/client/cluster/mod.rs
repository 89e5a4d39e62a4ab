//! `weir cluster`.

mod local;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;

use super::Options;
use crate::output::{confirm, list, table};
use local::LocalCluster;

#[derive(clap::Args)]
pub struct Cluster {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the brokers, and the partitions that are not as they should be
    Status,
    /// Spread replicas and leaders evenly, as after adding a broker or before removing one
    Reassign {
        /// Move every replica off this broker, and give it no more; may be repeated
        #[arg(long, value_name = "ID")]
        drain: Vec<u32>,
        /// Show what would move, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Stop waiting for a broker that is down, and whose disks are wiped or gone
    WriteOff {
        /// Its cluster.node.id
        id: u32,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
    /// Run etcd and three brokers on this machine
    Local(LocalCluster),
}

#[derive(Deserialize)]
struct Status {
    id: String,
    clustered: bool,
    controller: Option<i32>,
    etcd_error: Option<String>,
    brokers: Vec<Broker>,
    partitions: usize,
    troubled: Vec<Partition>,
}

#[derive(Deserialize)]
struct Broker {
    id: i32,
    state: String,
    address: Option<String>,
    kafka: Option<String>,
    leaders: usize,
    replicas: usize,
    in_sync: usize,
    drained: bool,
    written_off: bool,
    file_differs: bool,
}

#[derive(Deserialize)]
struct Partition {
    topic: String,
    partition: u32,
    trouble: String,
    leader: Option<i32>,
    replicas: Vec<i32>,
    isr: Vec<i32>,
    target: Option<Vec<i32>>,
}

#[derive(Deserialize)]
struct Moves {
    moves: Vec<Move>,
}

#[derive(Deserialize)]
struct Move {
    topic: String,
    partition: u32,
    from: Vec<i32>,
    to: Vec<i32>,
}

impl Cluster {
    pub fn run(self) -> Result<()> {
        let options = &self.options;
        match self.action {
            Action::Status => options.show(options.client()?.get("/cluster")?, status),
            Action::Reassign { drain, dry_run } => {
                let reply = options.client()?.send(
                    Method::POST,
                    "/cluster/reassign",
                    json!({"drain": drain, "dry_run": dry_run}),
                )?;
                options.show(reply, |Moves { moves }| plan(&moves, dry_run))
            }
            Action::WriteOff { id, yes } => {
                confirm(yes, || {
                    Ok(format!("Partitions will go on without broker {id}, and erasures will not cover its disks."))
                })?;
                let reply = options.client()?.send(Method::POST, "/cluster/write-off", json!({"broker": id}))?;
                options.show(reply, |_: Value| format!("wrote off broker {id}; see `weir cluster status`"))
            }
            Action::Local(local) => local.run(),
        }
    }
}

fn status(Status { id, clustered, controller, etcd_error, brokers, partitions, troubled }: Status) -> String {
    let mut parts = vec![if clustered { format!("cluster {id}") } else { "a single broker, in no cluster".into() }];
    let row = |it: &Broker| {
        let notes = [
            (controller == Some(it.id), "controller"),
            (it.drained, "drained"),
            (it.written_off, "written off"),
            (it.file_differs, "file differs"),
        ];
        let notes = notes.into_iter().filter_map(|(is_so, note)| is_so.then_some(note));
        let counts = [it.leaders, it.replicas, it.in_sync].map(|count| count.to_string());
        let start = [it.id.to_string(), it.state.clone(), list(&it.address), list(&it.kafka)];
        start.into_iter().chain(counts).chain([Vec::from_iter(notes).join(", ")])
    };
    parts.push(table(
        ["BROKER", "STATE", "ADDRESS", "KAFKA", "LEADS", "REPLICAS", "IN SYNC", "NOTES"],
        brokers.iter().map(row),
    ));
    let row = |it: &Partition| {
        let brokers = [list(it.leader), list(&it.replicas), list(&it.isr), list(it.target.iter().flatten())];
        [it.topic.clone(), it.partition.to_string(), it.trouble.replace('_', " ")].into_iter().chain(brokers)
    };
    parts.push(match troubled.is_empty() {
        true => format!("every partition is led and in sync ({partitions})"),
        false => table(
            ["TOPIC", "PARTITION", "TROUBLE", "LEADER", "REPLICAS", "IN SYNC", "MOVING TO"],
            troubled.iter().map(row),
        ),
    });
    parts.extend(
        etcd_error
            .map(|cause| format!("warning: this may be out of date: {}", crate::output::escaped(cause.as_bytes()))),
    );
    if brokers.iter().any(|broker| broker.file_differs) {
        parts.push(
            "warning: a file that differs has other topics, topic defaults or policies than the cluster goes by; \
             make the files alike, and reload each broker"
                .into(),
        );
    }
    parts.join("\n\n")
}

fn plan(moves: &[Move], is_dry_run: bool) -> String {
    if moves.is_empty() {
        return "nothing needs to move".into();
    }
    let row = |it: &Move| [it.topic.clone(), it.partition.to_string(), list(&it.from), list(&it.to)];
    let outcome =
        if is_dry_run { "nothing was changed" } else { "the moves have begun; follow them with `weir cluster status`" };
    format!("{}\n\n{outcome}", table(["TOPIC", "PARTITION", "FROM", "TO"], moves.iter().map(row)))
}
