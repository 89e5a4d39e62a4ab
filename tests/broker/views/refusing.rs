//! `on_error = "refuse"`.

use serde_json::json;
use weir_log::{Codec, NewRecord, Timestamp};

use crate::harness::Broker;
use crate::kafka::wire::{Wire, batch_of, now};

fn settings(on_error: &str) -> String {
    format!(
        "policies.p = {{ version = 'value.rev', on_error = '{on_error}' }}\n\
         topics.t = {{ cleanup.policy = 'compact', weir.policy = 'p' }}"
    )
}

#[test]
fn a_write_that_the_policy_cannot_judge_is_refused_whole_with_its_error_which_stays_out_of_the_log() {
    let broker = Broker::for_kafka(&settings("refuse"));
    let records = json!({"records": [{"key": "a", "value": {"rev": 1}}, {"key": "b", "value": {"rev": "secret"}}]});
    let cause = "records[1]: the topic's policy cannot judge the record, and so refuses it: version";
    broker.refuses("POST /v1/topics/t/records", records, (400, "invalid_record", cause));

    let record = |value| NewRecord { timestamp: Timestamp(now()), key: Some(b"k"), value, headers: &[] };
    let [good, null, bad] = [Some(br#"{"rev":1}"#.as_slice()), None, Some(br#"{"rev":"secret"}"#)].map(record);
    let mut wire = Wire::to(&broker.kafka);
    let refused = wire.produce("t", batch_of(Codec::Lz4, [good, null, bad]));
    assert_eq!(refused.error_code, 87);
    assert!(refused.error_message.unwrap().contains("record 2 of the batch, and so refuses it: version"));
    broker.logs("cannot judge record 2 of the batch");
    assert!(!broker.log().contains("secret"));

    assert_eq!(wire.produce("t", batch_of(Codec::Lz4, [good, null])).base_offset, 0);
}

#[test]
fn records_that_were_let_in_before_are_held_and_the_change_needs_no_approval() {
    let broker = Broker::with(&settings("hold"));
    broker.produce("t", [json!({"key": "a", "value": "not JSON"})]);
    broker.reconfigure(&settings("refuse"));
    assert_ne!(broker.state("t")["cleaner"]["state"], "waiting");
    assert_eq!((&broker.clean("t")["unjudged"], broker.offsets("t")), (&json!(1), vec![0]));
    assert!(broker.get("/policies/p").to_string().contains(r#""on_error":"refuse""#));
}
