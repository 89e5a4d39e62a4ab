//! Ids and GUIDs. Each stands for one schema for good.

use std::ops::Range;
use std::sync::Arc;

use uuid::Uuid;
use weir_catalog::{IdRecord, Schemas};
use weir_schema::SchemaId;

use crate::error::{RegistryError, Result};

/// The ids that weir gives out. Other registries count from 1 or from 100,001, and never come near.
const OWN_IDS: Range<u32> = 1_000_000_000..2_000_000_000;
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

/// A free id that follows from the schema's content. If ids were counted, any two clusters would disagree on all of them.
///
/// One that a stored record is waiting for is free too: that record came from a cluster that has this very schema.
pub fn allocate(schemas: &Schemas, digest: &str) -> u32 {
    let hash = u64::from_str_radix(&digest[..16], 16).expect("a digest is in hex");
    let first = OWN_IDS.start + (hash % OWN_IDS.len() as u64) as u32;
    let mut candidates = (first..OWN_IDS.end).chain(OWN_IDS);
    candidates.find(|&id| get(schemas, SchemaId::Id(id)).is_none()).expect("there are more ids than schemas")
}

/// Whether no other registry would give `id` to another schema.
pub fn is_unique(id: SchemaId) -> bool {
    match id {
        SchemaId::Id(number) | SchemaId::Global(number) => OWN_IDS.contains(&number),
        SchemaId::Guid(_) => true,
    }
}

/// The global id that Apicurio's clients are told. An imported id is moved past those that Apicurio itself gives out.
pub fn global_id_of(id: u32) -> u32 {
    if OWN_IDS.contains(&id) { id } else { id.saturating_add(OWN_IDS.end) }
}

/// The id that a global id stands for, if it is one of weir's.
pub fn id_of_global(global_id: u32) -> Option<u32> {
    if OWN_IDS.contains(&global_id) { Some(global_id) } else { global_id.checked_sub(OWN_IDS.end) }
}

/// Has `id` stand for the schema of `record`, unless it does already.
pub fn bind(schemas: &mut Schemas, id: SchemaId, record: &IdRecord) -> Result<()> {
    match get(schemas, id) {
        Some(known) if known.digest == record.digest => {
            // A GUID that was fetched from another registry has no id, and the id decides who may read the schema.
            let known = IdRecord { id: known.id.or(record.id), ..known.clone() };
            schemas.ids.insert(id.to_string(), known);
            return Ok(());
        }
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
