//! The store of a cluster: the catalog's entries as keys in etcd, and plugins in pieces beside them.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use weir_base::{Result, Revision, sha256};
use weir_catalog::{Catalog, CatalogStore, Change, FORMAT};
use weir_log::Size;

use super::keys::{ADOPTING, BLOBS, CATALOG, CATALOG_COMMIT, put};
use super::metadata::Metadata;
use crate::{ClusterError, Step};

/// A third of the largest request that etcd takes by default.
const PIECE: Size = Size::kib(512);

pub struct EtcdStore(pub Arc<Metadata>);

/// The steps that make a transaction count as a commit to the catalog.
pub fn catalog_commit() -> [Step; 2] {
    [CATALOG, CATALOG_COMMIT].map(|key| put(key, &FORMAT, None))
}

pub fn catalog_step(change: Change) -> Step {
    match change {
        Change::Put(entry, value) => put(format!("{CATALOG}{entry}"), &value, None),
        Change::Delete(entry) => Step::Delete(format!("{CATALOG}{entry}")),
        Change::DeleteAll(prefix) => Step::DeleteAll(format!("{CATALOG}{prefix}")),
    }
}

impl EtcdStore {
    async fn commit_steps(&self, last_commit: Revision, mut steps: Vec<Step>) -> Result<Option<Revision>> {
        steps.extend(catalog_commit());
        self.0.transact(vec![(CATALOG.into(), last_commit), (ADOPTING.into(), Revision(0))], steps).await
    }
}

#[async_trait]
impl CatalogStore for EtcdStore {
    async fn latest(&self) -> Result<Catalog> {
        let catalog = &self.0.refresh().await?.catalog;
        // Before the first commit, any entries are from an adoption that is not finished.
        Ok(if catalog.revision == Revision(0) { Catalog::default() } else { catalog.clone() })
    }

    async fn commit(&self, old: &Catalog, new: &Catalog) -> Result<Option<Revision>> {
        let steps = Vec::from_iter(new.changes_since(old).into_iter().map(catalog_step));
        if steps.is_empty() {
            return Ok(Some(old.revision));
        }
        self.commit_steps(old.revision, steps).await
    }

    async fn put_blob(&self, hash: &str, bytes: Arc<[u8]>) -> Result<()> {
        for (number, piece) in bytes.chunks(PIECE.as_usize()).enumerate() {
            let step = Step::Put(format!("{BLOBS}{hash}/{number:06}"), piece.to_vec(), None);
            self.0.etcd.transact(Vec::new(), vec![step]).await?;
        }
        Ok(())
    }

    async fn blob(&self, hash: &str) -> Result<Arc<[u8]>> {
        let mut bytes = Vec::new();
        for key in self.0.etcd.list(&format!("{BLOBS}{hash}/")).await? {
            let (_, piece) = self.0.etcd.get(&key).await?;
            bytes.extend(piece.map(|piece| piece.value).unwrap_or_default());
        }
        if sha256(&bytes) != hash {
            return Err(ClusterError::IncompletePlugin { hash: hash.into() }.into());
        }
        Ok(bytes.into())
    }

    /// This counts as a commit, so that whoever has just stored a blob looks again before naming it.
    async fn retain_blobs(&self, as_of: Revision, hashes: BTreeSet<String>) -> Result<()> {
        let keys = self.0.etcd.list(BLOBS).await?;
        let stored: BTreeSet<&str> = keys.iter().filter_map(|key| key[BLOBS.len()..].split('/').next()).collect();
        let stale = stored.into_iter().filter(|hash| !hashes.contains(*hash));
        let steps = Vec::from_iter(stale.map(|hash| Step::DeleteAll(format!("{BLOBS}{hash}/"))));
        if !steps.is_empty() {
            self.commit_steps(as_of, steps).await?;
        }
        Ok(())
    }
}
