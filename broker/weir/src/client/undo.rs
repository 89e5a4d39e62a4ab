//! `weir undo`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;
use weir_log::Timestamp;

use super::{Options, topic_path};
use crate::output::{confirm, escaped, size, time};

#[derive(clap::Args)]
pub struct Undo {
    /// The topic
    topic: String,
    /// Show what would come back, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Make the change final, and free the space that is kept for undoing it
    #[arg(long, conflicts_with = "dry_run")]
    discard: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    options: Options,
}

/// Until when a topic's last change can be undone.
#[derive(Deserialize)]
pub(super) struct Status {
    changed_at: Timestamp,
    until: Option<Timestamp>,
    under_way: bool,
    bytes: u64,
    partial: bool,
}

#[derive(Deserialize)]
struct Report {
    #[serde(flatten)]
    status: Status,
    records: u64,
    settings: BTreeMap<String, Option<String>>,
    policy: Option<String>,
    policy_revision: Option<u64>,
    waits: bool,
    other_topics: Vec<String>,
    groups: Option<Vec<String>>,
    basis: String,
}

const PARTIAL: &str = "some removed records were dropped for lack of room or for damage, and cannot come back";

impl Undo {
    pub fn run(self) -> Result<()> {
        let client = self.options.client()?;
        let topic = &self.topic;
        let path = topic_path(topic) + "/undo";
        let preview =
            |report: Report| format!("{}\n{}", report.status.describe(topic), report.describe(topic, "would restore"));
        if self.dry_run {
            return self.options.show(client.get(&path)?, preview);
        }
        // A yes is to what was shown, and not to a change that is made while the question waits.
        let mut basis = None;
        confirm(self.yes, || {
            let report: Report = client.get(&path)?;
            basis = Some(report.basis.clone());
            Ok(if self.discard {
                format!(
                    "The {} records that an undo would restore now, and any that go later, will be gone for good.",
                    report.records
                )
            } else {
                preview(report)
            })
        })?;
        if self.discard {
            let query = basis.map(|basis| format!("?basis={basis}")).unwrap_or_default();
            let reply = client.send(Method::DELETE, &(path + &query), "")?;
            return self.options.show(reply, |_: Value| format!("all changes of {topic} so far are final"));
        }
        self.options.show(client.send(Method::POST, &path, json!({"basis": basis}))?, |report: Report| {
            let warning = if report.status.partial { format!("\nwarning: {PARTIAL}") } else { String::new() };
            report.describe(topic, "restored") + &warning
        })
    }
}

impl Status {
    pub(super) fn has_taken_effect(&self) -> bool {
        self.until.is_some() || self.under_way || self.bytes > 0
    }

    /// A line or two for whoever looks at the topic.
    pub(super) fn describe(&self, topic: &str) -> String {
        let change = format!("the change of {}", time(self.changed_at));
        let outlook = match self.until {
            _ if self.under_way => format!("{change} is being undone"),
            Some(until) => format!("`weir undo {topic}` takes back {change} until {}", time(until)),
            None => format!("`weir undo {topic}` takes back {change}, which has yet to take effect"),
        };
        let warning = if self.partial { format!("\nwarning: {PARTIAL}") } else { String::new() };
        format!("{outlook}; that keeps {}{warning}", size(self.bytes))
    }
}

impl Report {
    fn describe(&self, topic: &str, verb: &str) -> String {
        let mut lines = vec![format!("{verb} {} record{}", self.records, if self.records == 1 { "" } else { "s" })];
        let settings =
            self.settings.iter().map(|(name, value)| format!("{name} = {}", value.as_deref().unwrap_or("its default")));
        let policy = self
            .policy
            .iter()
            .zip(self.policy_revision)
            .map(|(name, revision)| format!("policy {name} as in revision {revision}"));
        let rules = Vec::from_iter(settings.chain(policy)).join(", ");
        if self.waits {
            let earlier = if rules.is_empty() { "its earlier rules" } else { &rules };
            lines.push(format!(
                "cannot put back {earlier}: a discard, the configuration file, a hold or your rights stand in the way"
            ));
            lines.push(format!(
                "{topic} is not cleaned until it has those again, or its rules are approved with `weir clean {topic}`"
            ));
        } else if !rules.is_empty() {
            lines.push(format!("{verb} {rules}"));
        }
        if !self.other_topics.is_empty() {
            lines.push(format!("that changes the policy of these topics too: {}", self.other_topics.join(", ")));
        }
        match &self.groups {
            Some(groups) if groups.is_empty() => {}
            Some(groups) => lines
                .push(format!("these groups are past some of those records, and stay there: {}", groups.join(", "))),
            None => lines.push("it is not known which groups are past those records; see `weir group list`".into()),
        }
        Vec::from_iter(lines.iter().map(|line| escaped(line.as_bytes()))).join("\n")
    }
}
