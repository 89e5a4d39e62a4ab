//! The manual's examples work.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{Broker, MANUAL, repository, run, weir};

pub fn page(name: &str) -> String {
    std::fs::read_to_string(repository().join(name)).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let docs = repository().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().is_some_and(|it| it == "md"))
        .chain(["README.md", "CHANGELOG.md"].map(|name| repository().join(name)))
        .collect()
}

/// The fenced blocks of `text` whose info string is `language`.
pub fn blocks(text: &str, language: &str) -> Vec<String> {
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned())).collect()
}

fn without_times(text: &str) -> String {
    let is_time = |word: &str| word.starts_with("20") && word.get(10..11) == Some("T");
    Vec::from_iter(text.trim_end().split(' ').map(|word| if is_time(word) { "TIME" } else { word })).join(" ")
}

/// Each `$` command of the console blocks of `text`, with the lines that follow it.
pub fn steps(text: &str, broker: &Broker) -> Vec<(String, String)> {
    let sessions = format!("\n{}", blocks(text, "console").concat());
    let sessions = sessions.replace("\\\n", "").replace("127.0.0.1:8082", broker.url.trim_start_matches("http://"));
    let parts = sessions.split("\n$ ").skip(1).map(|step| step.split_once('\n').unwrap_or((step, "")));
    let steps = Vec::from_iter(parts.map(|(command, expected)| (command.to_owned(), without_times(expected))));
    assert!(steps.len() > 2);
    steps
}

/// A shell that runs one of those in the broker's folder.
pub fn bash_for(command: &str, broker: &Broker) -> Command {
    let folder = weir().parent().unwrap().display().to_string();
    let mut bash = Command::new("bash");
    bash.args(["-c", &format!("PATH={folder}:$PATH; {command}")]).current_dir(broker.path(""));
    bash.env("WEIR_URL", &broker.url).env("no_proxy", "*");
    bash
}

/// Runs a step of a guide that has to wait for another program, until it gives what is `expected`.
#[track_caller]
pub fn await_step(mut bash: Command, expected: &str) {
    let deadline = Instant::now() + Duration::from_mins(3);
    loop {
        let output = run(&mut bash, "");
        if output.succeeded && output.out.trim_end() == expected {
            return;
        }
        assert!(Instant::now() < deadline, "{bash:?} gives {}{}", output.out, output.err);
        std::thread::sleep(Duration::from_millis(200));
    }
}

fn run_sessions(name: &str, broker: &Broker) {
    for (command, expected) in steps(&page(name), broker) {
        let output = run(&mut bash_for(&command, broker), "");
        assert_eq!(without_times(&output.ok()), expected, "{name}: {command}");
    }
}

#[test]
fn the_sessions_give_what_they_show() {
    for name in ["README.md", "docs/http.md", "docs/transactions.md", "docs/undo.md"] {
        let settings = page("config/weir.toml");
        let (_listeners, rest) = settings.split_once("[log]").unwrap();
        run_sessions(name, &Broker::with(&format!("[log]{rest}")));
    }
}

#[test]
fn the_tutorial_gives_what_it_shows() {
    let broker = Broker::with("");
    std::fs::write(broker.path("policy.toml"), &blocks(&page("docs/tutorial.md"), "toml")[0]).unwrap();
    run_sessions("docs/tutorial.md", &broker);
}

#[test]
fn the_page_about_reading_gives_what_it_shows() {
    run_sessions("docs/reading.md", &Broker::with(&blocks(&page("docs/reading.md"), "toml")[0]));
}

#[test]
fn the_page_about_schemas_gives_what_it_shows() {
    let broker = Broker::with(&blocks(&page("docs/schemas.md"), "toml")[0]);
    std::fs::write(broker.path("order.avsc"), &blocks(&page("docs/schemas.md"), "json")[0]).unwrap();
    run_sessions("docs/schemas.md", &broker);
}

