//! `weir erase` and `weir hold`.

use std::time::Duration;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;
use weir_log::Timestamp;

use super::{Options, segment, topic_path};
use crate::output::{confirm, escaped, table, time};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct Erase {
    /// The topic
    topic: String,
    /// Erase every record of this subject that has been written so far
    #[arg(short, long, group = "which", allow_hyphen_values = true)]
    subject: Option<String>,
    /// Show the receipt of an earlier erasure
    #[arg(long, group = "which")]
    id: Option<u64>,
    /// Show every receipt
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
struct Receipts {
    erasures: Vec<Receipt>,
}

impl Erase {
    pub fn run(self) -> Result<()> {
        let (client, path) = (self.options.client()?, topic_path(&self.topic) + "/erasures");
        let mut receipt: Value = match (&self.subject, self.id) {
            (Some(subject), _) => {
                let subject_shown = escaped(subject.as_bytes());
                confirm(self.yes, || {
                    Ok(format!("Every record of subject {subject_shown} in topic {} will go, for good.", self.topic))
                })?;
                client.send(Method::POST, &path, json!({"subject": subject}))?
            }
            (None, Some(id)) => client.get(&format!("{path}/{id}"))?,
            (None, None) => return self.options.show(client.get(&path)?, |all: Receipts| receipts(all.erasures)),
        };
        let is_pending = |receipt: &Value| self.wait && receipt["state"] == "pending";
        client.with_progress(&self.topic, || -> Result<()> {
            while is_pending(&receipt) && receipt["cause"].is_null() {
                std::thread::sleep(POLL_INTERVAL);
                receipt = client.get(&format!("{path}/{}", receipt["id"]))?;
            }
            Ok(())
        })?;
        let is_stuck = is_pending(&receipt);
        self.options.show(receipt, |receipt| receipts(vec![receipt]))?;
        if is_stuck {
            bail!("the erasure is not complete; it goes on by itself once the cause is removed");
        }
        Ok(())
    }
}

fn receipts(all: Vec<Receipt>) -> String {
    let row = |it: Receipt| {
        let [id, removed, remaining, held, unjudged] =
            [it.id, it.removed, it.remaining, it.held, it.unjudged].map(|number| number.to_string());
        [id, it.state, removed, remaining, held, unjudged, it.completed_at.map(time).or(it.cause).unwrap_or_default()]
    };
    table(
        ["ERASURE", "STATE", "REMOVED", "REMAINING", "HELD", "UNJUDGED", "COMPLETED, OR WHY NOT"],
        all.into_iter().map(row),
    )
}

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
    topic: String,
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

impl Hold {
    pub fn run(self) -> Result<()> {
        let (client, options) = (self.options.client()?, &self.options);
        let change = |method: Method, Subject { topic, subject }: &Subject, done: &str| {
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
