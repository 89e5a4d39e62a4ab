//! One pass by a freshly started weir, which has no cached facts.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use weir_log::segment::FileKind;

use crate::Cost;
use crate::process::Process;
use crate::workload::{Churn, SEGMENT_SIZE};

const LISTENING: &str = "listening on ";

/// `config` is for `json-fields`; without it, Kafka's rule applies. The pass is timed as its
/// client sees it, from the request to the reply.
pub fn clean(binary: &Path, scratch: &Path, churn: &Churn, config: Option<&str>) -> Result<Cost> {
    let folder = tempfile::tempdir_in(scratch)?;
    let (file, partition) = (folder.path().join("weir.toml"), folder.path().join("data/churn-0"));
    let policy = config
        .map(|config| format!("weir.policy = 'fields'\n[policies.fields]\nplugin = 'json-fields'\nconfig = {config}"));
    let settings = format!(
        "listen.http = '127.0.0.1:0'\nlog.cleaner.enable = false\n[topics.churn]\ncleanup.policy = 'compact'\n\
         segment.bytes = {SEGMENT_SIZE}\n{}",
        policy.unwrap_or_default()
    );
    std::fs::write(&file, settings)?;
    let start = || -> Result<(Process, String)> {
        let broker = Process::start(Command::new(binary).arg("serve").arg("--config").arg(&file))?;
        let url = broker.wait_for(LISTENING)?.rsplit(LISTENING).next().context("no address")?.to_owned();
        Ok((broker, url))
    };
    start()?.0.stop()?;
    churn.install(&partition, &[FileKind::Log, FileKind::Index, FileKind::TimeIndex, FileKind::Summary])?;

    let (broker, url) = start()?;
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let (cpu, started) = (broker.cpu()?, Instant::now());
    agent.post(format!("{url}/v1/topics/churn/clean")).send_empty()?;
    let cost = Cost { wall: started.elapsed(), cpu: broker.cpu()? - cpu };
    broker.stop()?;
    churn.verify(&partition).map(|()| cost)
}
