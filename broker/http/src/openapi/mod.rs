//! The OpenAPI document, made from the route table and the types in each handler's signature.

mod parts;

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

pub use parts::{Form, Signature};

use crate::error::Failure;
use crate::guard::Rule;

/// Makes schemas, and keeps those that others refer to.
pub type Schemas = SchemaGenerator;

/// What is said of one route.
#[derive(Clone, Copy)]
pub struct Entry {
    /// It is also the operation's id, which generated clients rely on, so it must not change.
    pub summary: &'static str,
    pub describe: fn(&mut Operation<'_>),
}

/// One route's description, as the parts of its handler fill it in.
pub struct Operation<'a> {
    parameters: Vec<Value>,
    fields: Map<String, Value>,
    /// A request may leave out what a reply always has, so the two keep their schemas apart.
    requests: &'a mut Schemas,
    replies: &'a mut Schemas,
}

/// `routes` has each one's method and path, as in `GET /v1/topics/{topic}`.
pub fn document(routes: impl Iterator<Item = (&'static str, Rule, Entry)>) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut requests = settings.clone().for_deserialize().with(|it| it.inline_subschemas = true).into_generator();
    let (mut replies, mut paths) = (settings.for_serialize().into_generator(), json!({}));
    for (name, rule, Entry { summary, describe }) in routes {
        let (method, path) = name.split_once(' ').unwrap_or_default();
        let (parameters, fields) = (path.split('/').filter_map(path_parameter).collect(), Map::new());
        let mut operation = Operation { parameters, fields, requests: &mut requests, replies: &mut replies };
        describe(&mut operation);

        let Operation { parameters, fields, .. } = operation;
        let mut fields = Value::from(fields);
        fields["operationId"] = summary.to_lowercase().replace(' ', "_").into();
        fields["summary"] = summary.into();
        fields["description"] = format!("If the broker has users, this takes {}.", rule.in_words()).into();
        fields["parameters"] = parameters.into();
        fields["responses"]["default"] = json!({"description": "A refusal", "content": Failure::content(&mut replies)});
        if rule == Rule::Open {
            fields["security"] = json!([]);
        }
        paths[path][method.to_lowercase()] = fields;
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "weir", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "security": [{}, {"basic": []}, {"bearer": []}],
        "components": {
            "schemas": replies.take_definitions(true),
            "securitySchemes": {
                "basic": {"type": "http", "scheme": "basic"},
                "bearer": {"type": "http", "scheme": "bearer", "bearerFormat": "NAME:SECRET"},
            },
        },
    })
}

fn path_parameter(segment: &str) -> Option<Value> {
    let name = segment.strip_prefix('{')?.strip_suffix('}')?;
    let kind = if ["partition", "id"].contains(&name) { "integer" } else { "string" };
    Some(json!({"name": name, "in": "path", "required": true, "schema": {"type": kind}}))
}
