//! Transactions over two partitions and a group, on a disk that fails at any call, while the cleaner works.

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fastrand::Rng;
use rayon::prelude::*;
use weir_log::disk::{Fault, SimulatedDisk, Trap};
use weir_log::{ManualClock, Offset, Outcome, Size, Timestamp};

use super::seeds;
use crate::settings::ConfigFile;
use crate::tests::transactions::Producer;
use crate::*;

const IDS: [&str; 2] = ["first", "second"];

fn file(has_policy: bool) -> ConfigFile {
    static FILES: LazyLock<[ConfigFile; 2]> = LazyLock::new(|| {
        ["flush.messages = 1000", "weir.policy = 'p'"].map(|policy| {
            let text = format!(
                "[log]\nsegment.bytes = 1024\n[log.cleaner]\nthreads = 1\nmin.cleanable.ratio = 0\n\
                 [policies.p]\nversion = 'value'\ntimeout = '1h'\n[topics.t]\npartitions = 2\ncleanup.policy = 'compact'\n{policy}"
            );
            ConfigFile::parse(&text, Path::new("/weir.toml")).unwrap()
        })
    });
    FILES[usize::from(has_policy)].clone()
}

/// A transaction writes its number under a key of its own and under its producer's, in both partitions, and commits it
/// as the group's offset.
struct World {
    rng: Rng,
    disk: SimulatedDisk,
    clock: Arc<ManualClock>,
    has_policy: bool,
    /// Each producer, and the number of its open transaction.
    producers: [Option<(Producer, Option<usize>)>; 2],
    /// Each transaction's producer, and whether it has committed, unless that is not known.
    fates: Vec<(usize, Option<bool>)>,
}

impl World {
    async fn run(seed: u64) {
        let (disk, clock) = (SimulatedDisk::new(seed), Arc::new(ManualClock::new(Timestamp(1_700_000_000_000))));
        let rng = Rng::with_seed(!seed);
        let mut world =
            Self { rng, disk, clock, has_policy: seed % 2 == 1, producers: [None, None], fates: Vec::new() };
        let mut broker = world.start().await;
        for _ in 0..40 {
            let fault = world.rng.choice([Fault::Crash, Fault::Crash, Fault::Error, Fault::Full]).unwrap();
            let trap = Trap { fault, cue: None, after: world.rng.u32(..30), counts_syncs: false };
            world.disk.set_trap(Some(trap).filter(|_| world.rng.u8(..4) == 0));
            let result = world.step(&broker).await;
            let fault = world.disk.struck();
            world.disk.restart();
            if let (Err(error), None) = (&result, fault) {
                assert_eq!(error.cause(), Some(&TransactionError::Fenced), "{error}");
            }
            if fault.is_some_and(|fault| fault != Fault::Full) || world.rng.u8(..10) == 0 {
                drop(broker);
                if world.rng.bool() {
                    world.disk.cut_power();
                }
                broker = world.start().await;
            }
            world.check(&broker, false).await;
        }
        world.clock.advance(Duration::from_mins(10));
        broker.tick().await;
        world.check(&broker, true).await;
    }

    async fn start(&self) -> Arc<Broker> {
        Broker::open(file(self.has_policy), Arc::new(self.disk.clone()), self.clock.clone()).await.unwrap()
    }

    async fn step(&mut self, broker: &Broker) -> Result<()> {
        let which = self.rng.usize(..IDS.len());
        if self.rng.u8(..5) == 0 {
            self.clock.advance(Duration::from_mins(self.rng.u64(..4)));
            // The background cleaner sees only closed segments, and a requested pass would wait for open transactions.
            broker.topics().get("t")?.open_partitions().iter().try_for_each(|partition| partition.log().roll())?;
            broker.tick().await;
            return Ok(());
        }
        // One that meets any error gives way to a successor.
        self.producers[which] = Some(match self.producers[which].take() {
            None => (Producer::new(broker, IDS[which]).await?, None),
            Some((producer, None)) => {
                let number = self.fates.len();
                self.fates.push((which, Some(false)));
                let text = number.to_string();
                for index in 0..2 {
                    producer.send_to(broker, index, &[(&text, &text), (IDS[which], &text)]).await?;
                }
                producer.stage(broker, number as i64).await?;
                (producer, Some(number))
            }
            Some((mut producer, Some(_))) if self.rng.u8(..3) == 0 => {
                producer.end(broker, Outcome::Abort).await?;
                (producer, None)
            }
            Some((mut producer, Some(number))) => {
                self.fates[number].1 = None;
                producer.end(broker, Outcome::Commit).await?;
                self.fates[number].1 = Some(true);
                (producer, None)
            }
        });
        Ok(())
    }

    /// Once all `is_over`, every transaction has ended everywhere.
    async fn check(&mut self, broker: &Broker, is_over: bool) {
        let topic = broker.topics().get("t").unwrap();
        let mut tables = Vec::new();
        for partition in topic.open_partitions() {
            let mut table: BTreeMap<String, usize> = BTreeMap::new();
            let all = ReadLimits { records: usize::MAX, size: Size(u64::MAX) };
            let apply = |record: &weir_log::Record<'_>| {
                let [key, value] = [record.key, record.value].map(|bytes| str::from_utf8(bytes.unwrap()).unwrap());
                let number: usize = value.parse().unwrap();
                assert_ne!(self.fates[number].1.replace(true), Some(false), "transaction {number} is read");
                table.insert(key.into(), number);
            };
            topic.read(&partition, Position::Earliest, all, apply).unwrap();
            assert!(!is_over || partition.stable_offset() == partition.high_watermark(), "a transaction hangs");
            tables.push(table);
        }
        if !is_over {
            return;
        }
        let committed = || self.fates.iter().enumerate().filter(|(_, (_, fate))| *fate == Some(true));
        let expected: BTreeMap<String, usize> = committed()
            .flat_map(|(number, &(which, _))| [(number.to_string(), number), (IDS[which].into(), number)])
            .collect();
        assert_eq!(tables, [expected.clone(), expected.clone()]);
        let offset = broker.groups().of("g").offsets.committed("g", &topic, 0).map(|commit| commit.offset);
        assert_eq!(offset, committed().next_back().map(|(number, _)| Offset(number as i64)));
        assert!(broker.groups().of("g").offsets.unstable("g").await.unwrap().is_empty());

        // One pass takes the dead records, and the next their markers.
        for _ in 0..2 {
            broker.cleaning().requests.clean("t", None).await.unwrap();
        }
        let stored: u64 = topic.partition(0).unwrap().log().segments().iter().map(|segment| segment.records).sum();
        assert_eq!(stored as usize, expected.len() + committed().count());
    }
}

#[test]
fn no_fault_loses_splits_or_hangs_a_transaction_or_shows_an_aborted_one() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let fails = |&seed: &u64| catch_unwind(|| runtime().block_on(World::run(seed))).is_err();
    let failed: Vec<u64> = seeds(300).into_par_iter().filter(fails).collect();
    assert!(failed.is_empty(), "these seeds fail; replay one with WEIR_SEED: {failed:?}");
}
