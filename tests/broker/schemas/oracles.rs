//! Java's Avro and Python's Protobuf, on seeded random schemas and records. `WEIR_SEEDS` says how many schemas.

use weir_values::canonical::canonical;

use super::*;
use crate::harness::run;
use crate::peers::{java_of, python};

fn seeds() -> String {
    std::env::var("WEIR_SEEDS").unwrap_or("150".into())
}

/// `records` has each one in base64, and the JSON that it should give. Numbers are compared digit by digit.
fn check_decoding(broker: &Broker, records: &[(String, &str)]) {
    for chunk in records.chunks(500) {
        broker.produce("t", chunk.iter().map(|(record, _)| json!({"value_base64": record})));
    }
    let decoded = broker.read_from("t", 0, "decode=true");
    assert!(decoded.len() == records.len() && !records.is_empty());
    for (record, (_, expected)) in decoded.iter().zip(records) {
        let json = record["value"].as_str().unwrap_or_else(|| panic!("{record}"));
        assert_eq!(canonical(json).unwrap(), canonical(expected).unwrap(), "schema {}", record["value_schema_id"]);
    }
    println!("{} records agree", records.len());
}

#[test]
#[ignore = "needs Java's Avro"]
fn serde_avro_is_decoded_and_found_compatible_as_java_has_it() {
    let broker = Broker::with("[topics.t]");
    let output = run(&mut java_of("serde", &format!("RandomAvro {}", seeds())), "").ok();
    let cases: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut records = Vec::new();
    for (seed, case) in cases.iter().enumerate() {
        let id = register(&broker, &seed.to_string(), case["schema"].as_str().unwrap());
        for record in case["records"].as_array().unwrap() {
            let payload = BASE64_STANDARD.decode(record[0].as_str().unwrap()).unwrap();
            records.push((framed(id, &payload), record[1].as_str().unwrap()));
        }
        let verdict =
            ok(&broker, &format!("POST /compatibility/subjects/{seed}/versions"), json!({"schema": case["changed"]}));
        assert_eq!(
            verdict["is_compatible"], case["reads"],
            "{verdict}: {} reading {}",
            case["changed"], case["schema"]
        );
    }
    let compatible = cases.iter().filter(|case| case["reads"] == true).count();
    assert!((cases.len() / 10..cases.len() * 9 / 10).contains(&compatible), "{compatible}");
    check_decoding(&broker, &records);
}

#[test]
#[ignore = "needs Python's Protobuf"]
fn python_protobuf_is_decoded_as_python_has_it_and_printed_as_protoc_reads_it() {
    let broker = Broker::with("[topics.t]");
    let output = run(python("random_protobuf.py").args([url_of(&broker), seeds()]).env("no_proxy", "*"), "").ok();
    let records = output.lines().map(|line| line.split_once(' ').unwrap());
    check_decoding(&broker, &Vec::from_iter(records.map(|(record, json)| (record.into(), json))));
}
