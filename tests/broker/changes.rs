//! Changing policies, plugins and the file while the broker runs.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Broker, EAGER, MANUAL, eventually, repository};

fn json_fields() -> Vec<u8> {
    std::fs::read(repository().join("plugins/json-fields/json-fields.wasm")).unwrap()
}

fn keeping(count: u8) -> String {
    format!(
        "{EAGER}[policies.p]\nkeep_versions = {count}\n[topics.t]\ncleanup.policy = 'compact'\nweir.policy = 'p'\nsegment.ms = 1\n"
    )
}

#[test]
fn a_policy_changed_by_sighup_only_previews_until_it_is_approved() {
    let broker = Broker::with(&keeping(9));
    broker.produce_keys("t", "aaaa");
    broker.configure(&keeping(1));
    broker.signal(Signal::HUP);
    eventually("the preview shows", || {
        broker.weir("topic describe t", "").ok().contains("it would remove 3 of 4 records")
    });
    assert_eq!((&broker.state("t")["cleaner"]["state"], broker.offsets("t").len()), (&json!("waiting"), 4));
    eventually("it is logged", || broker.log().contains("topic t is waiting"));

    broker.weir("clean t", "").ok();
    broker.produce_keys("t", "aaa");
    eventually("the background cleaner follows it", || broker.offsets("t") == [6]);
}

#[test]
fn a_reload_applies_whole_or_not_at_all() {
    let broker = Broker::with(&keeping(9));
    std::fs::write(broker.path("bad.wasm"), "not wasm").unwrap();
    let state = || {
        (
            broker.get("/topics/t")["effective_config"].take(),
            broker.get("/policies"),
            broker.path("data/new-0").exists(),
        )
    };
    let (before, good) = (state(), keeping(1) + "retention.ms = 5\n[topics.new]\n");
    for (settings, name, cause) in [
        (format!("{good}[policies.q]\nkey = 'value.'"), "invalid_config", "weir.toml:12: policy q: key, at column 7"),
        (format!("{good}[policies.q]\nplugin = 'bad.wasm'"), "invalid_policy", "weir.toml:11: policy q cannot load"),
        (format!("{good}[policies.q]\nplugin = 'json-field'"), "invalid_policy", "the nearest is json-fields"),
        (format!("log.dirs = ['other']\n{good}"), "invalid_config", "log.dirs has changed, which takes a restart"),
    ] {
        broker.configure(&settings);
        broker.refuses("POST /v1/config/reload", "", (400, name, cause));
        broker.signal(Signal::HUP);
        eventually("the refusal is logged", || broker.log().contains(cause));
        assert_eq!(state(), before);
    }

    broker.configure(&format!("log.retention.hours = 1\n{good}"));
    broker.ok("POST /v1/config/reload", Value::Null);
    assert_eq!(broker.get("/topics/new")["effective_config"]["retention.ms"], "3600000");
    assert_eq!(broker.get("/policies/p"), json!({"keep_versions": "1"}));
}

#[test]
fn uploads_are_validated_first_and_survive_a_kill() {
    let mut broker = Broker::with(&format!("{MANUAL}policies.fixed.version = 'offset'\n"));
    let upload = |broker: &Broker, name: &str, wasm: &[u8]| {
        broker.send(&format!("PUT /v1/plugins/{name}"), "application/wasm", wasm)
    };
    let no_exports = wat::parse_str(r#"(module (func (export "weir_abi_v1")))"#).unwrap();
    for (name, wasm, cause) in
        [("own", &no_exports, "weir_init is missing"), ("consumed", &json_fields(), "stock plugin")]
    {
        let (status, reply) = upload(&broker, name, wasm);
        assert!(status == 400 && reply["message"].as_str().unwrap().contains(cause), "{reply}");
    }
    assert_eq!(upload(&broker, "own", &json_fields()).0, 200);

    let put = "PUT /v1/policies/p";
    broker.refuses(
        put,
        json!({"plugin": "own", "config": {"kye": "/id"}}),
        (400, "invalid_policy", "unknown field `kye`"),
    );
    broker.refuses(put, json!({"plugin": "/tmp/own.wasm"}), (400, "invalid_policy", "only the configuration file"));
    broker.refuses(put, json!({"key": "vaule.id"}), (400, "invalid_policy", "key, at column 1: unknown name `vaule`"));
    broker.refuses("PUT /v1/policies/fixed", json!({"key": "key"}), (409, "set_by_file", "policy fixed"));
    broker.refuses("GET /v1/policies/p", "", (404, "unknown_policy", "\"p\""));
    std::fs::write(broker.path("p.toml"), "[policies.p]\nplugin = 'own'\nconfig.keep_versions = 2\ntimeout = '2s'")
        .unwrap();
    broker.weir("policy apply p.toml", "").ok();
    broker.create("t", json!({"cleanup.policy": "compact", "weir.policy": "p"}));

    // A module that would break a policy is not taken, and leaves nothing behind.
    assert_eq!(
        upload(&broker, "own", &std::fs::read(repository().join("plugins/consumed/consumed.wasm")).unwrap()).0,
        400
    );
    broker.stop(Signal::KILL);
    broker.start();
    assert_eq!(broker.raw("GET /v1/plugins/own", &[], b"").into_body().read_to_vec().unwrap(), json_fields());
    assert_eq!(broker.get("/policies/p"), json!({"plugin": "own", "config": {"keep_versions": 2}, "timeout": "2000"}));
    assert!(
        broker.weir("plugin list", "").ok().contains("uploaded")
            && broker.weir("policy list", "").ok().contains("plugin: own")
    );
    broker.produce_keys("t", "aaa");
    assert_eq!(broker.clean("t")["records_after"], 2);

    broker.configure("policies.filed.plugin = 'own'");
    broker.weir("check -c weir.toml", "").ok();
    broker.refuses("DELETE /v1/plugins/own", "", (409, "in_use", "policy p"));
    broker.refuses("DELETE /v1/policies/p", "", (409, "in_use", "topic t"));
    for path in ["topics/t", "policies/p", "plugins/own"] {
        broker.ok(&format!("DELETE /v1/{path}"), Value::Null);
    }
    assert!(
        broker.path("data").read_dir().unwrap().all(|entry| !entry
            .unwrap()
            .file_name()
            .to_str()
            .unwrap()
            .starts_with("weir-blob"))
    );
}

#[test]
fn new_bytes_of_a_plugin_need_approval_whether_uploaded_or_reloaded() {
    let mut broker = Broker::new(&format!("{MANUAL}policies.filed.plugin = 'own.wasm'\n"));
    std::fs::write(broker.path("own.wasm"), json_fields()).unwrap();
    broker.start();
    for topic in ["a", "b"] {
        broker.create(topic, json!({"cleanup.policy": "compact", "weir.policy": "filed"}));
    }
    broker.weir("plugin deploy own.wasm --topic b", "").ok();
    ["a", "b"].iter().for_each(|topic| broker.produce_keys(topic, "k"));
    let states = || {
        broker.ok("POST /v1/config/reload", Value::Null);
        broker.weir("plugin deploy own.wasm", "").ok();
        ["a", "b"].map(|topic| broker.state(topic)["cleaner"]["state"].take())
    };
    assert_eq!(states(), ["idle", "idle"]);
    std::fs::write(broker.path("own.wasm"), [json_fields(), vec![0, 1, 0]].concat()).unwrap();
    assert_eq!(states(), ["waiting", "waiting"]);
}
