//! Producing and fetching. weir syncs each write, as it does by default. Kafka does not, and then does.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::Options;
use crate::brokers::clients::{kcat, output, tool, written};
use crate::brokers::{Cost, Kafka, Process, Weir, call};
use crate::report::{Against, Report, Unit};
use crate::workload::{body, order, write_and_sync};

const RECORD_SIZE: u64 = 245;
const HTTP_BATCH: u32 = 100;
/// About as much as a Kafka consumer fetches at a time.
const LARGE_PAGE: u32 = 4000;

/// As many as a Kafka producer has requests in flight.
const HTTP_CONNECTIONS: u32 = 5;

/// One broker or several, and how to reach them. Costs are those of the first.
pub struct Side<'a> {
    pub brokers: Vec<Process>,
    pub address: String,
    pub jars: &'a Path,
    pub records: u32,
}

/// Records a second, and what they cost the broker.
type Flow = (f64, Cost);

pub fn run(options: &Options, jars: &Path, scratch: &Path, report: &mut Report) -> Result<()> {
    let (kafka, mut weir) = (Kafka::new(jars, scratch)?, Weir::new(&options.weir, scratch, "topics.http = {}")?);
    let records = (options.records / 4).next_multiple_of(HTTP_BATCH * HTTP_CONNECTIONS);
    let ours = Side { brokers: vec![weir.start()?], address: weir.address.clone(), jars, records };
    let theirs = Side { brokers: vec![kafka.start()?], address: kafka.address.clone(), jars, records };
    let idle = [ours.brokers[0].megabytes()?, theirs.brokers[0].megabytes()?];
    for partitions in [1, 16] {
        let create = |name: &str| format!("TopicCommand --create --topic {name}{partitions} --partitions {partitions}");
        tool(jars, &ours.address, &create("t"))?;
        tool(jars, &theirs.address, &create("t"))?;
        tool(jars, &theirs.address, &(create("synced") + " --config flush.messages=1"))?;
    }
    let lines = write_lines(scratch, records)?;

    report.repeat(options.runs, |run, report| {
        let mut peaks = [0.0f64; 2];
        let mut compare = |work: &str, (rate, cost): Flow, (their_rate, their_cost): Flow| {
            let each = |cost: Cost| cost.cpu * 1e6 / f64::from(records);
            report.add(work, Unit::Rate, rate / 1e3, Against::Kafka(Some(their_rate / 1e3)));
            let against = Against::Kafka(Some(each(their_cost)));
            report.add(format!("{work}: CPU a record"), Unit::Micros, each(cost), against);
            peaks = [peaks[0].max(cost.peak_megabytes), peaks[1].max(their_cost.peak_megabytes)];
        };
        let mut rates = Vec::new();
        for (client, lines) in [("Java", None), ("kcat", Some(lines.as_path()))] {
            for (partitions, noun) in [(1, "partition"), (16, "partitions")] {
                let (unsynced, flow) = (theirs.produce("t", partitions, lines)?, ours.produce("t", partitions, lines)?);
                let work = format!("Produce, {client}, {partitions} {noun}");
                compare(&format!("{work}, Kafka unsynced"), flow, unsynced);
                compare(&format!("{work}, both synced"), flow, theirs.produce("synced", partitions, lines)?);
                rates.push(flow.0);
            }
        }
        let (their_flow, flow) = (theirs.fetch(run)?, ours.fetch(run)?);
        compare("Fetch, Java", flow, their_flow);

        let bare = write_and_sync(scratch, u64::from(records) * RECORD_SIZE)?;
        report.add(
            "Bare: writing those bytes, and one sync",
            Unit::Rate,
            f64::from(records) / bare / 1e3,
            Against::Nothing,
        );
        let (produced, fetched) = (rates[0], flow.0);
        let first = u64::from(run * records);
        for (work, rate, by_java) in [
            ("Produce over HTTP", produce_over_http(&ours, &weir.url)?, produced),
            ("Fetch over HTTP, 100 records a page", fetch_over_http(&ours, &weir.url, first, HTTP_BATCH)?, fetched),
            (
                "Fetch over HTTP, 1 MB a page",
                fetch_over_http(&ours, &weir.url, first, LARGE_PAGE.min(records))?,
                fetched,
            ),
        ] {
            report.add(work, Unit::Rate, rate / 1e3, Against::Other("weir with Java", by_java / 1e3));
        }
        report.add("Memory, idle", Unit::Megabytes, idle[0], Against::Kafka(Some(idle[1])));
        report.add("Memory, under load", Unit::Megabytes, peaks[0], Against::Kafka(Some(peaks[1])));
        Ok(())
    })
}

