//! `weir completions`.

use std::io::Write;

use anyhow::Result;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

impl Completions {
    /// Prints the script that completes `command`.
    pub fn run(self, mut command: clap::Command) -> Result<()> {
        // The script is buffered, since the generator would panic at a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "weir", &mut script);
        Ok(std::io::stdout().write_all(&script)?)
    }
}
