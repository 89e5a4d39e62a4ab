//! What commands print: tables, JSON, and users' bytes as harmless text.

use std::fmt::Write as _;
use std::io::{IsTerminal, Write, stderr, stdin, stdout};

use anyhow::{Result, ensure};
use comfy_table::{Table, presets};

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

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

pub fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| escaped(cell.as_bytes()))));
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
