//! Which brokers get replicas, so that each has about as many, and leads about as many.

use std::collections::{BTreeMap, BTreeSet};

use weir_base::NodeId;

use crate::etcd::View;

#[derive(Clone, Copy, Default)]
struct Share {
    replicas: usize,
    /// The partitions that prefer it as leader.
    firsts: usize,
    /// Those of them that are of the topic which is being placed.
    firsts_in_topic: usize,
    /// Those that would have it lead next.
    seconds: usize,
}

/// What each broker has, of those that may be given more.
#[derive(Clone)]
pub struct Load(BTreeMap<NodeId, Share>);

impl Load {
    pub fn of(view: &View) -> Self {
        Self::new(&view.assignable(), view.placements.values().flat_map(|topic| topic.iter()).map(|it| it.intended()))
    }

    fn new<'a>(assignable: &[NodeId], partitions: impl Iterator<Item = &'a [NodeId]>) -> Self {
        let mut load = Self(assignable.iter().map(|&node| (node, Share::default())).collect());
        partitions.for_each(|replicas| load.count(replicas, 1));
        load
    }

    pub fn brokers(&self) -> usize {
        self.0.len()
    }

    /// Adds or takes away one partition.
    pub fn count(&mut self, replicas: &[NodeId], change: isize) {
        for (rank, node) in replicas.iter().enumerate() {
            let Some(Share { replicas, firsts, seconds, .. }) = self.0.get_mut(node) else { continue };
            let counts = [Some(replicas), (rank == 0).then_some(firsts), (rank == 1).then_some(seconds)];
            counts.into_iter().flatten().for_each(|count| *count = count.saturating_add_signed(change));
        }
    }

    /// Replaces partitions' replicas for as long as any has `better` ones.
    fn improve(&mut self, partitions: &mut [Vec<NodeId>], better: impl Fn(&Self, &[NodeId]) -> Option<Vec<NodeId>>) {
        let mut is_settled = false;
        while !is_settled {
            is_settled = true;
            for replicas in partitions.iter_mut() {
                if let Some(new) = better(self, replicas) {
                    self.count(replicas, -1);
                    self.count(&new, 1);
                    *replicas = new;
                    is_settled = false;
                }
            }
        }
    }

    /// The best broker to come after `chosen`.
    fn next(&self, chosen: &[NodeId]) -> Option<NodeId> {
        let weight = |&(node, share): &(&NodeId, &Share)| match chosen.first() {
            // A new broker has the least of all, and must not come to lead a whole topic for that.
            None => (share.firsts_in_topic, share.firsts, false),
            // Round the ring from the leader, so that one broker's partitions do not all fall to one other.
            Some(first) => (share.replicas, share.seconds, node < first),
        };
        self.0.iter().filter(|(node, _)| !chosen.contains(node)).min_by_key(weight).map(|(&node, _)| node)
    }

    /// The replicas of a new topic's partitions, or of those that a topic gains. None unless there are the brokers.
    pub fn place(&mut self, partitions: usize, count: usize) -> Vec<Vec<NodeId>> {
        self.0.values_mut().for_each(|share| share.firsts_in_topic = 0);
        let place = |_| {
            let replicas = self.resize(&[], count, &BTreeSet::new())?;
            self.0.get_mut(replicas.first()?)?.firsts_in_topic += 1;
            Some(replicas)
        };
        (0..partitions).map_while(place).collect()
    }

    /// `replicas` with more or fewer, to make `count`, if there are the brokers. Those `in_sync` are the last to go.
    pub fn resize(&mut self, replicas: &[NodeId], count: usize, in_sync: &BTreeSet<NodeId>) -> Option<Vec<NodeId>> {
        let mut resized = replicas.to_vec();
        if count < resized.len() {
            resized.sort_by_key(|node| !in_sync.contains(node));
            resized.truncate(count);
        }
        while resized.len() < count {
            resized.push(self.next(&resized)?);
        }
        self.count(replicas, -1);
        self.count(&resized, 1);
        Some(resized)
    }
}

