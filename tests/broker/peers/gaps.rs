//! Real clients at the end of logs whose last batch has gone, by each kind of removal.

use std::time::{Duration, Instant};

use serde_json::json;

use super::{Client, Running};
use crate::harness::{Broker, eventually, run};
use crate::kafka::gaps::{REMOVALS, kept, logs_that_end_in_gaps};

/// How long the kafkajs and kafka-go peers have a fetch wait, less what kafka-go keeps for the round trip.
const FETCH_WAIT: Duration = Duration::from_millis(100);

fn fetches(broker: &Broker) -> f64 {
    broker.metric(r#"weir_request_duration_seconds_count{protocol="kafka",request="Fetch"}"#).unwrap_or(0.0)
}

fn records_read(reader: &Running) -> Vec<String> {
    reader.said("").into_iter().filter(|line| line.starts_with(char::is_numeric)).collect()
}

/// For a client that cannot move past an empty batch.
fn idles_at_a_gap_and_reads_on(client: Client) {
    let broker = logs_that_end_in_gaps();
    let readers = REMOVALS.map(|topic| Running::start(client.command(&format!("read {} {topic}", broker.kafka))));
    eventually("each has read what is left", || readers.iter().all(|reader| records_read(reader).len() >= 3));

    let started = Instant::now();
    let before = fetches(&broker);
    let fetches_of_each = || (fetches(&broker) - before) / readers.len() as f64;
    eventually("each has fetched in the gap a few times", || fetches_of_each() >= 5.0);
    let count = fetches_of_each();
    let most = 2.0 + started.elapsed().div_duration_f64(FETCH_WAIT);
    assert!(count <= most, "{count} fetches each in {:?}", started.elapsed());

    for (topic, mut reader) in REMOVALS.into_iter().zip(readers) {
        broker.produce(topic, [kept("end")]);
        reader.finish();
        eventually("its last line has come", || records_read(&reader).len() >= 4);
        assert_eq!(records_read(&reader), ["0 a", "1 b", "2 c", "6 end"], "{topic}");
    }
}

#[test]
#[ignore = "needs kafkajs"]
fn node_kafkajs_idles_at_a_gap_and_reads_on() {
    idles_at_a_gap_and_reads_on(Client::KafkaJs);
}

#[test]
#[ignore = "needs the Go peers"]
fn go_segmentio_idles_at_a_gap_and_reads_on() {
    idles_at_a_gap_and_reads_on(Client::KafkaGo);
}

#[test]
#[ignore = "needs the Python peers"]
fn python_clients_reach_the_end_across_a_gap_that_comes_by_itself() {
    let broker = logs_that_end_in_gaps();
    // The gap is then all that is left of the log.
    assert_eq!(broker.ok("POST /v1/topics/erased/erasures", json!({"subject": "keeper"}))["id"], 2);
    eventually("nothing is left", || broker.offsets("erased").is_empty());
    assert_eq!(broker.state("erased")["log_start_offset"], 0);
    for client in [Client::Librdkafka, Client::KafkaPython] {
        assert_eq!(run(&mut client.command(&format!("read {} erased", broker.kafka)), "").ok(), "");
    }
}
