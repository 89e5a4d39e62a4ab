//! A JSON Schema and those that it refers to. A `$ref` leads to one of them, or nowhere.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::error::InvalidSchema;

/// The keywords whose value is a schema or a list of them, and those whose value has one under each name.
#[rustfmt::skip]
const WITH_SCHEMAS: [&str; 15] = [
    "additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "else", "if", "items", "not", "oneOf",
    "prefixItems", "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties",
];
const WITH_NAMED_SCHEMAS: [&str; 4] = ["dependencies", "dependentSchemas", "patternProperties", "properties"];
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

/// The schema's own is the last.
pub struct Documents(Vec<Document>);

struct Document {
    /// Its reference's name.
    name: String,
    json: Value,
    /// From draft 2019-09 on, the keywords beside a `$ref` count too.
    applies_siblings: bool,
    /// The `$id`s within it, each of which changes what the `$ref`s below it mean.
    inner_ids: Vec<String>,
}

/// A schema within a document.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub json: &'a Value,
    document: &'a Document,
    all: &'a Documents,
}

impl Documents {
    pub fn parse(text: &str, imports: &[(&str, &str)]) -> Result<Self, InvalidSchema> {
        let own = [("", text)];
        imports.iter().chain(&own).map(|&(name, text)| Document::parse(name, text)).collect::<Result<_, _>>().map(Self)
    }

    pub fn root(&self) -> Node<'_> {
        let document = self.0.last().expect("there is the schema's own");
        Node { json: &document.json, document, all: self }
    }

    /// The document that `uri` names.
    pub fn find(&self, uri: &str) -> Option<Node<'_>> {
        let is_below = |long: &str, short: &str| {
            long.strip_suffix(short.trim_start_matches("./")).is_some_and(|base| base.ends_with('/'))
        };
        let named = self.0.iter().find(|it| it.name == uri || id_of(&it.json) == Some(uri));
        let mut relatives = self.0.iter().filter(|it| {
            !it.name.is_empty() && is_below(uri, &it.name) || id_of(&it.json).is_some_and(|id| is_below(id, uri))
        });
        let document = named.or_else(|| relatives.next().filter(|_| relatives.next().is_none()))?;
        Some(Node { json: &document.json, document, all: self })
    }

    pub fn check_references(&self) -> Result<(), InvalidSchema> {
        let root = self.root();
        for schema in descendants(root.json) {
            let Some(reference) = schema.get("$ref").and_then(Value::as_str) else { continue };
            let (uri, fragment) = reference.split_once('#').unwrap_or((reference, ""));
            let inner_ids = &root.document.inner_ids;
            if !uri.is_empty() && self.find(uri).is_none() && !inner_ids.iter().any(|id| id.ends_with(uri)) {
                let remedy = "weir fetches nothing, so register that schema, and name it as a reference";
                return Err(InvalidSchema::new(format!("it has a $ref to {uri:?}; {remedy}")));
            }
            if fragment.starts_with('/') && inner_ids.is_empty() && root.at(schema).follow().is_none() {
                return Err(InvalidSchema::new(format!("its $ref to {reference:?} leads nowhere")));
            }
        }
        Ok(())
    }
}

impl Document {
    fn parse(name: &str, text: &str) -> Result<Self, InvalidSchema> {
        let json: Value =
            serde_json::from_str(text).map_err(|error| InvalidSchema::new(format!("it is not JSON: {error}")))?;
        if !json.is_object() && !json.is_boolean() {
            return Err(InvalidSchema::new("a JSON Schema is an object, true or false"));
        }
        let applies_siblings = json["$schema"].as_str().is_some_and(|uri| uri.contains("/draft/20"));
        let inner_ids = descendants(&json).into_iter().skip(1).filter_map(id_of).map(String::from).collect();
        Ok(Self { name: name.into(), json, applies_siblings, inner_ids })
    }
}

impl<'a> Node<'a> {
    /// Another schema of the same document.
    pub fn at(self, json: &'a Value) -> Self {
        Self { json, ..self }
    }

    /// Its keywords that count.
    pub fn keywords(self) -> impl Iterator<Item = &'a str> {
        let all = self.json.as_object().into_iter().flat_map(|object| object.keys().map(String::as_str));
        all.filter(move |keyword| self.get(keyword).is_some())
    }

    pub fn get(self, keyword: &str) -> Option<&'a Value> {
        let is_ignored = keyword != "$ref" && !self.document.applies_siblings && self.json.get("$ref").is_some();
        self.json.get(keyword).filter(|_| !is_ignored)
    }

    /// The schemas that a keyword such as `anyOf` lists.
    pub fn branches(self, keyword: &str) -> Vec<Self> {
        self.get(keyword).and_then(Value::as_array).into_iter().flatten().map(|json| self.at(json)).collect()
    }

    /// The schemas that it applies, apart from that of its `$ref`.
    pub fn children(self) -> impl Iterator<Item = Self> {
        children(self.json, &[]).map(move |json| self.at(json))
    }

    /// Where its `$ref` leads, if that is to a document or a pointer into one.
    pub fn follow(self) -> Option<Self> {
        let reference = self.get("$ref")?.as_str().filter(|_| self.document.inner_ids.is_empty())?;
        let (uri, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let top = if uri.is_empty() { self.at(&self.document.json) } else { self.all.find(uri)? };
        Some(top.at(top.json.pointer(&percent_decode_str(fragment).decode_utf8().ok()?)?))
    }
}

/// An `$id` that is only a fragment is an anchor, and changes no base.
fn id_of(schema: &Value) -> Option<&str> {
    let id = schema.get("$id")?.as_str()?.trim_end_matches('#');
    Some(id).filter(|id| !id.is_empty() && !id.starts_with('#'))
}

fn children<'a>(schema: &'a Value, also_named: &'a [&str]) -> impl Iterator<Item = &'a Value> {
    let direct = WITH_SCHEMAS.iter().filter_map(|keyword| schema.get(keyword));
    let direct = direct.flat_map(|json| json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice));
    let named = WITH_NAMED_SCHEMAS.iter().chain(also_named).filter_map(|keyword| schema.get(keyword)?.as_object());
    direct.chain(named.flat_map(|object| object.values()))
}

/// `schema` and all the schemas within it, parents first.
fn descendants(schema: &Value) -> Vec<&Value> {
    let mut all = vec![schema];
    let mut next = 0;
    while let Some(&parent) = all.get(next) {
        all.extend(children(parent, &DEFINITIONS));
        next += 1;
    }
    all
}
