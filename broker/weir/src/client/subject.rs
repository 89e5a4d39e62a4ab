//! `weir subject`.

use std::io::{BufWriter, Write, stderr, stdout};

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;

use super::{Client, Options, topic_path};
use crate::output::{escaped, escaped_json, table};

/// A subject's records often lie close together, so a fetch takes some more than the one that it is for.
const RECORDS_PER_FETCH: usize = 32;

#[derive(clap::Args)]
pub struct Subject {
    /// The subject, as `weir explain` shows it
    #[arg(allow_negative_numbers = true)]
    subject: String,
    /// Only the topics that match, as in 'shop.*'; may be repeated [default: all that you may read]
    #[arg(short, long, value_name = "PATTERN", value_delimiter = ',')]
    topics: Option<Vec<String>>,
    /// Print the records, as JSON lines
    #[arg(long)]
    export: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Deserialize)]
struct Found {
    topics: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    topic: String,
    records: Option<u64>,
    unjudged: u64,
    cause: Option<String>,
    offsets: Vec<Vec<u64>>,
}

#[derive(Deserialize)]
struct Page {
    records: Vec<Value>,
}

impl Subject {
    pub fn run(self) -> Result<()> {
        let client = self.options.client()?;
        let body = json!({"subject": self.subject, "topics": self.topics, "offsets": self.export});
        let reply = client.send(Method::POST, "/subject/records", body)?;
        if !self.export {
            return self.options.show(reply, Found::into_table);
        }
        let found: Found = serde_json::from_value(reply)?;
        let mut out = BufWriter::new(stdout().lock());
        for row in &found.topics {
            for (partition, offsets) in row.offsets.iter().enumerate() {
                export(&client, &row.topic, partition, offsets, &mut out)?;
            }
            if let Some(gap) = row.gap() {
                writeln!(stderr(), "warning: topic {}: {}", row.topic, escaped(gap.as_bytes()))?;
            }
        }
        out.flush()?;
        let is_whole = found.topics.iter().all(|row| row.records.is_none() || row.gap().is_none());
        ensure!(is_whole, "the export may lack some of the subject's records");
        Ok(())
    }
}

impl Found {
    fn into_table(self) -> String {
        let row = |it: Row| {
            [it.topic.clone(), it.records.map_or("-".into(), |count| count.to_string()), it.gap().unwrap_or_default()]
        };
        table(["TOPIC", "RECORDS", "NOT COVERED"], self.topics.into_iter().map(row))
    }
}

impl Row {
    /// What the count leaves out.
    fn gap(&self) -> Option<String> {
        let unjudged =
            || format!("{} unjudged, which might be the subject's; see `weir clean --dry-run`", self.unjudged);
        self.cause.clone().or_else(|| (self.unjudged > 0).then(unjudged))
    }
}

/// Prints the records at `offsets`, but for any that were aborted or have been removed meanwhile.
fn export(client: &Client, topic: &str, partition: usize, mut offsets: &[u64], out: &mut impl Write) -> Result<()> {
    while let Some(first) = offsets.first() {
        let query = format!("offset={first}&max_records={RECORDS_PER_FETCH}&view=stored&decode=true");
        let page: Page = client.get(&format!("{}/partitions/{partition}/records?{query}", topic_path(topic)))?;
        let Some(last) = page.records.last().and_then(|record| record["offset"].as_u64()) else { break };
        let is_wanted = |record: &Value| record["offset"].as_u64().is_some_and(|it| offsets.binary_search(&it).is_ok());
        for mut record in page.records.into_iter().filter(is_wanted) {
            record["topic"] = topic.into();
            record["partition"] = partition.into();
            writeln!(out, "{}", escaped_json(&record))?;
        }
        offsets = &offsets[offsets.partition_point(|&offset| offset <= last)..];
    }
    Ok(())
}
