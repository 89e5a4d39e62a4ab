//! Parses an Avro schema and its references into [`AvroSchema`].

use std::collections::{BTreeMap, HashMap};

use apache_avro::schema::{self as parsed, FixedSchema, InnerDecimalSchema, RecordField, Schema, UuidSchema};
use serde_json::{Map, Value, json};

use super::types::{AvroSchema, Binary, Field, Name, Time, Type};
use crate::LONGEST_NAME;
use crate::error::InvalidSchema;
use crate::json::label;

const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];

/// The parser is shown defaults and aliases under these names. It refuses some defaults that Java has let into
/// registries, and it copies a type for each alias.
const HIDDEN_DEFAULT: &str = "weir:default";
const HIDDEN_ALIASES: &str = "weir:aliases";

impl AvroSchema {
    pub fn parse(text: &str, imports: &[(&str, &str)]) -> Result<Self, InvalidSchema> {
        let mut files = Vec::new();
        let mut normal_form = String::new();
        for text in imports.iter().map(|&(_, text)| text).chain([text]) {
            let json =
                serde_json::from_str(text).map_err(|error| InvalidSchema::new(format!("it is not JSON: {error}")))?;
            let mut json = normalized(json, "")?;
            normal_form = json.to_string();
            hide_defaults_and_aliases(&mut json);
            files.push(json!({"name": format!("file{}", files.len()), "type": json}));
        }
        // As the fields of one record, each file sees the names of those before it.
        let all = Schema::parse(json!({"type": "record", "name": "__files", "fields": files}));
        let Schema::Record(all) = all.map_err(InvalidSchema::new)? else { unreachable!("a record parses as one") };
        let mut graph = Graph::default();
        let mut root = 0;
        for file in &all.fields {
            root = graph.add(&file.schema)?;
        }
        Ok(Self { types: graph.types, root, normal_form })
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}

/// The same schema with full names, and without what says nothing. Whatever is malformed is left for the parser.
fn normalized(json: Value, namespace: &str) -> Result<Value, InvalidSchema> {
    Ok(match json {
        Value::String(name) if PRIMITIVES.contains(&name.as_str()) => name.into(),
        Value::String(name) => full_name(&name, namespace).into(),
        Value::Array(branches) => {
            branches.into_iter().map(|branch| normalized(branch, namespace)).collect::<Result<_, _>>()?
        }
        Value::Object(mut object) => {
            match object.get("type").and_then(Value::as_str) {
                Some("record" | "error" | "enum" | "fixed") => normalize_named(&mut object, namespace)?,
                Some("array") => normalize_member(&mut object, "items", namespace)?,
                Some("map") => normalize_member(&mut object, "values", namespace)?,
                _ if object.len() == 1 && object.contains_key("type") => {
                    return normalized(object["type"].take(), namespace);
                }
                _ => normalize_member(&mut object, "type", namespace)?,
            }
            object.into()
        }
        other => other,
    })
}

fn normalize_member(object: &mut Map<String, Value>, member: &str, namespace: &str) -> Result<(), InvalidSchema> {
    if let Some(json) = object.get_mut(member) {
        *json = normalized(json.take(), namespace)?;
    }
    Ok(())
}

fn normalize_named(object: &mut Map<String, Value>, enclosing: &str) -> Result<(), InvalidSchema> {
    let stated = object.remove("namespace");
    let Some(name) = object.get("name").and_then(Value::as_str) else { return Ok(()) };
    let name = full_name(name, stated.as_ref().and_then(Value::as_str).unwrap_or(enclosing));
    if name.len() > LONGEST_NAME {
        return Err(InvalidSchema::long_name());
    }
    let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
    if namespace.is_empty() && !enclosing.is_empty() {
        object.insert("namespace".into(), "".into());
    }
    for alias in object.get_mut("aliases").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Value::String(alias) = alias {
            *alias = full_name(alias, namespace);
        }
    }
    for field in fields_of(object) {
        field.retain(|member, json| member != "order" || json != "ascending");
        normalize_member(field, "type", namespace)?;
    }
    object.insert("name".into(), name.into());
    Ok(())
}

fn fields_of(record: &mut Map<String, Value>) -> impl Iterator<Item = &mut Map<String, Value>> {
    record.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}

