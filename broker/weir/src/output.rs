//! What commands print: tables, JSON, and users' bytes as harmless text.

use std::fmt::Write as _;
use std::io::{IsTerminal, Write, stderr, stdin, stdout};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use weir_log::Timestamp;

/// `bytes` as one line, with control characters and whatever is not UTF-8 written as escapes.
pub fn escaped(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() { text.extend(character.escape_default()) } else { text.push(character) }
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

/// Items with commas between them, or a dash if there are none.
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    if items.is_empty() { "-".into() } else { items.join(",") }
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

/// JSON lets through the control characters above 31, which some terminals obey.
pub fn escaped_json(value: &serde_json::Value) -> String {
    let escape = |character: char| {
        if character.is_control() { format!("\\u{:04x}", character as u32) } else { character.into() }
    };
    let json = value.to_string();
    if json.contains(char::is_control) { json.chars().map(escape).collect() } else { json }
}

pub fn time(time: Timestamp) -> String {
    match chrono::DateTime::from_timestamp_millis(time.0) {
        Some(time) => time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true),
        None if time == Timestamp::FOREVER => "forever".into(),
        None => time.to_string(),
    }
}

pub fn table<'a>(
    header: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(Vec::from_iter(header));
    table.add_rows(rows.into_iter().map(|row| Vec::from_iter(row.into_iter().map(|cell| escaped(cell.as_bytes())))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

pub fn print(text: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(stdout(), "{text}")?)
}

/// On a terminal, shows what will go and asks, unless the answer was given in advance.
pub fn confirm(yes: bool, what_will_go: impl FnOnce() -> Result<String>) -> Result<()> {
    if yes || !stdin().is_terminal() {
        return Ok(());
    }
    write!(stderr(), "{}\nGo ahead? [y/N] ", what_will_go()?)?;
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "cancelled; nothing was removed");
    Ok(())
}

/// A progress bar in bytes, which appears only on a terminal, and only if the work is long.
pub struct Bar {
    bar: ProgressBar,
    appears_at: Instant,
}

impl Bar {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {binary_bytes} of {binary_total_bytes}")
            .expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        Self { bar, appears_at: Instant::now() + Duration::from_millis(300) }
    }

    pub fn show(&self, done: u64, total: u64) {
        if Instant::now() >= self.appears_at {
            self.bar.set_length(total);
            self.bar.set_position(done);
        }
    }

    /// Does `work`, and meanwhile shows what `poll` says is done, and of how much.
    pub fn during<T>(self, poll: impl Fn() -> Option<(u64, u64)> + Send, work: impl FnOnce() -> T) -> T {
        let (working, finished) = channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while !self.bar.is_hidden()
                    && finished.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout)
                {
                    poll().inspect(|&(done, total)| self.show(done, total));
                }
            });
            let _working = working;
            work()
        })
    }
}
