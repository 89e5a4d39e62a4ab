//! Views and placements for the tests of the parts that only decide. `tests/simulation` runs whole clusters.

use std::collections::BTreeSet;
use std::sync::Arc;

use weir_base::{NodeId, Revision};
use weir_partition::{DiskEpoch, Placement, Session};
use weir_settings::Advertised;

use crate::etcd::{Registration, Versioned, View};

pub fn nodes<All: FromIterator<NodeId>>(ids: &[i32]) -> All {
    ids.iter().copied().map(NodeId).collect()
}

fn session(node: i32) -> Session {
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
        let value = Registration {
            session: session(node),
            disks: BTreeSet::new(),
            disk_epoch: DiskEpoch(0),
            secret: String::new(),
            address: Advertised { host: "b".into(), port: 1 },
            kafka: None,
            version: String::new(),
            format: Some(weir_catalog::FORMAT),
            file: String::new(),
            is_stopping: false,
            is_stalled: false,
        };
        (NodeId(node), Versioned { value, revision: Revision(1), lease: None })
    };
    let mut view = View::default();
    view.members = Arc::new(members.iter().map(member).collect());
    view
}
