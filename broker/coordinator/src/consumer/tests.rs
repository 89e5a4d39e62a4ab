//! Members that follow the protocol, and lose some of its answers.

use weir_base::TopicId;

use super::*;

const PARTITIONS: u32 = 7;
const SESSION: Duration = Duration::from_secs(45);

struct OneTopic;

impl Resolver for OneTopic {
    fn revision(&self) -> Revision {
        Revision(1)
    }

    fn resolve(&self, subscription: &Subscription) -> Subscribed {
        subscription.names.iter().map(|name| (TopicId::from_text(name), PARTITIONS)).collect()
    }
}

#[derive(Default)]
struct Client {
    id: String,
    instance_id: Option<String>,
    epoch: i32,
    owned: BTreeSet<PartitionId>,
}

impl Client {
    fn named(id: &str) -> Self {
        Self { id: id.into(), ..Self::default() }
    }

    fn send(&self, group: &mut ConsumerGroup, epoch: i32) -> Result<Standing, MemberError> {
        let beat = Heartbeat {
            member_id: self.id.clone(),
            member_epoch: epoch,
            instance_id: self.instance_id.clone(),
            rebalance_timeout: Some(Duration::from_secs(10)),
            names: Some(["t".into()].into()),
            owned: Some(self.owned.clone()),
            ..Heartbeat::default()
        };
        group.heartbeat(beat, &OneTopic, Timestamp(0))
    }

    fn beat(&mut self, group: &mut ConsumerGroup) {
        self.take_up(self.send(group, self.epoch).unwrap());
    }

    fn take_up(&mut self, Standing { epoch, assignment }: Standing) {
        self.epoch = epoch;
        self.owned = assignment.unwrap();
    }

    fn commit(&self, group: &mut ConsumerGroup, generation: i32, index: u32) -> Result<(), MemberError> {
        let partition = PartitionId { topic: TopicId::from_text("t"), index };
        group.check_may_commit(Claim { member_id: &self.id, instance_id: None, generation }, &[partition])
    }
}

#[test]
fn no_partition_ever_has_two_readers_and_all_have_one_in_the_end() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut group = ConsumerGroup::default();
        let mut clients = vec![Client::named("first")];
        for step in 0..200 {
            let index = rng.usize(..clients.len());
            match rng.u8(..20) {
                0 => clients.push(Client::named(&step.to_string())),
                1 if clients.len() > 1 => drop(clients.remove(index).send(&mut group, Heartbeat::LEAVES)),
                2 => group = ConsumerGroup::restore(&serde_json::to_vec(&group).unwrap(), Timestamp(0)).unwrap(),
                3..6 => drop(clients[index].send(&mut group, clients[index].epoch)),
                _ => match clients[index].send(&mut group, clients[index].epoch) {
                    Ok(standing) => clients[index].take_up(standing),
                    Err(error) => {
                        assert_eq!(error, MemberError::WrongEpoch);
                        clients[index] = Client::named(&clients[index].id);
                    }
                },
            }
            let owned = Vec::from_iter(clients.iter().flat_map(|client| &client.owned));
            assert_eq!(owned.len(), BTreeSet::from_iter(&owned).len(), "seed {seed}");
        }
        clients.iter_mut().for_each(|client| *client = Client::named(&client.id));
        (0..4).for_each(|_| clients.iter_mut().for_each(|client| client.beat(&mut group)));
        assert!(group.is_settled(), "seed {seed}");
        assert_eq!(clients.iter().map(|client| client.owned.len()).sum::<usize>(), PARTITIONS as usize);
    }
}

#[test]
fn a_member_commits_under_an_earlier_epoch_only_where_it_has_had_the_partition_since() {
    let (mut group, mut first, mut second) = (ConsumerGroup::default(), Client::named("a"), Client::named("b"));
    first.beat(&mut group);
    second.beat(&mut group);
    first.beat(&mut group);
    assert_eq!((first.epoch, first.commit(&mut group, 1, 6)), (1, Ok(())));
    first.beat(&mut group);
    assert_eq!((first.epoch, first.commit(&mut group, 1, 0)), (2, Ok(())));
    assert_eq!(first.commit(&mut group, 1, 6), Err(MemberError::StaleEpoch));
}

#[test]
fn a_member_that_does_not_let_go_in_time_is_expelled() {
    let (mut group, mut slow, mut other) = (ConsumerGroup::default(), Client::named("a"), Client::named("b"));
    slow.beat(&mut group);
    other.beat(&mut group);
    slow.send(&mut group, slow.epoch).unwrap();
    group.advance(SESSION, Timestamp(10_000));
    other.beat(&mut group);
    assert_eq!((slow.send(&mut group, 1), other.owned.len()), (Err(MemberError::Unknown), PARTITIONS as usize));
}

#[test]
fn a_static_member_comes_back_to_its_partitions_and_cannot_be_doubled() {
    let instance = |id: &str| Client { instance_id: Some("i".into()), ..Client::named(id) };
    let (mut group, mut first, mut second) = (ConsumerGroup::default(), instance("a"), instance("b"));
    first.beat(&mut group);
    assert_eq!(second.send(&mut group, 0), Err(MemberError::InstanceInUse));
    first.send(&mut group, Heartbeat::LEAVES_FOR_NOW).unwrap();
    second.beat(&mut group);
    assert_eq!((second.epoch, &second.owned), (first.epoch, &first.owned));
    assert_eq!(first.send(&mut group, first.epoch), Err(MemberError::Fenced));
}
