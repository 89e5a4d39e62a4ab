//! `weir user`: secrets for the configuration file.

use std::io::{IsTerminal, Read, stdin};

use anyhow::{Context, Result, ensure};
use weir_broker::access::Secret;

use crate::output;

#[derive(clap::Args)]
pub struct User {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Read a secret from standard input, and print the hash for its [users.NAME] section
    Hash,
}

impl User {
    pub fn run(self) -> Result<()> {
        let Action::Hash = self.action;
        let secret = if stdin().is_terminal() { asked()? } else { piped()? };
        ensure!(!secret.is_empty(), "the secret is empty; type it, or pipe it in");
        ensure!(
            !secret.contains(char::is_control),
            "the secret has a control character or a second line; give one line"
        );
        output::print(Secret::hash(secret.as_bytes()))
    }
}

fn asked() -> Result<String> {
    let secret = rpassword::prompt_password("Secret: ")?;
    ensure!(secret == rpassword::prompt_password("Again: ")?, "the two differ; nothing was hashed");
    Ok(secret)
}

fn piped() -> Result<String> {
    const LONGEST: usize = 1024;
    let mut text = String::new();
    stdin().take(LONGEST as u64 + 1).read_to_string(&mut text).context("cannot read the secret as UTF-8")?;
    ensure!(text.len() <= LONGEST, "the secret is longer than {LONGEST} bytes");
    Ok(text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']).into())
}
