//! `weir plugin deploy`, for several topics.

use serde_json::{Value, json};

use crate::harness::{Broker, MANUAL, repository};

#[test]
fn each_topic_keeps_its_own_config() {
    let broker = Broker::with(MANUAL);
    std::fs::copy(repository().join("plugins/json-fields/json-fields.wasm"), broker.path("own.wasm")).unwrap();
    let topics = ["a", "b", "c"];
    topics.iter().for_each(|topic| broker.create(topic, json!({"cleanup.policy": "compact"})));
    let kept_versions = |topic: &str| match broker.get(&format!("/topics/{topic}"))["config"]["weir.policy"].as_str() {
        Some(policy) => broker.get(&format!("/policies/{policy}"))["config"]["keep_versions"].take(),
        None => Value::Null,
    };
    for (flags, expected) in [
        (r#"--topic a --plugin-config {"keep_versions":1}"#, json!([1, null, null])),
        (r#"--topic b --plugin-config {"keep_versions":2}"#, json!([1, 2, null])),
        ("--topic b --topic c", json!([1, 2, 1])),
        (r#"--topic a --plugin-config {"keep_versions":3}"#, json!([3, 2, 1])),
        (r#"--topic b --plugin-config {"keep_versions":4}"#, json!([3, 4, 1])),
        (r#"--topic a --topic c --plugin-config {"keep_versions":5}"#, json!([5, 4, 5])),
    ] {
        broker.weir(&format!("plugin deploy own.wasm {flags}"), "").ok();
        assert_eq!(json!(topics.map(kept_versions)), expected, "{flags}");
    }
}
