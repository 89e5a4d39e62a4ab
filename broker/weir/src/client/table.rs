//! `weir table`.

use std::io::{self, BufRead, BufReader, BufWriter, Write};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::{Options, Refusal, topic_path};
use crate::output::escaped_json;

const INCOMPLETE: &str = "the table is incomplete";

#[derive(clap::Args)]
pub struct Table {
    /// The topic, which must be compacted
    topic: String,
    /// Leave Avro, Protobuf and JSON Schema records as they are stored
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    options: Options,
}

impl Table {
    pub fn run(self) -> Result<()> {
        let body = self.options.client()?.stream(&format!("{}/table?decode={}", topic_path(&self.topic), !self.raw))?;
        let mut out = BufWriter::new(io::stdout().lock());
        for line in BufReader::new(body).lines() {
            let line: Value = serde_json::from_str(&line.context(INCOMPLETE)?).context(INCOMPLETE)?;
            if line.get("error").is_some() {
                return Err(serde_json::from_value::<Refusal>(line)?).context(INCOMPLETE);
            }
            writeln!(out, "{}", escaped_json(&line))?;
            if line.get("next_offsets").is_some() {
                if let Some(count) = line["unjudged"].as_u64() {
                    eprintln!("warning: {count} left out as unjudged; `weir clean --dry-run` says why");
                }
                return Ok(out.flush()?);
            }
        }
        bail!("{INCOMPLETE}: the broker hung up; try again")
    }
}
