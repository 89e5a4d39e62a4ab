//! Three brokers under load and constant cleaning, and faults in an order that one seed decides.
//!
//! `clients` keep a `history` of what they were told, which must make sense afterwards. The seed fixes the faults
//! and the records, but not how the processes interleave. `docs/development.md` says how to run more.

mod clients;
mod history;

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::json;

use super::network::ETCD;
use super::{Cluster, VERSIONED};
use crate::harness::eventually;
use clients::{Clients, PARTITIONS};

const TOPICS: &str = "
[topics.rows]
partitions = 3
cleanup.policy = 'compact'
weir.policy = 'versioned'
delete.retention.ms = '1s'
min.cleanable.dirty.ratio = 0
segment.bytes = '8KiB'
segment.ms = 300
file.delete.delay.ms = 0

[topics.ledger]
partitions = 3
segment.bytes = '64KiB'
";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Leader,
    Follower,
    Controller,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill(Target),
    Pause(Target),
    Stop(Target),
    /// It comes back with an empty disk.
    Wipe(Target),
    /// From all else.
    Isolate(Target),
    CutFromBrokers(Target),
    CutFromEtcd(Target),
    CutLeaderFromFollower,
    /// The second falls while the first is still catching up.
    KillTwoInTurn,
    KillAll,
    KillEtcd,
    PauseEtcd,
    KillEtcdAndLeader,
    /// Of its three members, the one that leads.
    KillEtcdMember,
}

const FAULTS: [Fault; 18] = {
    use {Fault::*, Target::*};
    [
        Kill(Leader),
        Kill(Follower),
        Kill(Controller),
        Pause(Leader),
        Pause(Follower),
        Pause(Controller),
        Stop(Leader),
        Wipe(Leader),
        Isolate(Leader),
        CutFromBrokers(Leader),
        CutFromEtcd(Controller),
        CutLeaderFromFollower,
        KillTwoInTurn,
        KillAll,
        KillEtcd,
        PauseEtcd,
        KillEtcdAndLeader,
        KillEtcdMember,
    ]
};

/// The seeds that `WEIR_SEED` or `WEIR_SEEDS` choose.
fn seeds() -> std::ops::Range<u64> {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    number("WEIR_SEED").map_or(0..number("WEIR_SEEDS").unwrap_or(1), |seed| seed..seed + 1)
}

#[test]
#[ignore = "needs etcd"]
fn etcd_no_fault_loses_repeats_changes_or_revives_a_record_and_replicas_end_equal() {
    for seed in seeds() {
        println!("seed {seed}");
        let (mut rng, mut faults) = (Rng::with_seed(seed), FAULTS);
        let mut cluster = Cluster::with(&format!("log.cleaner.backoff.ms = 100\n{VERSIONED}{TOPICS}"));
        let clients = Clients::to(&cluster);
        rng.shuffle(&mut faults);
        std::thread::scope(|scope| {
            let _stopping = clients.start(scope, &mut rng);
            for fault in faults {
                clients.all_get_through();
                strike(&mut cluster, fault, &mut rng);
            }
            clients.all_get_through();
        });
        cluster.settles();
        check(&cluster, &clients);
    }
}

/// Makes a fault last for a while, which may or may not be long enough to be noticed, and mends it.
fn strike(cluster: &mut Cluster, fault: Fault, rng: &mut Rng) {
    let (leader, spell) = (cluster.leader("rows"), Duration::from_millis(rng.u64(1000..6000)));
    let follower = (leader + rng.i64(0..2)) % 3 + 1;
    let node = |target: Target| match target {
        Target::Leader => leader,
        Target::Follower => follower,
        Target::Controller => cluster.any().get("/cluster")["controller"].as_i64().unwrap_or(leader),
    };
    let others = |node: i64| (1..=3).filter(move |&other| other != node);
    let last = || std::thread::sleep(spell);
    println!("{fault:?} for {spell:?}, with broker {leader} leading");
    match fault {
        Fault::Kill(target) => {
            cluster.kill(node(target));
            last();
        }
        Fault::Stop(target) => {
            let node = node(target);
            assert!(cluster[node].stop(Signal::TERM).success());
            last();
        }
        Fault::Wipe(target) => {
            let node = node(target);
            // To lose the only copy that is in sync is beyond any cluster.
            eventually("all are in sync", || cluster[node].get("/cluster")["troubled"] == json!([]));
            cluster.kill(node);
            std::fs::remove_dir_all(cluster[node].path("data")).unwrap();
        }
        Fault::Pause(target) => {
            let broker = &cluster[node(target)];
            broker.signal(Signal::STOP);
            last();
            broker.signal(Signal::CONT);
        }
        Fault::Isolate(target) | Fault::CutFromBrokers(target) | Fault::CutFromEtcd(target) => {
            let node = node(target);
            let brokers = others(node).filter(|_| fault != Fault::CutFromEtcd(target));
            cluster.network.cut(node, brokers.chain((fault != Fault::CutFromBrokers(target)).then_some(ETCD)));
            last();
        }
        Fault::CutLeaderFromFollower => {
            cluster.network.cut(leader, [follower]);
            last();
        }
        Fault::KillTwoInTurn => {
            cluster.kill(follower);
            last();
            cluster.start(follower);
            std::thread::sleep(spell / 20);
            cluster.kill(leader);
            last();
        }
        Fault::KillAll => (1..=3).for_each(|node| cluster.kill(node)),
        Fault::KillEtcd | Fault::KillEtcdAndLeader => {
            cluster.kill_etcd();
            (fault == Fault::KillEtcdAndLeader).then(|| cluster.kill(leader));
            last();
            cluster.start_etcd();
        }
        Fault::KillEtcdMember => {
            let member = cluster.etcds().into_iter().max_by_key(|member| member.is_leader()).unwrap();
            member.kill();
            last();
            member.start();
        }
        Fault::PauseEtcd => {
            cluster.signal_etcd(Signal::STOP);
            last();
            cluster.signal_etcd(Signal::CONT);
        }
    }
    cluster.network.heal();
    for node in Vec::from_iter((1..=3).filter(|&node| !cluster[node].is_running())) {
        cluster.start(node);
    }
}

fn check(cluster: &Cluster, clients: &Clients) {
    let history = clients.history.lock().unwrap();
    eventually("every tombstone is spent", || {
        let (status, report) = cluster[1].send("POST /v1/topics/rows/clean", "application/json", b"");
        status == 200 && report["records_after"].as_u64() <= Some(history.live_rows() as u64)
    });
    let mut counts = BTreeMap::new();
    for (topic, partition) in
        ["rows", "ledger"].into_iter().flat_map(|topic| (0..PARTITIONS).map(move |it| (topic, it)))
    {
        let served = clients.read_all(topic, partition).unwrap();
        history.check_final(topic, partition, &served);
        let stored = cluster.agree_on(&format!("{topic}-{partition}"));
        assert!(
            stored.iter().map(|(offset, _)| offset).eq(served.keys()),
            "the files of {topic}-{partition} differ from what is served"
        );
        *counts.entry(topic).or_insert(0) += served.len();
    }
    let committed = cluster[2].get("/groups/g/offsets")["offsets"][0]["offset"].as_i64().unwrap();
    assert!(committed >= history.committed, "an acknowledged commit is lost");
    println!("{}; left: {counts:?}", history.summary());
}
