//! Every topic setting: all of Kafka 4.4's, and weir's own.

use crate::value::{Kind, UNLIMITED, Value};

pub const CLEANUP_POLICY: &str = "cleanup.policy";
pub const FLUSH_MESSAGES: &str = "flush.messages";
pub const MARKERS: &str = "weir.markers";
pub const MAX_LAG: &str = "max.compaction.lag.ms";
pub const MIN_IN_SYNC: &str = "min.insync.replicas";
pub const MIN_LAG: &str = "min.compaction.lag.ms";
pub const TEST_SEGMENT_BYTES: &str = "internal.segment.bytes";
pub const UNDO: &str = "weir.undo.ms";

#[derive(Clone, Copy)]
pub struct Setting {
    pub name: &'static str,
    /// The broker-wide setting that gives its default, if there is one.
    pub broker_name: Option<&'static str>,
    pub kind: Kind,
    /// Without a default, the setting is listed only where a topic sets it.
    pub default: Option<&'static str>,
    support: Support,
}

/// What weir does about a setting.
#[derive(Clone, Copy)]
enum Support {
    Honoured,
    /// It is stored and read back, and changes nothing for this reason.
    NoEffect(&'static str),
    /// `true` is a promise that weir cannot keep, for this reason.
    RefusesTrue(&'static str),
}

impl Setting {
    pub fn named(name: &str) -> Option<&'static Self> {
        SETTINGS.iter().find(|setting| setting.name == name)
    }

    pub fn with_broker_name(name: &str) -> Option<&'static Self> {
        SETTINGS.iter().find(|setting| setting.broker_name == Some(name))
    }

    /// Reads a value that was given under `name`, which is the topic's or the broker's.
    pub fn parse(&self, name: &str, text: &str) -> Result<Value, String> {
        let value = self.kind.parse(name, text)?;
        match self.support {
            Support::RefusesTrue(reason) if value.is_true() => {
                Err(format!("{name} cannot be true, since {reason}; set it to false, or leave it out"))
            }
            _ => Ok(value),
        }
    }

    pub fn default_value(&self) -> Option<Value> {
        self.kind.parse(self.name, self.default?).ok()
    }

    /// Why the setting has no effect in weir, if it has none.
    pub fn no_effect(&self) -> Option<&'static str> {
        match self.support {
            Support::NoEffect(reason) => Some(reason),
            _ => None,
        }
    }

    /// A warning, if `value`, given under `name`, asks for something that does not happen.
    pub fn warning(&self, name: &str, value: &Value) -> Option<String> {
        let reason = self.no_effect().filter(|_| self.default_value().as_ref() != Some(value))?;
        Some(format!("{name} has no effect, since {reason}"))
    }

    const fn without_effect(self, reason: &'static str) -> Self {
        Self { support: Support::NoEffect(reason), ..self }
    }

    const fn refusing_true(self, reason: &'static str) -> Self {
        Self { support: Support::RefusesTrue(reason), ..self }
    }
}

const fn setting(name: &'static str, broker_name: &'static str, kind: Kind, default: &'static str) -> Setting {
    Setting { broker_name: Some(broker_name), ..topic_only(name, kind, default) }
}

const fn topic_only(name: &'static str, kind: Kind, default: &'static str) -> Setting {
    Setting { name, broker_name: None, kind, default: Some(default), support: Support::Honoured }
}

const fn bytes(min: i64) -> Kind {
    Kind::Bytes { min, max: i32::MAX as i64 }
}

const fn many_bytes(min: i64) -> Kind {
    Kind::Bytes { min, max: i64::MAX }
}

const NEVER: &str = "9223372036854775807";
const CODECS: &[&str] = &["producer", "uncompressed", "none", "gzip", "snappy", "lz4", "zstd"];

const NO_TIERS: &str = "weir has no tiered storage";
const NO_THROTTLE: &str = "weir does not throttle replication";

