//! `weir consume`.

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;
use tokio::io::Interest;
use tokio::net::unix::pipe;
use weir_log::Offset;

use super::topic::{Description, PartitionState};
use super::{Client, Options, records, topic_path};
use crate::arguments::separator;
use crate::output::escaped_json;

#[derive(clap::Args)]
pub struct Consume {
    /// The topic
    topic: String,
    /// Read only this partition
    #[arg(short, long, value_name = "N")]
    partition: Option<u32>,
    /// Start at: earliest, latest, an offset, or -N for N offsets before the end
    #[arg(short, long, default_value = "earliest", value_parser = start, allow_negative_numbers = true)]
    offset: Start,
    /// Stop after this many records
    #[arg(short = 'n', long, short_alias = 'c', value_name = "N")]
    count: Option<u64>,
    /// Stop at the end of the topic, rather than wait for more
    #[arg(short, long)]
    exit: bool,
    /// Print all that is stored, with the records that the policy has already killed
    #[arg(long)]
    stored: bool,
    /// Print each key and SEP before its value; \t is a tab
    #[arg(short = 'K', long, value_name = "SEP", value_parser = separator)]
    key_separator: Option<String>,
    /// Leave Avro, Protobuf and JSON Schema records as they are stored
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Copy)]
enum Start {
    Earliest,
    At(Offset),
    BeforeEnd(i64),
}

fn start(text: &str) -> Result<Start, &'static str> {
    match (text, text.parse::<i64>()) {
        ("earliest" | "beginning" | "start", _) => Ok(Start::Earliest),
        ("latest" | "end", _) => Ok(Start::BeforeEnd(0)),
        (_, Ok(back @ ..0)) => Ok(Start::BeforeEnd(back)),
        (_, Ok(offset)) => Ok(Start::At(Offset(offset))),
        _ => Err("give earliest, latest or a number"),
    }
}

#[derive(Deserialize)]
struct Page {
    records: Vec<Value>,
    next_offset: Offset,
}

/// Reads one partition.
struct Follower {
    client: Client,
    topic: String,
    partition: u32,
    from: String,
    /// Where to stop, if anywhere.
    end: Option<Offset>,
    is_stored: bool,
    decodes: bool,
}

impl Consume {
    pub fn run(self) -> Result<()> {
        let client = self.options.client()?;
        let topic = topic_path(&self.topic);
        let mut partitions = client.get::<Description>(&topic)?.partition_states;
        if let Some(wanted) = self.partition {
            // A partition that does not exist is asked for all the same, so that the error is the broker's.
            client.get::<Value>(&format!("{topic}/partitions/{wanted}/records?offset=latest"))?;
            partitions.retain(|state| state.partition == wanted);
        }
        let followers: Vec<Follower> =
            partitions.iter().map(|state| self.follower(&client, state)).collect::<Result<_>>()?;

        let (pages, received) = sync_channel(1);
        if self.exit {
            // Partitions are read one after another, so that the output is the same each time.
            std::thread::Builder::new()
                .spawn(move || followers.into_iter().for_each(|follower| follower.run(&pages)))?;
        } else {
            let ends = pages.clone();
            std::thread::Builder::new().spawn(move || until_unread().map(|gone| ends.send(Err(gone.into()))))?;
            for (follower, pages) in followers.into_iter().zip(std::iter::repeat(pages)) {
                std::thread::Builder::new().spawn(move || follower.run(&pages))?;
            }
        }

        let mut out = BufWriter::new(io::stdout().lock());
        let mut left = self.count.unwrap_or(u64::MAX);
        let is_terminal = out.get_ref().is_terminal();
        while left > 0
            && let Ok(page) = received.recv()
        {
            for record in page?.iter().take(left.try_into()?) {
                self.print(record, is_terminal, &mut out)?;
                left -= 1;
            }
            out.flush()?;
        }
        Ok(())
    }

    fn follower(&self, client: &Client, state: &PartitionState) -> Result<Follower> {
        let log = state.offsets()?;
        let from = match self.offset {
            Start::Earliest => "earliest".into(),
            Start::At(offset) => offset.to_string(),
            Start::BeforeEnd(back) => (log.end + back).max(log.start).to_string(),
        };
        let end = self.exit.then_some(log.end);
        Ok(Follower {
            client: client.clone(),
            topic: topic_path(&self.topic),
            partition: state.partition,
            from,
            end,
            is_stored: self.stored,
            decodes: !self.raw,
        })
    }

    fn print(&self, record: &Value, is_terminal: bool, out: &mut impl Write) -> Result<()> {
        if self.options.json {
            return Ok(writeln!(out, "{}", escaped_json(record))?);
        }
        records::print(record, self.key_separator.as_deref(), is_terminal, out)
    }
}

/// Waits until standard output has lost its reader, as to `head`. On a quiet topic no write would tell.
fn until_unread() -> Option<io::Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().ok()?;
    runtime.block_on(async {
        // The checked form would make writes non-blocking. A file cannot be watched, and needs no watching.
        let out = pipe::Sender::from_owned_fd_unchecked(io::stdout().as_fd().try_clone_to_owned().ok()?).ok()?;
        out.ready(Interest::ERROR).await.ok().map(|_| ErrorKind::BrokenPipe.into())
    })
}

impl Follower {
    fn run(mut self, pages: &SyncSender<Result<Vec<Value>>>) {
        let wait_ms = if self.end.is_some() { 0 } else { 30_000 };
        let view = if self.is_stored { "&view=stored" } else { "" };
        loop {
            let Self { topic, partition, from, decodes, .. } = &self;
            let path = format!(
                "{topic}/partitions/{partition}/records?offset={from}&max_records=5000&wait_ms={wait_ms}&decode={decodes}{view}"
            );
            let Page { mut records, next_offset } = match self.client.get(&path) {
                Ok(page) => page,
                Err(error) => return drop(pages.send(Err(error.context(format!("partition {partition}"))))),
            };
            let is_done = self.end.is_some_and(|end| next_offset >= end || records.is_empty());
            for record in records.iter_mut().filter_map(Value::as_object_mut) {
                record.insert("partition".into(), self.partition.into());
            }
            if pages.send(Ok(records)).is_err() || is_done {
                return;
            }
            self.from = next_offset.to_string();
        }
    }
}
