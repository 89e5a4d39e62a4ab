//! Views and placements for the tests of the parts that only decide. `tests/broker/cluster` runs real clusters.

use super::view::Versioned;
use super::*;
use crate::settings::Advertised;

pub fn nodes<All: FromIterator<NodeId>>(ids: &[i32]) -> All {
    ids.iter().copied().map(NodeId).collect()
}

pub fn session(node: i32) -> Session {
    Session { node: NodeId(node), run: 1 }
}

pub fn placed(replicas: &[i32], in_sync: &[i32], leader: i32) -> Placement {
    Placement {
        replicas: nodes(replicas),
        in_sync: nodes(in_sync),
        leader: Some(session(leader)),
        ..Placement::default()
    }
}

pub fn view_of(members: &[i32]) -> View {
    let member = |&node: &i32| {
        let (address, (disks, stint, secret, kafka, version, file, is_stopping)) =
            (Advertised { host: "b".into(), port: 1 }, Default::default());
        let value = Member { session: session(node), disks, stint, secret, address, kafka, version, file, is_stopping };
        (NodeId(node), Versioned { value, revision: Revision(1), lease: None })
    };
    View { members: members.iter().map(member).collect(), ..View::default() }
}
