//! The migration from format 1, which kept a topic's holds and erasures inside the topic's own entry.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use weir_base::TopicId;
use weir_log::Timestamp;

use crate::{CatalogError, ErasureRecord, keys};

/// The format that this build writes, and the newest that it reads.
pub const FORMAT: u32 = 2;

#[derive(Deserialize)]
struct OldTopic {
    id: TopicId,
    holds: BTreeMap<String, Timestamp>,
    erasures: Vec<ErasureRecord>,
}

/// Takes the holds and erasures out of a topic's entry, if it has format 1, and returns them as entries of their own.
pub fn split_orders(key: &str, topic: &mut Value) -> Result<Vec<(String, Value)>, CatalogError> {
    if topic.get("holds").is_none() {
        return Ok(Vec::new());
    }
    let old =
        OldTopic::deserialize(&*topic).map_err(|cause| CatalogError::UnreadableEntry { key: key.into(), cause })?;
    if let Some(fields) = topic.as_object_mut() {
        fields.remove("holds");
        fields.remove("erasures");
    }
    let holds = old.holds.iter().map(|(subject, since)| (keys::holds_of(&old.id) + subject, json!(since)));
    let erasures = old.erasures.iter().map(|it| (keys::erasures_of(&old.id) + &it.id.to_string(), json!(it)));
    Ok(holds.chain(erasures).collect())
}
