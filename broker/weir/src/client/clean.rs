//! `weir clean`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;
use weir_log::Offset;

use super::{Client, Options, Refusal, topic_path, undo};
use crate::output::{self, confirm, escaped, size, table};

const SAMPLES_PER_REASON: usize = 3;
const LONGEST_SAMPLE: usize = 60;

#[derive(clap::Args)]
pub struct Clean {
    /// The topic
    topic: String,
    /// Show what would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Try another of the broker's policies, beside the topic's own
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
    keys: Option<u64>,
    samples: Vec<Sample>,
    warnings: Vec<Warning>,
    basis: String,
    undo: Option<undo::Status>,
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
    #[serde(default)]
    whole_topic: bool,
    message: String,
}

impl Clean {
    pub fn run(self) -> Result<()> {
        let (client, path) = (self.options.client()?, topic_path(&self.topic) + "/clean");
        let clean = |body: Value| client.with_progress(&self.topic, || client.send::<Value>(Method::POST, &path, body));
        let current = || Ok(serde_json::from_value::<Report>(clean(json!({"dry_run": true}))?)?);
        // A yes is to what was shown, and not to whatever the rules have become by then.
        let mut basis = None;
        confirm(self.yes || self.dry_run, || {
            let report = current()?;
            basis = Some(report.basis.clone());
            self.preview(&client, &report, None)
        })?;

        let is_file = self.policy.as_ref().is_some_and(|policy| policy.ends_with(".toml"));
        anyhow::ensure!(!is_file, "--policy takes a policy's name; send the file with `weir policy apply` first");
        let reply = clean(json!({"dry_run": self.dry_run, "policy": self.policy, "basis": basis}))?;
        if self.options.json || !self.dry_run {
            return self
                .options
                .show(reply, |report: Report| figures(["REMOVED"], [&report]) + &report.notes(&self.topic));
        }
        output::print(self.preview(
            &client,
            &serde_json::from_value(reply)?,
            self.policy.as_ref().map(|_| current()),
        )?)
    }

    /// `current` is the topic's own policy's report, if `report` is another's.
    fn preview(&self, client: &Client, report: &Report, current: Option<Result<Report>>) -> Result<String> {
        let tried = self.policy.as_deref().unwrap_or("WOULD REMOVE");
        let mut text = match current {
            None => figures([tried], [report]),
            Some(Ok(current)) => figures(["CURRENT", tried], [&current, report]),
            // That the current policy is broken may be why another is being tried.
            Some(Err(error)) if error.is::<Refusal>() => {
                format!("{}\n\nThe current policy: {error}", figures([tried], [report]))
            }
            Some(Err(error)) => return Err(error),
        };
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        let few = report.samples.iter().filter(|sample| {
            let count = counts.entry(&sample.reason).or_default();
            *count += 1;
            *count <= SAMPLES_PER_REASON
        });
        let rows = few.map(|sample| self.sample_row(client, sample)).collect::<Result<Vec<_>>>()?;
        if !rows.is_empty() {
            text = format!("{text}\n\n{}", table(["SUCH AS", "PARTITION", "OFFSET", "KEY", "VALUE"], rows));
        }
        Ok(text + &report.notes(&self.topic))
    }

    fn sample_row(&self, client: &Client, Sample { partition, offset, reason }: &Sample) -> Result<[String; 5]> {
        let page = client.get::<Value>(&format!(
            "{}/partitions/{partition}/records?view=stored&offset={offset}&max_records=1",
            topic_path(&self.topic)
        ));
        // The background cleaner may have got there first.
        let record = page.ok().map(|mut page| page["records"][0].take()).filter(|record| record["offset"] == offset.0);
        let shown = |field: &str| {
            let Some(record) = &record else { return "(gone)".into() };
            let text = record.get(field).map_or(Some("(binary)"), Value::as_str).unwrap_or("NULL");
            let end = text.floor_char_boundary(LONGEST_SAMPLE);
            format!("{}{}", &text[..end], if end < text.len() { "..." } else { "" })
        };
        Ok([reason.clone(), partition.to_string(), offset.to_string(), shown("key"), shown("value")])
    }
}

/// One column for each report, without the rows that are zero in all of them.
fn figures<const COUNT: usize>(titles: [&str; COUNT], reports: [&Report; COUNT]) -> String {
    let row = |label: &str, cell: &dyn Fn(&Report) -> String| {
        Vec::from_iter([label.into()].into_iter().chain(reports.map(cell)))
    };
    let counted = |label: &str, count: &dyn Fn(&Report) -> u64| {
        reports.iter().any(|report| count(report) > 0).then(|| row(label, &|report| count(report).to_string()))
    };
    let mut rows = vec![
        row("records", &|it| format!("{} of {}", it.records_before - it.records_after, it.records_before)),
        row("size", &|it| {
            format!("{} of {}", size(it.bytes_before.saturating_sub(it.bytes_after)), size(it.bytes_before))
        }),
    ];
    rows.extend(
        reports[0].removed.keys().filter_map(|reason| counted(&format!("  {reason}"), &|it| it.removed[reason])),
    );
    rows.extend(counted("kept as held", &|it| it.held));
    rows.extend(counted("kept as pinned", &|it| it.pinned));
    rows.extend(counted("kept as unjudged", &|it| it.unjudged));
    rows.extend(counted("keys found", &|it| it.keys.unwrap_or(0)));
    table([""].into_iter().chain(titles), rows)
}

impl Report {
    fn notes(&self, topic: &str) -> String {
        let lines = self.warnings.iter().map(|warning| {
            let about = if warning.whole_topic { "warning".into() } else { format!("partition {}", warning.partition) };
            format!("\n{about}: {}", escaped(warning.message.as_bytes()))
        });
        let undo =
            self.undo.as_ref().filter(|undo| undo.has_taken_effect()).map(|undo| format!("\n{}", undo.describe(topic)));
        let notes = String::from_iter(lines.chain(undo));
        if notes.is_empty() { notes } else { format!("\n{notes}") }
    }
}
