//! Ids and GUIDs. Each stands for one schema for good.

use std::sync::Arc;

use uuid::Uuid;
use weir_catalog::{IdRecord, Schemas};
use weir_schema::SchemaId;

use crate::error::{RegistryError, Result};

/// Other registries count from 1 or from 100,001. Their records must not be read with a schema that was registered here.
const FIRST_ID: u32 = 1_000_001;
/// Clients take an id for a signed number.
pub const LAST_ID: u32 = i32::MAX as u32;

/// How many unknown ids are remembered.
const MAX_MISSING: usize = 1000;

/// The GUID that follows from a schema's content, and by which its id is found again.
pub fn guid_of(digest: &str) -> SchemaId {
    SchemaId::Guid(Uuid::try_parse(&digest[..32]).expect("a digest is in hex"))
}

pub fn get(schemas: &Schemas, id: SchemaId) -> Option<&IdRecord> {
    schemas.ids.get(&id.to_string())
}

/// The next id that is free. One that a stored record has is not, even if its schema is unknown.
pub fn allocate(schemas: &mut Schemas) -> Result<u32> {
    let is_free =
        |id: &u32| !schemas.ids.contains_key(&id.to_string()) && !schemas.registry.missing.contains(&id.to_string());
    let first = schemas.registry.last_id.map_or(FIRST_ID, |last| last + 1);
    let id = (first..=LAST_ID).find(is_free).ok_or_else(|| RegistryError::Full(format!("ids up to {LAST_ID}")))?;
    Arc::make_mut(&mut schemas.registry).last_id = Some(id);
    Ok(id)
}

/// Has `id` stand for the schema of `record`, unless it does already.
pub fn bind(schemas: &mut Schemas, id: SchemaId, record: &IdRecord) -> Result<()> {
    match get(schemas, id) {
        Some(known) if known.digest == record.digest => return Ok(()),
        Some(_) => return Err(RegistryError::IdTaken(id)),
        None => schemas.ids.insert(id.to_string(), record.clone()),
    };
    if schemas.registry.has_more_missing || schemas.registry.missing.contains(&id.to_string()) {
        let registry = Arc::make_mut(&mut schemas.registry);
        registry.generation += 1;
        registry.missing.remove(&id.to_string());
        // All records are judged again, so those ids that still matter will be listed again.
        if std::mem::take(&mut registry.has_more_missing) {
            registry.missing.clear();
        }
    }
    Ok(())
}

/// Notes that a record is about to be left unjudged for want of this schema, unless that has just turned up.
pub fn note_if_missing(schemas: &mut Schemas, id: SchemaId) {
    if get(schemas, id).is_some() {
        return;
    }
    let registry = Arc::make_mut(&mut schemas.registry);
    if registry.missing.len() < MAX_MISSING {
        registry.missing.insert(id.to_string());
    } else if !registry.missing.contains(&id.to_string()) {
        registry.has_more_missing = true;
    }
}
