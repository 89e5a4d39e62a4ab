//! `weir clean`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;
use weir_log::Offset;

use super::{Options, topic_path};
use crate::output::{confirm, escaped, size, table};

#[derive(clap::Args)]
pub struct Clean {
    /// The topic
    topic: String,
    /// Show what would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Try another of the broker's policies
    #[arg(long, value_name = "NAME", requires = "dry_run")]
    policy: Option<String>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Deserialize)]
struct Report {
    records_before: u64,
    records_after: u64,
    bytes_before: u64,
    bytes_after: u64,
    removed: BTreeMap<String, u64>,
    held: u64,
    pinned: u64,
    unjudged: u64,
    samples: Vec<Sample>,
    warnings: Vec<Warning>,
}

#[derive(Deserialize)]
struct Sample {
    partition: u32,
    offset: Offset,
    reason: String,
}

#[derive(Deserialize)]
struct Warning {
    partition: u32,
    message: String,
}

impl Clean {
    pub fn run(self) -> Result<()> {
        let (client, path) = (self.options.client(), topic_path(&self.topic) + "/clean");
        let clean = |dry_run: bool| {
            client.send::<Value>(Method::POST, &path, json!({"dry_run": dry_run, "policy": self.policy}))
        };
        confirm(self.yes || self.dry_run, || Ok(serde_json::from_value::<Report>(clean(true)?)?.render(true)))?;
        self.options.show(clean(self.dry_run)?, |report: Report| report.render(self.dry_run))
    }
}

impl Report {
    fn render(&self, is_dry_run: bool) -> String {
        let (goes, stays) = if is_dry_run { ("WOULD REMOVE", "WOULD KEEP") } else { ("REMOVED", "KEPT") };
        let totals = [
            ["records".into(), self.records_before.to_string(), self.records_after.to_string()],
            ["size".into(), size(self.bytes_before), size(self.bytes_after)],
        ];
        let mut sections = vec![table(["", "BEFORE", "AFTER"], totals)];

        let examples = |reason: &str| {
            let samples = self.samples.iter().filter(|sample| sample.reason == reason).take(5);
            Vec::from_iter(samples.map(|sample| format!("{}:{}", sample.partition, sample.offset))).join(" ")
        };
        let removed = self.removed.iter().filter(|&(_, &count)| count > 0);
        let removed =
            Vec::from_iter(removed.map(|(reason, count)| [reason.clone(), count.to_string(), examples(reason)]));
        if !removed.is_empty() {
            sections.push(table([goes, "RECORDS", "SUCH AS (PARTITION:OFFSET)"], removed));
        }
        let kept = [
            ("held", self.held, "their keep_until has not come"),
            ("pinned", self.pinned, "what they hide would come back"),
            ("unjudged", self.unjudged, "the policy failed on them"),
        ];
        let kept = Vec::from_iter(
            kept.iter()
                .filter(|kept| kept.1 > 0)
                .map(|&(fate, count, why)| [fate.into(), count.to_string(), why.into()]),
        );
        if !kept.is_empty() {
            sections.push(table([stays, "RECORDS", "BECAUSE"], kept));
        }
        sections.extend(
            self.warnings.iter().map(|it| format!("partition {}: {}", it.partition, escaped(it.message.as_bytes()))),
        );
        sections.join("\n\n")
    }
}
