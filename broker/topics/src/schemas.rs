//! Has records judged again when a schema turns up that they were left unjudged for.

use std::sync::Arc;
use std::time::Duration;

use weir_base::{Result, every};
use weir_catalog::Catalog;

use crate::Topics;

/// How often another registry is asked for the schemas that it lacked, and for how many of them.
const INTERVAL: Duration = Duration::from_secs(5);
const IDS_PER_TURN: usize = 10;

/// Reloads the policies that decode records, if the registry's generation has moved on.
pub async fn follow_schemas(topics: &Arc<Topics>) -> Result<()> {
    if topics.schemas().generation() > topics.loaded().policies.schemas.generation {
        topics.change(|_: &mut Catalog| Ok(())).await?;
    }
    Ok(())
}

/// Asks for up to `most` of the missing schemas now. Those that cannot be had stay missing.
pub async fn seek_missing_schemas(topics: &Arc<Topics>, most: usize) {
    let asked = topics.schemas().writers().ask_again(&topics.catalog(), most).await;
    if let Err(error) = follow_schemas(topics).await.and(asked) {
        tracing::debug!("cannot look for missing schemas: {error}");
    }
}

/// Does that until dropped.
pub async fn keep_seeking_schemas(topics: &Arc<Topics>) -> ! {
    every(INTERVAL, || seek_missing_schemas(topics, IDS_PER_TURN)).await
}
