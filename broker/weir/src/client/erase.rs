//! `weir erase`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;
use weir_log::Timestamp;

use super::{Client, Options, topic_path};
use crate::output::{confirm, escaped, table, time};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct Erase {
    /// The topic
    topic: Option<String>,
    /// In its place, every topic that matches, as in 'shop.*'; may be repeated
    #[arg(short, long, value_name = "PATTERN", value_delimiter = ',', conflicts_with_all = ["topic", "id", "list"])]
    topics: Vec<String>,
    /// Erase every record of this subject that has been written so far
    #[arg(short, long, group = "which", allow_hyphen_values = true)]
    subject: Option<String>,
    /// The same for each line of this file
    #[arg(long, group = "which", value_name = "FILE")]
    subjects: Option<PathBuf>,
    /// Erase nothing, and show the subject's receipts in all topics
    #[arg(long, conflicts_with_all = ["topic", "topics", "subjects", "id", "list", "wait"])]
    check: bool,
    /// Show the receipt of an earlier erasure: the topic's, or without a topic one across topics
    #[arg(long, group = "which")]
    id: Option<u64>,
    /// Show every such receipt
    #[arg(long, group = "which", conflicts_with = "wait")]
    list: bool,
    /// Wait until it is complete, and fail if something stands in its way
    #[arg(short, long)]
    wait: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Deserialize)]
struct Receipt {
    id: u64,
    state: String,
    removed: u64,
    remaining: u64,
    held: u64,
    unjudged: u64,
    completed_at: Option<Timestamp>,
    cause: Option<String>,
}

#[derive(Deserialize)]
struct JointReceipt {
    id: u64,
    state: String,
    user: String,
    subjects: u64,
    patterns: Vec<String>,
    removed: u64,
    created_at: Timestamp,
    completed_at: Option<Timestamp>,
    topics: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    topic: String,
    state: String,
    cause: Option<String>,
    erasure: Option<Receipt>,
}

#[derive(Deserialize)]
struct Receipts<T> {
    erasures: Vec<T>,
    /// For a subject, the erasures that were ordered in one topic.
    #[serde(default)]
    topics: Vec<Row>,
}

impl Erase {
    pub fn run(self) -> Result<()> {
        let client = self.options.client()?;
        ensure!(!self.topic.as_ref().is_some_and(|topic| topic.contains('*')), "give a pattern with --topics");
        match &self.topic {
            _ if self.check => self.check(&client),
            Some(topic) if self.subjects.is_none() => self.in_topic(&client, topic),
            _ => self.across_topics(&client),
        }
    }

    fn check(&self, client: &Client) -> Result<()> {
        let reply: Value = client.send(Method::POST, "/subject/erasures", json!({"subject": self.subject}))?;
        let is_none = reply["erasures"] == json!([]) && reply["topics"] == json!([]);
        self.options.show(reply, |Receipts { erasures, topics }: Receipts<JointReceipt>| {
            let single = (!topics.is_empty()).then(|| format!("ordered in one topic:\n\n{}", rows(topics)));
            Vec::from_iter(erasures.into_iter().map(joint_receipt).chain(single)).join("\n\n")
        })?;
        ensure!(!is_none, "no erasure of that subject has been ordered");
        Ok(())
    }

    fn in_topic(&self, client: &Client, topic: &str) -> Result<()> {
        let path = topic_path(topic) + "/erasures";
        let receipt = match (&self.subject, self.id) {
            (Some(subject), _) => {
                let shown = escaped(subject.as_bytes());
                confirm(self.yes, || {
                    Ok(format!("Every record of subject {shown} in topic {topic} will go, for good."))
                })?;
                client.send(Method::POST, &path, json!({"subject": subject}))?
            }
            (None, Some(id)) => client.get(&format!("{path}/{id}"))?,
            (None, None) => {
                return self.options.show(client.get(&path)?, |all: Receipts<Receipt>| receipts(all.erasures));
            }
        };
        let receipt = client.with_progress(topic, || self.wait_for(client, &path, receipt))?;
        self.show(receipt, |receipt| receipts(vec![receipt]))
    }

    fn across_topics(&self, client: &Client) -> Result<()> {
        let path = "/erasures";
        let subjects = self.subjects.as_deref().map(read_subjects).transpose()?;
        let receipt = match (subjects.or(self.subject.clone().map(|subject| vec![subject])), self.id) {
            (Some(subjects), _) => {
                let topics = Vec::from_iter(self.topics.iter().chain(&self.topic).map(String::as_str));
                ensure!(!topics.is_empty(), "give a topic, or --topics with a pattern such as 'shop.*'");
                let whose = match subjects.as_slice() {
                    [subject] => format!("subject {}", escaped(subject.as_bytes())),
                    _ => format!("{} subjects", subjects.len()),
                };
                confirm(self.yes, || {
                    Ok(format!("Every record of {whose} in {} will go, for good.", topics.join(", ")))
                })?;
                client.send(Method::POST, path, json!({"subjects": subjects, "topics": topics}))?
            }
            (None, Some(id)) => client.get(&format!("{path}/{id}"))?,
            (None, None) => {
                return self
                    .options
                    .show(client.get(path)?, |all: Receipts<JointReceipt>| joint_receipts(all.erasures));
            }
        };
        self.show(self.wait_for(client, path, receipt)?, joint_receipt)
    }

