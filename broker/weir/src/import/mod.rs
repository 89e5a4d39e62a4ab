//! `weir import`: logs and settings from Apache Kafka.

mod properties;
mod source;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use serde_json::json;
use weir_broker::ImportedTopic;
use weir_broker::settings::ConfigFile;
use weir_log::{Disk, Folder, ForeignLog, OsDisk, Size, SystemClock};

use crate::arguments::pair;
use crate::output::{Bar, escaped, print, size, table};
use crate::serve;
use source::Found;

#[derive(clap::Args)]
pub struct Import {
    /// Kafka's log folders, or partitions' folders; or else its server.properties, to print as TOML
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// The TOML file of the weir that takes the logs, which must be stopped [default: none, which fills ./data]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A setting for every imported topic; cleanup.policy is needed, unless FILE gives the topic one
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
    /// Only this topic; may be repeated
    #[arg(short, long)]
    topic: Vec<String>,
    /// Read and check everything, and copy nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Import {
    pub fn run(self) -> Result<()> {
        if let [file] = &self.sources[..]
            && !file.is_dir()
            && file.exists()
        {
            return print(properties::to_toml(file)?.trim_end());
        }
        let file = serve::read_or_default(self.config.as_deref())?;
        let disk: Arc<dyn Disk> = Arc::new(OsDisk);
        let found = Found::in_folders(&self.sources, &self.topic, &file.broker.dirs)?;
        let topics = self.plan(&found, &file, &disk)?;
        let report = self.report(&topics, &found.skipped);
        if !self.dry_run {
            copy(file, disk, topics)?;
        }
        print(report)
    }

    /// Names every fault, so that one run shows all that stands in the way.
    fn plan(&self, found: &Found, file: &ConfigFile, disk: &Arc<dyn Disk>) -> Result<Vec<ImportedTopic>> {
        let config: BTreeMap<String, String> = self.set.iter().cloned().collect();
        let mut topics = Vec::new();
        let mut faults = Vec::new();
        for (name, partitions) in &found.topics {
            let survey = |(&index, source): (&u32, &source::Partition)| {
                Ok((index, ForeignLog::survey(Folder::new(disk.clone(), &source.path), source.start)?))
            };
            let logs = partitions.iter().map(survey).collect::<weir_broker::Result<_>>();
            match logs.and_then(|logs| ImportedTopic::plan(name.clone(), logs, config.clone(), file, disk)) {
                Ok(topic) => topics.push(topic),
                Err(fault) => faults.push(fault.to_string()),
            }
        }
        ensure!(faults.is_empty(), "{}\nnothing was imported; --topic chooses among the topics", faults.join("\n"));
        Ok(topics)
    }

    fn report(&self, topics: &[ImportedTopic], skipped: &[String]) -> String {
        let logs =
            || topics.iter().flat_map(|topic| topic.partitions.iter().map(|(index, log)| (&topic.name, index, log)));
        let notes =
            topics.iter().flat_map(|topic| topic.notes.iter().map(|note| format!("topic {}: {note}", topic.name)));
        let notes: Vec<String> = notes.chain(skipped.iter().cloned()).collect();
        if self.json {
            let partitions = logs().map(|(topic, index, log)| {
                json!({"topic": topic, "partition": index, "log_start_offset": log.start_offset,
                    "high_watermark": log.end_offset, "records": log.records, "bytes": log.size})
            });
            return format!(
                "{:#}",
                json!({"dry_run": self.dry_run, "partitions": Vec::from_iter(partitions), "notes": notes})
            );
        }
        let rows = logs().map(|(topic, index, log)| {
            let [start, end] = [log.start_offset, log.end_offset].map(|offset| offset.to_string());
            [topic.clone(), index.to_string(), start, end, log.records.to_string(), size(log.size.0)]
        });
        let mut lines = vec![table(["TOPIC", "PARTITION", "START", "END", "RECORDS", "SIZE"], rows)];
        lines.extend(notes.iter().map(|note| format!("note: {}", escaped(note.as_bytes()))));
        lines.push(if self.dry_run { "all of this can be imported; nothing was copied" } else { "imported" }.into());
        lines.join("\n")
    }
}

fn copy(file: ConfigFile, disk: Arc<dyn Disk>, topics: Vec<ImportedTopic>) -> Result<()> {
    let total: Size = topics.iter().flat_map(|topic| topic.partitions.values()).map(|log| log.size).sum();
    let bar = Bar::new();
    let done = AtomicU64::new(0);
    let progress = move |size: Size| bar.show(done.fetch_add(size.0, Ordering::Relaxed) + size.0, total.0);
    Ok(tokio::runtime::Runtime::new()?.block_on(weir_broker::import(
        file,
        disk,
        Arc::new(SystemClock),
        topics,
        progress,
    ))?)
}
