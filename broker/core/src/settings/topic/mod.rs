//! A topic's settings: its own, over the broker's, over the defaults.

pub(super) mod table;

use std::collections::BTreeMap;
use std::time::Duration;

use weir_cleaner::{CleanerConfig, Retention};
use weir_log::{Codec, Compression, LogConfig, Size, TimestampType};

use super::{BrokerSettings, Value};
use crate::name;
use table::{CLEANUP_POLICY, FLUSH_MESSAGES, MAX_LAG, MIN_IN_SYNC, MIN_LAG, SETTINGS, Setting, TEST_SEGMENT_BYTES};

/// Whether going from `old` to `new`, or else to the default, could remove records that are kept now.
pub(crate) fn keeps_less(name: &str, old: &str, new: Option<&String>) -> bool {
    let Some(setting) = Setting::named(name) else { return false };
    let Some(new) = new.map(String::as_str).or(setting.default) else { return false };
    let limit = |text: &str| setting.kind.parse(name, text).map(|value| value.number()).ok();
    match name {
        CLEANUP_POLICY => new.split(',').any(|policy| !old.contains(policy)),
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
        let Some(setting) = Setting::named(name) else {
            return Err(match Setting::with_broker_name(name) {
                Some(setting) => format!("{name} is the broker's setting; a topic's is {}", setting.name),
                None if ["retention.hours", "retention.minutes"].contains(&name) => {
                    format!("a topic has no {name}; set retention.ms, which takes units such as \"12h\"")
                }
                None => name::unknown("topic setting", name, SETTINGS.iter().map(|setting| setting.name)),
            });
        };
        match text {
            Some(text) => self.0.insert(setting.name, setting.parse(name, text)?),
            None => self.0.remove(name),
        };
        Ok(())
    }

    /// The settings as text.
    pub fn to_text(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
    }

    /// The settings as text that is the same for every way to write them, for comparing.
    pub(crate) fn to_canonical_text(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|(name, value)| (name.to_string(), value.canonical())).collect()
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
    /// What `compression.type` and its level have the broker compress with.
    pub(crate) codec: Compression,
    /// `compression.type` is `producer`.
    pub(crate) keeps_producers_codec: bool,
    /// `min.insync.replicas`
    pub(crate) min_in_sync: usize,
    /// `max.compaction.lag.ms`, if it applies to the topic.
    pub(crate) max_lag: Option<Duration>,
    /// The broker's `message.max.decompressed.bytes`
    pub(crate) max_decompressed: Size,
    /// `max.decompressed.message.bytes`
    pub(crate) max_decompressed_record: Size,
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
            // A replica that could lose what it has acknowledged would not be fit to lead.
            all.insert(FLUSH_MESSAGES, Value::Number(1));
        }
        for setting in &SETTINGS {
            if let Some(default) = broker.built_in_default(setting) {
                all.entry(setting.name).or_insert(default);
            }
        }

        let text = |name: &str| all[name].to_string();
        let cleaner = cleaner_config(&all, broker);
        if has_policy && (!own.0.contains_key(CLEANUP_POLICY) || text(CLEANUP_POLICY).is_empty()) {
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
            max_decompressed_record: all["max.decompressed.message.bytes"].size(),
            mode: match text("weir.cleaner.mode").as_str() {
                "auto" => CleanerMode::Auto,
                "paused" => CleanerMode::Paused,
                _ => CleanerMode::Approve,
            },
            codec: compression(&all),
            keeps_producers_codec: text("compression.type") == "producer",
            timestamp_window: (
                all["message.timestamp.before.max.ms"].time_limit(),
                all["message.timestamp.after.max.ms"].time_limit(),
            ),
            effective: TopicConfig(all),
            own,
        })
    }

    /// Names each setting of the topic's own that asks for something that does not happen.
    pub(crate) fn warnings(&self, topic: &str) -> Vec<String> {
        let warning = |(&name, value): (&&str, &Value)| {
            if name == FLUSH_MESSAGES && self.effective.0.get(name) != Some(value) {
                return Some(format!("{name} has no effect, since a cluster syncs every write"));
            }
            Setting::named(name)?.warning(name, value)
        };
        self.own.0.iter().filter_map(warning).map(|text| format!("topic {topic}: {text}")).collect()
    }
}

fn compression(all: &BTreeMap<&str, Value>) -> Compression {
    let name = all["compression.type"].to_string();
    let codec = Codec::ALL.into_iter().find(|codec| codec.to_string() == name).unwrap_or_default();
    let level = match all.get(format!("compression.{codec}.level").as_str()) {
        Some(&Value::Number(level)) => i32::try_from(level).ok(),
        _ => None,
    };
    Compression { codec, level }
}

fn log_config(all: &BTreeMap<&str, Value>, broker: &BrokerSettings, cleaning_deadline: Option<Duration>) -> LogConfig {
    let by_broker = all["message.timestamp.type"].to_string() == "LogAppendTime";
    LogConfig {
        segment_size: all.get(TEST_SEGMENT_BYTES).unwrap_or(&all["segment.bytes"]).size(),
        segment_age: all["segment.ms"].time(),
        segment_jitter: all["segment.jitter.ms"].time(),
        cleaning_deadline,
        index_size: all["segment.index.bytes"].size(),
        index_interval: all["index.interval.bytes"].size(),
        max_batch_size: all["max.message.bytes"].size(),
        timestamp_type: if by_broker { TimestampType::LogAppendTime } else { TimestampType::CreateTime },
        flush_records: all[FLUSH_MESSAGES].limit(),
        flush_interval: all["flush.ms"].time_limit(),
        file_delete_delay: all["file.delete.delay.ms"].time(),
        producer_expiry: broker.producer_expiry,
        min_free: broker.limits.min_free,
        keeps_torn_batch: false,
        is_replica: broker.cluster.is_some(),
    }
}

fn cleaner_config(all: &BTreeMap<&str, Value>, broker: &BrokerSettings) -> CleanerConfig {
    let cleanup = all[CLEANUP_POLICY].to_string();
    let limits = Retention { age: all["retention.ms"].time_limit(), size: all["retention.bytes"].limit().map(Size) };
    let retention = match cleanup.as_str() {
        // Nothing expires, but as in Kafka, DeleteRecords is served and the segments that it empties go.
        "" => Some(Retention::default()),
        _ => cleanup.contains("delete").then_some(limits),
    };
    // The lag is a promise, so aim early: by one wait of the scheduler, and a tenth for the pass.
    let aim = |lag: Duration| lag - (broker.cleaner_interval + lag / 10).min(lag / 2);
    CleanerConfig {
        compact: cleanup.contains("compact"),
        retention,
        tombstone_retention: all["delete.retention.ms"].time(),
        min_lag: all[MIN_LAG].time(),
        max_lag: all[MAX_LAG].time_limit().map(aim),
        min_dirty_ratio: if let Value::Ratio(ratio, _) = all["min.cleanable.dirty.ratio"] { ratio } else { 0.0 },
        memory: Size(broker.cleaner_memory.0 / broker.cleaner_threads as u64),
    }
}
