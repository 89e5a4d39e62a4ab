//! What the clock does to consumer groups.

use tokio::task::JoinHandle;

use super::*;

const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(60);

/// Starts to join group `g`, as the member `id` or a new one.
async fn join(broker: &Arc<Broker>, id: &str) -> JoinHandle<Joined> {
    let join = Join {
        instance_id: None,
        client_id: "test".into(),
        client_host: "here".into(),
        protocol_type: "consumer".into(),
        protocols: vec![Protocol { name: "range".into(), metadata: Opaque::default() }],
        topics: None,
        session_timeout: SESSION,
        rebalance_timeout: REBALANCE,
    };
    let (broker, id) = (broker.clone(), id.to_owned());
    let joining =
        tokio::spawn(async move { broker.groups().of("g").members.join("g", &id, join, false).await.unwrap() });
    tokio::task::yield_now().await;
    joining
}

fn claim(joined: &Joined) -> Claim<'_> {
    Claim { member_id: &joined.member_id, instance_id: None, generation: joined.generation }
}

async fn lone_member(broker: &Arc<Broker>) -> Joined {
    let joined = join(broker, "").await.await.unwrap();
    broker.groups().of("g").members.sync("g", claim(&joined), Default::default()).await.unwrap();
    joined
}

/// The state of group `g`, and how many members it has, once `seconds` have passed.
async fn after(seconds: u64, machine: &Machine, broker: &Arc<Broker>) -> (GroupState, usize) {
    machine.clock.advance(Duration::from_secs(seconds));
    broker.tick().await;
    broker.groups().of("g").get("g").map(|group| (group.state, group.members.len())).unwrap()
}

#[tokio::test]
async fn a_member_stays_while_it_is_heard_and_its_empty_group_is_forgotten_in_time() {
    let machine = Machine::new();
    let broker = machine.open("").await;
    let member = lone_member(&broker).await;
    assert_eq!(after(9, &machine, &broker).await, (GroupState::Stable, 1));
    broker.groups().of("g").members.heartbeat("g", claim(&member)).unwrap();
    assert_eq!(after(9, &machine, &broker).await, (GroupState::Stable, 1));
    assert_eq!(after(1, &machine, &broker).await, (GroupState::Empty, 0));
    assert_eq!(
        broker.groups().of("g").members.heartbeat("g", claim(&member)).unwrap_err().cause(),
        Some(&MemberError::Unknown)
    );

    machine.pass_time(&broker, 1).await;
    drop(broker);
    assert!(machine.open("").await.groups().served().is_empty());
}

#[tokio::test]
async fn a_rebalance_goes_on_without_a_member_that_is_alive_but_never_joins() {
    let machine = Machine::new();
    let broker = machine.open("").await;
    let (stuck, newcomer) = (lone_member(&broker).await, join(&broker, "").await);
    for _ in 0..11 {
        assert_eq!(after(5, &machine, &broker).await, (GroupState::Joining, 2));
        assert_eq!(
            broker.groups().of("g").members.heartbeat("g", claim(&stuck)).unwrap_err().cause(),
            Some(&MemberError::Rebalancing)
        );
    }
    assert_eq!(after(5, &machine, &broker).await, (GroupState::Syncing, 1));
    let joined = newcomer.await.unwrap();
    assert_eq!((joined.generation, &joined.leader), (stuck.generation + 1, &joined.member_id));
}

#[tokio::test]
async fn a_new_group_gathers_members_for_the_initial_delay() {
    let machine = Machine::new();
    let broker = machine.open("group.initial.rebalance.delay.ms = '3s'").await;
    let first = join(&broker, "").await;
    assert_eq!(after(2, &machine, &broker).await, (GroupState::Joining, 1));
    let second = join(&broker, "").await;
    assert_eq!(after(1, &machine, &broker).await, (GroupState::Syncing, 2));
    assert_eq!((first.await.unwrap().generation, second.await.unwrap().generation), (1, 1));
}

#[tokio::test]
async fn damage_among_commits_moves_no_group_and_has_nothing_deleted_as_consumed() {
    let file = "policies.p = { plugin = 'consumed', config.groups = ['g'] }\n\
                topics.t = { cleanup.policy = 'delete', retention.ms = -1, weir.policy = 'p' }";
    let (log, read_all) = (
        "data/__weir_groups-0/00000000000000000000.log",
        [GroupOffset { topic: "t".into(), partition: 0, offset: Offset(2) }],
    );
    for (is_torn, is_repaired) in [(false, false), (false, true), (true, false), (true, true)] {
        let machine = Machine::new();
        let broker = machine.open(file).await;
        produce(&broker, "ab").await;
        for group in ["g", "other"] {
            broker.groups().of("g").offsets.set(group, &read_all).await.unwrap();
        }
        drop(broker);
        machine.flip_last_byte(log);
        let log = std::fs::File::options().write(true).open(machine.folder.path().join(log)).unwrap();
        log.set_len(log.metadata().unwrap().len() - u64::from(is_torn)).unwrap();
        let data = [Folder::new(Arc::new(machine.disk.clone()), machine.folder.path().join("data"))];
        let found = Verification::of(&data, true, is_repaired.then(|| machine.clock.clone() as _)).unwrap();
        assert_eq!(found.is_sound(), is_repaired);

        let broker = machine.open(file).await;
        assert_eq!(broker.groups().of("g").get("g").unwrap().offsets, read_all);
        assert_eq!(broker.cleaning().requests.clean("t", None).await.unwrap().totals.records_after, 2);
        broker.groups().of("g").offsets.set("g", &read_all).await.unwrap();
        assert_eq!(broker.cleaning().requests.clean("t", None).await.unwrap().totals.records_after, 0);
    }
}
