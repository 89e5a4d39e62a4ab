//! The store of a cluster: the catalog's entries as keys in etcd, and plugins in pieces beside them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;
use weir_log::Size;

use super::Cluster;
use super::links::{Condition, Step};
use super::view::{self, decode, put};
use crate::metadata::{Changes, Entry, MetadataStore, Revision, blob_hash};
use crate::{Error, Result};

/// Starts each entry's key. By itself it is the key that has the format, and is written with each commit.
pub const ENTRIES: &str = "catalog/";
const BLOBS: &str = "blobs/";
/// There while a single broker's metadata is being copied in, when nobody else may commit.
pub const ADOPTING: &str = "adopting";

/// The format of all that a cluster keeps in etcd.
const FORMAT: u32 = 1;

/// A third of the largest request that etcd takes by default.
const PIECE: Size = Size::kib(512);

pub struct EtcdStore(pub Arc<Cluster>);

/// The steps that make a transaction count as a commit to the catalog.
pub fn new_commit() -> [Step; 2] {
    [ENTRIES, view::CATALOG].map(|key| put(key, &FORMAT, None))
}

fn if_last_commit_is(revision: Revision) -> Vec<Condition> {
    vec![(ENTRIES.into(), revision), (ADOPTING.into(), Revision(0))]
}

#[async_trait]
impl MetadataStore for EtcdStore {
    async fn read(&self) -> Result<(Revision, BTreeMap<String, Entry>)> {
        let mut entries = BTreeMap::new();
        for stored in self.0.links.etcd.read(ENTRIES).await?.1 {
            let entry = Entry { revision: stored.revision, value: decode(&stored)?.value };
            entries.insert(stored.key[ENTRIES.len()..].to_owned(), entry);
        }
        match entries.remove("") {
            None => Ok(Default::default()),
            Some(Entry { revision, value }) if value == FORMAT => Ok((revision, entries)),
            Some(Entry { value, .. }) => Err(Error::Inconsistent(format!(
                "the metadata in etcd has format version {value} and this weir reads up to {FORMAT}; run a newer weir"
            ))),
        }
    }

    async fn commit(&self, as_of: Revision, changes: Changes) -> Result<Option<Revision>> {
        let step = |(name, value): (String, Option<serde_json::Value>)| match value {
            Some(value) => put(format!("{ENTRIES}{name}"), &value, None),
            None => Step::Delete(format!("{ENTRIES}{name}")),
        };
        let steps = changes.into_iter().map(step).chain(new_commit()).collect();
        self.0.links.etcd.transact(if_last_commit_is(as_of), steps).await
    }

    fn watch(&self) -> watch::Receiver<Revision> {
        self.0.catalog.subscribe()
    }

    async fn put_blob(&self, hash: &str, bytes: Arc<[u8]>) -> Result<()> {
        for (number, piece) in bytes.chunks(PIECE.as_usize()).enumerate() {
            let step = Step::Put(format!("{BLOBS}{hash}/{number:06}"), piece.to_vec(), None);
            self.0.links.etcd.transact(Vec::new(), vec![step]).await?;
        }
        Ok(())
    }

    async fn blob(&self, hash: &str) -> Result<Arc<[u8]>> {
        let mut bytes = Vec::new();
        for key in self.0.links.etcd.list(&format!("{BLOBS}{hash}/")).await? {
            self.0.links.etcd.read(&key).await?.1.into_iter().for_each(|piece| bytes.extend(piece.value));
        }
        if blob_hash(&bytes) != hash {
            return Err(Error::Interrupted(format!("etcd has not all of the plugin with the hash {hash}")));
        }
        Ok(bytes.into())
    }

    /// This counts as a commit, so that whoever has just stored a blob looks again before naming it.
    async fn retain_blobs(&self, as_of: Revision, hashes: BTreeSet<String>) -> Result<()> {
        let keys = self.0.links.etcd.list(BLOBS).await?;
        let stored: BTreeSet<&str> = keys.iter().filter_map(|key| key[BLOBS.len()..].split('/').next()).collect();
        let stale = stored.into_iter().filter(|hash| !hashes.contains(*hash));
        let mut steps: Vec<Step> = stale.map(|hash| Step::DeleteAll(format!("{BLOBS}{hash}/"))).collect();
        if !steps.is_empty() {
            steps.extend(new_commit());
            self.0.links.etcd.transact(if_last_commit_is(as_of), steps).await?;
        }
        Ok(())
    }
}
