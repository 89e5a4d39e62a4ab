//! A clock that leaps.

use super::*;

const YEAR: i64 = 365 * 86_400_000;

const HELD_FOR_A_MONTH: &str = "policies.p.keep_until = \"timestamp('2023-12-15T00:00:00Z')\"
topics.t = { cleanup.policy = 'delete', retention.ms = '1h', weir.policy = 'p' }";

fn cause(broker: &Broker) -> Option<String> {
    let topic = broker.topics().get("t").unwrap();
    broker.cleaning().monitor.status(&topic, &topic.partition(0).unwrap()).cause
}

#[tokio::test]
async fn a_leap_removes_nothing_until_it_has_stood_for_an_hour_and_shows_meanwhile() {
    for file in ["[topics.t]", HELD_FOR_A_MONTH] {
        let machine = Machine::new();
        let broker = machine.open(file).await;
        produce(&broker, "ab").await;
        machine.clock.leap(YEAR);
        for _ in 0..6 {
            broker.tick().await;
            assert_eq!(offsets(&broker), [0, 1]);
            assert!(cause(&broker).unwrap().contains("clock is 11months"), "{:?}", cause(&broker));
            assert!(broker.scrape().await.contains("weir_clock_doubt_seconds 31536000\n"));
            machine.clock.advance(Duration::from_mins(10));
        }
        broker.tick().await;
        assert_eq!((offsets(&broker), cause(&broker)), (vec![], None));
    }
}

#[tokio::test]
async fn what_was_written_during_a_leap_neither_goes_early_nor_holds_up_retention() {
    for leap in [YEAR, -YEAR] {
        let machine = Machine::new();
        let broker = machine.open("topics.t = { retention.ms = '10h', segment.bytes = 1024 }").await;
        machine.clock.leap(leap);
        for _ in 0..40 {
            produce(&broker, "a").await;
        }
        broker.tick().await;
        machine.clock.leap(-leap);
        machine.pass_time(&broker, 9).await;
        assert_eq!(offsets(&broker).len(), 40);
        machine.pass_time(&broker, 3).await;
        assert_eq!(offsets(&broker).len(), 0);
    }
}

#[tokio::test]
async fn a_leap_while_the_broker_is_stopped_is_doubted_too_but_an_operator_may_clean_by_it() {
    let machine = Machine::new();
    let broker = machine.open("[topics.t]").await;
    produce(&broker, "ab").await;
    let is_stored = || machine.folder.path().join("data/weir-clock").metadata().is_ok_and(|file| file.len() > 0);
    tokio::select! {
        never = broker.run() => never,
        () = async { while !is_stored() { tokio::task::yield_now().await } } => {}
    }
    broker.close().await.unwrap();
    drop(broker);
    machine.clock.leap(YEAR);
    let broker = loop {
        // A pass that was under way may still hold the folder's lock.
        match machine.try_open("[topics.t]").await {
            Ok(broker) => break broker,
            Err(_) => tokio::task::yield_now().await,
        }
    };
    broker.tick().await;
    assert_eq!(offsets(&broker), [0, 1]);
    assert_eq!(broker.cleaning().requests.clean("t", None).await.unwrap().totals.records_after, 0);
}
