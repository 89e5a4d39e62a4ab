//! Three brokers with thousands of topics, each of one partition with three replicas.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::Options;
use crate::brokers::{Process, Weir, call, send};
use crate::report::{Against, Report, Unit};

/// How many of a killed broker's topics are written to, from its first to its last.
const PROBES: usize = 20;
const PATIENCE: Duration = Duration::from_mins(5);

struct Cluster {
    weirs: Vec<Weir>,
    brokers: Vec<Process>,
    _etcd: Process,
}

pub fn run(options: &Options, scratch: &Path, report: &mut Report) -> Result<()> {
    let few = (options.records / 40_000).max(3);
    let many = (options.records / 800).max(2 * few);
    let (etcd, mut weirs) = Weir::cluster(&options.weir, scratch, 3)?;
    let brokers = weirs.iter_mut().map(Weir::start).collect::<Result<_>>()?;
    let mut cluster = Cluster { weirs, brokers, _etcd: etcd };

    // A broker that has just started may not have heard of all the others.
    (0..few).try_for_each(|number| patiently(|| cluster.create(number..number + 1)))?;
    cluster.settle()?;
    let among_few: Vec<f64> = (0..=options.runs).map(|_| cluster.cpu_to_create(few..2 * few)).collect::<Result<_>>()?;
    cluster.create(few..many)?;
    cluster.settle()?;
    report.repeat(options.runs, |run, report| {
        let fewer = Against::Other("among a fiftieth", among_few[run as usize]);
        let cpu = cluster.cpu_to_create(many..many + few)?;
        report.add(format!("{many} topics: CPU to make another"), Unit::Millis, cpu, fewer);
        Ok(())
    })?;

    // At full size, long enough for the cleaner to look at each partition once in each run.
    let idle = Duration::from_secs(15).min(Duration::from_micros(4 * u64::from(options.records)));
    report.repeat(options.runs, |_, report| {
        let cpu = cluster.cpu_of(|| {
            std::thread::sleep(idle);
            Ok(())
        })?;
        let percent = 100.0 * cpu.into_iter().fold(0.0, f64::max) / idle.as_secs_f64();
        let work = format!("{many} topics, idle: a core of the busiest broker");
        report.add(work, Unit::Percent, percent, Against::Nothing);
        Ok(())
    })?;

    report.repeat(options.runs, |run, report| {
        let seconds = cluster.fail_over(run as usize % 3)?;
        let work = format!("{many} topics: from a kill until writes resume");
        report.add(work, Unit::Seconds, seconds, Against::Nothing);
        Ok(())
    })
}

impl Cluster {
    fn create(&self, numbers: Range<u32>) -> Result<()> {
        for number in numbers {
            send("PUT", &self.topic_url(number), "{}")?;
        }
        Ok(())
    }

    fn topic_url(&self, number: u32) -> String {
        format!("{}/v1/topics/t{number}", self.weirs[number as usize % self.weirs.len()].url)
    }

    /// Each broker's seconds of CPU.
    fn cpu_of(&self, work: impl FnOnce() -> Result<()>) -> Result<Vec<f64>> {
        let before: Vec<f64> = self.brokers.iter().map(Process::cpu).collect::<Result<_>>()?;
        work()?;
        self.brokers.iter().zip(before).map(|(broker, before)| Ok(broker.cpu()? - before)).collect()
    }

    /// Milliseconds for each topic, on all brokers together. The topics are deleted again.
    fn cpu_to_create(&self, numbers: Range<u32>) -> Result<f64> {
        let cpu: f64 = self.cpu_of(|| self.create(numbers.clone()))?.into_iter().sum();
        for number in numbers.clone() {
            send("DELETE", &self.topic_url(number), "")?;
        }
        self.settle()?;
        Ok(1e3 * cpu / numbers.len() as f64)
    }

    /// Waits until each partition has three replicas in sync and is led by the first. Returns the topics.
    fn settle(&self) -> Result<Vec<Value>> {
        let began = Instant::now();
        let is_settled = |topic: &Value| {
            let state = &topic["partition_states"][0];
            state["leader"] == state["replicas"][0] && state["isr"].as_array().is_some_and(|isr| isr.len() == 3)
        };
        loop {
            let listing: Value = serde_json::from_slice(&call(&format!("{}/v1/topics", self.weirs[0].url), None)?)?;
            let topics = listing["topics"].as_array().context("no topics")?;
            if topics.iter().all(is_settled) {
                return Ok(topics.clone());
            }
            ensure!(began.elapsed() < PATIENCE, "the cluster never settled");
            std::thread::sleep(Duration::from_secs(1));
        }
    }

    /// Kills the broker with this index, times writes to topics that it led, and starts it again.
    fn fail_over(&mut self, victim: usize) -> Result<f64> {
        let topics = self.settle()?;
        let led = topics.iter().filter(|topic| topic["partition_states"][0]["leader"] == victim + 1);
        let led = Vec::from_iter(led.filter_map(|topic| topic["name"].as_str()));
        let probes = led.iter().step_by(led.len().div_ceil(PROBES).max(1)).chain(led.last());
        let survivor = &self.weirs[(victim + 1) % self.weirs.len()].url;
        let urls = Vec::from_iter(probes.map(|name| format!("{survivor}/v1/topics/{name}/records")));
        ensure!(!urls.is_empty(), "broker {} leads nothing", victim + 1);

        drop(self.brokers.remove(victim));
        let killed = Instant::now();
        std::thread::scope(|scope| {
            let writers = Vec::from_iter(urls.iter().map(|url| scope.spawn(move || write_until_acknowledged(url))));
            writers.into_iter().try_for_each(|writer| writer.join().ok().context("a writer panicked")?)
        })?;
        let seconds = killed.elapsed().as_secs_f64();
        self.brokers.insert(victim, self.weirs[victim].start()?);
        Ok(seconds)
    }
}

fn write_until_acknowledged(url: &str) -> Result<()> {
    patiently(|| call(url, Some(r#"{"records": [{"value": "v"}]}"#)).map(drop))
}

fn patiently(attempt: impl Fn() -> Result<()>) -> Result<()> {
    let began = Instant::now();
    while let Err(error) = attempt() {
        ensure!(began.elapsed() < PATIENCE, "it never succeeded: {error:#}");
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}