/// Moves as few of `partitions`' replicas as it takes to empty `drained` and level the `assignable` brokers. A replica on
/// any other broker, which is down, stays. So does one that has nowhere to go.
pub fn even_out(partitions: &mut [Vec<NodeId>], assignable: &[NodeId], drained: &BTreeSet<NodeId>) {
    let mut load = Load::new(assignable, partitions.iter().map(Vec::as_slice));
    load.improve(partitions, |load, replicas| {
        let (&emptiest, room) =
            load.0.iter().filter(|(it, _)| !replicas.contains(it)).min_by_key(|(_, it)| it.replicas)?;
        let has = |node: &NodeId| {
            if drained.contains(node) { usize::MAX } else { load.0.get(node).map_or(0, |it| it.replicas) }
        };
        let fullest = *replicas.iter().max_by_key(|node| has(node)).filter(|node| has(node) > room.replicas + 1)?;
        Some(replicas.iter().map(|&node| if node == fullest { emptiest } else { node }).collect())
    });
    load.improve(partitions, |load, replicas| {
        let leads = |at: usize| Some((load.0.get(replicas.get(at)?)?.firsts, at));
        let (most, _) = leads(0)?;
        let (fewest, at) = (1..replicas.len()).filter_map(leads).min()?;
        let mut swapped = replicas.to_vec();
        swapped.swap(0, at);
        (most > fewest + 1).then_some(swapped)
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::nodes;

    fn placed(brokers: &[i32], partitions: usize, factor: usize) -> Vec<Vec<NodeId>> {
        Load::new(&nodes::<Vec<_>>(brokers), std::iter::empty()).place(partitions, factor)
    }

    /// Each broker's replicas, and the partitions that prefer it.
    fn shares(partitions: &[Vec<NodeId>], brokers: &[i32]) -> Vec<(usize, usize)> {
        assert!(partitions.iter().all(|it| BTreeSet::from_iter(it).len() == it.len()), "{partitions:?}");
        let load = Load::new(&nodes::<Vec<_>>(brokers), partitions.iter().map(Vec::as_slice));
        load.0.values().map(|share| (share.replicas, share.firsts)).collect()
    }

    #[test]
    fn new_partitions_spread_their_replicas_and_leaders() {
        assert_eq!(shares(&placed(&[1, 2, 3], 12, 3), &[1, 2, 3]), [(12, 4); 3]);
        assert_eq!(shares(&placed(&[1, 2, 3, 4], 12, 2), &[1, 2, 3, 4]), [(6, 3); 4]);
        assert_eq!(Load::new(&nodes::<Vec<_>>(&[1, 2]), std::iter::empty()).resize(&[], 3, &BTreeSet::new()), None);
    }

    #[test]
    fn a_new_broker_does_not_lead_all_of_a_new_topic() {
        let old = placed(&[1, 2, 3], 12, 3);
        let new = Load::new(&nodes::<Vec<_>>(&[1, 2, 3, 4]), old.iter().map(Vec::as_slice)).place(4, 3);
        assert!(shares(&new, &[1, 2, 3, 4]).iter().all(|&(_, firsts)| firsts == 1), "{new:?}");
    }

    #[test]
    fn a_new_broker_gets_its_share_and_no_more_is_moved() {
        let (before, mut after) = (placed(&[1, 2, 3], 12, 3), placed(&[1, 2, 3], 12, 3));
        even_out(&mut after, &nodes::<Vec<_>>(&[1, 2, 3, 4]), &BTreeSet::new());
        assert_eq!(shares(&after, &[1, 2, 3, 4]), [(9, 3); 4]);
        let copies = before.iter().zip(&after).flat_map(|(old, new)| new.iter().filter(|it| !old.contains(it)));
        assert_eq!(copies.count(), 9);
    }

    #[test]
    fn a_drained_broker_is_emptied_and_one_that_is_down_keeps_what_it_has() {
        let mut partitions = placed(&[1, 2, 3, 4, 5], 10, 2);
        even_out(&mut partitions, &nodes::<Vec<_>>(&[1, 2, 3]), &nodes(&[4]));
        let replicas = Vec::from_iter(shares(&partitions, &[4, 5]).into_iter().map(|(replicas, _)| replicas));
        assert_eq!(replicas, [0, 4]);
    }
}