    /// With `--wait`, asks for the receipt again until nothing in it is just waiting for its pass.
    fn wait_for(&self, client: &Client, path: &str, mut receipt: Value) -> Result<Value> {
        let goes_on = |part: &Value| part["state"] == "pending" && part["cause"].is_null();
        while self.wait && receipt["topics"].as_array().map_or(goes_on(&receipt), |rows| rows.iter().any(goes_on)) {
            std::thread::sleep(POLL_INTERVAL);
            receipt = client.get(&format!("{path}/{}", receipt["id"]))?;
        }
        Ok(receipt)
    }

    fn show<T: serde::de::DeserializeOwned>(&self, receipt: Value, render: impl FnOnce(T) -> String) -> Result<()> {
        let is_stuck = self.wait && receipt["state"] == "pending";
        self.options.show(receipt, render)?;
        if is_stuck {
            bail!("the erasure is not complete; it goes on by itself once the cause is removed");
        }
        Ok(())
    }
}

/// Each line that is not blank, without the space around it.
fn read_subjects(path: &Path) -> Result<Vec<String>> {
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    let subjects = Vec::from_iter(lines.map(String::from));
    let has_controls = subjects.iter().any(|subject| subject.contains(char::is_control));
    ensure!(
        !has_controls,
        "{} has tabs or control characters; save it as UTF-8, with one subject on each line",
        path.display()
    );
    ensure!(!subjects.is_empty(), "{} has no subjects; give one on each line", path.display());
    Ok(subjects)
}

const COUNTS: [&str; 4] = ["REMOVED", "REMAINING", "HELD", "UNJUDGED"];
const OUTCOME: &str = "COMPLETED, OR WHY NOT";

impl Receipt {
    fn counts(&self) -> [String; 4] {
        [self.removed, self.remaining, self.held, self.unjudged].map(|count| count.to_string())
    }
}

fn receipts(all: Vec<Receipt>) -> String {
    let row = |it: Receipt| {
        let counts = it.counts();
        [it.id.to_string(), it.state].into_iter().chain(counts).chain([it
            .completed_at
            .map(time)
            .or(it.cause)
            .unwrap_or_default()])
    };
    table(["ERASURE", "STATE"].into_iter().chain(COUNTS).chain([OUTCOME]), all.into_iter().map(row))
}

fn rows(all: Vec<Row>) -> String {
    let row = |Row { topic, state, cause, erasure }: Row| {
        let counts = erasure.as_ref().map_or_else(|| COUNTS.map(|_| "-".into()), Receipt::counts);
        let outcome = erasure.and_then(|it| it.completed_at).map(time).or(cause).unwrap_or_default();
        [topic, state.replace('_', " ")].into_iter().chain(counts).chain([outcome])
    };
    table(["TOPIC", "STATE"].into_iter().chain(COUNTS).chain([OUTCOME]), all.into_iter().map(row))
}

fn joint_receipt(receipt: JointReceipt) -> String {
    let JointReceipt { id, state, user, subjects, patterns, removed, created_at, completed_at, topics } = receipt;
    let covered = topics.iter().filter(|row| row.erasure.is_some()).count();
    let lines = [
        format!("erasure {id} is {state}{}", completed_at.map(|at| format!(" since {}", time(at))).unwrap_or_default()),
        format!("ordered: {} by {user}", time(created_at)),
        format!("subjects: {subjects}"),
        format!("topics: {covered} covered, of {} that match {}", topics.len(), patterns.join(", ")),
        format!("records removed: {removed}"),
    ];
    format!("{}\n\n{}", lines.map(|line| escaped(line.as_bytes())).join("\n"), rows(topics))
}

fn joint_receipts(all: Vec<JointReceipt>) -> String {
    let row = |it: JointReceipt| {
        [
            it.id.to_string(),
            it.state,
            time(it.created_at),
            it.user,
            it.subjects.to_string(),
            it.removed.to_string(),
            it.patterns.join(","),
        ]
    };
    table(["ERASURE", "STATE", "ORDERED", "BY", "SUBJECTS", "REMOVED", "TOPICS"], all.into_iter().map(row))
}
