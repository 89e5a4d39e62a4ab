//! Shares out partitions among a group's members.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use weir_base::TopicId;
use weir_topics::PartitionId;

/// Topics, and how many partitions each has.
pub type Subscribed = BTreeMap<TopicId, u32>;
pub type Share = BTreeSet<PartitionId>;

/// A way of sharing out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Assignor {
    /// As many partitions for each member as for any other, with few of them moved.
    #[default]
    Uniform,
    /// A stretch of each topic, so that a member has the same numbers in topics of the same size.
    Range,
}

impl Assignor {
    /// What clients call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// The one of that name.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    /// The new share of each member, given what it subscribes to and what it has had.
    pub(super) fn assign(self, members: &[(&Subscribed, &Share)]) -> Vec<Share> {
        // Members hear of new partitions one after another.
        let mut topics: BTreeMap<&TopicId, (u32, Vec<usize>)> = BTreeMap::new();
        for (member, (subscribed, _)) in members.iter().enumerate() {
            for (topic, &count) in *subscribed {
                let (most, subscribers) = topics.entry(topic).or_default();
                *most = count.max(*most);
                subscribers.push(member);
            }
        }
        let topics = topics.into_iter().map(|(id, (partitions, subscribers))| Wanted { id, partitions, subscribers });
        match self {
            Self::Uniform => uniform(topics.collect(), members),
            Self::Range => range(topics, members.len()),
        }
    }
}

struct Wanted<'a> {
    id: &'a TopicId,
    partitions: u32,
    subscribers: Vec<usize>,
}

impl Wanted<'_> {
    fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        (0..self.partitions).map(|index| PartitionId { topic: self.id.clone(), index })
    }
}

fn range<'a>(topics: impl Iterator<Item = Wanted<'a>>, members: usize) -> Vec<Share> {
    let mut shares = vec![Share::new(); members];
    for topic in topics {
        let mut partitions = topic.partitions();
        let each = topic.partitions as usize / topic.subscribers.len();
        let left_over = topic.partitions as usize % topic.subscribers.len();
        for (nth, &member) in topic.subscribers.iter().enumerate() {
            shares[member].extend(partitions.by_ref().take(each + usize::from(nth < left_over)));
        }
    }
    shares
}

fn uniform(mut topics: Vec<Wanted<'_>>, members: &[(&Subscribed, &Share)]) -> Vec<Share> {
    let kept = |&(subscribed, share): &(&Subscribed, &Share)| -> Share {
        share.iter().filter(|id| subscribed.contains_key(&id.topic)).cloned().collect()
    };
    let mut shares = Vec::from_iter(members.iter().map(kept));
    let taken: Share = shares.iter().flatten().cloned().collect();
    // Those that few can take come first.
    topics.sort_by_key(|topic| topic.subscribers.len());
    for topic in &topics {
        let mut by_load = BTreeSet::from_iter(topic.subscribers.iter().map(|&member| (shares[member].len(), member)));
        for partition in topic.partitions().filter(|partition| !taken.contains(partition)) {
            let (load, member) = by_load.pop_first().expect("a topic is wanted by some member");
            shares[member].insert(partition);
            by_load.insert((load + 1, member));
        }
    }
    while level(&mut shares, members) {}
    shares
}

/// Moves partitions from the members with most to those with at least two fewer. Says whether it moved any.
fn level(shares: &mut [Share], members: &[(&Subscribed, &Share)]) -> bool {
    let mut by_load = BTreeSet::from_iter(shares.iter().map(Share::len).zip(0..));
    let mut has_moved = false;
    while let Some((load, giver)) = by_load.pop_last() {
        let can_take = |&(other_load, taker): &(usize, usize)| {
            let partition = shares[giver].iter().rev().find(|id| members[taker].0.contains_key(&id.topic))?;
            Some((other_load, taker, partition.clone()))
        };
        let found = by_load.iter().take_while(|(other_load, _)| other_load + 1 < load).find_map(can_take);
        let Some((other_load, taker, partition)) = found else { continue };
        shares[giver].remove(&partition);
        shares[taker].insert(partition);
        by_load.remove(&(other_load, taker));
        by_load.extend([(other_load + 1, taker), (load - 1, giver)]);
        has_moved = true;
    }
    has_moved
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subscribed(topics: &[(&str, u32)]) -> Subscribed {
        topics.iter().map(|&(name, count)| (TopicId::from_text(name), count)).collect()
    }

    fn assign(assignor: Assignor, subscriptions: &[Subscribed], mut shares: Vec<Share>) -> Vec<Share> {
        shares.resize(subscriptions.len(), Share::new());
        assignor.assign(&Vec::from_iter(subscriptions.iter().zip(&shares)))
    }

    #[test]
    fn a_new_member_takes_its_share_and_nothing_else_moves() {
        let subscriptions = vec![subscribed(&[("a", 70), ("b", 40)]); 11];
        let before = assign(Assignor::Uniform, &subscriptions[..10], Vec::new());
        let after = assign(Assignor::Uniform, &subscriptions, before.clone());
        assert!(after.iter().all(|share| share.len() == 10));
        assert!(before.iter().zip(&after).all(|(before, after)| after.is_subset(before)));
    }

    #[test]
    fn each_partition_goes_to_one_subscriber_and_no_member_could_take_one_from_a_busier_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut shares = Vec::new();
        for _ in 0..300 {
            let all = [("a", 1), ("b", 7), ("c", 12), ("d", 30)];
            let count = rng.usize(1..8);
            let some = |_| subscribed(&Vec::from_iter(all.into_iter().filter(|_| rng.bool())));
            let subscriptions = Vec::from_iter((0..count).map(some));
            shares = assign(Assignor::Uniform, &subscriptions, shares);
            let wanted: Subscribed = subscriptions.iter().flatten().map(|(id, &count)| (id.clone(), count)).collect();
            let assigned: Share = shares.iter().flatten().cloned().collect();
            assert_eq!(assigned.len(), wanted.values().sum::<u32>() as usize);
            assert_eq!(assigned.len(), shares.iter().map(Share::len).sum::<usize>());
            for (share, subscription) in shares.iter().zip(&subscriptions) {
                assert!(share.iter().all(|id| subscription.contains_key(&id.topic)));
                let mut busier = shares.iter().filter(|other| other.len() > share.len() + 1).flatten();
                assert!(!busier.any(|id| subscription.contains_key(&id.topic)));
            }
        }
    }

    #[test]
    fn range_gives_a_member_the_same_numbers_in_topics_of_the_same_size() {
        let shares = assign(Assignor::Range, &vec![subscribed(&[("a", 5), ("b", 5)]); 2], Vec::new());
        let numbers = |share: &Share| Vec::from_iter(share.iter().map(|id| id.index));
        assert_eq!([numbers(&shares[0]), numbers(&shares[1])], [vec![0, 1, 2, 0, 1, 2], vec![3, 4, 3, 4]]);
    }
}