fn hide_defaults_and_aliases(json: &mut Value) {
    let rename = |object: &mut Map<String, Value>, from: &str, to: &str| {
        object.remove(to);
        if let Some(json) = object.remove(from) {
            object.insert(to.into(), json);
        }
    };
    match json {
        Value::Array(branches) => branches.iter_mut().for_each(hide_defaults_and_aliases),
        Value::Object(object) => {
            rename(object, "aliases", HIDDEN_ALIASES);
            for field in fields_of(object) {
                rename(field, "default", HIDDEN_DEFAULT);
                field.get_mut("type").into_iter().for_each(hide_defaults_and_aliases);
            }
            for (member, inner) in object {
                match member.as_str() {
                    "type" if inner == "error" => *inner = "record".into(),
                    "type" | "items" | "values" => hide_defaults_and_aliases(inner),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

#[derive(Default)]
struct Graph {
    types: Vec<Type>,
    by_name: HashMap<String, usize>,
}

impl Graph {
    fn add(&mut self, schema: &Schema) -> Result<usize, InvalidSchema> {
        if let Schema::Ref { name } = schema {
            let name = name.fullname(None);
            return self
                .by_name
                .get(&name)
                .copied()
                .ok_or_else(|| InvalidSchema::new(format!("{name} is not defined")));
        }
        // Its place comes first, since a record's fields may refer to it.
        let position = self.types.len();
        self.types.push(Type::Null);
        if let Some(name) = schema.name() {
            self.by_name.insert(name.fullname(None), position);
        }
        self.types[position] = self.convert(schema)?;
        Ok(position)
    }

    fn convert(&mut self, schema: &Schema) -> Result<Type, InvalidSchema> {
        let stamp = |per_second: i64| Type::Long(Some(Time::Stamp { per_second }));
        Ok(match schema {
            Schema::Null => Type::Null,
            Schema::Boolean => Type::Boolean,
            Schema::Int => Type::Int(None),
            Schema::Long => Type::Long(None),
            Schema::Float => Type::Float,
            Schema::Double => Type::Double,
            Schema::Bytes | Schema::Uuid(UuidSchema::Bytes) => Type::Bytes(None),
            Schema::String | Schema::Uuid(UuidSchema::String) => Type::String,
            Schema::Date => Type::Int(Some(Time::Date)),
            Schema::TimeMillis => Type::Int(Some(Time::OfDay { per_second: 1_000 })),
            Schema::TimeMicros => Type::Long(Some(Time::OfDay { per_second: 1_000_000 })),
            Schema::TimestampMillis | Schema::LocalTimestampMillis => stamp(1_000),
            Schema::TimestampMicros | Schema::LocalTimestampMicros => stamp(1_000_000),
            Schema::TimestampNanos | Schema::LocalTimestampNanos => stamp(1_000_000_000),
            Schema::BigDecimal => Type::Bytes(Some(Binary::BigDecimal)),
            Schema::Decimal(decimal) => {
                let logical = Some(Binary::Decimal { precision: decimal.precision.get(), scale: decimal.scale });
                match &decimal.inner {
                    InnerDecimalSchema::Bytes => Type::Bytes(logical),
                    InnerDecimalSchema::Fixed(inner) => fixed(inner, logical),
                }
            }
            Schema::Fixed(inner) => fixed(inner, None),
            Schema::Uuid(UuidSchema::Fixed(inner)) => fixed(inner, Some(Binary::Uuid)),
            Schema::Duration(inner) => fixed(inner, Some(Binary::Duration)),
            Schema::Enum(inner) => Type::Enum {
                name: name_of(&inner.name, &inner.attributes),
                symbols: inner.symbols.clone(),
                has_default: inner.default.is_some(),
            },
            Schema::Array(array) => Type::Array(self.add(&array.items)?),
            Schema::Map(map) => Type::Map(self.add(&map.types)?),
            Schema::Union(union) => {
                Type::Union(union.variants().iter().map(|branch| self.add(branch)).collect::<Result<_, _>>()?)
            }
            Schema::Record(record) => Type::Record {
                name: name_of(&record.name, &record.attributes),
                fields: record.fields.iter().map(|field| self.field(field)).collect::<Result<_, _>>()?,
            },
            Schema::Ref { .. } => unreachable!("a reference is followed before it is converted"),
        })
    }

    fn field(&mut self, field: &RecordField) -> Result<Field, InvalidSchema> {
        Ok(Field {
            name: field.name.clone(),
            label: label(&field.name),
            aliases: field.aliases.clone(),
            default: field.custom_attributes.get(HIDDEN_DEFAULT).cloned(),
            of_type: self.add(&field.schema)?,
        })
    }
}

fn fixed(fixed: &FixedSchema, logical: Option<Binary>) -> Type {
    Type::Fixed { name: name_of(&fixed.name, &fixed.attributes), size: fixed.size, logical }
}

fn name_of(name: &parsed::Name, attributes: &BTreeMap<String, Value>) -> Name {
    let aliases = attributes.get(HIDDEN_ALIASES).and_then(Value::as_array).into_iter().flatten();
    Name { full: name.fullname(None), aliases: aliases.filter_map(Value::as_str).map(String::from).collect() }
}
