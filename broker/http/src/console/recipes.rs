//! The cookbook's recipes, for the policy editor to offer.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use weir_broker::settings::ConfigFile;

macro_rules! recipes {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../../../config/recipes/", $name, ".toml")))),*]
    };
}

/// Each file has a policy and a topic of its own name.
const FILES: &[(&str, &str)] = recipes![
    "broker-clock",
    "debezium",
    "delete-consumed",
    "erasure",
    "first-write-wins",
    "hold",
    "hourly-after-a-week",
    "json-keys",
    "key-from-value",
    "last-n",
    "newest-by-timestamp",
    "newest-by-version",
    "snapshots",
    "soft-deletes",
    "ttl-from-header",
    "week-and-newest"
];

#[derive(Serialize)]
pub struct Recipe {
    name: &'static str,
    /// The comment that its file opens with.
    about: String,
    policy: Value,
    /// The settings of the topic that it is shown with.
    config: BTreeMap<String, String>,
}

pub fn all() -> Vec<Recipe> {
    FILES.iter().map(|&(name, text)| read(name, text)).collect()
}

fn read(name: &'static str, text: &str) -> Recipe {
    let file = ConfigFile::parse(text, name.as_ref()).expect("the recipes are tested");
    let about = Vec::from_iter(text.lines().map_while(|line| line.strip_prefix("# "))).join(" ");
    Recipe { name, about, policy: file.policies[name].spec.to_json(), config: file.topics[name].config.to_text() }
}
