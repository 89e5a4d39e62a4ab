//! Lookups by key over HTTP, on churn that has not been cleaned, and on ten times as much.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use weir_log::Codec;

use crate::Options;
use crate::brokers::Weir;
use crate::report::{Against, Report, Unit};
use crate::workload::{Keys, SCRIPT, Workload};

const CONNECTIONS: u32 = 8;

pub fn run(options: &Options, scratch: &Path, report: &mut Report) -> Result<()> {
    let topics = ["few".to_owned(), "many".to_owned()];
    let few = Workload::write(scratch, Keys::Churn, options.records / 10, Codec::None)?;
    let many = Workload::write(scratch, Keys::Churn, options.records, Codec::None)?;
    let mut weir = Weir::for_cleaning(&options.weir, scratch, &topics, Some(SCRIPT))?;
    few.install_for_weir(&weir.partition("few"))?;
    many.install_for_weir(&weir.partition("many"))?;
    let broker = weir.start()?;
    let address = weir.url.trim_start_matches("http://");

    let (_, first) = broker.measure(|| look_up(address, "many", &many, 1, 0))?;
    let count = options.records / 40 / CONNECTIONS;
    report.repeat(options.runs, |run, report| {
        let (few_rate, _) = load(address, "few", &few, count, run)?;
        let (rate, p99) = load(address, "many", &many, count, run)?;
        report.add("Lookups", Unit::Rate, rate / 1e3, Against::Nothing);
        report.add("Lookups: p99", Unit::Millis, p99.as_secs_f64() * 1e3, Against::Nothing);
        let fewer = Against::Other("with a tenth of the keys", few_rate / 1e3);
        report.add("Lookups, as keys grow", Unit::Rate, rate / 1e3, fewer);
        report.add("First lookup, nothing judged yet", Unit::Seconds, first.seconds, Against::Nothing);
        Ok(())
    })
}

/// Makes `count` lookups on each connection. Returns how many were made in a second, and their 99th percentile.
fn load(address: &str, topic: &str, workload: &Workload, count: u32, run: u32) -> Result<(f64, Duration)> {
    let started = Instant::now();
    let times = std::thread::scope(|scope| {
        let spawn = |nth: u32| scope.spawn(move || look_up(address, topic, workload, count, run * CONNECTIONS + nth));
        let clients = Vec::from_iter((0..CONNECTIONS).map(spawn));
        clients.into_iter().map(|client| client.join().ok().context("a client panicked")?).collect::<Result<Vec<_>>>()
    })?;
    let seconds = started.elapsed().as_secs_f64();
    let mut times = times.concat();
    times.sort_unstable();
    Ok((times.len() as f64 / seconds, times[times.len() * 99 / 100]))
}

/// Looks up random keys one after another, checks each answer, and gives the time of each. A full HTTP client would
/// take as much of the machine as the broker does.
fn look_up(address: &str, topic: &str, workload: &Workload, count: u32, seed: u32) -> Result<Vec<Duration>> {
    let mut stream = BufReader::new(TcpStream::connect(address)?);
    let mut rng = Rng::with_seed(seed.into());
    let mut times = Vec::new();
    let mut line = String::new();
    for _ in 0..count {
        let (key, newest) = workload.some_key(&mut rng);
        let request = format!("GET /v1/topics/{topic}/keys/{key} HTTP/1.1\r\nhost: {address}\r\n\r\n");
        let started = Instant::now();
        stream.get_mut().write_all(request.as_bytes())?;
        let mut body = Vec::new();
        line.clear();
        while line != "\r\n" {
            line.clear();
            ensure!(stream.read_line(&mut line)? > 0, "the broker hung up");
            if let Some(length) = line.strip_prefix("content-length:") {
                body.resize(length.trim().parse()?, 0);
            }
        }
        stream.read_exact(&mut body)?;
        times.push(started.elapsed());
        let expected = format!(r#"{{"records":[{{"partition":0,"offset":{newest},"#);
        ensure!(body.starts_with(expected.as_bytes()), "{key} has {}", String::from_utf8_lossy(&body));
    }
    Ok(times)
}
