//! A topic's settings: its own, over the broker's, over the defaults.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_cleaner::{CleanerConfig, Retention};
use weir_log::{Codec, LogConfig, Size, TimestampType};

use super::value::{Kind, UNLIMITED};
use super::{BrokerSettings, Value};
use crate::name;

pub(super) struct Setting {
    pub name: &'static str,
    /// The broker-wide setting that gives its default, if there is one.
    pub broker_name: Option<&'static str>,
    pub kind: Kind,
    pub default: &'static str,
}

const fn setting(name: &'static str, broker_name: &'static str, kind: Kind, default: &'static str) -> Setting {
    Setting { name, broker_name: Some(broker_name), kind, default }
}

const fn bytes(min: i64) -> Kind {
    Kind::Bytes { min, max: i32::MAX as i64 }
}

const NEVER: &str = "9223372036854775807";
const CODECS: &[&str] = &["producer", "uncompressed", "none", "gzip", "snappy", "lz4", "zstd"];
const MAX_LAG: &str = "max.compaction.lag.ms";
const MIN_IN_SYNC: &str = "min.insync.replicas";
const MIN_LAG: &str = "min.compaction.lag.ms";

#[rustfmt::skip]
pub(super) const SETTINGS: [Setting; 23] = [
    setting("cleanup.policy", "log.cleanup.policy", Kind::CleanupPolicy, "delete"),
    setting("compression.type", "compression.type", Kind::Choice(CODECS), "producer"),
    setting("delete.retention.ms", "log.cleaner.delete.retention.ms", Kind::millis(0), "1d"),
    setting("file.delete.delay.ms", "log.segment.delete.delay.ms", Kind::millis(0), "60s"),
    setting("flush.messages", "log.flush.interval.messages", Kind::Count { min: UNLIMITED, max: i64::MAX }, "1"),
    setting("flush.ms", "log.flush.interval.ms", Kind::millis(UNLIMITED), NEVER),
    setting("index.interval.bytes", "log.index.interval.bytes", bytes(0), "4KiB"),
    setting(MAX_LAG, "log.cleaner.max.compaction.lag.ms", Kind::millis(1), NEVER),
    setting("max.message.bytes", "message.max.bytes", bytes(128), "1048588"),
    setting("message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", Kind::millis(0), "1h"),
    setting("message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms", Kind::millis(0), NEVER),
    setting("message.timestamp.type", "log.message.timestamp.type", Kind::Choice(&["CreateTime", "LogAppendTime"]), "CreateTime"),
    setting("min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio", Kind::Ratio, "0.5"),
    setting(MIN_LAG, "log.cleaner.min.compaction.lag.ms", Kind::millis(0), "0"),
    setting(MIN_IN_SYNC, MIN_IN_SYNC, Kind::Count { min: 1, max: i32::MAX as i64 }, "1"),
    setting("retention.bytes", "log.retention.bytes", Kind::Bytes { min: UNLIMITED, max: i64::MAX }, "-1"),
    setting("retention.ms", "log.retention.ms", Kind::millis(UNLIMITED), "7d"),
    setting("segment.bytes", "log.segment.bytes", bytes(1024), "1GiB"),
    setting("segment.index.bytes", "log.index.size.max.bytes", bytes(24), "10MiB"),
    setting("segment.ms", "log.roll.ms", Kind::millis(1), "7d"),
    setting("unclean.leader.election.enable", "unclean.leader.election.enable", Kind::Choice(&["false"]), "false"),
    setting("weir.cleaner.mode", "weir.cleaner.mode", Kind::Choice(&["approve", "auto", "paused"]), "approve"),
    Setting { name: "weir.policy", broker_name: None, kind: Kind::PolicyName, default: "" },
];

/// Whether going from `old` to `new`, or else to the default, could remove records that are kept now.
pub(crate) fn keeps_less(name: &str, old: &str, new: Option<&String>) -> bool {
    let Some(setting) = SETTINGS.iter().find(|setting| setting.name == name) else { return false };
    let new = new.map_or(setting.default, String::as_str);
    let limit = |text: &str| setting.kind.parse(name, text).map(|value| value.number()).ok();
    match name {
        "cleanup.policy" => new.split(',').any(|policy| !old.contains(policy)),
        "retention.ms" | "retention.bytes" | "delete.retention.ms" => limit(new) < limit(old),
        _ => false,
    }
}

