//! `weir hold`.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;
use weir_log::Timestamp;

use super::{Options, segment, topic_path};
use crate::output::{confirm, escaped, table, time};

#[derive(clap::Args)]
pub struct Hold {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Keep every record of a subject, whatever else would remove it
    Add(Subject),
    /// List a topic's holds
    List {
        /// The topic
        topic: String,
    },
    /// Let a subject's dead records go again
    Release {
        #[command(flatten)]
        subject: Subject,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
struct Subject {
    /// The topic
    #[arg(required_unless_present = "topics")]
    topic: Option<String>,
    /// In its place, every topic that matches, as in 'shop.*'; may be repeated
    #[arg(short, long, value_name = "PATTERN", value_delimiter = ',', conflicts_with = "topic")]
    topics: Vec<String>,
    /// The subject
    #[arg(short, long, allow_hyphen_values = true)]
    subject: String,
}

#[derive(Deserialize)]
struct Holds {
    holds: Vec<HoldEntry>,
}

#[derive(Deserialize)]
struct HoldEntry {
    subject: String,
    created_at: Timestamp,
}

#[derive(Deserialize)]
struct JointHold {
    topics: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    topic: String,
    state: String,
    created_at: Option<Timestamp>,
    cause: Option<String>,
}

impl JointHold {
    fn into_table(self) -> String {
        let row =
            |it: Row| [it.topic, it.state.replace('_', " "), it.created_at.map(time).or(it.cause).unwrap_or_default()];
        table(["TOPIC", "STATE", "SINCE, OR WHY NOT"], self.topics.into_iter().map(row))
    }
}

impl Hold {
    pub fn run(self) -> Result<()> {
        let (client, options) = (self.options.client()?, &self.options);
        let change = |method: Method, Subject { topic, topics, subject }: &Subject, done: &str| {
            let Some(topic) = topic else {
                let path = if method == Method::PUT { "/holds" } else { "/holds/release" };
                let reply: Value = client.send(Method::POST, path, json!({"subject": subject, "topics": topics}))?;
                let is_unheld = |row: &Value| row["state"] == "not_held";
                let has_no_effect = reply["topics"].as_array().is_some_and(|rows| rows.iter().all(is_unheld));
                options.show(reply, JointHold::into_table)?;
                ensure!(!has_no_effect, "none of those topics has a hold on that subject");
                return Ok(());
            };
            let reply = client.send(method, &format!("{}/holds/{}", topic_path(topic), segment(subject)), "")?;
            options.show(reply, |hold: HoldEntry| format!("{done} {} in {topic}", escaped(hold.subject.as_bytes())))
        };
        match &self.action {
            Action::Add(subject) => change(Method::PUT, subject, "holding"),
            Action::Release { subject, yes } => {
                confirm(*yes, || {
                    Ok("The records that only this hold keeps will go: all of them, if the subject's erasure is pending.".into())
                })?;
                change(Method::DELETE, subject, "released")
            }
            Action::List { topic } => options.show(client.get(&(topic_path(topic) + "/holds"))?, |all: Holds| {
                table(["SUBJECT", "SINCE"], all.holds.into_iter().map(|hold| [hold.subject, time(hold.created_at)]))
            }),
        }
    }
}
