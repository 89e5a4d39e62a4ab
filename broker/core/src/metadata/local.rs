//! The store of a single broker: one file, replaced at each commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use weir_log::Folder;
use weir_log::disk::Document;

use super::{Changes, Entry, MetadataStore, Revision, blob_hash};
use crate::{Result, blocking};

const BLOB_PREFIX: &str = "weir-blob-";

#[derive(Clone, Default, Serialize, Deserialize)]
struct Contents {
    revision: Revision,
    entries: BTreeMap<String, Entry>,
    /// A commit failed, and the file may or may not have it.
    #[serde(skip)]
    in_doubt: bool,
}

impl Document for Contents {
    const VERSION: u32 = 1;
}

/// Keeps the metadata in a data folder.
pub struct LocalStore {
    folder: Folder,
    contents: Arc<Mutex<Contents>>,
    revision: watch::Sender<Revision>,
}

impl LocalStore {
    /// The file's name.
    pub const FILE: &str = "weir-metadata";

    /// Opens the store in `folder`, which is empty if there is no file yet.
    pub fn open(folder: Folder) -> Result<Self> {
        let contents = Contents::load(&folder, Self::FILE)?.unwrap_or_default();
        Ok(Self { folder, revision: watch::Sender::new(contents.revision), contents: Arc::new(Mutex::new(contents)) })
    }
}

#[async_trait]
impl MetadataStore for LocalStore {
    async fn read(&self) -> Result<(Revision, BTreeMap<String, Entry>)> {
        let (folder, mut contents) = (self.folder.clone(), self.contents.clone().lock_owned().await);
        blocking(move || {
            if contents.in_doubt {
                contents.store(&folder, Self::FILE)?;
                contents.in_doubt = false;
            }
            Ok((contents.revision, contents.entries.clone()))
        })
        .await
    }

    async fn commit(&self, as_of: Revision, changes: Changes) -> Result<Option<Revision>> {
        let mut contents = self.contents.clone().lock_owned().await;
        if contents.revision != as_of {
            return Ok(None);
        }
        let mut next = Contents {
            revision: Revision(contents.revision.0 + 1),
            entries: contents.entries.clone(),
            in_doubt: false,
        };
        for (key, value) in changes {
            next.entries.remove(&key);
            next.entries.extend(value.map(|value| (key, Entry { revision: next.revision, value })));
        }
        let (folder, revision) = (self.folder.clone(), self.revision.clone());
        blocking(move || {
            next.store(&folder, Self::FILE).inspect_err(|_| contents.in_doubt = true)?;
            revision.send_replace(next.revision);
            *contents = next;
            Ok(Some(contents.revision))
        })
        .await
    }

    fn watch(&self) -> watch::Receiver<Revision> {
        self.revision.subscribe()
    }

    async fn put_blob(&self, hash: &str, bytes: Arc<[u8]>) -> Result<()> {
        let (folder, name) = (self.folder.clone(), format!("{BLOB_PREFIX}{hash}"));
        Ok(blocking(move || folder.replace(&name, &bytes)).await?)
    }

    async fn blob(&self, hash: &str) -> Result<Arc<[u8]>> {
        let (folder, name) = (self.folder.clone(), format!("{BLOB_PREFIX}{hash}"));
        blocking(move || match folder.map(&name)?.filter(|bytes| name.ends_with(&blob_hash(bytes))) {
            Some(bytes) => Ok(bytes[..].into()),
            None => Err(weir_log::Error::BadFile {
                path: folder.path().join(name),
                cause: "it is missing or altered".into(),
            }
            .into()),
        })
        .await
    }

    async fn retain_blobs(&self, as_of: Revision, hashes: BTreeSet<String>) -> Result<()> {
        let contents = self.contents.lock().await;
        if contents.revision != as_of {
            return Ok(());
        }
        let folder = self.folder.clone();
        let is_stale = move |name: &String| name.strip_prefix(BLOB_PREFIX).is_some_and(|hash| !hashes.contains(hash));
        Ok(blocking(move || folder.list()?.into_iter().filter(is_stale).try_for_each(|name| folder.remove(&name)))
            .await?)
    }
}
