//! What MirrorMaker 2 is told about a topic.
//!
//! It gives the mirror every setting that is not read-only. If Kafka refuses one of them, the mirror
//! gets none, and so Kafka's default of deleting records after seven days.

use weir_broker::settings::{Described, Source};

/// The smallest `segment.bytes` that Kafka takes.
const MIN_SEGMENT_BYTES: i64 = 1 << 20;

/// Kafka has no such setting. Shown as read-only, it is left out by tools that copy settings.
pub fn is_weirs_own(setting: &Described) -> bool {
    setting.name.starts_with("weir.")
}

/// MirrorMaker adds this role to the `client.id` of the client that reads the source's settings.
pub fn is_copying_settings(client_id: &str) -> bool {
    client_id.ends_with("|replication-source-admin")
}

/// Changes a topic's `settings` to ones that Kafka takes, and under which it keeps all that weir keeps.
pub fn adapt(settings: &mut [Described], has_policy: bool) {
    let is_paused = settings.iter().any(|it| it.name == "weir.cleaner.mode" && it.value.as_deref() == Some("paused"));
    for setting in settings {
        if let Some(value) = keeping_everything(setting.name).filter(|_| has_policy || is_paused) {
            setting.value = Some(value.into());
            // MirrorMaker copies only what the topic itself sets.
            setting.source = Source::Topic;
        } else if let Some(value) = in_kafkas_range(setting) {
            setting.value = Some(value);
        }
    }
}

/// The mirror has no policy. Kafka's compaction would refuse records without keys, and could keep an
/// older version and drop the newest. Its retention would delete records that are held.
fn keeping_everything(name: &str) -> Option<&'static str> {
    match name {
        "cleanup.policy" => Some("delete"),
        "retention.ms" | "retention.bytes" => Some("-1"),
        _ => None,
    }
}

/// The nearest value that Kafka takes, for one that only weir does.
fn in_kafkas_range(setting: &Described) -> Option<String> {
    let value = setting.value.as_deref()?;
    match (setting.name, value.parse::<i64>()) {
        ("compression.type", _) if value == "none" => Some("uncompressed".into()),
        ("flush.messages" | "flush.ms", Ok(-1)) => Some(i64::MAX.to_string()),
        ("flush.messages", Ok(0)) => Some("1".into()),
        ("segment.bytes", Ok(..MIN_SEGMENT_BYTES)) => Some(MIN_SEGMENT_BYTES.to_string()),
        _ => None,
    }
}
