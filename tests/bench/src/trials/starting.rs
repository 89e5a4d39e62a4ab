//! From starting the process to the first write that it acknowledges.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use weir_log::Codec;

use crate::Options;
use crate::brokers::clients::{kcat, output};
use crate::brokers::{Kafka, Process, Weir};
use crate::report::{Against, Report, Unit};
use crate::workload::{Keys, Workload};

pub fn run(options: &Options, jars: &Path, scratch: &Path, report: &mut Report) -> Result<()> {
    let line = scratch.join("line");
    std::fs::write(&line, "key value\n")?;
    let time = |start: &mut dyn FnMut() -> Result<(Process, String)>| {
        let (started, (broker, address)) = (Instant::now(), start()?);
        output(kcat(&address, "-P -t t0 -l").arg(&line).args(["-K", " "]))?;
        Ok::<_, anyhow::Error>((started.elapsed().as_secs_f64(), broker))
    };
    let start = |weir: &mut Weir| weir.start().map(|broker| (broker, weir.address.clone()));

    let (kafka, mut empty) = (Kafka::new(jars, scratch)?, Weir::new(&options.weir, scratch, "")?);
    let (churn, topics) = (
        Workload::write(scratch, Keys::Churn, options.records, Codec::None)?,
        Vec::from_iter((0..10).map(|it| format!("t{it}"))),
    );
    let mut full = Weir::for_cleaning(&options.weir, scratch, &topics, None)?;
    topics.iter().try_for_each(|topic| churn.install_unfinished(&full.partition(topic)))?;

    report.repeat(options.runs, |_, report| {
        let (theirs, broker) = time(&mut || Ok((kafka.start()?, kafka.address.clone())))?;
        broker.stop()?;
        let (ours, broker) = time(&mut || start(&mut empty))?;
        broker.stop()?;
        report.add("Start to the first write", Unit::Seconds, ours, Against::Kafka(Some(theirs)));
        // Dropping a process kills it.
        let (after_a_kill, _) = time(&mut || start(&mut full))?;
        report.add("The same after a kill, with ten copies of churn", Unit::Seconds, after_a_kill, Against::Nothing);
        Ok(())
    })
}
