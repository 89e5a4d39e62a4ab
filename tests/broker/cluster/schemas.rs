//! The schema registry on three brokers.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Cluster;
use crate::harness::{MANUAL, offsets};
use crate::schemas::{NEWEST, import, ok, order, order_schema, register};

#[test]
#[ignore = "needs etcd"]
fn etcd_every_broker_has_a_schema_at_once_and_none_is_lost_with_one() {
    let mut cluster = Cluster::with(&format!("{MANUAL}{NEWEST}"));
    // Each is as long as a schema may be.
    let schema =
        |n: usize| order_schema(&[json!({"name": format!("f{n}"), "type": "null", "doc": "x".repeat(500_000)})]);
    let ids = std::thread::scope(|scope| {
        let (cluster, schema) = (&cluster, &schema);
        let racer = |node: i64| {
            scope.spawn(move || Vec::from_iter((0..10).map(|n| register(&cluster[node], &n.to_string(), &schema(n)))))
        };
        BTreeSet::from([1, 2, 3].map(racer).map(|racer| racer.join().unwrap()))
    });
    assert_eq!((ids.len(), BTreeSet::from_iter(ids.first().unwrap()).len()), (1, 10));
    let id = ids.first().unwrap()[9];

    let leader = cluster.leader("orders");
    let other = leader % 3 + 1;
    cluster[other]
        .produce("orders", [order(id, "a", 2, 1), order(id, "a", 1, 1), order(7, "b", 2, 1), order(7, "b", 1, 1)]);
    assert_eq!(offsets(&cluster[other].read_from("orders", 0, "")), [0, 2, 3]);
    import(&cluster[other], 7);
    assert_eq!(offsets(&cluster[other].read_from("orders", 0, "")), [0, 2]);

    cluster.kill(leader);
    cluster.start(leader);
    cluster.settles();
    cluster[other].clean("orders");
    assert_eq!(cluster[leader].offsets("orders"), [0, 2]);
    assert_eq!(ok(&cluster[leader], &format!("GET /schemas/ids/{id}"), Value::Null)["schema"], schema(9));
}
