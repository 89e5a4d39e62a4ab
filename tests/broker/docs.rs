//! The manual's examples work.

use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::harness::{Broker, MANUAL, repository, run, weir};

fn page(name: &str) -> String {
    std::fs::read_to_string(repository().join(name)).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let docs = repository().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    docs.chain([repository().join("README.md")]).collect()
}

/// The fenced blocks of `text` whose info string is `language`.
fn blocks(text: &str, language: &str) -> Vec<String> {
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned())).collect()
}

/// Runs each `$` command of a page's console blocks, and expects the lines that follow it.
fn run_sessions(name: &str, broker: &Broker) {
    let folder = weir().parent().unwrap().display().to_string();
    let sessions = format!("\n{}", blocks(&page(name), "console").concat());
    let steps: Vec<&str> = sessions.split("\n$ ").skip(1).collect();
    assert!(steps.len() > 2);
    for step in steps {
        let step = step.replace("\\\n", "").replace("127.0.0.1:8082", broker.url.trim_start_matches("http://"));
        let (command, expected) = step.split_once('\n').unwrap_or((&step, ""));
        let script = format!("PATH={folder}:$PATH; {command}");
        let output =
            run(Command::new("bash").args(["-c", &script]).env("WEIR_URL", &broker.url).env("no_proxy", "*"), "");
        assert_eq!(output.ok().trim_end(), expected.trim_end(), "{name}: {command}");
    }
}

#[test]
fn the_sessions_give_what_they_show() {
    for name in ["README.md", "docs/http.md"] {
        let settings = page("config/weir.toml").replace("[listen]", "").replace("http = \"127.0.0.1:8082\"", "");
        run_sessions(name, &Broker::with(&settings));
    }
}

#[test]
fn every_configuration_shown_is_valid() {
    let examples: Vec<String> =
        pages().iter().flat_map(|path| blocks(&std::fs::read_to_string(path).unwrap(), "toml")).collect();
    let (broker, stock) = (Broker::new(""), repository().join("plugins/json-fields/json-fields.wasm"));
    assert!(examples.len() > 5);
    for example in examples.iter().filter(|example| !example.contains("[package]")) {
        std::fs::write(broker.path("weir.toml"), example.replace("newest.wasm", stock.to_str().unwrap())).unwrap();
        broker.weir("check -c weir.toml", "").ok();
    }
}

#[test]
fn links_lead_to_files() {
    for path in pages() {
        let text = std::fs::read_to_string(&path).unwrap();
        for target in
            text.split("](").skip(1).map(|rest| rest.split([')', '#']).next().unwrap()).filter(|it| !it.contains("://"))
        {
            assert!(path.parent().unwrap().join(target).exists(), "{}: {target}", path.display());
        }
    }
}

#[test]
fn the_settings_page_has_every_topic_setting() {
    let (text, broker) = (page("docs/settings.md"), Broker::with("[topics.t]"));
    for name in broker.get("/topics/t")["effective_config"].as_object().unwrap().keys() {
        assert!(text.contains(&format!("| `{name}` |")), "{name}");
    }
}

fn broker_with_plugin(wasm: &[u8]) -> Broker {
    let mut broker = Broker::new(&format!("{MANUAL}{}", blocks(&page("docs/plugins.md"), "toml").last().unwrap()));
    std::fs::write(broker.path("newest.wasm"), wasm).unwrap();
    broker.start();
    broker
}

#[test]
fn the_guest_in_the_abi_page_keeps_the_newest_by_timestamp() {
    let broker = broker_with_plugin(&wat::parse_str(&blocks(&page("docs/plugin-abi.md"), "wat")[0]).unwrap());
    broker.produce("prices", (0..2000).map(|n| json!({"key": n % 2, "value": "v", "timestamp": (n + 500) % 2000})));
    broker.clean("prices");
    assert_eq!(broker.offsets("prices"), [1498, 1499]);
}

#[test]
#[ignore = "builds a crate for wasm32-unknown-unknown"]
fn the_plugin_in_the_guide_passes_its_test_builds_and_cleans() {
    let (guide, folder) = (page("docs/plugins.md"), tempfile::tempdir().unwrap());
    let manifest = blocks(&guide, "toml").into_iter().find(|block| block.contains("[package]")).unwrap();
    // With `unsafe` forbidden, and a panic for the broker to report.
    let source = blocks(&guide, "rust")[0]
        .replace("let version =", "assert!(!record.value_is_null(), \"no value\");\nlet version =");
    std::fs::create_dir(folder.path().join("src")).unwrap();
    std::fs::write(folder.path().join("Cargo.toml"), manifest.replace("../weir", repository().to_str().unwrap()))
        .unwrap();
    std::fs::write(folder.path().join("src/lib.rs"), format!("#![forbid(unsafe_code)]\n{source}")).unwrap();
    std::fs::copy(repository().join("Cargo.lock"), folder.path().join("Cargo.lock")).unwrap();
    let target = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("guide");
    for command in ["test", "build --release --target wasm32-unknown-unknown"] {
        run(
            Command::new("cargo").args(command.split(' ')).current_dir(folder.path()).env("CARGO_TARGET_DIR", &target),
            "",
        )
        .ok();
    }

    let broker = broker_with_plugin(&std::fs::read(target.join("wasm32-unknown-unknown/release/newest.wasm")).unwrap());
    let record = |version: u8, value: Option<&str>| json!({"key": "k", "value": value, "headers": [{"key": "version", "value": version}]});
    broker.produce("prices", [record(2, Some("new")), record(1, Some("old")), record(3, None)]);
    let warning = broker.clean("prices")["warnings"][0]["message"].to_string();
    assert!(warning.contains("the plugin panicked at src/lib.rs") && warning.contains("no value"), "{warning}");
    assert_eq!(broker.offsets("prices"), [0, 2]);
}