/// Some of a topic's settings, each checked by itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicConfig(pub(super) BTreeMap<&'static str, Value>);

impl TopicConfig {
    /// Reads settings that are given as text.
    pub fn from_text(settings: &BTreeMap<String, String>) -> Result<Self, String> {
        let mut config = Self::default();
        settings.iter().try_for_each(|(name, text)| config.set(name, Some(text)))?;
        Ok(config)
    }

    /// Sets `name`, or resets it.
    pub fn set(&mut self, name: &str, text: Option<&str>) -> Result<(), String> {
        let Some(setting) = SETTINGS.iter().find(|setting| setting.name == name) else {
            return Err(match SETTINGS.iter().find(|setting| setting.broker_name == Some(name)) {
                Some(setting) => format!("{name} is the broker's setting; a topic's is {}", setting.name),
                None if ["retention.hours", "retention.minutes"].contains(&name) => {
                    format!("a topic has no {name}; set retention.ms, which takes units such as \"12h\"")
                }
                None => name::unknown("topic setting", name, SETTINGS.iter().map(|setting| setting.name)),
            });
        };
        match text {
            Some(text) => self.0.insert(setting.name, setting.kind.parse(name, text)?),
            None => self.0.remove(name),
        };
        Ok(())
    }

    /// The settings as text.
    pub fn to_text(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
    }

    /// The policy that it names.
    pub fn policy(&self) -> Option<String> {
        self.0.get("weir.policy").map(Value::to_string).filter(|name| !name.is_empty())
    }
}

/// When a new, changed or removed policy takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CleanerMode {
    /// Once `weir clean` has approved it.
    Approve,
    /// At once.
    Auto,
    /// The background cleaner leaves the topic alone.
    Paused,
}

/// Where a setting's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The topic sets it.
    Topic,
    /// The configuration file sets it for the whole broker.
    Broker,
    /// Nothing sets it.
    Default,
}

/// A setting as it stands.
#[derive(Clone, Debug)]
pub struct Described {
    /// Its name.
    pub name: &'static str,
    /// The value that is in effect.
    pub value: Value,
    /// Where that comes from.
    pub source: Source,
}

/// All of a topic's settings, checked together and ready for use.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    /// What the topic itself sets.
    pub own: TopicConfig,
    /// Every setting, with the value that is in effect.
    pub effective: TopicConfig,
    pub(crate) log: LogConfig,
    pub(crate) cleaner: CleanerConfig,
    pub(crate) mode: CleanerMode,
    pub(crate) codec: Codec,
    /// `min.insync.replicas`
    pub(crate) min_in_sync: usize,
    /// `max.compaction.lag.ms`, if it applies to the topic.
    pub(crate) max_lag: Option<Duration>,
    /// The broker's `message.max.decompressed.bytes`
    pub(crate) max_decompressed: Size,
    /// How far before and after the broker's time a record may be stamped.
    pub(crate) timestamp_window: (Option<Duration>, Option<Duration>),
}

