//! `weir policy test`: a broker without a listener, in a temporary folder, with a clock that stands still.

mod schemas;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use weir_broker::settings::{ConfigFile, FilePolicy, FileTopic, PolicySpec, RegistrySettings, TopicConfig};
use weir_broker::{Broker, Explanation, PolicyChoice, Prepared};
use weir_http::Encoders;
use weir_log::segment::{FileKind, FileName, Stage};
use weir_log::{Clock, ManualClock, OsDisk, SystemClock, Timestamp};

use crate::arguments::pair;
use crate::output::{Bar, escaped, escaped_json, time};
use schemas::SchemaOptions;

const POLICY: &str = "test";
const RECORDS_PER_WRITE: usize = 5000;

/// Settings that would slow or refuse the sample's writes, and have no bearing on any record's fate.
const WIDE_OPEN: [(&str, &str); 4] = [
    ("flush.messages", "-1"),
    ("max.message.bytes", "64MiB"),
    ("message.timestamp.after.max.ms", "9223372036854775807"),
    ("message.timestamp.before.max.ms", "9223372036854775807"),
];

#[derive(clap::Args)]
pub struct Trial {
    /// An NDJSON file of records as they are produced, or a partition's folder, which may be Kafka's
    input: PathBuf,
    /// A TOML file that has the policy [default: the plugin built in this folder]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Which of the file's policies [default: that of --topic, or the only one]
    #[arg(long, value_name = "NAME", requires = "config")]
    policy: Option<String>,
    /// Which of the file's topics gives the settings [default: the only one that names the policy]
    #[arg(short, long, value_name = "NAME", requires = "config")]
    topic: Option<String>,
    /// A stock plugin, or a .wasm file
    #[arg(long, conflicts_with = "config")]
    plugin: Option<String>,
    /// That plugin's config
    #[arg(long, value_name = "JSON", conflicts_with = "config", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
    plugin_config: Option<Value>,
    /// A topic setting; may be repeated [default: cleanup.policy=compact]
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
    /// The time to judge by: RFC 3339, epoch milliseconds, or +DURATION from now
    #[arg(long, value_name = "TIME", value_parser = moment)]
    now: Option<Timestamp>,
    /// Each line of the file is just a record's value
    #[arg(long)]
    values: bool,
    #[command(flatten)]
    schemas: SchemaOptions,
}

fn moment(text: &str) -> Result<Timestamp> {
    if let Some(ahead) = text.strip_prefix('+') {
        return Ok(SystemClock.now() + humantime::parse_duration(ahead)?);
    }
    let date = || chrono::DateTime::parse_from_rfc3339(text).map(|time| time.timestamp_millis());
    text.parse()
        .or_else(|_| date())
        .map(Timestamp)
        .context("write it as 2030-01-31T12:00:00Z, as epoch milliseconds, or as +7d")
}

impl Trial {
    /// `reach` says how to reach the schema registry at a URL, or else the broker's.
    pub fn run(self, as_json: bool, reach: impl FnOnce(Option<&str>) -> Result<RegistrySettings>) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let bar = Bar::new();
        let (mut file, name) = self.configuration(folder.path())?;
        self.schemas.choose_registry(&mut file, reach)?;
        // Records without timestamps are written at the present, so that a later --now ages them.
        let present = SystemClock.now();
        let now = self.now.unwrap_or(SystemClock.now());
        let runtime = tokio::runtime::Runtime::new()?;
        let open = |time: Timestamp| {
            runtime.block_on(Broker::open(file.clone(), Arc::new(OsDisk), Arc::new(ManualClock::new(time))))
        };

        let broker = open(present.min(now))?;
        let encoders = runtime.block_on(self.schemas.register(&broker))?;
        if !self.input.is_dir() {
            runtime
                .block_on(self.produce(&broker, &name, &encoders, &bar))
                .with_context(|| self.input.display().to_string())?;
        }
        runtime.block_on(broker.close())?;
        drop((encoders, broker));
        if self.input.is_dir() {
            copy_logs(&self.input, &folder.path().join(format!("{name}-0")), &bar)?;
        }

