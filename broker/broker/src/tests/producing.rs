//! Batches as Kafka's clients send them.

use weir_log::{BatchBuilder, Codec, NewRecord};

use super::*;

/// One record from producer 7.
fn batch(machine: &Machine, sequence: i32) -> Vec<u8> {
    let mut builder = BatchBuilder::new(Codec::None, Size::mib(1));
    builder.push(NewRecord { timestamp: weir_log::Clock::now(&*machine.clock), ..NewRecord::default() });
    from_producer(builder.finish(), 7, sequence)
}

#[tokio::test]
async fn batches_that_are_in_flight_together_share_one_sync_and_are_not_read_before_it() {
    let machine = Machine::new();
    let broker = machine.open("[topics.t]").await;
    produce(&broker, "a").await;
    let topic = broker.topics().get("t").unwrap();
    let (partition, syncs) = (topic.partition(0).unwrap(), machine.disk.syncs());

    let appended = Vec::from_iter((0..5).map(|sequence| topic.append(&partition, batch(&machine, sequence)).unwrap()));
    assert_eq!(offsets(&broker), [0]);
    for appended in appended {
        topic.commit(&partition, &appended).await.unwrap();
    }
    assert_eq!((machine.disk.syncs() - syncs, offsets(&broker).len()), (1, 6));
}

#[tokio::test]
async fn a_silent_producer_is_remembered_for_a_day() {
    let machine = Machine::new();
    let broker = machine.open("[topics.t]").await;
    let topic = broker.topics().get("t").unwrap();
    let send = |sequence| topic.append(&topic.partition(0).unwrap(), batch(&machine, sequence));
    send(0).unwrap();
    machine.pass_time(&broker, 23).await;
    assert!(matches!(send(5).unwrap_err().log(), Some(weir_log::Error::Misorder(_))));
    machine.pass_time(&broker, 4).await;
    assert_eq!(send(5).unwrap().offsets.start, Offset(1));
}
