//! The plugins that come with weir. `plugins/build` makes these files.

/// Each stock plugin's name and module.
pub const ALL: [(&str, &[u8]); 3] = [
    ("consumed", include_bytes!("../../../plugins/consumed/consumed.wasm")),
    ("debezium", include_bytes!("../../../plugins/debezium/debezium.wasm")),
    ("json-fields", include_bytes!("../../../plugins/json-fields/json-fields.wasm")),
];

/// The stock plugin called `name`.
pub fn find(name: &str) -> Option<crate::Code<'static>> {
    ALL.into_iter().find(|&(stock, _)| stock == name).map(|(name, wasm)| crate::Code::Stock { name, wasm })
}
