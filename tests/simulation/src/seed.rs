//! The course of one seed: the cluster starts, goes through faults, and has to recover.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use weir_base::simulation::Simulation;

use crate::broker::MOST_BROKERS;
use crate::clients::steps::{self, Health};
use crate::clients::{Client, Clients, Outcome, transactions, undo};
use crate::faults::Faults;
use crate::ledger::{AGED, PARTITIONS, PartitionId, Read, VERSIONED};
use crate::mishaps::Mishaps;
use crate::trace::Course;
use crate::world::{TICK, World};
use crate::{files, panics};

/// How long faults go on.
const FAULTY: Duration = Duration::from_secs(10);

/// How long the cluster may take over any one thing without faults.
const PATIENCE: Duration = Duration::from_mins(1);

const TICKS_BETWEEN_READS: u32 = 5;

/// If no other has all that is committed, such a partition waits for an operator, and its seed cannot show a recovery.
pub const LAST_REPLICA_HARMED: &str = "seeds that harm a partition's only whole replica";

/// Fails with the promise that was broken.
pub fn run(seed: u64) -> Result<Course, String> {
    panics::catch(|| {
        let mut rng = Rng::with_seed(seed);
        let simulation = Simulation::begin(rng.u64(..));
        let mut run = Run::new(rng);
        run.start();
        run.go_through_faults();
        run.recover();
        tracing::info!("the seed passes");
        let mut course = run.world.shared.trace.course();
        course.tally.extend(simulation.reached());
        course
    })
}

struct Run {
    world: World,
    faults: Faults,
    mishaps: Mishaps,
    clients: Clients,
    ticks: u32,
    /// How many erased records the files were last searched for.
    erased_when_searched: usize,
}

impl Run {
    fn new(mut rng: Rng) -> Self {
        let faults = Faults::choose(&mut rng);
        let clients = Clients::choose(&mut rng);
        let brokers = if rng.u8(..4) == 0 { MOST_BROKERS } else { 3 };
        let mut world = World::new(rng, brokers, faults.most_skew());
        Self { mishaps: Mishaps::choose(&mut world), world, faults, clients, ticks: 0, erased_when_searched: 0 }
    }

    fn start(&mut self) {
        self.insist("create the topics", steps::create_topics);
        if self.clients.has_transactions {
            self.insist("create the topic for transactions", transactions::create_topic);
        }
        if self.clients.has_undos {
            self.insist("create the topic for undos", undo::create_topic);
        }
        self.insist("bring every replica into sync", |client| steps::health(client, None));
    }

    fn go_through_faults(&mut self) {
        let end = self.world.now + FAULTY;
        while self.world.now < end {
            self.faults.tick(&mut self.world, &mut self.mishaps);
            self.clients.tick(&mut self.world);
            self.tick();
        }
        self.faults.end_all(&mut self.world);
        self.mishaps.end_if_due(&mut self.world, Duration::MAX);
    }

    fn recover(&mut self) {
        let aged = PartitionId(AGED, 0);
        let aged_end = self.world.shared.ledger.lock().committed_end(aged);
        self.insist("end any drain", steps::undrain);
        if let Health::LastReplicaHarmed = self.await_health() {
            return self.world.shared.trace.count(LAST_REPLICA_HARMED);
        }

        // The first batch may be one that is waiting for a retry, and the second is new.
        for id in PARTITIONS.into_iter().chain(PARTITIONS) {
            self.insist("take a write", |client| steps::send_batch(client, id));
        }
        self.insist("release the holds", steps::release_all);
        self.insist("complete the erasures", steps::list_erasures);
        self.await_read("apply retention in the background", aged, move |read| read.start >= aged_end);
        self.await_compaction();
        for group in 0..steps::GROUPS {
            self.insist("serve groups", move |client| steps::check_group_offset(client, group));
        }
        if self.clients.has_transactions {
            self.await_transactions();
        }
        if self.clients.has_undos {
            self.await_undo();
        }
        for id in PARTITIONS {
            self.await_replicas_alike(id);
        }
        files::check_erased_records_are_in_no_file(&self.world, None);
    }

    /// Every broker is asked, since one that was cut off may still go by a view from before the faults.
    fn await_health(&mut self) -> Health {
        let harmed = self.mishaps.harmed().map(|index| self.world.machines[index].node);
        let given_up_at = self.world.now + PATIENCE / 2;
        self.retry("bring every replica into sync", |run| {
            let harmed = harmed.filter(|_| run.world.now >= given_up_at);
            for index in 0..run.world.machines.len() {
                if let Health::LastReplicaHarmed = run.ask_broker(index, |client| steps::health(client, harmed))? {
                    return Ok(Health::LastReplicaHarmed);
                }
            }
            Ok(Health::Sound)
        })
    }

    /// Waits until all have ended, each in both partitions alike, and a pass has left their shared key one record.
    fn await_transactions(&mut self) {
        self.retry("end and compact every transaction", |run| {
            run.insist("clean", transactions::clean);
            let reads = [0, 1].map(|index| {
                run.insist("end every transaction", |client| async move {
                    match transactions::read(&client, index)? {
                        (read, true) => Ok(read),
                        (read, false) => {
                            Err(format!("partition {index} is stable only up to {}", read.stable_offset).into())
                        }
                    }
                })
            });
            let are_whole = run.world.shared.ledger.lock().transactions.are_all_in(&reads);
            if !are_whole || reads.iter().any(|read| read.shared_key.len() > 1) {
                return Err(format!("it has {reads:?}").into());
            }
            Ok(())
        });
        for which in 0..2 {
            self.insist("settle the offsets of transactions", move |client| transactions::check_offset(client, which));
        }
    }

