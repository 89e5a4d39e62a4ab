//! Transactions with the cleaner, with groups, and against the clock.

use std::collections::BTreeSet;

use weir_cleaner::Fate;
use weir_log::batch::make_transactional;
use weir_log::{BatchBuilder, Codec, NewRecord, Outcome, ProducerIdAndEpoch};

use super::*;

const V2: TransactionProtocol = TransactionProtocol::V2;
const VERSIONED: &str = "[policies.p]\nversion = 'value.rev'\nsubject = 'key'\nerases_subject = 'has(value.forget)'\n\
    [topics.t]\ncleanup.policy = 'compact'\nweir.policy = 'p'\n";

/// A transactional producer of version 2, which sends one batch in each transaction.
pub struct Producer {
    id: &'static str,
    is: ProducerIdAndEpoch,
}

impl Producer {
    pub async fn new(broker: &Broker, id: &'static str) -> Result<Self> {
        Ok(Self { id, is: broker.transactions().init(id, None, Duration::from_mins(10)).await? })
    }

    /// Returns the first offset. An empty value is a null.
    pub async fn send_to(&self, broker: &Broker, index: u32, records: &[(&str, &str)]) -> Result<Offset> {
        let topic = broker.topics().get("t")?;
        let partition = topic.partition(index.into())?;
        let enrolment =
            broker.transactions().admit(self.id, self.is, [PartitionId::of(&topic, index)].into(), V2).await?;
        let mut builder = BatchBuilder::new(Codec::None, Size::mib(1));
        for (key, value) in records {
            let value = Some(value.as_bytes()).filter(|value| !value.is_empty());
            builder.push(NewRecord {
                timestamp: partition.log().clock().now(),
                key: Some(key.as_bytes()),
                value,
                headers: &[],
            });
        }
        let mut batch = builder.finish();
        make_transactional(&mut batch, self.is, 0).unwrap();
        let appended = topic.append_enrolled(&partition, batch, Some(enrolment.number))?;
        topic.commit(&partition, &appended).await.map(|()| appended.offsets.start)
    }

    async fn send(&self, broker: &Broker, records: &[(&str, &str)]) {
        self.send_to(broker, 0, records).await.unwrap();
    }

    pub async fn stage(&self, broker: &Broker, offset: i64) -> Result<()> {
        let commits = vec![(broker.topics().get("t")?, 0, Commit { offset: Offset(offset), ..Commit::default() })];
        broker.transactions().commit_offsets(self.id, self.is, V2, ("g", None), commits).await
    }

    pub async fn end(&mut self, broker: &Broker, outcome: Outcome) -> Result<()> {
        self.is = broker.transactions().end(self.id, self.is, outcome, V2).await?;
        Ok(())
    }

    pub async fn write(&mut self, broker: &Broker, records: &[(&str, &str)], outcome: Outcome) {
        self.send(broker, records).await;
        self.end(broker, outcome).await.unwrap();
    }
}

fn partition(broker: &Broker) -> Arc<Partition> {
    broker.topics().get("t").unwrap().partition(0).unwrap()
}

fn stored_count(broker: &Broker) -> u64 {
    partition(broker).log().segments().iter().map(|segment| segment.records).sum()
}

async fn clean(broker: &Broker) -> CleanReport {
    broker.cleaning().requests.clean("t", None).await.unwrap()
}

async fn look_up_offset(broker: &Broker, key: &str) -> Option<i64> {
    let found = look_up(&broker.topics().get("t").unwrap(), key.as_bytes()).await.ok()?;
    found.iter().next().map(|(_, record)| record.offset.0)
}

async fn explain(broker: &Broker, offset: i64) -> Explanation {
    let topic = broker.topics().get("t").unwrap();
    broker.cleaning().explainer.explain(&topic, &partition(broker), Offset(offset)).await.unwrap()
}

fn committed(broker: &Broker) -> Option<i64> {
    broker.groups().of("g").offsets.committed("g", &broker.topics().get("t").unwrap(), 0).map(|commit| commit.offset.0)
}

