//! How far each group has read, and whether partitions' leaders know of every rewind. It does no I/O.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_base::TopicId;
use weir_log::{LeaderEpoch, Offset};

use crate::store::OffsetKey;

/// What a consumer commits for one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    /// The next offset that it will read. A negative one says that it has none, and counts as nothing read.
    pub offset: Offset,
    /// The epoch of the last record that it read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leader_epoch: Option<LeaderEpoch>,
    /// Text of its own.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub metadata: String,
}

/// A commit as it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredCommit {
    #[serde(flatten)]
    pub commit: Commit,
    /// The offset, but no further than the log reached at the time. Later records cannot have been read.
    pub read_to: Offset,
}

#[derive(Default)]
pub struct Progress {
    /// Each commit, and the offset of the record that stored it.
    commits: BTreeMap<OffsetKey, (StoredCommit, Offset)>,
    rewinds: BTreeMap<TopicId, Rewinds>,
}

#[derive(Default)]
struct Rewinds {
    /// Goes up before and after each is stored.
    counted: u64,
    /// The count as of the last time that all the topic's leaders were fenced.
    fenced: u64,
}

impl Progress {
    pub fn get(&self, key: &OffsetKey) -> Option<&StoredCommit> {
        self.commits.get(key).map(|(commit, _)| commit)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OffsetKey, &StoredCommit)> {
        self.commits.iter().map(|(key, (commit, _))| (key, commit))
    }

    /// How far each group has read in one partition.
    pub fn of_partition(&self, topic: &TopicId, index: u32) -> BTreeMap<String, Offset> {
        let first = |partition: u32| OffsetKey { topic_id: topic.clone(), partition, group: String::new() };
        let commits = self.commits.range(first(index)..first(index + 1));
        commits.map(|(key, (commit, _))| (key.group.clone(), commit.read_to)).collect()
    }

    /// Sets or removes a commit, which the record `at` an offset has stored.
    pub fn apply(&mut self, key: OffsetKey, commit: Option<StoredCommit>, at: Offset) {
        // Concurrent commits may get here in another order than they reached the log.
        if self.commits.get(&key).is_some_and(|&(_, applied)| applied >= at) {
            return;
        }
        match commit {
            Some(commit) => self.commits.insert(key, (commit, at)),
            None => self.commits.remove(&key),
        };
    }

    /// Whether this change takes a group back. One that is new to a partition counts, for a policy that waits for all.
    pub fn rewinds(&self, key: &OffsetKey, new: Option<&StoredCommit>) -> bool {
        self.get(key).zip(new).is_none_or(|(old, new)| new.read_to < old.read_to)
    }

    /// Whether the topic's leaders are known to have heard of every rewind.
    pub fn is_fenced(&self, topic: &TopicId) -> bool {
        self.rewinds.get(topic).is_some_and(|it| it.fenced == it.counted)
    }

    /// Notes that a rewind is about to be stored, or just has been.
    pub fn count_rewind(&mut self, topic: &TopicId) {
        self.rewinds.entry(topic.clone()).or_default().counted += 1;
    }

    /// What a fence that begins now covers.
    pub fn rewinds_in(&self, topic: &TopicId) -> u64 {
        self.rewinds.get(topic).map_or(0, |rewinds| rewinds.counted)
    }

    /// Notes that the topic's leaders know of the rewinds up to `count`.
    pub fn note_fenced(&mut self, topic: &TopicId, count: u64) {
        let rewinds = self.rewinds.entry(topic.clone()).or_default();
        rewinds.fenced = rewinds.fenced.max(count);
    }

    pub fn retain_rewinds(&mut self, exists: impl Fn(&TopicId) -> bool) {
        self.rewinds.retain(|topic, _| exists(topic));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key() -> OffsetKey {
        OffsetKey { topic_id: TopicId::from_text("t"), partition: 0, group: "g".into() }
    }

    fn read_to(offset: i64) -> StoredCommit {
        StoredCommit { commit: Commit::default(), read_to: Offset(offset) }
    }

    #[test]
    fn the_commit_that_is_later_in_the_log_wins_whichever_is_applied_first() {
        let mut progress = Progress::default();
        progress.apply(key(), Some(read_to(3)), Offset(1));
        progress.apply(key(), Some(read_to(9)), Offset(0));
        assert_eq!(progress.of_partition(&key().topic_id, 0), [("g".into(), Offset(3))].into());
    }

    #[test]
    fn a_commit_rewinds_unless_it_keeps_or_advances_a_known_offset() {
        let mut progress = Progress::default();
        assert!(progress.rewinds(&key(), Some(&read_to(3))));
        progress.apply(key(), Some(read_to(3)), Offset(0));
        let rewinds = [Some(read_to(3)), Some(read_to(2)), None].map(|new| progress.rewinds(&key(), new.as_ref()));
        assert_eq!(rewinds, [false, true, true]);
    }

    #[test]
    fn a_topic_is_fenced_only_once_its_leaders_know_of_the_last_rewind() {
        let mut progress = Progress::default();
        let topic = key().topic_id;
        assert!(!progress.is_fenced(&topic));
        let [first, last] = [(); 2].map(|()| {
            progress.count_rewind(&topic);
            progress.rewinds_in(&topic)
        });
        progress.note_fenced(&topic, first);
        assert!(!progress.is_fenced(&topic));
        progress.note_fenced(&topic, last);
        assert!(progress.is_fenced(&topic));
    }
}
