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
pub(crate) use id::random;
pub use id::{TopicId, unique_name};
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

/// Keys with their new values. `None` removes one.
pub type Changes = Vec<(String, Option<serde_json::Value>)>;

/// What a blob is stored under.
pub fn blob_hash(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A durable map of keys to JSON.
#[async_trait]
pub trait MetadataStore: Send + Sync {
    /// The last commit, and every entry as of then.
    async fn read(&self) -> Result<(Revision, BTreeMap<String, Entry>)>;

    /// Makes all of `changes` durably, unless there has been a commit since `as_of`. Returns this one.
    async fn commit(&self, as_of: Revision, changes: Changes) -> Result<Option<Revision>>;

    /// Changes with each commit, whoever made it.
    fn watch(&self) -> watch::Receiver<Revision>;

    /// Durably stores bytes that are too many for an entry, under their hash in hex.
    async fn put_blob(&self, hash: &str, bytes: Arc<[u8]>) -> Result<()>;

    /// The bytes that are stored under `hash`.
    async fn blob(&self, hash: &str) -> Result<Arc<[u8]>>;

    /// Drops every blob but those that were wanted `as_of` a commit, unless there has been another.
    async fn retain_blobs(&self, as_of: Revision, hashes: BTreeSet<String>) -> Result<()>;
}