impl TopicSettings {
    /// Fills in what `own` leaves out, and refuses combinations that are traps.
    pub fn resolve(own: TopicConfig, broker: &BrokerSettings) -> Result<Self, String> {
        let has_policy = own.policy().is_some();
        let mut all = broker.topic_defaults.0.clone();
        all.extend(own.0.clone());
        if has_policy && !all.contains_key(MAX_LAG) {
            let lag = all.get(MIN_LAG).map_or(Duration::ZERO, Value::time) + Duration::from_hours(24);
            all.insert(MAX_LAG, Value::Number(lag.as_millis().try_into().unwrap_or(i64::MAX)));
        }
        if broker.cluster.is_some() {
            all.entry(MIN_IN_SYNC).or_insert(Value::Number(2));
            // A replica that could lose what it has acknowledged would not be fit to lead.
            all.insert("flush.messages", Value::Number(1));
        }
        for setting in &SETTINGS {
            all.entry(setting.name).or_insert(setting.kind.parse(setting.name, setting.default)?);
        }

        let text = |name: &str| all[name].to_string();
        let cleaner = cleaner_config(&all, broker);
        if has_policy && !own.0.contains_key("cleanup.policy") {
            return Err(
                "a topic with weir.policy must itself set cleanup.policy, to \"compact\", \"delete\" or both".into()
            );
        }
        if has_policy && cleaner.retention.is_some() && !own.0.contains_key("retention.ms") {
            return Err(
                "a topic with weir.policy and cleanup.policy \"delete\" must itself set retention.ms; -1 is no limit"
                    .into(),
            );
        }
        if all[MAX_LAG].time() < cleaner.min_lag {
            return Err(format!("{MAX_LAG} ({}) is less than {MIN_LAG} ({}); raise it", all[MAX_LAG], all[MIN_LAG]));
        }

        // A segment is cleaned once its newest record is old enough, so it has to close that much sooner.
        let deadline = cleaner.max_lag.map(|lag| lag.saturating_sub(cleaner.min_lag).max(lag / 10));
        Ok(Self {
            log: log_config(&all, broker, deadline.filter(|_| cleaner.compact || has_policy)),
            cleaner,
            min_in_sync: all[MIN_IN_SYNC].number() as usize,
            max_lag: all[MAX_LAG].time_limit().filter(|_| cleaner.compact || has_policy),
            max_decompressed: broker.limits.decompressed,
            mode: match text("weir.cleaner.mode").as_str() {
                "auto" => CleanerMode::Auto,
                "paused" => CleanerMode::Paused,
                _ => CleanerMode::Approve,
            },
            codec: Codec::ALL
                .into_iter()
                .find(|codec| codec.to_string() == text("compression.type"))
                .unwrap_or_default(),
            timestamp_window: (
                all["message.timestamp.before.max.ms"].time_limit(),
                all["message.timestamp.after.max.ms"].time_limit(),
            ),
            effective: TopicConfig(all),
            own,
        })
    }

    /// Every setting.
    pub fn describe(&self, broker: &BrokerSettings) -> Vec<Described> {
        let source = |name: &str| match (self.own.0.contains_key(name), broker.topic_defaults.0.contains_key(name)) {
            (true, _) => Source::Topic,
            (false, true) => Source::Broker,
            (false, false) => Source::Default,
        };
        self.effective
            .0
            .iter()
            .map(|(&name, value)| Described { name, value: value.clone(), source: source(name) })
            .collect()
    }
}

fn log_config(all: &BTreeMap<&str, Value>, broker: &BrokerSettings, cleaning_deadline: Option<Duration>) -> LogConfig {
    let by_broker = all["message.timestamp.type"].to_string() == "LogAppendTime";
    LogConfig {
        segment_size: all["segment.bytes"].size(),
        segment_age: all["segment.ms"].time(),
        cleaning_deadline,
        index_size: all["segment.index.bytes"].size(),
        index_interval: all["index.interval.bytes"].size(),
        max_batch_size: all["max.message.bytes"].size(),
        timestamp_type: if by_broker { TimestampType::LogAppendTime } else { TimestampType::CreateTime },
        flush_records: all["flush.messages"].limit(),
        flush_interval: all["flush.ms"].time_limit(),
        file_delete_delay: all["file.delete.delay.ms"].time(),
        producer_expiry: broker.producer_expiry,
        min_free: broker.limits.min_free,
        keeps_torn_batch: false,
        is_replica: broker.cluster.is_some(),
    }
}

fn cleaner_config(all: &BTreeMap<&str, Value>, broker: &BrokerSettings) -> CleanerConfig {
    let cleanup = all["cleanup.policy"].to_string();
    let limits = Retention { age: all["retention.ms"].time_limit(), size: all["retention.bytes"].limit().map(Size) };
    // The lag is a promise, so aim early: by one wait of the scheduler, and a tenth for the pass.
    let aim = |lag: Duration| lag - (broker.cleaner_interval + lag / 10).min(lag / 2);
    CleanerConfig {
        compact: cleanup.contains("compact"),
        retention: cleanup.contains("delete").then_some(limits),
        tombstone_retention: all["delete.retention.ms"].time(),
        min_lag: all[MIN_LAG].time(),
        max_lag: all[MAX_LAG].time_limit().map(aim),
        min_dirty_ratio: if let Value::Ratio(ratio) = all["min.cleanable.dirty.ratio"] { ratio } else { 0.0 },
        memory: Size(broker.cleaner_memory.0 / broker.cleaner_threads as u64),
    }
}
