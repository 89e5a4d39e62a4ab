//! One erasure, hold or export across topics.

use serde_json::{Value, json};

use crate::harness::{Broker, files_with};

const SHOP: &str = r#"
[policies.by-customer]
subject = "value.customer"

[topics."shop.*"]
cleanup.policy = "compact"
weir.policy = "by-customer"

[topics."shop.history"]
weir.policy = ""
"#;

fn shop(settings: &str) -> Broker {
    let broker = Broker::with(&format!("{settings}{SHOP}"));
    for topic in ["shop.orders", "shop.carts", "other"] {
        broker.ok(&format!("PUT /v1/topics/{topic}"), json!({"partitions": 2}));
        broker.produce(topic, (0..6).map(|n| json!({"key": n, "value": {"customer": (["kim-42", "lee-7"][n % 2])}})));
    }
    broker
}

fn states(receipt: &Value) -> String {
    let rows = receipt["topics"].as_array().unwrap().iter();
    Vec::from_iter(rows.map(|row| format!("{} {}", row["topic"], row["state"]).replace('"', ""))).join(", ")
}

#[test]
fn one_receipt_says_what_was_covered_and_what_was_not_and_is_found_by_its_subject() {
    let mut broker = shop("");
    assert!(broker.weir("topic describe shop.orders", "").ok().contains(r#"[topics."shop.*"]"#));
    broker.weir("erase --check --subject kim-42", "").fails_with("no erasure of that subject");
    broker.weir("erase --topics shpo.* --subject kim-42", "").fails_with(r#"no topic matches "shpo.*""#);
    broker.weir("erase --topics other --subject kim-42", "").fails_with("none of those topics");
    let said = broker.weir("erase --topics shop.* --subject kim-42 --wait", "").ok();
    assert!(said.contains("2 covered, of 3 that match shop.*") && said.contains("it has no policy"), "{said}");
    let left = files_with(&broker.path("data"), "kim-42");
    assert!(!left.is_empty() && left.iter().all(|path| path.to_str().unwrap().contains("/other-")), "{left:?}");
    assert!(!broker.log().contains("kim-42"));

    broker.weir("topic delete shop.carts", "").ok();
    broker.weir("erase shop.orders --subject kim-42 --wait", "").ok();
    broker.restart();
    let found = broker.ok("POST /v1/subject/erasures", json!({"subject": "kim-42"}));
    let receipt = &found["erasures"][0];
    assert_eq!(states(receipt), "shop.carts complete, shop.history not_covered, shop.orders complete");
    assert_eq!((&receipt["state"], &receipt["removed"]), (&json!("complete"), &json!(6)));
    assert_eq!(states(&found), "shop.orders complete");
    broker.weir("erase --check --subject lee-7", "").fails_with("no erasure");
}

#[test]
fn a_file_of_ten_thousand_subjects_is_one_pass_over_each_partition() {
    let broker = shop("log.cleaner.enable = false\n");
    broker.produce("shop.orders", (0..10_500).map(|n| json!({"key": format!("k{n}"), "value": {"customer": n}})));
    let lines = String::from_iter((0..10_000).map(|n| format!("{n}\r\n\r\n")));
    std::fs::write(broker.path("subjects.txt"), format!("\u{feff}{lines} 5 ")).unwrap();
    let said = broker.weir("erase --topics shop.* --subjects subjects.txt --wait", "").ok();
    assert!(said.contains("subjects: 10000\n") && said.contains("records removed: 10000\n"), "{said}");
    assert_eq!(broker.metric(r#"weir_cleaner_passes_total{topic="shop.orders"}"#), Some(2.0));
    broker.weir("erase --check --subject 9999", "").ok();

    let too_many = json!({"subjects": Vec::from_iter(0..20_001), "topics": ["*"]});
    broker.refuses("POST /v1/erasures", too_many, (400, "invalid_name", "1 to 20000 subjects"));
}

#[test]
fn a_hold_across_topics_keeps_an_erasure_pending_until_it_is_released() {
    let broker = shop("");
    let held = broker.ok("POST /v1/holds", json!({"subject": "kim-42", "topics": ["shop.*"]}));
    assert_eq!(states(&held), "shop.carts held, shop.history not_covered, shop.orders held");
    broker.weir("erase --topics shop.* --subject kim-42 --wait", "").fails_with("not complete");
    assert!(broker.get("/erasures/1")["topics"][0]["cause"].as_str().unwrap().contains("held"));
    broker.weir("hold release --topics shop.* --subject kim-42", "").ok();
    assert!(broker.weir("erase --id 1 --wait", "").ok().starts_with("erasure 1 is complete"));
}

#[test]
fn a_subjects_records_are_counted_and_exported_and_a_gap_fails_the_export() {
    let broker = shop("");
    let counts = broker.weir("subject kim-42", "").ok().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(counts.contains("other - it has no policy") && counts.contains("shop.carts 3"), "{counts}");
    let exported = broker.weir("subject kim-42 --export", "").ok();
    assert_eq!((exported.lines().count(), exported.matches("kim-42").count()), (6, 6));

    broker.produce("shop.carts", [json!({"key": "k", "value": "not JSON"})]);
    broker.weir("subject kim-42 --export", "").fails_with("1 unjudged");
}

#[test]
fn a_pattern_that_reaches_anothers_topic_is_refused_and_so_is_its_receipt() {
    let mut broker =
        Broker::with(&format!("{}{SHOP}[topics.\"shop.t\"]\n[topics.\"shop.x\"]", crate::access::settings()));
    let erase = |topics: &str| json!({"subject": 1, "topics": [topics]});
    broker.login = crate::access::bearer("root");
    broker.ok("POST /v1/erasures", erase("shop.*"));
    broker.login = crate::access::bearer("neighbour");
    broker.refuses("POST /v1/erasures", erase("shop.*"), (403, "forbidden", "narrow the patterns"));
    broker.refuses("POST /v1/holds", erase("shop.*"), (403, "forbidden", "narrow the patterns"));
    broker.refuses("POST /v1/subject/records", erase("shop.*"), (403, "forbidden", "narrow the patterns"));
    broker.refuses("GET /v1/erasures/1", "", (403, "forbidden", "neighbour"));
    assert_eq!(broker.ok("POST /v1/erasures", erase("shop.t"))["user"], "neighbour");
    assert_eq!(broker.get("/erasures")["erasures"].as_array().unwrap().len(), 1);
    assert_eq!(states(&broker.ok("POST /v1/subject/records", json!({"subject": 1}))), "shop.t null");
}
