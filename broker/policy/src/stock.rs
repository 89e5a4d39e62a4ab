//! The plugins that come with weir, and what their configs say. `plugins/build` makes these files.

use serde_json::Value;
use weir_schema::Wanted;

use crate::fields::steps_of;
use crate::{Code, Groups, NamedField};

/// Deletes what groups have read.
pub const CONSUMED: &str = "consumed";
/// Compacts change events.
pub const DEBEZIUM: &str = "debezium";
/// Takes facts from JSON pointers.
pub const JSON_FIELDS: &str = "json-fields";

/// Each stock plugin's name and module.
pub const ALL: [(&str, &[u8]); 3] = [
    (CONSUMED, include_bytes!("../../../plugins/consumed/consumed.wasm")),
    (DEBEZIUM, include_bytes!("../../../plugins/debezium/debezium.wasm")),
    (JSON_FIELDS, include_bytes!("../../../plugins/json-fields/json-fields.wasm")),
];

/// Where a row can be in a value of Debezium's: in an envelope or flattened, with or without a schema.
const DEBEZIUM_ROWS: [&str; 6] = ["/after", "/payload/after", "", "/payload", "/before", "/payload/before"];

/// Where `json-fields` finds none of these, a record goes that should stay, or stays that should be erased.
const PROTECTING_FACTS: [&str; 3] = ["subject", "keep_until", "keep_versions"];

/// The stock plugin called `name`.
pub fn find(name: &str) -> Option<Code<'static>> {
    ALL.into_iter().find(|&(stock, _)| stock == name).map(|(name, wasm)| Code::Stock { name, wasm })
}

pub(crate) fn named_fields(plugin: &str, config: &Value) -> Vec<NamedField> {
    let facts = config.as_object().into_iter().flatten();
    match plugin {
        JSON_FIELDS => {
            facts.flat_map(|(fact, it)| sources(it).iter().flat_map(|source| fields_of_source(fact, source))).collect()
        }
        DEBEZIUM => facts.filter_map(|(fact, pointer)| column(fact, pointer.as_str()?)).collect(),
        _ => Vec::new(),
    }
}

/// What `json-fields` can reach of a value under this config.
pub(crate) fn wanted_by_json_fields(config: &Value) -> Wanted {
    let mut wanted = Wanted::default();
    for (fact, setting) in config.as_object().into_iter().flatten() {
        for pointer in sources(setting).iter().filter_map(pointer_of) {
            let path = Vec::from_iter(steps_of(pointer));
            wanted.add(&path, true);
            if fact == "subject" {
                wanted.require_as_subject(path.clone());
            }
            if PROTECTING_FACTS.contains(&fact.as_str()) {
                wanted.require(path);
            }
        }
    }
    wanted
}

/// A key may have several.
fn sources(setting: &Value) -> &[Value] {
    setting.as_array().map_or(std::slice::from_ref(setting), Vec::as_slice)
}

fn pointer_of(source: &Value) -> Option<&str> {
    source.as_str().or(source["field"].as_str()).filter(|pointer| pointer.is_empty() || pointer.starts_with('/'))
}

fn fields_of_source(fact: &str, source: &Value) -> Vec<NamedField> {
    let pointer = pointer_of(source).filter(|pointer| !pointer.is_empty());
    let field = pointer.and_then(|pointer| NamedField::in_value(fact, pointer, &[pointer.into()]));
    let header = source["header"].as_str().map(|name| NamedField::header(fact, name));
    field.into_iter().chain(header).collect()
}

fn column(fact: &str, pointer: &str) -> Option<NamedField> {
    NamedField::in_value(fact, pointer, &DEBEZIUM_ROWS.map(|row| format!("{row}{pointer}")))
}

pub(crate) fn deciding_groups(plugin: &str, config: &Value) -> Groups {
    let groups = config["groups"].as_array().filter(|_| plugin == CONSUMED).into_iter().flatten();
    Groups::Named(groups.filter_map(Value::as_str).map(String::from).collect())
}
