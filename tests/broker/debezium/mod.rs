//! The `debezium` plugin: once a connector has caught up, a consumer has the database's table, before and after a pass.

mod captured;
mod connect;
mod database;
mod live;

use std::collections::BTreeMap;

use serde_json::Value;

/// Rows by their `id`.
type Table = BTreeMap<i64, Value>;

/// A key or a value as JSON, without its schema.
fn payload(text: &Value) -> Value {
    let json: Value = text.as_str().map_or(Value::Null, |text| serde_json::from_str(text).unwrap());
    if json.get("schema").is_some() { json["payload"].clone() } else { json }
}

fn id_of(record: &Value) -> i64 {
    payload(&record["key"])["id"].as_i64().unwrap()
}

/// What a consumer ends with that applies `records` in order.
fn table_of(records: &[Value]) -> Table {
    let mut table = Table::new();
    for record in records {
        let value = payload(&record["value"]);
        let row = if value.get("op").is_some() { value["after"].clone() } else { value };
        match row {
            Value::Null => table.remove(&id_of(record)),
            row => table.insert(id_of(record), row),
        };
    }
    table
}
