//! Has `jsonschema` check schemas and records. It is given no way to fetch anything.

use std::error::Error;
use std::sync::Arc;

use jsonschema::{Draft, PatternOptions, Retrieve, Uri, Validator};
use serde_json::Value;

use super::documents::{Documents, Node};
use crate::error::{InvalidSchema, Unencodable};

/// With its references written out, a schema that checks records has at most so many parts, nested at most so deeply.
/// Then a check takes no longer than the schema's size times the record's.
const MAX_PARTS: usize = 20_000;
const MAX_DEPTH: usize = 64;

/// A schema that names no draft has the seventh, as in Confluent's registry.
pub fn check_against_its_draft(schema: &Value) -> Result<(), InvalidSchema> {
    let outcome = match schema.get("$schema") {
        Some(_) => jsonschema::meta::options().validate(schema),
        None => jsonschema::draft7::meta::validate(schema),
    };
    outcome.map_err(|error| InvalidSchema::new(format!("at #{}: {error}", error.instance_path())))
}

pub fn validator(documents: &Arc<Documents>) -> Result<Validator, Unencodable> {
    let root = documents.root();
    if !is_bounded(root, 0, &mut { MAX_PARTS }) {
        let remedy = "produce its records with a serializer";
        return Err(Unencodable::new(format!("the schema is recursive, or too intricate for weir to check; {remedy}")));
    }
    let mut options =
        jsonschema::options().with_retriever(Imports(documents.clone())).with_pattern_options(PatternOptions::regex());
    if root.json.get("$schema").is_none() {
        options = options.with_draft(Draft::Draft7);
    }
    options.build(root.json).map_err(|error| Unencodable::new(format!("weir cannot check by the schema: {error}")))
}

fn is_bounded(node: Node<'_>, depth: usize, parts_left: &mut usize) -> bool {
    let is_dynamic = ["$dynamicRef", "$recursiveRef"].iter().any(|keyword| node.json.get(keyword).is_some());
    let target = node.follow();
    if depth > MAX_DEPTH || *parts_left == 0 || is_dynamic || node.get("$ref").is_some() && target.is_none() {
        return false;
    }
    *parts_left -= 1;
    node.children().chain(target).all(|child| is_bounded(child, depth + 1, parts_left))
}

struct Imports(Arc<Documents>);

impl Retrieve for Imports {
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, Box<dyn Error + Send + Sync>> {
        Ok(self.0.find(uri.as_str()).ok_or("it is not among the schema's references")?.json.clone())
    }
}
