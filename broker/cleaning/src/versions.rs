//! Every stored record of one key, dead or alive, with its fate.

use std::cmp::Reverse;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_base::Result;
use weir_cleaner::{Cleaner, Job};
use weir_partition::Partition;
use weir_topics::{LeaderHandler, LeaderRequest, Leaders, Pace, Topic, check_is_compacted, respelt_key};

use crate::Explanation;
use crate::explain::note_obstacle;
use crate::explanation::explanation;
use crate::passes::Passes;

/// The most that are listed of one partition.
const MOST_VERSIONS: usize = 100;

/// What a topic stores of one key.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct KeyVersions {
    /// How many records.
    pub total: u64,
    /// The last 100 of each partition, by partition and then newest first.
    pub versions: Vec<KeyVersion>,
}

/// One record of a key.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct KeyVersion {
    /// Where it is.
    pub partition: u32,
    /// What becomes of it.
    #[serde(flatten)]
    pub explanation: Explanation,
}

/// Finds a key's records by their cached facts.
pub struct KeyHistory {
    pub(crate) leaders: Arc<Leaders>,
    pub(crate) passes: Arc<Passes>,
}

impl KeyHistory {
    /// The records that the topic's policy gives this `key`. It takes about as long as a dry run.
    pub async fn versions(self: &Arc<Self>, topic: &Arc<Topic>, key: &[u8]) -> Result<KeyVersions> {
        check_is_compacted(topic)?;
        let found = self.ask_leaders(topic, key.into()).await?;
        match respelt_key(topic, key) {
            Some(key) if found.total == 0 => self.ask_leaders(topic, key).await,
            _ => Ok(found),
        }
    }

    async fn ask_leaders(self: &Arc<Self>, topic: &Arc<Topic>, key: Vec<u8>) -> Result<KeyVersions> {
        let mut all = KeyVersions::default();
        for answer in self.leaders.ask_current(self, topic, FindVersions { key }).await? {
            let KeyVersions { total, versions } = answer?;
            all.total += total;
            all.versions.extend(versions);
        }
        all.versions.sort_by_key(|version| (version.partition, Reverse(version.explanation.offset)));
        Ok(all)
    }
}

/// Which records of this key do you store?
#[derive(Clone, Serialize, Deserialize)]
pub struct FindVersions {
    key: Vec<u8>,
}

impl LeaderRequest for FindVersions {
    const NAME: &'static str = "find_versions";
    const PACE: Pace = Pace::ReadsLog;
    type Response = KeyVersions;
}

impl LeaderHandler<FindVersions> for KeyHistory {
    async fn answer(
        self: Arc<Self>,
        topic: Arc<Topic>,
        partition: Arc<Partition>,
        request: Arc<FindVersions>,
    ) -> Result<KeyVersions> {
        let find = move |cleaner: &mut Cleaner, job: &Job<'_>| {
            let mut versions = Vec::new();
            let total = cleaner.inspect_key(job, &request.key, MOST_VERSIONS, |found| {
                versions.push(KeyVersion { partition: job.partition.index, explanation: explanation(found) });
            })?;
            Ok(KeyVersions { total, versions })
        };
        let mut found = self.passes.inquire(&topic, &partition, topic.rules(), find).await?;
        for version in &mut found.versions {
            note_obstacle(&topic, &mut version.explanation);
        }
        Ok(found)
    }
}