#[tokio::test(start_paused = true)]
async fn an_aborted_or_undecided_record_outranks_deletes_and_erases_nothing() {
    let machine = Machine::new();
    let broker = machine.open(VERSIONED).await;
    let mut producer = Producer::new(&broker, "p").await.unwrap();
    let harmful = [("a", r#"{"rev":9}"#), ("b", ""), ("c", r#"{"rev":9,"forget":true}"#), ("d", "not JSON")];
    producer
        .write(&broker, &[("a", r#"{"rev":1}"#), ("b", r#"{"rev":1}"#), ("c", r#"{"rev":1}"#)], Outcome::Commit)
        .await;
    producer.send(&broker, &harmful).await;
    for is_aborted in [false, true] {
        if is_aborted {
            producer.end(&broker, Outcome::Abort).await.unwrap();
        }
        let found = explain(&broker, 4).await;
        assert_eq!(
            (found.fate, found.reason),
            if is_aborted { (Fate::Dead, Some(Reason::Aborted)) } else { (Fate::Undecided, None) }
        );
        for (offset, key) in (0..).zip(["a", "b", "c"]) {
            assert_eq!(look_up_offset(&broker, key).await, Some(offset));
        }
        let report = clean(&broker).await;
        assert_eq!((offsets(&broker), report.totals.removed.total()), (vec![0, 1, 2], if is_aborted { 4 } else { 0 }));
    }
    assert_eq!(explain(&broker, 7).await.reason, Some(Reason::Aborted));
}

#[tokio::test]
async fn a_marker_stays_while_any_of_its_records_does_even_against_retention_and_a_key_like_its_own() {
    let machine = Machine::new();
    let held = "[policies.p]\nkeep_until = \"value == 1 ? timestamp + duration('24h') : null\"\n\
        [topics.t]\ncleanup.policy = 'compact,delete'\nretention.ms = '1h'\nweir.policy = 'p'";
    let broker = machine.open(held).await;
    let mut producer = Producer::new(&broker, "p").await.unwrap();
    producer.write(&broker, &[("a", "1")], Outcome::Commit).await;
    producer.write(&broker, &[("b", "1")], Outcome::Abort).await;
    producer.write(&broker, &[("\0\0\0\u{1}", "2")], Outcome::Commit).await;
    machine.pass_time(&broker, 5).await;
    assert_eq!((offsets(&broker), stored_count(&broker)), (vec![0], 2));
    assert_eq!((explain(&broker, 0).await.fate, explain(&broker, 1).await.fate), (Fate::Held, Fate::Live));
    machine.pass_time(&broker, 24).await;

    assert_eq!((stored_count(&broker), partition(&broker).start_offset()), (0, Offset(6)));
}

#[tokio::test(start_paused = true)]
async fn an_erasure_waits_for_an_open_transaction_and_takes_aborted_records_unless_they_are_held() {
    let machine = Machine::new();
    let broker = machine.open(VERSIONED).await;
    let mut producer = Producer::new(&broker, "p").await.unwrap();
    producer.write(&broker, &[("held", r#"{"rev":1}"#), ("x", r#"{"rev":1}"#)], Outcome::Commit).await;
    broker.cleaning().holds.place("t", "held").await.unwrap();
    producer.send(&broker, &[("secret", r#"{"rev":1}"#), ("held", r#"{"rev":2}"#)]).await;
    broker.cleaning().erasures.order("t", "secret").await.unwrap();
    broker.tick().await;
    let receipt = broker.cleaning().erasures.get("t", "1").await.unwrap();
    assert!(receipt.cause.unwrap().contains("open transaction at offset 3"));

    producer.end(&broker, Outcome::Abort).await.unwrap();
    tokio::time::advance(Duration::from_secs(3)).await;
    broker.tick().await;
    let receipt = broker.cleaning().erasures.get("t", "1").await.unwrap();
    assert_eq!((receipt.state, receipt.removed), (ErasureState::Complete, 1));
    for file in machine.folder.path().join("data/t-0").read_dir().unwrap() {
        assert!(!String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).contains("secret"));
    }
    assert_eq!((explain(&broker, 4).await.fate, look_up_offset(&broker, "held").await), (Fate::Held, Some(0)));
}

#[tokio::test]
async fn retention_stops_at_an_open_transaction_which_times_out_across_a_restart_and_fences_its_producer() {
    let machine = Machine::new();
    let settings = "[topics.t]\nretention.ms = '1m'";
    let broker = machine.open(settings).await;
    let mut producer = Producer::new(&broker, "p").await.unwrap();
    producer.send(&broker, &[("a", "1")]).await;
    producer.stage(&broker, 1).await.unwrap();
    produce(&broker, "b").await;
    machine.clock.advance(Duration::from_mins(9));
    broker.tick().await;
    drop(broker);
    let broker = machine.open(settings).await;
    broker.tick().await;
    assert_eq!((stored_count(&broker), partition(&broker).stable_offset()), (2, Offset(0)));
    assert_eq!(broker.groups().of("g").offsets.unstable("g").await.unwrap().len(), 1);

    machine.clock.advance(Duration::from_mins(1));
    broker.tick().await;
    assert_eq!((offsets(&broker), partition(&broker).stable_offset(), committed(&broker)), (vec![1], Offset(3), None));
    assert_eq!(broker.groups().of("g").offsets.unstable("g").await.unwrap(), BTreeSet::new());
    let refusal = producer.end(&broker, Outcome::Commit).await.unwrap_err();
    assert_eq!(refusal.cause(), Some(&TransactionError::Fenced));
}

#[tokio::test]
async fn of_offsets_in_and_outside_transactions_the_one_that_was_sent_last_wins() {
    let machine = Machine::new();
    let broker = machine.open("[topics.t]").await;
    let (mut first, mut second) =
        (Producer::new(&broker, "1").await.unwrap(), Producer::new(&broker, "2").await.unwrap());
    for is_in_order in [true, false] {
        let base = if is_in_order { 10 } else { 20 };
        first.stage(&broker, base + 1).await.unwrap();
        second.stage(&broker, base + 2).await.unwrap();
        for producer in if is_in_order { [&mut first, &mut second] } else { [&mut second, &mut first] } {
            producer.end(&broker, Outcome::Commit).await.unwrap();
        }
        assert_eq!(committed(&broker), Some(base + 2));
    }
    first.stage(&broker, 30).await.unwrap();
    broker
        .groups()
        .of("g")
        .offsets
        .set("g", &[GroupOffset { topic: "t".into(), partition: 0, offset: Offset(5) }])
        .await
        .unwrap();
    first.end(&broker, Outcome::Commit).await.unwrap();
    assert_eq!(committed(&broker), Some(5));
}

#[tokio::test]
async fn a_transaction_that_the_coordinator_has_lost_is_aborted_and_one_that_it_knows_is_not() {
    let machine = Machine::new();
    let groups = machine.folder.path().join("data/__weir_groups-0");
    let backup = machine.folder.path().join("backup");
    machine.open("[topics.t]").await.close().await.unwrap();
    assert!(std::process::Command::new("cp").arg("-R").args([&groups, &backup]).status().unwrap().success());
    let broker = machine.open("[topics.t]").await;
    Producer::new(&broker, "lost").await.unwrap().send(&broker, &[("a", "1")]).await;
    broker.close().await.unwrap();
    drop(broker);
    std::fs::remove_dir_all(&groups).unwrap();
    std::fs::rename(&backup, &groups).unwrap();

    let broker = machine.open("[topics.t]").await;
    let mut known = Producer::new(&broker, "known").await.unwrap();
    known.send(&broker, &[("b", "1")]).await;
    for _ in 0..3 {
        broker.tick().await;
    }
    assert_eq!(partition(&broker).stable_offset(), Offset(1));
    known.end(&broker, Outcome::Commit).await.unwrap();
    assert_eq!(offsets(&broker), [1]);
}

#[tokio::test]
async fn an_idle_id_expires_after_a_week_and_an_idempotency_key_after_an_hour() {
    let machine = Machine::new();
    let broker = machine.open("[topics.t]\nretention.ms = -1").await;
    let topic = broker.topics().get("t").unwrap();
    let send = async || {
        let mut prepared = Prepared::new(&topic);
        prepared.push(Submitted::default()).unwrap();
        let key = IdempotencyKey::new("user", topic.id(), b"key", b"body");
        broker.transactions().produce(prepared, Some(key)).await.unwrap()[0].1
    };
    let mut producer = Producer::new(&broker, "p").await.unwrap();
    assert_eq!([send().await, send().await], [Offset(0); 2]);
    machine.pass_time(&broker, 3).await;
    assert_eq!(send().await, Offset(2));
    machine.pass_time(&broker, 7 * 24 - 4).await;
    assert_eq!(broker.transactions().list_here(|id| id == "p").unwrap().len(), 1);
    machine.pass_time(&broker, 6).await;
    assert_eq!(broker.transactions().list_here(|_| true).unwrap().len(), 0);
    assert_eq!(
        producer.end(&broker, Outcome::Abort).await.unwrap_err().cause(),
        Some(&TransactionError::UnknownProducer)
    );
}
