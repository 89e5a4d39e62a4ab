//! Settings from environment variables, as in `WEIR_CLUSTER_NODE_ID` for `cluster.node.id`.

use std::collections::BTreeMap;
use std::ffi::OsString;

use crate::topic_config::table::SETTINGS;
use crate::{broker_table, cluster, registry};

const PREFIX: &str = "WEIR_";

/// These are the command line's.
const NOT_SETTINGS: [&str; 2] = ["WEIR_LOG", "WEIR_LOG_FORMAT"];

/// The variables that set something, or look as if they were meant to.
#[derive(Clone, Debug, Default)]
pub struct Environment(BTreeMap<String, OsString>);

/// One of them.
pub(crate) struct Variable<'a> {
    pub name: &'a str,
    pub setting: String,
    /// The parts between its commas, or why it cannot be used.
    pub items: Result<Vec<String>, String>,
}

impl Variable<'_> {
    /// Whether it takes the place of a `setting` of the file. A time overrides that time in any unit.
    pub fn overrides(&self, setting: &str) -> bool {
        without_unit(&self.setting) == without_unit(setting)
    }
}

fn without_unit(setting: &str) -> &str {
    [".ms", ".minutes", ".hours"].into_iter().find_map(|unit| setting.strip_suffix(unit)).unwrap_or(setting)
}

impl Environment {
    /// Picks them out of all of a process's `variables`.
    pub fn of(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let named = variables.into_iter().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        Self(named.filter(|(name, _)| is_meant_as_setting(name)).collect())
    }

    /// Their names.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = Variable<'_>> {
        self.0.iter().map(|(name, value)| {
            let setting = setting_of(name);
            let items = match value.to_str().map(str::trim) {
                None => Err("it is not UTF-8".into()),
                Some("") => Err("it is empty; give it a value, or unset it".into()),
                Some(_) if !known_settings().any(|known| known == setting) => Err(unknown(&setting)),
                Some(text) => Ok(text.split(',').map(|item| item.trim().into()).collect()),
            };
            Variable { name, setting, items }
        })
    }
}

fn known_settings() -> impl Iterator<Item = &'static str> {
    broker_table::names().chain(cluster::names()).chain(registry::names())
}

fn setting_of(variable: &str) -> String {
    let whole = variable.to_ascii_lowercase().replace('_', ".");
    // A setting such as `weir.undo.ms` already starts with the prefix.
    let has_prefix = SETTINGS.iter().any(|topics| topics.name == whole);
    whole.strip_prefix("weir.").filter(|_| !has_prefix).unwrap_or(&whole).into()
}

/// Other programs use the prefix too, so a variable counts only if it resembles a setting.
fn is_meant_as_setting(variable: &str) -> bool {
    // Kubernetes gives each pod such variables for every service, and a service may be called weir-cluster.
    let is_about_service = variable.contains("_SERVICE_") || variable.split('_').any(|word| word == "PORT");
    if !variable.starts_with(PREFIX) || is_about_service || NOT_SETTINGS.contains(&variable) {
        return false;
    }
    let setting = setting_of(variable);
    let has_same_start = |known: &str| known.split('.').next() == setting.split('.').next();
    // Two edits turn a short name into another word, as `markers` into `workers`.
    let most_edits = if setting.len() < 10 { 1 } else { 2 };
    let mut all = known_settings().chain(SETTINGS.iter().map(|topics| topics.name));
    is_of_section(&setting) || all.any(|known| has_same_start(known) || distance(known, &setting) <= most_edits)
}

fn is_of_section(setting: &str) -> bool {
    ["topics.", "policies.", "users."].iter().any(|section| setting.starts_with(section))
}

fn distance(known: &str, setting: &str) -> usize {
    strsim::damerau_levenshtein(known.trim_start_matches("weir."), setting)
}

fn unknown(setting: &str) -> String {
    if is_of_section(setting) {
        return "topics, policies and users are set only in the file".into();
    }
    let for_broker = SETTINGS.iter().find(|topics| topics.name == setting).and_then(|topics| topics.broker_name);
    let nearest = for_broker.or_else(|| known_settings().min_by_key(|known| distance(known, setting)));
    let variable = nearest.unwrap_or_default().trim_start_matches("weir.").to_ascii_uppercase().replace('.', "_");
    format!("there is no such setting; the nearest is {PREFIX}{variable}")
}