#[rustfmt::skip]
pub static SETTINGS: [Setting; 43] = [
    setting(CLEANUP_POLICY, "log.cleanup.policy", Kind::CleanupPolicy, "delete"),
    setting("compression.gzip.level", "compression.gzip.level", Kind::GzipLevel, "-1"),
    setting("compression.lz4.level", "compression.lz4.level", Kind::Count { min: 1, max: 17 }, "9")
        .without_effect("weir's LZ4 has one level"),
    setting("compression.type", "compression.type", Kind::Choice(CODECS), "producer"),
    setting("compression.zstd.level", "compression.zstd.level", Kind::Count { min: -131_072, max: 22 }, "3"),
    setting("delete.retention.ms", "log.cleaner.delete.retention.ms", Kind::millis(0), "1d"),
    topic_only("errors.deadletterqueue.group.enable", Kind::Switch, "false")
        .without_effect("weir has no share groups"),
    setting("file.delete.delay.ms", "log.segment.delete.delay.ms", Kind::millis(0), "60s"),
    setting(FLUSH_MESSAGES, "log.flush.interval.messages", Kind::Count { min: UNLIMITED, max: i64::MAX }, "1"),
    setting("flush.ms", "log.flush.interval.ms", Kind::millis(UNLIMITED), NEVER),
    topic_only("follower.replication.throttled.replicas", Kind::Replicas, "").without_effect(NO_THROTTLE),
    setting("index.interval.bytes", "log.index.interval.bytes", bytes(0), "4KiB"),
    Setting { default: None, ..topic_only(TEST_SEGMENT_BYTES, bytes(1), "") },
    topic_only("leader.replication.throttled.replicas", Kind::Replicas, "").without_effect(NO_THROTTLE),
    setting("local.retention.bytes", "log.local.retention.bytes", many_bytes(-2), "-2").without_effect(NO_TIERS),
    setting("local.retention.ms", "log.local.retention.ms", Kind::millis(-2), "-2").without_effect(NO_TIERS),
    setting(MAX_LAG, "log.cleaner.max.compaction.lag.ms", Kind::millis(1), NEVER),
    setting("max.decompressed.message.bytes", "max.decompressed.message.bytes", Kind::Bytes { min: 1, max: 2_147_483_639 }, "2147483639"),
    setting("max.message.bytes", "message.max.bytes", bytes(0), "1048588"),
    setting("message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", Kind::millis(0), "1h"),
    setting("message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms", Kind::millis(0), NEVER),
    setting("message.timestamp.type", "log.message.timestamp.type", Kind::Choice(&["CreateTime", "LogAppendTime"]), "CreateTime"),
    setting("min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio", Kind::Ratio, "0.5"),
    setting(MIN_LAG, "log.cleaner.min.compaction.lag.ms", Kind::millis(0), "0"),
    setting(MIN_IN_SYNC, MIN_IN_SYNC, Kind::Count { min: 1, max: i32::MAX as i64 }, "1"),
    setting("preallocate", "log.preallocate", Kind::Switch, "false")
        .without_effect("weir's segments grow as they are written"),
    setting("remote.copy.lag.bytes", "log.remote.copy.lag.bytes", many_bytes(-1), "-1").without_effect(NO_TIERS),
    setting("remote.copy.lag.ms", "log.remote.copy.lag.ms", Kind::millis(-1), "0").without_effect(NO_TIERS),
    topic_only("remote.log.copy.disable", Kind::Switch, "false").without_effect(NO_TIERS),
    topic_only("remote.log.delete.on.disable", Kind::Switch, "false").without_effect(NO_TIERS),
    topic_only("remote.storage.enable", Kind::Switch, "false")
        .refusing_true("weir has no tiered storage and keeps every record on its own disks"),
    // Kafka takes any negative number for no limit.
    setting("retention.bytes", "log.retention.bytes", many_bytes(i64::MIN), "-1"),
    setting("retention.ms", "log.retention.ms", Kind::millis(UNLIMITED), "7d"),
    setting("segment.bytes", "log.segment.bytes", bytes(1024), "1GiB"),
    setting("segment.index.bytes", "log.index.size.max.bytes", bytes(4), "10MiB"),
    setting("segment.jitter.ms", "log.roll.jitter.ms", Kind::millis(0), "0"),
    setting("segment.ms", "log.roll.ms", Kind::millis(1), "7d"),
    setting("unclean.leader.election.enable", "unclean.leader.election.enable", Kind::Switch, "false")
        .refusing_true("weir never elects a replica that lacks acknowledged records"),
    setting("weir.cleaner.mode", "weir.cleaner.mode", Kind::Choice(&["approve", "auto", "paused"]), "approve"),
    topic_only(MARKERS, Kind::Markers, ""),
    topic_only("weir.policy", Kind::PolicyName, ""),
    setting("weir.read.view", "weir.read.view", Kind::Choice(&["current", "stored"]), "current"),
    setting(UNDO, UNDO, Kind::millis(0), "1h"),
];
