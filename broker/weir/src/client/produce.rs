//! `weir produce`.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;
use weir_log::Size;

use super::{Client, Options, Refusal, segment, topic_path};
use crate::arguments::{pair, separator};
use crate::output;

/// About the most that goes in one request.
const REQUEST_SIZE: Size = Size::mib(1);
/// A line of control characters grows sixfold as JSON, and must still fit a request.
const MAX_LINE: Size = Size::mib(10);

#[derive(clap::Args)]
pub struct Produce {
    /// The topic
    topic: String,
    /// Split each line at the first SEP into key and value; \t is a tab
    #[arg(short = 'K', long, value_name = "SEP", value_parser = separator)]
    key_separator: Option<String>,
    /// Give every record this key
    #[arg(short, long, conflicts_with = "key_separator")]
    key: Option<String>,
    /// Send an empty value as null, which deletes its key
    #[arg(short = 'Z', long)]
    tombstone: bool,
    /// Give every record this header; may be repeated
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = pair)]
    header: Vec<(String, String)>,
    /// Send to this partition [default: chosen by the key]
    #[arg(short, long, value_name = "N")]
    partition: Option<u32>,
    /// Encode each value, which is JSON, with this subject's latest schema
    #[arg(long, value_name = "SUBJECT")]
    schema: Option<String>,
    /// The same for each key
    #[arg(long, value_name = "SUBJECT")]
    key_schema: Option<String>,
    /// Which of a Protobuf schema's messages each value is [default: the first]
    #[arg(long, value_name = "NAME", requires = "schema")]
    message: Option<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(Deserialize)]
struct Produced {
    offsets: Vec<Value>,
}

/// Gathers records into requests, and knows how far it has got.
struct Sender {
    client: Client,
    path: String,
    /// Each record's line number and JSON.
    waiting: Vec<(u64, String)>,
    waiting_size: Size,
    written: u64,
    /// Kept for `--json`.
    offsets: Option<Vec<Value>>,
}

impl Produce {
    pub fn run(self) -> Result<()> {
        let client = self.options.client()?;
        let topic = topic_path(&self.topic);
        // The topic is looked up now, so that a wrong name is reported before the first line is typed.
        client.get::<Value>(&topic)?;
        let subjects = [("key_schema", &self.key_schema), ("value_schema", &self.schema)];
        let query =
            subjects.iter().filter_map(|(name, subject)| Some(format!("{name}={}", segment(subject.as_ref()?))));
        let path = format!("{topic}/records?{}", Vec::from_iter(query).join("&"));
        let offsets = self.options.json.then(Vec::new);
        let mut sender = Sender { client, path, waiting: Vec::new(), waiting_size: Size(0), written: 0, offsets };

        let read = self.send_lines(&mut sender);
        if let Err(error) = sender.flush().and(read) {
            bail!("{error:#}\nrecords written before that: {}", sender.written);
        }
        match sender.offsets {
            Some(offsets) => output::print(json!({"offsets": offsets})),
            None if sender.written == 1 => output::print(format_args!("wrote 1 record to {}", self.topic)),
            None => output::print(format_args!("wrote {} records to {}", sender.written, self.topic)),
        }
    }

    fn send_lines(&self, sender: &mut Sender) -> Result<()> {
        let mut input = BufReader::with_capacity(REQUEST_SIZE.as_usize(), std::io::stdin());
        let mut buffer = String::new();
        for number in 1.. {
            // What has been typed is sent before waiting for more.
            if sender.waiting_size >= REQUEST_SIZE || !input.buffer().contains(&b'\n') {
                sender.flush()?;
            }
            buffer.clear();
            let read = input
                .by_ref()
                .take(MAX_LINE.0)
                .read_line(&mut buffer)
                .with_context(|| format!("cannot read line {number}"))?;
            if read == 0 {
                break;
            }
            ensure!(read < MAX_LINE.as_usize(), "line {number} is longer than {MAX_LINE} bytes; send it over HTTP");
            // Files that were joined each bring their own byte-order mark. An empty file has nothing else.
            let Some(line) = buffer.trim_start_matches('\u{feff}').lines().next() else { continue };
            if let Some(record) = self.record(line).with_context(|| format!("line {number}"))? {
                sender.push(number, record.to_string());
            }
        }
        Ok(())
    }

    /// `None` for a blank line, unless that is the way to delete `--key`.
    fn record(&self, line: &str) -> Result<Option<Value>> {
        ensure!(!line.contains('\r'), "it has a carriage return within it; end lines with LF or CRLF");
        let (key, value) = match &self.key_separator {
            _ if line.is_empty() && !(self.tombstone && self.key.is_some()) => return Ok(None),
            None => (self.key.as_deref(), line),
            Some(separator) => match line.split_once(separator) {
                Some((key, value)) => (Some(key), value),
                None if line.trim().is_empty() => return Ok(None),
                None => bail!("it has no {separator:?} to end its key"),
            },
        };
        let value = Some(value).filter(|value| !(self.tombstone && value.is_empty()));
        let headers = Vec::from_iter(self.header.iter().map(|(key, value)| json!({"key": key, "value": value})));
        let mut record = json!({"key": key, "value": value, "headers": headers, "partition": self.partition});
        if let Some(message) = &self.message {
            record["value_message"] = message.as_str().into();
        }
        Ok(Some(record))
    }
}

impl Sender {
    fn push(&mut self, line: u64, record: String) {
        self.waiting_size += Size::of(record.as_bytes());
        self.waiting.push((line, record));
    }

    fn flush(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        self.waiting_size = Size(0);
        let Some((first_line, _)) = waiting.first() else { return Ok(()) };
        let records = Vec::from_iter(waiting.iter().map(|(_, record)| record.as_str())).join(",");
        let produced: Produced = self
            .client
            .send(Method::POST, &self.path, format_args!(r#"{{"records":[{records}]}}"#))
            .map_err(|error| {
                let outcome = if error.is::<Refusal>() { "were refused" } else { "may not have been written" };
                error.context(format!("the lines from {first_line} on {outcome}"))
            })?;
        self.written += produced.offsets.len() as u64;
        if let Some(offsets) = &mut self.offsets {
            offsets.extend(produced.offsets);
        }
        Ok(())
    }
}
