//! The store of a single broker: a file in a data folder, and a file beside it for each blob.

mod file;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Mutex;
use weir_base::{Result, Revision, blocking, sha256};
use weir_log::Folder;

use crate::{Catalog, CatalogStore};
use file::CatalogFile;

const BLOB_PREFIX: &str = "weir-blob-";

/// Keeps the catalog in a data folder.
pub struct LocalStore {
    folder: Folder,
    file: Arc<Mutex<CatalogFile>>,
}

impl LocalStore {
    /// The file's name.
    pub const FILE: &str = file::NAME;

    /// Opens the store in `folder` for a broker that has locked it. It is empty if there is no file yet.
    pub fn open(folder: Folder) -> Result<Self> {
        let file = CatalogFile::read(folder.clone())?;
        file.make_durable()?;
        Ok(Self { folder, file: Arc::new(Mutex::new(file)) })
    }

    /// Reads the catalog in `folder`, and changes nothing.
    pub fn read(folder: &Folder) -> Result<Catalog> {
        Ok(CatalogFile::read(folder.clone())?.catalog)
    }

    /// Reads a blob in `folder`.
    pub fn read_blob(folder: &Folder, hash: &str) -> Result<Arc<[u8]>> {
        let name = format!("{BLOB_PREFIX}{hash}");
        let Some(bytes) = folder.map(&name)?.filter(|bytes| sha256(bytes) == hash) else {
            let cause = "it is missing or altered".into();
            return Err(weir_log::Error::BadFile { path: folder.path().join(name), cause }.into());
        };
        Ok(bytes[..].into())
    }
}

#[async_trait]
impl CatalogStore for LocalStore {
    async fn latest(&self) -> Result<Catalog> {
        let mut file = self.file.clone().lock_owned().await;
        if !file.is_in_doubt {
            return Ok(file.catalog.clone());
        }
        blocking(move || {
            let catalog = file.catalog.clone();
            file.rewrite(catalog.clone())?;
            Ok(catalog)
        })
        .await
    }

    async fn commit(&self, old: &Catalog, new: &Catalog) -> Result<Option<Revision>> {
        let changes = new.changes_since(old);
        if changes.is_empty() {
            return Ok(Some(old.revision));
        }
        let mut file = self.file.clone().lock_owned().await;
        if file.catalog.revision != old.revision {
            return Ok(None);
        }
        let revision = Revision(old.revision.0 + 1);
        let new = Catalog { revision, ..new.clone() };
        blocking(move || file.commit(new, changes)).await?;
        Ok(Some(revision))
    }

    async fn put_blob(&self, hash: &str, bytes: Arc<[u8]>) -> Result<()> {
        let folder = self.folder.clone();
        let name = format!("{BLOB_PREFIX}{hash}");
        Ok(blocking(move || folder.replace(&name, &bytes)).await?)
    }

    async fn blob(&self, hash: &str) -> Result<Arc<[u8]>> {
        let folder = self.folder.clone();
        let hash = hash.to_owned();
        blocking(move || Self::read_blob(&folder, &hash)).await
    }

    async fn retain_blobs(&self, as_of: Revision, hashes: BTreeSet<String>) -> Result<()> {
        let file = self.file.lock().await;
        if file.catalog.revision != as_of {
            return Ok(());
        }
        let folder = self.folder.clone();
        let is_stale = move |name: &String| name.strip_prefix(BLOB_PREFIX).is_some_and(|hash| !hashes.contains(hash));
        let remove = move || folder.list()?.into_iter().filter(is_stale).try_for_each(|name| folder.remove(&name));
        Ok(blocking(remove).await?)
    }
}
