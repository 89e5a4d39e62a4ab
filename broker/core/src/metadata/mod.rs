//! Where topics, their settings and policies are kept: a small store with compare-and-swap.

mod catalog;
mod id;
mod local;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::watch;

pub(crate) use catalog::{Catalog, PluginRecord, PolicyRecord, TopicRecord};
pub use id::TopicId;
pub(crate) use id::{random, unique_name};
pub use local::LocalStore;

use crate::Result;

/// Counts the store's commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision(pub u64);

/// A stored value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The commit that last changed it.
    pub revision: Revision,
    /// The value.
    pub value: serde_json::Value,
}

/// A change to one key, on a condition.
#[derive(Clone, Debug)]
pub struct Change {
    /// The key.
    pub key: String,
    /// The revision that the key must have; `None` if it must be absent.
    pub expected: Option<Revision>,
    /// The new value; `None` removes the key.
    pub value: Option<serde_json::Value>,
}

/// What a blob is stored under.
pub fn blob_hash(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A durable map of keys to JSON.
#[async_trait]
pub trait MetadataStore: Send + Sync {
    /// Every entry, as of one commit.
    async fn read(&self) -> Result<BTreeMap<String, Entry>>;

    /// Makes all of `changes` durably, or none. Returns false if an expectation is not met.
    async fn commit(&self, changes: Vec<Change>) -> Result<bool>;

    /// Changes with each commit, whoever made it.
    fn watch(&self) -> watch::Receiver<Revision>;

    /// Durably stores bytes that are too many for an entry, under their hash in hex.
    async fn put_blob(&self, hash: &str, bytes: Arc<[u8]>) -> Result<()>;

    /// The bytes that are stored under `hash`.
    async fn blob(&self, hash: &str) -> Result<Arc<[u8]>>;

    /// Drops every blob but these.
    async fn retain_blobs(&self, hashes: BTreeSet<String>) -> Result<()>;
}
