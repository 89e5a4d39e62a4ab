//! weir's own topics.

/// The compacted topic in which consumer groups are kept.
pub const GROUPS_TOPIC: &str = "__weir_groups";

/// Its settings are spelled out, so that no broker-wide default applies where it would do harm.
pub const GROUPS_CONFIG: [(&str, &str); 7] = [
    ("cleanup.policy", "compact"),
    ("flush.messages", "1"),
    ("max.compaction.lag.ms", "9223372036854775807"),
    ("max.message.bytes", "16777216"),
    ("min.compaction.lag.ms", "0"),
    ("segment.bytes", "16777216"),
    ("weir.cleaner.mode", "auto"),
];
