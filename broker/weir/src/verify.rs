//! `weir verify`: checks and repairs data folders while no broker is using them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use weir_broker::{Verification, Verified};
use weir_log::{Clock, Damage, Finding, Folder, Loss, Offset, OsDisk, Size, SystemClock};

use crate::output::{escaped, print, size};
use crate::serve;

#[derive(clap::Args)]
pub struct Verify {
    /// Folders of log.dirs, or partitions' folders [default: the log.dirs of FILE, or ./data]
    #[arg(value_name = "FOLDER", conflicts_with = "config")]
    folders: Vec<PathBuf>,
    /// The broker's TOML file
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Move damaged bytes to .damaged files, and give up their records
    #[arg(long)]
    repair: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let are_all = self.folders.is_empty();
        let paths = match are_all {
            true => serve::read_or_default(self.config.as_deref())?.broker.dirs,
            false => self.folders,
        };
        let folder = |path: PathBuf| Folder::new(Arc::new(OsDisk), with_own_name(path));
        let (folders, clock) = (Vec::from_iter(paths.into_iter().map(folder)), Arc::new(SystemClock) as Arc<dyn Clock>);
        let found = Verification::of(&folders, are_all, self.repair.then_some(clock))?;

        print(if self.json { format!("{:#}", as_json(&found)) } else { as_text(&found) })?;
        ensure!(found.faults.is_empty(), "some of this is beyond --repair; restore it from a backup");
        ensure!(
            found.is_sound(),
            "there is damage; restore those files from a backup, or give their records up with --repair"
        );
        Ok(())
    }
}

/// A partition goes by the name of its folder, which `.` does not show.
fn with_own_name(path: PathBuf) -> PathBuf {
    if path.file_name().is_some() { path } else { path.canonicalize().unwrap_or(path) }
}

/// The damage in a partition, each with the file that it was set aside in.
fn losses(Verified { audit, repaired }: &Verified) -> Vec<Loss> {
    let found = |finding: &Finding| match finding {
        Finding::Damaged(damage) => Some(Loss { damage: damage.clone(), set_aside: None, undecided: Vec::new() }),
        _ => None,
    };
    repaired.clone().unwrap_or_else(|| audit.findings.iter().filter_map(found).collect())
}

fn as_text(found: &Verification) -> String {
    let mut lines = Vec::new();
    for (folder, verified) in &found.partitions {
        let is_repaired = verified.repaired.is_some();
        for Loss { damage: Damage { path, bytes, offsets, flaw }, set_aside, undecided } in losses(verified) {
            let (first, last, fate) = (offsets.start, offsets.end + -1, if is_repaired { "lost" } else { "damaged" });
            let which = if offsets.is_empty() { "no offsets".into() } else { format!("offsets {first} to {last}") };
            let kept = set_aside.map(|name| format!("; the bytes are in {name}")).unwrap_or_default();
            lines.push(format!("{fate}: {which}, at byte {} of {}: {flaw}{kept}", bytes.start, path.display()));
            let guess = |first: &Offset| {
                format!("kept: the transaction from offset {first}, which may have lost an abort marker there")
            };
            lines.extend(undecided.iter().map(guess));
        }
        lines.extend(verified.audit.findings.iter().filter_map(|finding| match finding {
            Finding::Damaged(_) => None,
            Finding::BadFile { name, cause } => Some(format!(
                "{}: {}: {cause}",
                if is_repaired { "rebuilt" } else { "damaged" },
                folder.join(name).display()
            )),
            Finding::Unfinished(what) => {
                Some(format!("note: {}: {what}, which the next start sees to", folder.display()))
            }
        }));
    }
    lines.extend(
        found.strays.iter().map(|stray| format!("note: {} belongs to no topic, and was not read", stray.display())),
    );
    lines.extend(found.faults.iter().map(|fault| format!("fault: {fault}")));

    let audits = || found.partitions.values().map(|verified| &verified.audit);
    let (records, bytes): (u64, Size) = (audits().map(|it| it.records).sum(), audits().map(|it| it.size).sum());
    let verdict = match audits().filter(|audit| audit.needs_repair()).count() {
        0 if found.is_sound() => "all is sound".into(),
        count if found.is_sound() => format!("{count} repaired"),
        count => format!("{count} damaged"),
    };
    lines.push(format!("{} partitions, {records} readable records, {}: {verdict}", audits().count(), size(bytes.0)));
    Vec::from_iter(lines.iter().map(|line| escaped(line.as_bytes()))).join("\n")
}

fn as_json(found: &Verification) -> Value {
    let loss = |Loss { damage, set_aside, undecided }: Loss| {
        json!({"file": damage.path.to_string_lossy(), "byte": damage.bytes.start, "cause": damage.flaw.to_string(),
            "first_offset": damage.offsets.start, "last_offset": damage.offsets.end + -1, "set_aside": set_aside,
            "undecided_transactions": undecided})
    };
    let partition = |(folder, verified): (&PathBuf, &Verified)| {
        let (mut bad_files, mut notes) = (Vec::new(), Vec::new());
        for finding in &verified.audit.findings {
            match finding {
                Finding::Damaged(_) => {}
                Finding::BadFile { name, cause } => bad_files.push(json!({"file": name, "cause": cause})),
                Finding::Unfinished(what) => notes.push(what),
            }
        }
        json!({"folder": Path::to_string_lossy(folder), "segments": verified.audit.segments,
            "records": verified.audit.records, "bytes": verified.audit.size, "repaired": verified.repaired.is_some(),
            "damage": Vec::from_iter(losses(verified).into_iter().map(loss)), "bad_files": bad_files, "notes": notes})
    };
    json!({"sound": found.is_sound(), "partitions": Vec::from_iter(found.partitions.iter().map(partition)), "faults": found.faults,
        "strays": Vec::from_iter(found.strays.iter().map(|stray| stray.to_string_lossy()))})
}