    /// Waits until every wrong rule is undone, on every replica.
    fn await_undo(&mut self) {
        self.insist("undo every change", undo::undo_everything);
        self.insist("take the right rules", undo::mend_rules);
        self.insist("complete the erasures", undo::note_erasures);
        let stored = self.retry("make the replicas alike after an undo", |run| {
            let (start, stored) = run.insist("serve a read", undo::read);
            let replicas = run.ask(async |client| steps::replicas(&client, undo::UNDONE))?;
            for machine in run.world.machines.iter().filter(|machine| replicas.contains(&machine.node)) {
                let records = files::records_of(machine, undo::UNDONE, start);
                if records.as_ref() != Some(&stored) {
                    return Err(format!("broker {} has {records:?}, and its leader {stored:?}", machine.node).into());
                }
            }
            Ok(stored)
        });
        let missing = self.insist("look for records", |client| undo::missing_from(client, stored.clone()));
        assert!(missing.is_empty() || self.mishaps.may_cost_an_undo(), "no undo has restored {missing:?}");
    }

    /// Waits until passes have left each key one record at most.
    fn await_compaction(&mut self) {
        self.retry("compact", |run| {
            run.ask(steps::release_all)?;
            run.ask(steps::clean)?;
            for id in PARTITIONS.into_iter().filter(|id| id.0 == VERSIONED) {
                let read = run.await_read("serve a read", id, |_| true);
                let ledger = run.world.shared.ledger.lock();
                let keys = BTreeSet::from_iter(read.records.values().map(|&number| ledger.record(number).key));
                if keys.len() < read.records.len() {
                    return Err(format!("a key has several records in {read:?}").into());
                }
            }
            Ok(())
        });
    }

    /// Waits until each replica's files have just the records that the leader serves, and no other broker has any.
    fn await_replicas_alike(&mut self, id: PartitionId) {
        self.retry("make the replicas alike", |run| {
            let end = run.world.shared.ledger.lock().committed_end(id);
            let read = run.await_read("serve all that it has acknowledged", id, move |read| read.high_watermark >= end);
            let replicas = run.ask(async move |client| steps::replicas(&client, id))?;
            for machine in &run.world.machines {
                let records = files::records_of(machine, id, read.start);
                if records.as_ref() != replicas.contains(&machine.node).then_some(&read.records) {
                    return Err(
                        format!("broker {} has {records:?}, and {replicas:?} serve {read:?}", machine.node).into()
                    );
                }
            }
            Ok(())
        });
    }

    fn await_read(
        &mut self,
        what: &str,
        id: PartitionId,
        is_so: impl Fn(&Read) -> bool + Copy + Send + 'static,
    ) -> Read {
        self.insist(what, |client| async move {
            let read = steps::read(&client, id)?;
            if is_so(&read) { Ok(read) } else { Err(format!("it has {read:?}").into()) }
        })
    }

    /// Sends a request to one broker after another, until it succeeds.
    fn insist<T: Send + 'static, Request: Future<Output = Outcome<T>> + Send + 'static>(
        &mut self,
        what: &str,
        step: impl Fn(Client) -> Request,
    ) -> T {
        self.retry(what, |run| run.ask(&step))
    }

    fn retry<T>(&mut self, what: &str, mut attempt: impl FnMut(&mut Self) -> Outcome<T>) -> T {
        tracing::info!("waiting for the cluster to {what}");
        let deadline = self.world.now + PATIENCE;
        loop {
            match attempt(self) {
                Ok(result) => return result,
                Err(failure) => assert!(self.world.now < deadline, "the cluster does not {what}: {failure}"),
            }
            self.tick();
        }
    }

    /// Sends a request to some broker, and waits for the answer.
    fn ask<T: Send + 'static, Request: Future<Output = Outcome<T>> + Send + 'static>(
        &mut self,
        step: impl FnOnce(Client) -> Request,
    ) -> Outcome<T> {
        let count = self.world.machines.len();
        if self.world.listening().len() < count {
            return Err("not all brokers have started".into());
        }
        let index = self.world.rng.usize(..count);
        self.ask_broker(index, step)
    }

    fn ask_broker<T: Send + 'static, Request: Future<Output = Outcome<T>> + Send + 'static>(
        &mut self,
        index: usize,
        step: impl FnOnce(Client) -> Request,
    ) -> Outcome<T> {
        let node = self.world.machines[index].node;
        let process = self.world.listening().into_iter().find(|process| process.node == node);
        let process = process.ok_or_else(|| format!("broker {node} has not started"))?;
        let answer = self.clients.send(&mut self.world, &process, step);
        for _ in 0..PATIENCE.div_duration_f64(TICK) as u32 {
            self.tick();
            if let Some(outcome) = answer.lock().take() {
                return outcome;
            }
            if process.is_dead() {
                break;
            }
        }
        Err(format!("broker {} does not answer", process.node).into())
    }

    fn tick(&mut self) {
        self.ticks += 1;
        if self.ticks.is_multiple_of(TICKS_BETWEEN_READS) {
            self.clients.read_everywhere(&mut self.world);
        }
        self.world.tick();

        let erased = self.world.shared.ledger.lock().erased().len();
        if erased > self.erased_when_searched {
            self.erased_when_searched = erased;
            files::check_erased_records_are_in_no_file(&self.world, self.mishaps.restored());
        }
    }
}
