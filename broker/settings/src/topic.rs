//! A topic's settings: its own, over those of patterns, over the broker's, over the defaults.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use weir_cleaner::{CleanerConfig, MarkedReasons, Retention};
use weir_log::{Codec, Compression, LogConfig, Size, TimestampType};

use crate::broker::BrokerSettings;
use crate::describe::{Described, Source, Synonym};
use crate::durability::Durability;
use crate::topic_config::TopicConfig;
use crate::topic_config::table::{
    CLEANUP_POLICY, FLUSH_MESSAGES, MARKERS, MAX_LAG, MIN_IN_SYNC, MIN_LAG, SETTINGS, Setting, TEST_SEGMENT_BYTES, UNDO,
};
use crate::value::Value;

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

/// Which records a fetch serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum View {
    /// Not those that the policy has expired or erased, or that an earlier record outranks.
    Current,
    /// All that are in the log.
    Stored,
}

/// All of a topic's settings, checked together and ready for use.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    /// What the topic itself sets.
    pub own: TopicConfig,
    /// The pattern that gives each setting which comes from one.
    pub patterns: BTreeMap<String, String>,
    /// Every setting, with the value that is in effect.
    pub effective: TopicConfig,
    /// What the log goes by: `segment.*`, `flush.*`, `max.message.bytes` and the like.
    pub log: LogConfig,
    /// What the cleaner goes by: `cleanup.policy`, `retention.*`, the compaction lags and the like.
    pub cleaner: CleanerConfig,
    /// `weir.cleaner.mode`
    pub mode: CleanerMode,
    /// `weir.undo.ms`
    pub undo_window: Duration,
    /// `weir.read.view`
    pub view: View,
    /// What `compression.type` and its level have the broker compress with.
    pub codec: Compression,
    /// `compression.type` is `producer`.
    pub keeps_producers_codec: bool,
    /// `min.insync.replicas`
    pub min_in_sync: usize,
    /// `max.compaction.lag.ms`, if it applies to the topic.
    pub max_lag: Option<Duration>,
    /// The broker's `message.max.decompressed.bytes`
    pub max_decompressed: Size,
    /// `max.decompressed.message.bytes`
    pub max_decompressed_record: Size,
    /// `message.timestamp.before.max.ms` and `message.timestamp.after.max.ms`, where they set a limit.
    pub timestamp_window: (Option<Duration>, Option<Duration>),
    durability: Durability,
}

impl TopicSettings {
    /// Fills in what a topic's `own` settings leave out, and refuses combinations that are traps.
    pub fn of(topic: &str, own: TopicConfig, broker: &BrokerSettings) -> Result<Self, String> {
        let inherited = broker.patterns.settings_for(topic).into_iter().filter(|(name, _)| !own.0.contains_key(name));
        let patterns: BTreeMap<String, String> = inherited.map(|(name, it)| (name.into(), it.pattern.into())).collect();
        let explain = |cause: String| match patterns.get("weir.policy") {
            Some(pattern) => format!("{cause} (its policy comes from [topics.\"{pattern}\"])"),
            None => cause,
        };
        let settings = Self::resolve(broker.with_patterns(topic, &own)?, broker).map_err(explain)?;
        Ok(Self { own, patterns, ..settings })
    }

    /// The same, without patterns.
    pub(crate) fn resolve(own: TopicConfig, broker: &BrokerSettings) -> Result<Self, String> {
        let has_policy = own.policy().is_some();
        let mut all = broker.topic_defaults.0.clone();
        all.extend(own.0.clone());
        if has_policy && !all.contains_key(MAX_LAG) {
            let lag = all.get(MIN_LAG).map_or(Duration::ZERO, Value::time) + Duration::from_hours(24);
            all.insert(MAX_LAG, Value::Number(lag.as_millis().try_into().unwrap_or(i64::MAX)));
        }
        for setting in &SETTINGS {
            if let Some(forced) = broker.durability.forced_value(setting) {
                all.insert(setting.name, forced);
            } else if let Some(default) = broker.durability.built_in_default(setting) {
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
        if cleaner.markers.any() && !cleaner.compact {
            return Err(format!("{MARKERS} writes tombstones, which needs cleanup.policy to have \"compact\""));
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
            view: if text("weir.read.view") == "stored" { View::Stored } else { View::Current },
            codec: compression(&all),
            keeps_producers_codec: text("compression.type") == "producer",
            timestamp_window: (
                all["message.timestamp.before.max.ms"].time_limit(),
                all["message.timestamp.after.max.ms"].time_limit(),
            ),
            undo_window: all[UNDO].time(),
            patterns: BTreeMap::new(),
            effective: TopicConfig(all),
            own,
            durability: broker.durability,
        })
    }

    /// Whether it has a `weir.policy`.
    pub fn has_policy(&self) -> bool {
        self.effective.policy().is_some()
    }

    /// Names each setting of the topic's own that asks for something that does not happen.
    pub fn warnings(&self, topic: &str) -> Vec<String> {
        let warning = |(&name, value): (&&str, &Value)| self.durability.warning(Setting::named(name)?, value);
        self.own.0.iter().filter_map(warning).map(|text| format!("topic {topic}: {text}")).collect()
    }

    /// Every setting of the topic.
    pub fn describe(&self, broker: &BrokerSettings) -> Vec<Described> {
        SETTINGS.iter().filter_map(|setting| self.describe_one(setting, broker)).collect()
    }

    fn describe_one(&self, setting: &Setting, broker: &BrokerSettings) -> Option<Described> {
        let name = setting.name;
        let own = self.own.0.get(name);
        let by_pattern = self.effective.0.get(name).filter(|_| self.patterns.contains_key(name));
        let inherited = by_pattern.or(broker.topic_defaults.0.get(name));
        let source = match (own, inherited) {
            (Some(_), _) => Source::Topic,
            (None, Some(_)) => Source::Broker,
            (None, None) => Source::Default,
        };
        let mut synonyms = Vec::from_iter(own.map(|value| Synonym { name, value: value.to_string(), source }));
        synonyms.extend(by_pattern.map(|value| Synonym { name, value: value.to_string(), source: Source::Broker }));
        synonyms.extend(broker.describe_topic_default(setting).into_iter().flat_map(|default| default.synonyms));
        Some(Described {
            name,
            value: Some(own.or(inherited).or(self.effective.0.get(name))?.to_string()),
            source,
            config_type: setting.kind.config_type(),
            synonyms,
            no_effect: broker.durability.no_effect(setting),
        })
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
        is_committed_by_caller: true,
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
    let markers = all[MARKERS].to_string();
    let index_memory = broker.cleaner_memory.0 / 4;
    CleanerConfig {
        compact: cleanup.contains("compact"),
        retention,
        tombstone_retention: all["delete.retention.ms"].time(),
        min_lag: all[MIN_LAG].time(),
        max_lag: all[MAX_LAG].time_limit().map(aim),
        min_dirty_ratio: if let Value::Ratio(ratio, _) = all["min.cleanable.dirty.ratio"] { ratio } else { 0.0 },
        markers: MarkedReasons { expired: markers.contains("expired"), erased: markers.contains("erased") },
        memory: Size((broker.cleaner_memory.0 - index_memory) / broker.cleaner_threads as u64),
        index_memory: Size(index_memory),
    }
}
