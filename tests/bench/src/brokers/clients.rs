//! Kafka's tools and kcat.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// A JVM with Kafka's jars, and `arguments` that have no spaces.
pub fn java(jars: &Path, arguments: &str) -> Command {
    let mut java = Command::new("java");
    java.arg("-cp").arg(format!("{0}:{0}/*", jars.display())).args(arguments.split(' '));
    java
}

pub fn tool(jars: &Path, address: &str, command: &str) -> Result<String> {
    output(&mut java(jars, &format!("org.apache.kafka.tools.{command} --bootstrap-server {address}")))
}

pub fn kcat(address: &str, arguments: &str) -> Command {
    let mut kcat = Command::new("kcat");
    kcat.args(["-b", address]).args(arguments.split(' '));
    kcat
}

/// How many records have ever been written to a topic.
pub fn written(address: &str, topic: &str, partitions: u32) -> Result<u64> {
    let ends = String::from_iter((0..partitions).map(|index| format!(" -t {topic}:{index}:-1")));
    let ends = output(&mut kcat(address, &format!("-Q{ends}")))?;
    ends.lines().map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<u64>()?)).sum()
}

/// Runs a program to its end, and gives what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
