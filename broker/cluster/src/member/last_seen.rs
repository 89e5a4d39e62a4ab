//! Keeps in `weir-etcd` how far etcd had come, so that one which is restored while the broker is stopped is noticed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use weir_base::{Result, Revision, blocking};
use weir_log::disk::Document;
use weir_topics::folders::DataFolders;

use crate::ClusterError;
use crate::etcd::{Metadata, View};

const FILE: &str = "weir-etcd";

/// Writes of the file are at least this far apart.
const STORE_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
struct LastSeen {
    revision: Revision,
    /// The earlier one that etcd was then found at. It is kept, since other brokers may take etcd past `revision` again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    went_back_to: Option<Revision>,
}

impl Document for LastSeen {
    const VERSION: u32 = 1;
}

/// Refuses an etcd that lacks changes which this broker went by. Its holds and in-sync sets would be out of date.
pub fn check_etcd_is_no_older(folders: &DataFolders, view: &View) -> Result<()> {
    for root in folders.roots() {
        let Some(LastSeen { revision: seen, went_back_to }) = LastSeen::load_if_intact(root, FILE)? else { continue };
        if let Some(found) = went_back_to.or(Some(view.latest).filter(|&latest| latest < seen)) {
            LastSeen { revision: seen, went_back_to: Some(found) }.store(root, FILE)?;
            return Err(ClusterError::EtcdIsOlder { found, seen, file: root.path().join(FILE) }.into());
        }
    }
    Ok(())
}

/// Stores each change's revision, until dropped.
pub async fn keep_last_seen(folders: &DataFolders, metadata: &Metadata) -> ! {
    let mut revision = Revision(0);
    loop {
        revision = metadata.await_view(|view| view.latest > revision).await.latest;
        let seen = LastSeen { revision, went_back_to: None };
        let root = folders.roots().first().cloned();
        if let Some(Err(error)) = blocking(move || root.map(|root| seen.overwrite(&root, FILE))).await {
            tracing::debug!("a restore of etcd across a restart may go unnoticed: {error}");
        }
        sleep(STORE_INTERVAL).await;
    }
}
