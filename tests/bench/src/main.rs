//! Gives weir and Apache Kafka the same work in alternating runs, checks the results, and compares
//! what each took. `docs/performance.md` has the method.

mod brokers;
mod report;
mod schemas;
mod trials;
mod workload;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use report::Report;

/// Compares weir with Apache Kafka, and prints a table.
#[derive(Parser)]
struct Options {
    /// The weir binary
    #[arg(long)]
    weir: PathBuf,
    /// The built plugin of tests/bench/key-suffix
    #[arg(long)]
    plugin: PathBuf,
    /// The folder from `tests/peers/get java` [default: only the trials that need neither it nor kcat]
    #[arg(long)]
    kafka: Option<PathBuf>,
    /// How many records a cleaning workload has; all other sizes follow from it
    #[arg(long, default_value_t = 4_000_000, value_parser = clap::value_parser!(u32).range(2000..=100_000_000))]
    records: u32,
    /// How many runs to time, after one that warms both brokers
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Run only these trials
    #[arg(long, value_delimiter = ',')]
    only: Vec<Trial>,
    /// Draw the ratios in this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Where the logs go
    #[arg(long, default_value = "target")]
    scratch: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Trial {
    Cleaning,
    Schemas,
    Undo,
    Traffic,
    Latency,
    Transactions,
    Views,
    Lookups,
    Starting,
    Growth,
    /// It needs etcd too
    Replication,
    /// It needs etcd
    Topics,
}

fn main() -> Result<()> {
    let (mut options, mut report) = (Options::parse(), Report::default());
    // The brokers run in folders of their own.
    for path in [&mut options.weir, &mut options.plugin, &mut options.scratch].into_iter().chain(&mut options.kafka) {
        *path = std::path::absolute(&path)?;
    }
    let is_wanted = |trial: &&Trial| options.only.is_empty() || options.only.contains(trial);
    let result =
        Trial::value_variants().iter().filter(is_wanted).try_for_each(|trial| trial.run(&options, &mut report));
    // What was measured before a failure took long enough to be worth showing.
    println!("{report}");
    result.and_then(|()| options.chart.map_or(Ok(()), |path| report.draw(&path)))
}

impl Trial {
    fn run(self, options: &Options, report: &mut Report) -> Result<()> {
        eprintln!("{self:?}");
        let scratch = tempfile::tempdir_in(&options.scratch)?;
        match (self, &options.kafka) {
            (Self::Cleaning, _) => trials::cleaning::run(options, scratch.path(), report)?,
            (Self::Schemas, _) => trials::cleaning::with_schemas(options, scratch.path(), report)?,
            (Self::Undo, _) => trials::undo::run(options, scratch.path(), report)?,
            (Self::Growth, _) => trials::growth::run(options, scratch.path(), report)?,
            (Self::Lookups, _) => trials::lookups::run(options, scratch.path(), report)?,
            (Self::Topics, _) => trials::topics::run(options, scratch.path(), report)?,
            (_, None) => eprintln!("skipped, for it needs --kafka"),
            (Self::Traffic, Some(jars)) => trials::traffic::run(options, jars, scratch.path(), report)?,
            (Self::Latency, Some(jars)) => trials::latency::run(options, jars, scratch.path(), report)?,
            (Self::Transactions, Some(jars)) => trials::transactions::run(options, jars, scratch.path(), report)?,
            (Self::Views, Some(jars)) => trials::views::run(options, jars, scratch.path(), report)?,
            (Self::Replication, Some(jars)) => trials::replication::run(options, jars, scratch.path(), report)?,
            (Self::Starting, Some(jars)) => trials::starting::run(options, jars, scratch.path(), report)?,
        }
        Ok(())
    }
}
