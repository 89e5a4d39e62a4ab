//! `weir get`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::{Options, records, segment, topic_path};
use crate::output::{self, escaped_json};

/// However it is encoded, such a key fits in a request's line.
const LONGEST_KEY: usize = 16_000;

#[derive(clap::Args)]
pub struct Get {
    /// The topic, which must be compacted
    topic: String,
    /// The key, as `weir explain` shows it
    #[arg(allow_negative_numbers = true)]
    key: OsString,
    /// The key is given in base64
    #[arg(long)]
    base64: bool,
    /// Leave Avro, Protobuf and JSON Schema records as they are stored
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    options: Options,
}

impl Get {
    pub fn run(self) -> Result<()> {
        let mut key = self.key.into_encoded_bytes();
        if self.base64 {
            key = BASE64_STANDARD.decode(key).context("the key is not base64; leave out --base64 if it is text")?;
        }
        ensure!(key.len() <= LONGEST_KEY, "the key is longer than {LONGEST_KEY} bytes; find it with `weir table`");
        let key = segment(&BASE64_STANDARD.encode(key));
        let path = format!("{}/keys?key_base64={key}&decode={}", topic_path(&self.topic), !self.raw);
        let reply: Value = self.options.client()?.get(&path)?;
        if self.options.json {
            return output::print(escaped_json(&reply));
        }
        for place in reply["unjudged"].as_array().into_iter().flatten() {
            let explain = format!("weir explain {} -p {} --offset {}", self.topic, place["partition"], place["offset"]);
            eprintln!("warning: the policy failed on a later record with this key; see `{explain}`");
        }
        let mut out = io::stdout().lock();
        let is_terminal = out.is_terminal();
        let mut found = reply["records"].as_array().into_iter().flatten();
        found.try_for_each(|record| records::print(record, None, is_terminal, &mut out))
    }
}
