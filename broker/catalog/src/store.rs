//! Where a catalog is kept.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use weir_base::{Result, Revision};

use crate::Catalog;

/// Keeps a catalog durably, and changes it by compare-and-swap.
#[async_trait]
pub trait CatalogStore: Send + Sync {
    /// The catalog, with every commit that was made before now.
    async fn latest(&self) -> Result<Catalog>;

    /// Makes `new` the catalog and returns its revision, unless there has been a commit since `old`.
    async fn commit(&self, old: &Catalog, new: &Catalog) -> Result<Option<Revision>>;

    /// Durably stores bytes that are too many for an entry, under their hash in hex.
    async fn put_blob(&self, hash: &str, bytes: Arc<[u8]>) -> Result<()>;

    /// The bytes that are stored under `hash`.
    async fn blob(&self, hash: &str) -> Result<Arc<[u8]>>;

    /// Drops every blob but those that were wanted `as_of` a commit, unless there has been another.
    async fn retain_blobs(&self, as_of: Revision, hashes: BTreeSet<String>) -> Result<()>;
}
