//! Who leads a partition. Only a replica that is in sync ever does.

use std::collections::BTreeSet;

use weir_base::NodeId;
use weir_partition::{Membership, Placement};

use crate::etcd::View;

/// Elects a leader where a better one is to be had: in a move, one of the new replicas once all have arrived.
/// `steady` are the members that have been up for a while.
pub fn elect(placement: &mut Placement, view: &View, steady: &BTreeSet<NodeId>) {
    // A partition that has never had a leader has no records to lose.
    let is_fit =
        |node: &NodeId| view.is_up(*node) && (placement.in_sync.contains(node) || placement.in_sync.is_empty());
    let is_preferred = |node: &NodeId| is_fit(node) && !placement.demoted.contains(node);
    let arrived =
        placement.target.clone().filter(|target| target.iter().all(is_fit) && target.iter().any(is_preferred));
    let mut order = arrived.unwrap_or_else(|| placement.holders());
    if order.iter().any(is_preferred) {
        order.retain(|node| !placement.demoted.contains(node));
    }
    let last = placement.leader.map(|leader| leader.node);
    let current = last.filter(|_| placement.leader.is_some_and(|leader| view.has(leader)));

    let choice = match current.filter(|node| is_fit(node) && order.contains(node)) {
        Some(node) => order.first().copied().filter(|first| is_fit(first) && steady.contains(first)).or(Some(node)),
        // One that has just been restarted comes last, for it may have come back with less than it had.
        None => order.iter().copied().filter(is_fit).min_by_key(|&node| Some(node) == last).or(current),
    };
    placement.set_leader(choice.and_then(|node| view.members.get(&node)).map(|member| member.session));
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use weir_log::LeaderEpoch;
    use weir_partition::Session;

    use super::*;
    use crate::tests::{nodes, placed, view_of};

    fn leader_after(placement: &mut Placement, view: &View, steady: &[i32]) -> Option<i32> {
        elect(placement, view, &nodes(steady));
        placement.leader.map(|leader| leader.node.0)
    }

    #[test]
    fn a_replica_that_is_not_in_sync_is_never_elected() {
        let mut placement = placed(&[1, 2, 3], &[1, 3], 1);
        assert_eq!(leader_after(&mut placement, &view_of(&[2]), &[2]), None);
        assert_eq!(placement.in_sync, nodes(&[1, 3]));
        assert_eq!(leader_after(&mut placement, &view_of(&[2, 3]), &[2]), Some(3));
        assert_eq!(placement.epoch, LeaderEpoch(2));
    }

    #[test]
    fn a_broker_of_an_earlier_release_does_not_lead_even_if_no_other_is_in_sync() {
        let mut view = view_of(&[1, 2]);
        Arc::make_mut(&mut view.members).get_mut(&NodeId(1)).unwrap().value.format = None;
        assert_eq!(leader_after(&mut placed(&[1, 2], &[1, 2], 1), &view, &[1, 2]), Some(2));
        assert_eq!(leader_after(&mut placed(&[1, 2], &[1], 1), &view, &[1, 2]), None);
    }

    #[test]
    fn the_preferred_leader_returns_once_it_is_in_sync_and_steady() {
        let view = view_of(&[1, 2, 3]);
        assert_eq!(leader_after(&mut placed(&[1, 2, 3], &[2, 3], 3), &view, &[1, 2, 3]), Some(3));
        assert_eq!(leader_after(&mut placed(&[1, 2, 3], &[1, 2, 3], 3), &view, &[2, 3]), Some(3));
        assert_eq!(leader_after(&mut placed(&[1, 2, 3], &[1, 2, 3], 3), &view, &[1]), Some(1));
    }

    #[test]
    fn a_demoted_replica_leads_only_if_no_other_can() {
        let mut placement = placed(&[1, 2, 3], &[1, 2], 1);
        placement.demote(NodeId(1), NodeId(2));
        assert_eq!(leader_after(&mut placement, &view_of(&[1, 2, 3]), &[1, 3]), Some(2));
        assert_eq!(leader_after(&mut placement, &view_of(&[1, 2, 3]), &[1, 2, 3]), Some(2));
        assert_eq!(leader_after(&mut placement, &view_of(&[1, 3]), &[1, 3]), Some(1));
    }

    #[test]
    fn a_restarted_leader_gives_way_or_else_starts_a_new_epoch() {
        let (view, earlier) = (view_of(&[1, 2]), Some(Session { node: NodeId(1), run: 99 }));
        assert_eq!(
            leader_after(&mut Placement { leader: earlier, ..placed(&[1, 2], &[1, 2], 1) }, &view, &[2]),
            Some(2)
        );
        let mut alone = Placement { leader: earlier, ..placed(&[1, 2], &[1], 1) };
        assert_eq!((leader_after(&mut alone, &view, &[2]), alone.epoch), (Some(1), LeaderEpoch(1)));
    }

    #[test]
    fn a_leader_that_is_stopping_stays_only_if_nobody_can_take_over() {
        let mut view = view_of(&[1, 2]);
        Arc::make_mut(&mut view.members).get_mut(&NodeId(1)).unwrap().value.is_stopping = true;
        assert_eq!(leader_after(&mut placed(&[1, 2], &[1, 2], 1), &view, &[1]), Some(2));
        assert_eq!(leader_after(&mut placed(&[1, 2], &[1], 1), &view, &[1, 2]), Some(1));
    }

    #[test]
    fn old_replicas_go_only_when_a_new_one_leads_and_has_heard_from_the_rest() {
        let (view, mut placement) = (view_of(&[1, 2, 3, 4]), placed(&[1, 2], &[1, 2, 3], 1));
        placement.start_move(nodes(&[3, 4]));
        assert_eq!(leader_after(&mut placement, &view, &[]), Some(1));
        assert_eq!(placement.holders(), nodes::<Vec<_>>(&[1, 2, 3, 4]));
        placement.in_sync.insert(NodeId(4));
        assert!(!placement.end_move(NodeId(1), &nodes(&[2, 3, 4])));
        assert_eq!(leader_after(&mut placement, &view, &[]), Some(3));
        assert!(!placement.end_move(NodeId(3), &nodes(&[1, 2])));
        assert_eq!(placement.holders(), nodes::<Vec<_>>(&[1, 2, 3, 4]));
        assert!(placement.end_move(NodeId(3), &nodes(&[4])));
        assert_eq!((placement.holders(), placement.in_sync), (nodes(&[3, 4]), nodes(&[3, 4])));
    }
}
