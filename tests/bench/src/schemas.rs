//! The workload's orders in Avro and in Protobuf, as Confluent's serializers would write them.

use anyhow::Result;
use serde_json::json;
use weir_schema::{Schema, SchemaId, SchemaType};

use crate::brokers::call;

const ID: u32 = 1;

/// A schema that has all of an order's fields.
#[derive(Clone, Copy)]
pub struct OrderSchema(SchemaType, &'static str);

pub const AVRO: OrderSchema = OrderSchema(
    SchemaType::Avro,
    r#"{"type": "record", "name": "Order", "fields": [
        {"name": "id", "type": "string"},
        {"name": "version", "type": "long"},
        {"name": "status", "type": {"type": "enum", "name": "Status", "symbols": ["created", "packed", "shipped", "paid", "deleted"]}},
        {"name": "customer", "type": ["null", "string"]},
        {"name": "region", "type": "string"},
        {"name": "currency", "type": "string"},
        {"name": "total", "type": "long"},
        {"name": "updated_at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "items", "type": {"type": "array", "items": {"type": "record", "name": "Item", "fields": [
            {"name": "sku", "type": "string"}, {"name": "qty", "type": "int"}]}}},
        {"name": "gift", "type": "boolean"}]}"#,
);

pub const PROTOBUF: OrderSchema = OrderSchema(
    SchemaType::Protobuf,
    "syntax = 'proto3';
    message Order { string id = 1; int64 version = 2; Status status = 3; string customer = 4; string region = 5;
        string currency = 6; int64 total = 7; int64 updated_at = 8; repeated Item items = 9; bool gift = 10; }
    message Item { string sku = 1; int32 qty = 2; }
    enum Status { created = 0; packed = 1; shipped = 2; paid = 3; deleted = 4; }",
);

impl OrderSchema {
    /// What turns an order's JSON into its value.
    pub fn encoder(self) -> Result<impl Fn(&str) -> Result<Vec<u8>>> {
        let schema = Schema::parse(self.0, self.1, &[])?;
        Ok(move |json: &str| Ok(schema.encode(SchemaId::Id(ID), None, json)?))
    }

    /// Adds it to the registry of the broker at `url`.
    pub fn register(self, url: &str) -> Result<()> {
        let body = json!({"schemaType": self.0, "schema": self.1, "id": ID}).to_string();
        call(&format!("{url}/registry/subjects/t-value/versions"), Some(&body)).map(drop)
    }
}
