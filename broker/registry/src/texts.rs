//! Schemas' texts, each under a digest of its normal form and its references.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use weir_base::sha256;
use weir_catalog::{SchemaRecord, Schemas};
use weir_log::Size;
use weir_schema::Schema;

use crate::error::{RegistryError, Result};

/// Of one schema, directly or not.
pub const MAX_REFERENCES: usize = 100;
const MAX_REFERENCED_SIZE: Size = Size::mib(2);

/// Every broker has all the texts in memory, and a cluster has them in etcd.
const MAX_SCHEMAS: usize = 100_000;
const MAX_TOTAL_SIZE: Size = Size::mib(256);

/// Parsed schemas are kept for this much text.
const CACHED_SIZE: Size = Size::mib(16);

/// A schema that has been parsed, and may or may not be stored.
pub struct Candidate {
    pub digest: String,
    pub record: Arc<SchemaRecord>,
    pub schema: Arc<Schema>,
}

impl Candidate {
    /// `schemas` has its references.
    pub fn parse(record: SchemaRecord, schemas: &Schemas) -> Result<Self> {
        let (schema, _) = parse(&record, schemas)?;
        let references = BTreeSet::from_iter(&record.references);
        let digest = sha256(json!([record.schema_type, schema.normal_form(), references]).to_string().as_bytes());
        Ok(Self { digest, record: Arc::new(record), schema: Arc::new(schema) })
    }
}

/// Stores a text, unless it is there.
pub fn keep(schemas: &mut Schemas, digest: &str, record: &Arc<SchemaRecord>) -> Result<()> {
    if schemas.texts.contains_key(digest) {
        return Ok(());
    }
    let size = schemas.registry.size + Size::of(json!(record).to_string().as_bytes());
    if schemas.texts.len() >= MAX_SCHEMAS || size > MAX_TOTAL_SIZE {
        return Err(RegistryError::Full(format!("{MAX_SCHEMAS} schemas, of {MAX_TOTAL_SIZE} bytes in all")));
    }
    Arc::make_mut(&mut schemas.registry).size = size;
    schemas.texts.insert(digest.into(), record.clone());
    Ok(())
}

pub fn too_many_references() -> RegistryError {
    RegistryError::TooManyReferences { most: MAX_REFERENCES, size: MAX_REFERENCED_SIZE }
}

/// The schema, and how much text it came from.
fn parse(record: &SchemaRecord, schemas: &Schemas) -> Result<(Schema, Size)> {
    let mut imports = Imports { schemas, seen: BTreeSet::new(), in_order: Vec::new() };
    imports.add_those_of(record)?;
    let size: Size = imports.in_order.iter().map(|(_, text)| Size::of(text.as_bytes())).sum();
    if size > MAX_REFERENCED_SIZE {
        return Err(too_many_references());
    }
    let schema = Schema::parse(record.schema_type, &record.text, &imports.in_order)?;
    Ok((schema, size + Size::of(record.text.as_bytes())))
}

struct Imports<'a> {
    schemas: &'a Schemas,
    seen: BTreeSet<(&'a str, &'a str)>,
    /// Each one's name and text, after those that it refers to.
    in_order: Vec<(&'a str, &'a str)>,
}

impl<'a> Imports<'a> {
    fn add_those_of(&mut self, record: &'a SchemaRecord) -> Result<()> {
        for (reference, digest) in &record.references {
            if !self.seen.insert((&reference.name, digest)) {
                continue;
            }
            if self.seen.len() > MAX_REFERENCES {
                return Err(too_many_references());
            }
            let import = &self.schemas.texts[digest];
            if import.schema_type != record.schema_type {
                let cause = format!("it is {}, and not {}", import.schema_type, record.schema_type);
                return Err(RegistryError::BadReference { name: reference.name.clone(), cause });
            }
            self.add_those_of(import)?;
            self.in_order.push((&reference.name, &import.text));
        }
        Ok(())
    }
}

/// Stored schemas that have been parsed lately.
#[derive(Default)]
pub struct ParsedCache(Mutex<(HashMap<String, Arc<Schema>>, Size)>);

impl ParsedCache {
    /// `schemas` has the text with this `digest`. This may take a while.
    pub fn get(&self, digest: &str, schemas: &Schemas) -> Result<Arc<Schema>> {
        if let Some(schema) = self.0.lock().0.get(digest) {
            return Ok(schema.clone());
        }
        let (schema, size) = parse(&schemas.texts[digest], schemas)?;
        let (cached, total) = &mut *self.0.lock();
        if *total + size > CACHED_SIZE {
            cached.clear();
            *total = Size(0);
        }
        *total += size;
        Ok(cached.entry(digest.into()).or_insert(Arc::new(schema)).clone())
    }
}
