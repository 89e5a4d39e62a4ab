//! `weir demo`. `tests/web` goes on from here in a browser.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{free_address, run, weir};

#[test]
fn the_demo_cleans_three_topics_offers_commands_that_work_and_leaves_nothing_behind() {
    for signal in [Signal::INT, Signal::HUP] {
        let temporary = tempfile::tempdir().unwrap();
        let mut command = Command::new(weir());
        command.args(["demo", "--http", "127.0.0.1:0", "--kafka", "127.0.0.1:0"]).env("TMPDIR", temporary.path());
        let mut demo = command.stdout(Stdio::piped()).spawn().unwrap();
        let (mut lines, mut said) = (BufReader::new(demo.stdout.take().unwrap()).lines(), String::new());
        while said.matches("\ncleaned ").count() < 3 {
            said += &format!("{}\n", lines.next().unwrap_or_else(|| panic!("it ended after: {said}")).unwrap());
        }
        let explain = said.lines().find_map(|line| line.strip_prefix("  weir explain ")).unwrap();
        let explained = run(Command::new(weir()).arg("explain").args(explain.split(' ')), "");
        let lookup =
            Vec::from_iter(said.lines().filter(|it| it.starts_with("  echo ") || it.starts_with("  weir get ")));
        let script = format!("PATH={}:$PATH; {}", weir().parent().unwrap().display(), lookup.join("\n"));
        let looked_up = run(Command::new("bash").args(["-e", "-c", &script]), "");
        let folders = temporary.path().read_dir().unwrap().count();
        kill_process(Pid::from_child(&demo), signal).unwrap();

        assert!(demo.wait().unwrap().success());
        assert_eq!((folders, temporary.path().read_dir().unwrap().count()), (1, 0));
        assert!(explained.ok().starts_with("removed: run 1 "));
        assert_eq!(looked_up.ok().lines().last(), Some(r#"{"id":7,"rev":2,"status":"paid","customer":"me"}"#));
        for (topic, reason) in [("orders", "superseded"), ("sessions", "expired"), ("clicks", "retention")] {
            let is_its_run = |line: &str| line.starts_with(&format!("cleaned {topic}:")) && line.contains(reason);
            assert!(said.lines().any(is_its_run), "{said}");
        }
    }
}

#[test]
fn the_demo_refuses_a_port_that_is_taken_and_an_address_beyond_loopback() {
    let address = free_address();
    let _taken = std::net::TcpListener::bind(&address).unwrap();
    let demo = |http: &str| run(Command::new(weir()).args(["demo", "--http", http, "--kafka", "127.0.0.1:0"]), "");
    demo(&address).fails_with("run `weir demo --http 127.0.0.1:0");
    demo("0.0.0.0:0").fails_with("only on loopback");
}