        let broker = open(now)?;
        let topic = broker.topics().get(&name)?;
        let (found, findings) = sync_channel(1024);
        let partition = topic.partition(0)?;
        let warnings = runtime.block_on(broker.cleaning().fields.missing(&topic, PolicyChoice::Current.into()))?;
        let monitor = broker.cleaning().monitor.clone();
        let inspection =
            runtime.spawn({
                let topic = topic.clone();

                let partition = partition.clone();
                async move {
                    broker.cleaning().explainer.explain_all(&topic, &partition, move |it| drop(found.send(it))).await
                }
            });
        let first = bar
            .during(|| monitor.progress(&topic, &partition).map(|it| (it.done.0, it.total.0)), || findings.recv().ok());
        let summary = print_findings(first, findings, as_json)?;
        runtime.block_on(inspection)??;
        if !as_json {
            crate::output::print(summary)?;
        }
        for warning in warnings {
            writeln!(std::io::stderr(), "warning: {}", escaped(warning.as_bytes()))?;
        }
        Ok(())
    }

    /// A configuration with one topic and one policy, and that topic's name.
    fn configuration(&self, data: &Path) -> Result<(ConfigFile, String)> {
        // The environment may complete a file, but is no part of a trial without one.
        let environment = self.config.as_ref().map(|_| crate::serve::environment()).unwrap_or_default();
        let mut file = ConfigFile::read(self.config.as_deref(), &environment, &OsDisk)?;
        let (policy, topic) = if self.config.is_some() { self.chosen(&file)? } else { (self.given()?, None) };
        let (name, mut config) = match topic {
            Some(topic) => topic,
            None => (POLICY.into(), settings_that_suit(&policy.spec)?),
        };
        let own = self.set.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in WIDE_OPEN.into_iter().chain(own).chain([("weir.policy", POLICY)]) {
            config.set(name, Some(value)).map_err(|cause| anyhow!("--set: {cause}"))?;
        }
        file.broker.dirs = vec![data.into()];
        file.broker.patterns = Arc::default();
        file.topics = BTreeMap::from([(
            name.clone(),
            FileTopic { place: "--set".into(), partitions: Some(1), replication_factor: None, config },
        )]);
        file.policies = BTreeMap::from([(POLICY.into(), policy)]);
        Ok((file, name))
    }

    /// One of the file's policies, and the name and settings of its topic if there is just one.
    fn chosen(&self, file: &ConfigFile) -> Result<(FilePolicy, Option<(String, TopicConfig)>)> {
        let names = Vec::from_iter(file.policies.keys().map(String::as_str)).join(", ");
        // A pattern stands for a topic that matches it.
        let mut topics = BTreeMap::new();
        let patterns = file.broker.patterns.0.keys().map(|pattern| pattern.replace('*', "x"));
        for name in file.topics.keys().cloned().chain(patterns).chain(self.topic.clone()) {
            let own = file.topics.get(&name).map(|section| section.config.clone());
            let stated =
                file.broker.with_patterns(&name, &own.clone().unwrap_or_default()).map_err(|cause| anyhow!(cause))?;
            if own.is_some() || stated != TopicConfig::default() {
                topics.insert(name, stated);
            }
        }
        let topic = self
            .topic
            .as_ref()
            .map(|name| topics.get_key_value(name).with_context(|| format!("the file has no topic {name}")));
        let topic = topic.transpose()?;
        let only = || file.policies.keys().next().filter(|_| file.policies.len() == 1).cloned();
        let name = self.policy.clone().or_else(|| topic?.1.policy()).or_else(only);
        let policy = name.as_ref().and_then(|name| file.policies.get(name));
        let policy = policy
            .with_context(|| format!("choose one of the file's policies with --policy; it has: {names}"))?
            .clone();

        let mut users = topics.iter().filter(|(_, config)| config.policy() == name);
        let topic = topic.or(users.next().filter(|_| users.next().is_none()));
        Ok((policy, topic.map(|(name, config)| (name.clone(), config.clone()))))
    }

    fn given(&self) -> Result<FilePolicy> {
        let built = || {
            crate::authoring::built_module()
                .context("give a policy with --config or --plugin")
                .map(|path| path.display().to_string())
        };
        let plugin = self.plugin.clone().map_or_else(built, Ok)?;
        let mut table = Map::new();
        table.insert("plugin".into(), json!(plugin));
        table.insert("config".into(), self.plugin_config.clone().unwrap_or(json!({})));
        table.extend(self.schemas.formats().map(|setting| (setting.into(), json!("registry"))));
        let spec = PolicySpec::from_json(&table, Some(Path::new(""))).map_err(|cause| anyhow!(cause))?;
        Ok(FilePolicy { place: plugin, spec })
    }

    async fn produce(&self, broker: &Broker, topic: &str, encoders: &Encoders, bar: &Bar) -> Result<()> {
        let topic = broker.topics().get(topic)?;
        let input = std::fs::File::open(&self.input)?;
        let mut prepared = Prepared::new(&topic);
        let size = input.metadata()?.len();
        let mut read = 0;
        for (number, line) in (1..).zip(BufReader::new(input).lines()) {
            let pushed = line.map_err(Into::into).and_then(|line| {
                read += line.len() as u64 + 1;
                let line = line.trim_start_matches('\u{feff}');
                ensure!(!line.contains('\r'), "it has a carriage return within it; end lines with LF or CRLF");
                if line.trim().is_empty() {
                    Ok(())
                } else {
                    weir_http::read_record(&self.record(line)?, encoders, &mut prepared).map_err(|cause| anyhow!(cause))
                }
            });
            pushed.with_context(|| format!("line {number}"))?;
            if number % RECORDS_PER_WRITE == 0 {
                std::mem::replace(&mut prepared, Prepared::new(&topic)).produce().await?;
                bar.show(read, size);
            }
        }
        Ok(prepared.produce().await.map(drop)?)
    }

    /// The record on `line`, without the places and errors that `weir consume --json` adds.
    fn record(&self, line: &str) -> Result<Vec<u8>> {
        if self.values {
            return Ok(serde_json::to_vec(&json!({"value": line}))?);
        }
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(line).context("it is not a JSON object")?;
        fields.retain(|name, _| !["offset", "partition", "key_error", "value_error"].contains(&name.as_str()));
        ensure!(
            fields.keys().any(|name| name.starts_with("value")),
            "it has no `value`; if each line is just a value, add --values"
        );
        Ok(serde_json::to_vec(&fields)?)
    }
}