#[test]
fn every_configuration_shown_is_valid() {
    let examples: Vec<String> =
        pages().iter().flat_map(|path| blocks(&std::fs::read_to_string(path).unwrap(), "toml")).collect();
    let (mut broker, stock) = (Broker::new(""), repository().join("plugins/json-fields/json-fields.wasm"));
    crate::access::issue_certificate(&mut broker);
    std::fs::copy(broker.path("cert.pem"), broker.path("ca.pem")).unwrap();
    ["cluster.secret", "etcd.password", "registry.password"]
        .iter()
        .for_each(|name| std::fs::write(broker.path(name), "x".repeat(16)).unwrap());
    assert!(examples.len() > 5);
    for example in &examples {
        std::fs::write(broker.path("weir.toml"), example.replace("newest.wasm", stock.to_str().unwrap())).unwrap();
        broker.weir("check -c weir.toml", "").ok();
    }
}

#[test]
fn links_lead_to_files_and_headings() {
    let anchor_of = |heading: &str| {
        heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-")
            .replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    for path in pages() {
        let text = std::fs::read_to_string(&path).unwrap();
        for link in
            text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).filter(|it| !it.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.parent().unwrap().join(file) };
            let has_anchor = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor_of(line) == anchor)
            };
            assert!(target.exists() && (anchor.is_empty() || has_anchor()), "{}: {link}", path.display());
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

/// Runs a script in the broker's folder, with `weir` on its path.
pub fn shell(broker: &Broker, script: &str) -> String {
    let path = weir().parent().unwrap().display().to_string();
    let mut bash = Command::new("bash");
    bash.args(["-e", "-c", &format!("PATH={path}:$PATH; {script}")]).current_dir(broker.path(""));
    run(bash.env("WEIR_URL", &broker.url).env("CARGO_TARGET_DIR", format!("{}/guide", env!("CARGO_TARGET_TMPDIR"))), "")
        .ok()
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
fn the_guides_commands_take_a_new_plugin_to_a_live_topic() {
    let (guide, broker) = (page("docs/plugins.md"), Broker::with("[topics.prices]\ncleanup.policy = 'compact'"));
    broker.produce("prices", [2, 1].map(|rev| json!({"key": rev, "value": {"id": "a", "rev": rev}})));
    let shell = |script: &str| shell(&broker, script);
    let commands = &blocks(&guide, "sh")[0];
    assert_eq!(commands.lines().count(), 6);
    assert!(shell(commands).contains("2 dead, 2 live"));
    assert_eq!(broker.offsets("prices"), [0]);
    assert!(shell("cd newest; cargo test").contains("1 passed"));

    // The guide's own example, with `unsafe` forbidden, a log line and a panic.
    let noisy =
        r#"weir_sdk::log(weir_sdk::Level::Warn, "hello"); assert!(!record.value_is_null(), "no value"); let version ="#;
    let source = format!("#![forbid(unsafe_code)]\n{}", blocks(&guide, "rust")[0].replace("let version =", noisy));
    std::fs::write(broker.path("newest/src/lib.rs"), source).unwrap();
    assert!(shell("cd newest; weir plugin deploy 2>&1 || true").contains("older than its source"));
    shell("cd newest; cargo test; weir plugin build; weir plugin deploy");

    let record = |version: u8, value: Option<&str>| json!({"key": 2, "value": value, "headers": [{"key": "version", "value": version}]});
    broker.create("versions", json!({"cleanup.policy": "compact", "weir.policy": "newest"}));
    broker.produce("versions", [record(2, Some("new")), record(1, Some("old")), record(3, None)]);
    let warning = broker.clean("versions")["warnings"][0]["message"].to_string();
    assert!(warning.contains("the plugin panicked at src/lib.rs") && warning.contains("no value"), "{warning}");
    assert_eq!(broker.offsets("versions"), [0, 2]);
    crate::harness::eventually("its line is logged", || broker.log().contains("policy newest: hello"));
}
