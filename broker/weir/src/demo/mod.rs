//! `weir demo`: a real broker in a temporary folder, and a made-up shop that writes to it over HTTP.

mod shop;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tracing::Level;

use crate::client::{Client, DEFAULT_URL};
use crate::output;
use weir_broker::settings::{ConfigFile, Environment};
use weir_log::OsDisk;

use crate::serve::{self, Serving};
use shop::{Shop, TOPICS};

const BEAT: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Demo {
    /// Where to serve HTTP and the console; with port 0, any that is free
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8082")]
    http: SocketAddr,
    /// Where to serve Kafka clients
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9092")]
    kafka: SocketAddr,
}

impl Demo {
    pub fn run(self) -> Result<()> {
        let Self { http, kafka } = self;
        ensure!(
            http.ip().is_loopback() && kafka.ip().is_loopback(),
            "the demo has no users, so it listens only on loopback; from elsewhere, reach it through `ssh -L`"
        );
        let folder = tempfile::Builder::new().prefix("weir-demo-").tempdir().context("cannot make a folder")?;
        let path = folder.path().join("weir.toml");
        let settings = format!(
            "listen = {{ http = '{http}', kafka = '{kafka}' }}\n\
             [log]\nmin.free.bytes = '10MiB'\nsegment.bytes = '6KiB'\nsegment.delete.delay.ms = '5s'\n\
             cleaner.backoff.ms = '2s'\ncleaner.min.cleanable.ratio = 0.3\n"
        );
        std::fs::write(&path, settings).with_context(|| format!("cannot write {}", path.display()))?;
        tracing_subscriber::fmt().with_max_level(Level::ERROR).with_writer(std::io::stderr).init();

        // The environment may name a real broker's folders.
        let file = ConfigFile::read_for_serving(Some(&path), &Environment::default(), &OsDisk)?;
        let served = serve::run(file, async |Serving { http, kafka, mut hangup, .. }| {
            let guide = guide(http, kafka.unwrap_or(self.kafka), &folder.path().display().to_string());
            tokio::select! {
                ended = tokio::task::spawn_blocking(move || trade(http, &guide)) => ended?,
                // Its terminal has gone.
                _ = hangup.recv() => Ok(()),
            }
        });
        served.map_err(|error| match error.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
            Some(std::io::ErrorKind::AddrInUse) => anyhow::anyhow!(
                "{error:#}; stop what is there, or run `weir demo --http 127.0.0.1:0 --kafka 127.0.0.1:0`"
            ),
            _ => error,
        })
    }
}

/// Opens the shop and keeps it going, and reports each topic's first run.
fn trade(http: SocketAddr, guide: &str) -> Result<()> {
    let client = Client::plain(format!("http://{http}"))?;
    let (mut shop, mut uncleaned) = (Shop::open(client.clone())?, Vec::from(TOPICS));
    output::print(guide)?;
    loop {
        std::thread::sleep(BEAT);
        shop.beat();
        for topic in std::mem::take(&mut uncleaned) {
            match client.get::<Value>(&format!("/topics/{topic}/runs")).ok().as_ref().and_then(|it| it["runs"].get(0)) {
                Some(run) => output::print(format_args!("cleaned {topic}: {}", in_words(run)?))?,
                None => uncleaned.push(topic),
            }
        }
    }
}

fn in_words(run: &Value) -> Result<String> {
    let removed: BTreeMap<String, u64> = serde_json::from_value(run["removed"].clone())?;
    let reasons = removed.iter().filter(|&(_, &count)| count > 0).map(|(reason, count)| format!("{count} {reason}"));
    let (total, reasons) = (removed.values().sum::<u64>(), Vec::from_iter(reasons).join(", "));
    Ok(format!("run {} removed {total} of {} records ({reasons})", run["id"], run["records_before"]))
}

fn guide(http: SocketAddr, kafka: SocketAddr, folder: &str) -> String {
    let url = format!("http://{http}");
    // Without this, the commands would go to whatever has the usual port.
    let flag = if url == DEFAULT_URL { String::new() } else { format!(" --url {url}") };
    format!(include_str!("guide.txt"), url = url, kafka = kafka, folder = folder, flag = flag)
}