fn settings_that_suit(policy: &PolicySpec) -> Result<TopicConfig> {
    let settings: &[(&str, &str)] = match policy.decides_on_segments() {
        true => &[("cleanup.policy", "compact,delete"), ("retention.ms", "-1")],
        false => &[("cleanup.policy", "compact")],
    };
    let settings = settings.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    TopicConfig::from_text(&settings).map_err(|cause| anyhow!(cause))
}

/// The trial runs on copies of the segments, since opening a log may cut or add to its files.
fn copy_logs(from: &Path, to: &Path, bar: &Bar) -> Result<()> {
    let is_log =
        |name: &str| FileName::parse(name).is_some_and(|file| (file.kind, file.stage) == (FileKind::Log, Stage::Live));
    let logs = |folder: &Path| -> Result<Vec<std::fs::DirEntry>> {
        Ok(folder.read_dir()?.flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_log)).collect())
    };
    let sources = logs(from)?;
    if sources.is_empty() {
        bail!("{} has no segments; give a partition's folder, such as data/orders-0", from.display());
    }
    to.read_dir()?.try_for_each(|entry| std::fs::remove_file(entry?.path()))?;
    let size = sources.iter().filter_map(|log| Some(log.metadata().ok()?.len())).sum();
    let mut copied = 0;
    for log in sources {
        copied += std::fs::copy(log.path(), to.join(log.file_name()))
            .with_context(|| format!("cannot copy {}", log.path().display()))?;
        bar.show(copied, size);
    }
    Ok(())
}

/// Prints each finding as it comes, and returns a line that sums them up.
fn print_findings(first: Option<Explanation>, rest: Receiver<Explanation>, as_json: bool) -> Result<String> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    let mut counts = BTreeMap::new();
    if first.is_some() && !as_json {
        writeln!(out, "{:<8}{:<10}{:<12}FACTS", "OFFSET", "FATE", "REASON")?;
    }
    for finding in first.into_iter().chain(rest).map(|finding| json!(finding)) {
        let text = |field: &str| finding[field].as_str().unwrap_or("-").to_owned();
        *counts.entry(text("fate")).or_insert(0u64) += 1;
        if as_json {
            writeln!(out, "{}", escaped_json(&finding))?;
        } else {
            let facts = if finding["facts"].is_null() {
                escaped(text("message").as_bytes())
            } else {
                stated(&finding["facts"])
            };
            writeln!(out, "{:<7} {:<10}{:<12}{facts}", finding["offset"].to_string(), text("fate"), text("reason"))?;
        }
    }
    out.flush()?;
    let counts = Vec::from_iter(counts.iter().map(|(fate, count)| format!("{count} {fate}")));
    Ok(if counts.is_empty() { "there are no records".into() } else { format!("\n{}", counts.join(", ")) })
}

/// The facts that are not at their defaults, on one line.
pub fn stated(facts: &Value) -> String {
    let names = [
        "key",
        "key_base64",
        "version",
        "timeline",
        "timeline_base64",
        "cross_check",
        "tombstone",
        "keep_versions",
        "keep_until",
        "expire_at",
        "subject",
        "subject_base64",
        "erases_subject",
    ];
    let show = |name: &str| match &facts[name] {
        Value::Null | Value::Bool(false) => None,
        Value::Bool(true) => Some(name.to_owned()),
        value if name == "keep_versions" && value == 1 => None,
        value if ["keep_until", "expire_at"].contains(&name) => {
            Some(format!("{name}={}", time(Timestamp(value.as_i64()?))))
        }
        value => Some(format!("{name}={}", escaped_json(value))),
    };
    Vec::from_iter(names.into_iter().filter_map(show)).join(" ")
}
