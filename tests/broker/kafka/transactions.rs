//! What readers get of transactions, and what becomes of requests that come late.

use rustix::process::Signal;
use serde_json::json;

use super::transactor::{Transactor, read_committed, stable_offset_of};
use super::wire::{Wire, batch, fetching, records};
use crate::harness::{Broker, MANUAL, eventually};

fn committed(broker: &Broker) -> (Vec<i64>, i64) {
    let (records, stable) = read_committed(&mut Wire::to(&broker.kafka), "t");
    let offsets = Vec::from_iter(records.into_iter().map(|(offset, _)| offset));
    let page = broker.get("/topics/t/partitions/0/records?offset=0");
    assert_eq!(crate::harness::offsets(page["records"].as_array().unwrap()), offsets);
    assert_eq!([&page["last_stable_offset"], &page["next_offset"]], [stable; 2]);
    (offsets, stable)
}

#[test]
fn records_and_offsets_count_from_their_commit_though_the_broker_is_killed_before_it() {
    for is_classic in [true, false] {
        let mut broker = Broker::for_kafka("[topics.t]");
        let mut wire = Wire::to(&broker.kafka);
        let mut producer = Transactor::new(&mut wire, "tx", is_classic);
        producer.send(&mut wire, "t", batch("ab"));
        assert_eq!([producer.commit_offset(&mut wire, "g", 5), producer.end(&mut wire, false)], [0; 2]);
        assert_eq!(stable_offset_of(&mut wire, "g"), (0, -1));
        assert_eq!(producer.send(&mut wire, "t", batch("c")), (0, 3));
        producer.commit_offset(&mut wire, "g", 7);
        broker.produce_keys("t", "d");

        broker.stop(Signal::KILL);
        broker.start();
        let mut wire = Wire::to(&broker.kafka);
        assert_eq!((committed(&broker), stable_offset_of(&mut wire, "g").0), ((vec![], 3), 88));
        let mut waiting = Wire::to(&broker.kafka);
        waiting
            .send(12, &fetching("t", &[3], 1000).with_isolation_level(1).with_min_bytes(1).with_max_wait_ms(600_000));
        assert_eq!(producer.end(&mut wire, true), 0);
        assert_eq!((committed(&broker), stable_offset_of(&mut wire, "g")), ((vec![3, 4], 6), (0, 7)));
        let answer =
            waiting.receive::<kafka_protocol::messages::FetchRequest>(12).responses.remove(0).partitions.remove(0);
        assert_eq!(records(&answer.records.unwrap())[0].0, 3);
    }
}

#[test]
fn a_write_that_comes_after_its_marker_opens_nothing() {
    for (is_classic, code) in [(true, 48), (false, 47)] {
        let broker = Broker::for_kafka("[topics.t]");
        let mut wire = Wire::to(&broker.kafka);
        let mut producer = Transactor::new(&mut wire, "tx", is_classic);
        producer.send(&mut wire, "t", batch("a"));
        let mut late = producer.clone();
        producer.end(&mut wire, false);
        assert_eq!(late.produce(&mut wire, "t", batch("b")).0, code);
        broker.produce_keys("t", "c");
        assert_eq!(committed(&broker), (vec![2], 3));
    }
}

#[test]
fn a_transaction_that_is_left_open_times_out() {
    let broker = Broker::for_kafka("[topics.t]");
    let mut wire = Wire::to(&broker.kafka);
    let mut producer = Transactor::uninitialised("tx", true);
    assert_eq!([producer.init(&mut wire, 900_001), producer.init(&mut wire, 1000)], [50, 0]);
    producer.send(&mut wire, "t", batch("a"));
    broker.produce_keys("t", "b");
    eventually("it is aborted", || broker.state("t")["last_stable_offset"] == 3);
    assert_eq!((producer.end(&mut wire, true), committed(&broker)), (90, (vec![1], 3)));
    broker.logs("outlasted its transaction.timeout.ms");
}

#[test]
fn the_commands_say_what_became_of_an_aborted_record() {
    let broker = Broker::for_kafka(&format!("{MANUAL}[topics.t]\ncleanup.policy = 'compact'"));
    let mut wire = Wire::to(&broker.kafka);
    let mut producer = Transactor::new(&mut wire, "tx", false);
    for (keys, commits) in [("a", true), ("ab", false)] {
        producer.send(&mut wire, "t", batch(keys));
        producer.end(&mut wire, commits);
    }
    assert_eq!(broker.weir("consume t --exit", "").ok().lines().count(), 1);
    assert!(broker.weir("explain t --offset 2", "").ok().contains("aborted"));
    assert_eq!(broker.get("/topics/t/keys/a")["records"][0]["offset"], 0);
    assert_eq!(broker.clean("t")["removed"]["aborted"], 2);
    assert!(broker.weir("explain t --offset 3", "").ok().contains("aborted"));
    broker.clean("t");
    assert_eq!((committed(&broker), wire.read("t").len()), ((vec![0], 5), 2));
}

#[test]
fn an_atomic_request_is_written_whole_or_not_at_all_and_with_a_key_only_once() {
    let mut broker = Broker::for_kafka("[topics.t]\npartitions = 2\nmax.message.bytes = 1000");
    let body = |value: &str| json!({"records": [{"partition": 0, "value": "v"}, {"partition": 1, "value": value}]});
    let send = |broker: &Broker, key: &str, value: &str| {
        let mut reply =
            broker.raw("POST /v1/topics/t/records", &[("idempotency-key", key)], body(value).to_string().as_bytes());
        (reply.status().as_u16(), reply.body_mut().read_to_string().unwrap())
    };
    assert_eq!(send(&broker, "k", &"long".repeat(300)).0, 413);
    let replies = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| send(&broker, "k", "v"))).map(|it| it.join().unwrap())
    });
    assert!(replies.iter().all(|reply| reply.0 == 200 && *reply == replies[0]), "{replies:?}");

    broker.stop(Signal::KILL);
    broker.start();
    assert_eq!(send(&broker, "k", "v"), replies[0]);
    assert_eq!([send(&broker, "k", "other").0, send(&broker, &"k".repeat(256), "v").0], [409, 400]);
    broker.ok("POST /v1/topics/t/records?atomic=true", body("v"));
    assert_eq!(broker.weir("consume t --exit", "").ok().lines().count(), 4);
}

#[test]
fn a_reader_of_the_current_view_reaches_the_end_at_an_open_transaction_whatever_its_isolation() {
    let broker = Broker::for_kafka(
        "policies.p.version = 'timestamp'\n[topics.t]\ncleanup.policy = 'compact'\nweir.policy = 'p'",
    );
    let mut wire = Wire::to(&broker.kafka);
    broker.produce_keys("t", "a");
    Transactor::new(&mut wire, "tx", false).send(&mut wire, "t", batch("b"));
    let answer = wire.fetch("t", 1, 1);
    assert_eq!((answer.last_stable_offset, answer.high_watermark), (1, 1));
}
