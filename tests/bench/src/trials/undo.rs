//! A pass under a changed rule, and its undo.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use weir_log::Codec;

use crate::Options;
use crate::brokers::{Weir, call, send};
use crate::report::{Against, Report, Unit};
use crate::trials::cleaning::first_pass;
use crate::workload::{Keys, SCRIPT, SEGMENT_SIZE, Workload};

pub fn run(options: &Options, scratch: &Path, report: &mut Report) -> Result<()> {
    let churn = Workload::write(scratch, Keys::Churn, options.records, Codec::None)?;
    let changes = [
        ("`cleanup.policy`", json!({"cleanup.policy": "compact"}), None),
        ("a script", json!({"cleanup.policy": "compact", "weir.policy": "p"}), Some(SCRIPT)),
    ];
    report.repeat(options.runs, |_, report| {
        for (what, config, policy) in &changes {
            let steady = first_pass(options, scratch, &churn, *policy)?;
            let topic = format!("topics.t = {{ segment.bytes = {SEGMENT_SIZE} }}");
            let settings = format!("log.cleaner.enable = false\nlog.retention.ms = -1\npolicies.p = {SCRIPT}\n{topic}");
            let mut weir = Weir::new(&options.weir, scratch, &settings)?;
            weir.start()?.stop()?;
            churn.install_for_weir(&weir.partition("t"))?;
            let broker = weir.start()?;
            let url = format!("{}/v1/topics/t", weir.url);
            send("PATCH", &url, &json!({"config": config}).to_string())?;
            let pass = weir.clean(&broker, "t")?;
            let (_, undo) = broker.measure(|| call(&format!("{url}/undo"), Some("")))?;

            let described: Value = serde_json::from_slice(&call(&url, None)?)?;
            ensure!(described["partition_states"][0]["records"] == options.records, "after an undo: {described}");
            broker.stop()?;
            report.add(
                format!("Undo after {what}"),
                Unit::Seconds,
                undo.seconds,
                Against::Other("its pass", pass.seconds),
            );
            let steady = Against::Other("a steady pass", steady.megabytes_written);
            report.add(format!("Pass after {what}: written"), Unit::Megabytes, pass.megabytes_written, steady);
        }
        Ok(())
    })
}
