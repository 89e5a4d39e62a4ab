//! How the topic settings that keep writes safe differ between a single broker and a cluster.

use crate::topic_config::table::{FLUSH_MESSAGES, MIN_IN_SYNC, Setting};
use crate::value::Value;

/// Why `flush.messages` has no effect where it is forced.
const ALWAYS_SYNCED: &str = "a cluster syncs every write";

/// What a broker asks of every topic to keep its writes safe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Durability {
    /// `flush.messages` is 1, whatever a topic or the file sets.
    syncs_every_write: bool,
    /// Replaces Kafka's default for `min.insync.replicas`.
    default_min_in_sync: Option<i64>,
}

impl Durability {
    pub const SINGLE_BROKER: Self = Self { syncs_every_write: false, default_min_in_sync: None };

    /// Every write is synced, since a replica that could lose what it has acknowledged would not be fit to lead.
    pub const CLUSTER: Self = Self { syncs_every_write: true, default_min_in_sync: Some(2) };

    /// The value that `setting` has whatever a topic or the file sets, if there is one.
    pub fn forced_value(self, setting: &Setting) -> Option<Value> {
        (self.syncs_every_write && setting.name == FLUSH_MESSAGES).then_some(Value::Number(1))
    }

    /// The value that `setting` has where neither a topic nor the file sets it.
    pub fn built_in_default(self, setting: &Setting) -> Option<Value> {
        match self.default_min_in_sync {
            Some(count) if setting.name == MIN_IN_SYNC => Some(Value::Number(count)),
            _ => setting.default_value(),
        }
    }

    /// Why `setting` has no effect on this broker, if it has none.
    pub fn no_effect(self, setting: &Setting) -> Option<&'static str> {
        if self.forced_value(setting).is_some() { Some(ALWAYS_SYNCED) } else { setting.no_effect() }
    }

    /// A warning, if a topic's `value` for `setting` asks for something that does not happen.
    pub fn warning(self, setting: &Setting, value: &Value) -> Option<String> {
        if self.forced_value(setting).is_some_and(|forced| forced != *value) {
            return Some(format!("{} has no effect, since {ALWAYS_SYNCED}", setting.name));
        }
        setting.warning(setting.name, value)
    }
}
