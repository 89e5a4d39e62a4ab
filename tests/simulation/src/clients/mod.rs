//! Clients and operators. Each request runs as a task of the broker that takes it, and dies with that broker.

mod producer;
pub mod steps;
pub mod transactions;
pub mod undo;

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Weak};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use weir_broker::Broker;
use weir_log::Offset;

use crate::ledger::{Ledger, PartitionId, Record};
use crate::process::Process;
use crate::world::{Shared, World};
use producer::Producer;
use transactions::Transactors;

/// Why a request failed, or what is not so yet.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

pub type Outcome<T = ()> = Result<T, Failure>;

type Step = fn(Client) -> Pin<Box<dyn Future<Output = Outcome> + Send>>;

/// The chance of a request at each tick.
const RATE: f64 = 0.35;

/// Each step's name in the tally, its weight, and whether every seed has it.
const STEPS: [(&str, usize, bool, Step); 12] = [
    ("done: send a batch", 24, true, |client| Box::pin(steps::send_some_batch(client))),
    ("done: send records", 12, true, |client| Box::pin(steps::send_records(client))),
    ("done: look up", 6, true, |client| Box::pin(steps::look_up(client))),
    ("done: clean", 3, true, |client| Box::pin(steps::clean(client))),
    ("done: list erasures", 3, true, |client| Box::pin(steps::list_erasures(client))),
    ("done: hold", 3, false, |client| Box::pin(steps::hold(client))),
    ("done: release", 1, false, |client| Box::pin(steps::release_one(client))),
    ("done: erase", 2, false, |client| Box::pin(steps::erase(client))),
    ("done: trim", 2, false, |client| Box::pin(steps::trim(client))),
    ("done: commit an offset", 6, false, |client| Box::pin(steps::commit_offset(client))),
    ("done: reassign", 1, false, |client| Box::pin(steps::reassign(client))),
    ("done: change the replication factor", 1, false, |client| Box::pin(steps::change_replication_factor(client))),
];

/// What clients remember from one request to the next.
#[derive(Default)]
struct Memory {
    producers: BTreeMap<PartitionId, Producer>,
    groups: BTreeMap<String, Group>,
    transactors: Transactors,
    undone: undo::Memory,
}

/// A group commits ever higher offsets, one at a time.
#[derive(Default)]
struct Group {
    last_sent: Offset,
    acknowledged: Option<Offset>,
    /// Lasts as long as its commit is under way.
    request: Weak<()>,
}

/// All that one request has to work with.
pub struct Client {
    broker: Arc<Broker>,
    rng: Rng,
    shared: Arc<Shared>,
    memory: Arc<Mutex<Memory>>,
}

impl Client {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.shared.ledger.lock()
    }

    fn make_records(&mut self, partition: PartitionId) -> Vec<Record> {
        let now = self.shared.time();
        let mut ledger = self.shared.ledger.lock();
        (0..self.rng.u8(1..=3)).map(|_| ledger.make_record(&mut self.rng, partition, now)).collect()
    }
}

/// Has a request's outcome once it has one.
pub type Answer<T> = Arc<Mutex<Option<Outcome<T>>>>;

pub struct Clients {
    /// This seed's steps, each as often as its weight.
    steps: Vec<(&'static str, Step)>,
    pub has_transactions: bool,
    pub has_undos: bool,
    memory: Arc<Mutex<Memory>>,
}

impl Clients {
    pub fn choose(rng: &mut Rng) -> Self {
        let chosen = STEPS.into_iter().filter(|&(_, _, is_in_every_seed, _)| is_in_every_seed || rng.u8(..5) < 3);
        let steps = chosen.flat_map(|(name, weight, _, step)| vec![(name, step); weight]).collect();
        Self { steps, has_transactions: rng.bool(), has_undos: rng.u8(..3) == 0, memory: Arc::default() }
    }

    /// May send a request to some broker, and has transactions go on.
    pub fn tick(&self, world: &mut World) {
        self.send_any(world);
        if self.has_transactions {
            self.transact(world);
        }
        if self.has_undos
            && let Some(process) = world.rng.choice(world.listening()).filter(|_| world.rng.f64() < RATE)
        {
            self.send(world, &process, undo::take_step);
        }
    }

    fn transact(&self, world: &mut World) {
        for process in world.listening() {
            match world.rng.u8(..100) {
                0 => drop(self.send(world, &process, transactions::clean)),
                1..5 => drop(self.send(world, &process, transactions::send_atomic_request)),
                roll => drop(self.send(world, &process, |client| transactions::take_step(client, (roll % 2).into()))),
            }
        }
    }

    fn send_any(&self, world: &mut World) {
        let Some(process) = world.rng.choice(world.listening()).filter(|_| world.rng.f64() < RATE) else { return };
        let (name, step) = self.steps[world.rng.usize(..self.steps.len())];
        let trace = world.shared.trace.clone();
        self.send(world, &process, async move |client| {
            match step(client).await {
                Ok(()) => {
                    tracing::debug!("{name}");
                    trace.count(name);
                }
                Err(failure) => tracing::debug!("not {name}: {failure}"),
            }
            Ok(())
        });
    }

    /// Reads every partition from every broker that claims to lead it.
    pub fn read_everywhere(&self, world: &mut World) {
        for process in world.listening().iter().filter(|process| process.is_running()) {
            let reader = process.clone();
            self.send(world, process, async move |client| steps::read_all(&client, &reader));
        }
    }

    pub fn send<T: Send + 'static, Request: Future<Output = Outcome<T>> + Send + 'static>(
        &self,
        world: &mut World,
        process: &Process,
        step: impl FnOnce(Client) -> Request,
    ) -> Answer<T> {
        let broker = process.broker.lock().clone().expect("the process listens");
        let request =
            step(Client { broker, rng: world.rng.fork(), shared: world.shared.clone(), memory: self.memory.clone() });
        let answer = Answer::default();
        let slot = answer.clone();
        let task = async move {
            let outcome = request.await;
            *slot.lock() = Some(outcome);
        };
        process.deliver(Box::new(|| drop(tokio::spawn(task))));
        answer
    }
}