/// A file of keys and values for kcat.
pub fn write_lines(scratch: &Path, records: u32) -> Result<PathBuf> {
    let (path, lines) = (scratch.join("lines"), (0..records).map(|id| order(id, id)));
    std::fs::write(&path, String::from_iter(lines.map(|(key, value)| format!("{key} {value}\n"))))?;
    Ok(path)
}

impl Side<'_> {
    /// By kcat if there are `lines`, and otherwise by Kafka's test, which times itself.
    pub fn produce(&self, name: &str, partitions: u32, lines: Option<&Path>) -> Result<Flow> {
        let (Self { address, records, .. }, topic) = (self, format!("{name}{partitions}"));
        // Neither broker's run pays for writing out the other's.
        rustix::fs::sync();
        let before = written(address, &topic, partitions)?;
        let (said, cost) = self.brokers[0].measure(|| match lines {
            Some(lines) => output(kcat(address, &format!("-P -t {topic} -l")).arg(lines).args(["-K", " "])),
            None => tool(
                self.jars,
                address,
                &format!(
                    "ProducerPerformance --topic {topic} --num-records {records} --record-size {RECORD_SIZE} --throughput -1"
                ),
            ),
        })?;
        ensure!(written(address, &topic, partitions)? - before == u64::from(*records), "{address} lacks records");
        match said.lines().last() {
            Some(summary) => Ok((summary.split(' ').nth(3).context("no rate")?.parse()?, cost)),
            None => Ok((f64::from(*records) / cost.seconds, cost)),
        }
    }

    /// The rate leaves out the time to join the group.
    fn fetch(&self, run: u32) -> Result<Flow> {
        let command = format!("ConsumerPerformance --topic t1 --group g{run} --num-records {}", self.records);
        let (said, cost) = self.brokers[0].measure(|| tool(self.jars, &self.address, &command))?;
        let figures = Vec::from_iter(said.lines().last().unwrap_or_default().split(", "));
        let [_, _, _, _, count, .., rate] = figures[..] else { anyhow::bail!("no figures in: {said}") };
        ensure!(count.parse::<u32>()? >= self.records, "{} served too few: {said}", self.address);
        Ok((rate.parse()?, cost))
    }
}

fn produce_over_http(side: &Side<'_>, url: &str) -> Result<f64> {
    let (batch, records) = (body((0..HTTP_BATCH).map(|id| order(id, id))), side.records);
    let send = || {
        (0..records / HTTP_BATCH / HTTP_CONNECTIONS)
            .try_for_each(|_| call(&format!("{url}/v1/topics/http/records"), Some(&batch)).map(drop))
    };
    let ((), produced) = side.brokers[0].measure(|| {
        std::thread::scope(|scope| {
            let senders = Vec::from_iter((0..HTTP_CONNECTIONS).map(|_| scope.spawn(send)));
            senders.into_iter().try_for_each(|sender| sender.join().ok().context("a sender panicked")?)
        })
    })?;
    Ok(f64::from(records) / produced.seconds)
}

/// Reads one run's records, from `first` on, a page at a time on one connection.
fn fetch_over_http(side: &Side<'_>, url: &str, first: u64, page_size: u32) -> Result<f64> {
    let read = |offset: u64| {
        let page =
            call(&format!("{url}/v1/topics/http/partitions/0/records?offset={offset}&max_records={page_size}"), None)?;
        let end = String::from_utf8_lossy(&page[page.len().saturating_sub(200)..]);
        ensure!(end.contains(&format!(r#""next_offset":{},"#, offset + u64::from(page_size))), "a short page: {end}");
        Ok(())
    };
    let pages = side.records / page_size;
    let ((), cost) =
        side.brokers[0].measure(|| (0..pages).try_for_each(|page| read(first + u64::from(page * page_size))))?;
    Ok(f64::from(pages * page_size) / cost.seconds)
}
