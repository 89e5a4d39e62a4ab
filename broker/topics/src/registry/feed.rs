//! Tells a background task which topics to look at, so that its cost follows the changes.

use std::collections::BTreeSet;

use weir_base::{TopicId, Watched};

/// The topics that were made, changed or deleted since its reader last looked.
#[derive(Default)]
pub struct ChangeFeed(Watched<BTreeSet<TopicId>>);

impl ChangeFeed {
    /// Adds topics.
    pub fn add(&self, topics: impl IntoIterator<Item = TopicId>) {
        self.0.update(|changed| changed.extend(topics));
    }

    /// Waits until there are some.
    pub async fn ready(&self) {
        self.0.wait_until(|changed| !changed.is_empty()).await;
    }

    /// Takes them all.
    pub fn take(&self) -> BTreeSet<TopicId> {
        std::mem::take(&mut self.0.lock())
    }
}
