//! The topic settings that a topic or the file sets, before defaults are filled in.

pub(super) mod table;

use std::collections::BTreeMap;

use weir_base::name;

use crate::value::Value;
use table::{CLEANUP_POLICY, MARKERS, MAX_LAG, MIN_LAG, SETTINGS, Setting};

/// The settings that decide which records go, and that an undo puts back.
pub const CLEANING_SETTINGS: [&str; 8] = [
    CLEANUP_POLICY,
    "delete.retention.ms",
    MAX_LAG,
    MIN_LAG,
    "retention.bytes",
    "retention.ms",
    MARKERS,
    "weir.policy",
];

/// Those of them that `stated` gives another value than their default, each in one spelling.
pub fn cleaning_settings<'a>(stated: impl Fn(&str) -> Option<&'a str>) -> BTreeMap<String, String> {
    let unless_default = |name: &str| {
        let setting = Setting::named(name)?;
        let value = setting.parse(name, stated(name)?).ok()?.canonical();
        (Some(&value) != setting.default_value().map(|default| default.canonical()).as_ref())
            .then(|| (name.into(), value))
    };
    CLEANING_SETTINGS.into_iter().filter_map(unless_default).collect()
}

/// Whether going from `old` to `new`, or else to the default, could remove records that are kept now.
pub fn keeps_less(name: &str, old: &str, new: Option<&str>) -> bool {
    let Some(setting) = Setting::named(name) else { return false };
    let Some(new) = new.or(setting.default) else { return false };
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
    pub fn to_canonical_text(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|(name, value)| (name.to_string(), value.canonical())).collect()
    }

    /// The name in `weir.policy`, unless that is unset or empty.
    pub fn policy(&self) -> Option<String> {
        self.0.get("weir.policy").map(Value::to_string).filter(|name| !name.is_empty())
    }
}
