//! Times one cleaning pass in weir and in Apache Kafka, on the same files, in alternating runs.

mod kafka;
mod process;
mod weir;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;

use kafka::Kafka;
use workload::Churn;

/// Times the cleaning of a log in which a few keys are updated over and over.
#[derive(Parser)]
struct Options {
    /// The weir binary
    #[arg(long, default_value = "target/release/weir")]
    weir: PathBuf,
    /// The folder of Kafka's jars, from `tests/peers/get java` [default: leave Kafka out]
    #[arg(long)]
    kafka: Option<PathBuf>,
    /// How many records to write; a tenth as many keys are drawn from
    #[arg(long, default_value_t = 4_000_000, value_parser = clap::value_parser!(u32).range(10..))]
    records: u32,
    /// How many runs to time, after one that warms Kafka's JVM
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Where the logs go
    #[arg(long, default_value = "target")]
    scratch: PathBuf,
}

/// What one pass took.
#[derive(Clone, Copy)]
struct Cost {
    wall: Duration,
    cpu: Duration,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let scratch = tempfile::tempdir_in(std::path::absolute(&options.scratch)?)?;
    let churn = Churn::write(&scratch.path().join("churn"), options.records)?;
    println!("churn: {} records, {} bytes, {} survivors", options.records, churn.size, churn.survivors.len());
    let mut kafka = options
        .kafka
        .map(|jars| Kafka::start(&jars, &scratch.path().join("kafka"), &churn, options.runs + 1))
        .transpose()?;

    let mut rows: [(&str, Vec<Cost>); 3] =
        ["Apache Kafka", "weir, built-in", "weir, json-fields"].map(|name| (name, Vec::new()));
    for run in 0..=options.runs {
        let costs = [
            kafka.as_mut().map(|kafka| kafka.clean(run, &churn)).transpose()?,
            Some(weir::clean(&options.weir, scratch.path(), &churn, None)?),
            Some(weir::clean(&options.weir, scratch.path(), &churn, Some(workload::JSON_FIELDS))?),
        ];
        for ((_, row), cost) in rows.iter_mut().zip(costs).filter(|_| run > 0) {
            row.extend(cost);
        }
    }

    println!("every pass left exactly the newest record of each key\n");
    println!("| Cleaner | Median | Range | CPU | Speed against Kafka |\n|---|---|---|---|---|");
    let kafka_wall = sorted(&rows[0].1, |cost| cost.wall).map(|walls| median(&walls));
    for (name, costs) in &rows {
        let (Some(walls), Some(cpus)) = (sorted(costs, |cost| cost.wall), sorted(costs, |cost| cost.cpu)) else {
            continue;
        };
        let (wall, least, most) = (median(&walls), walls[0], walls[walls.len() - 1]);
        ensure!(wall > 0.0, "{name} took no measurable time; use more --records");
        let ratio = kafka_wall.map_or("Kafka was left out".into(), |kafka| format!("{:.1}×", kafka / wall));
        println!("| {name} | {wall:.2} s | {least:.2} to {most:.2} s | {:.2} s | {ratio} |", median(&cpus));
    }
    Ok(())
}

/// Seconds, in order; `None` if there are none.
fn sorted(costs: &[Cost], part: fn(&Cost) -> Duration) -> Option<Vec<f64>> {
    let mut seconds: Vec<f64> = costs.iter().map(|cost| part(cost).as_secs_f64()).collect();
    seconds.sort_by(f64::total_cmp);
    (!seconds.is_empty()).then_some(seconds)
}

fn median(sorted: &[f64]) -> f64 {
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}
