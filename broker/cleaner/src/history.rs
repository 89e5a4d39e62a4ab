//! Past passes: their figures, and which offsets each removed. Never a key, a value or an error.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_log::disk::{Access, Document};
use weir_log::{Folder, Offset, Result, Size, Timestamp};

use crate::removals::decode;
use crate::sealed::{Seal, SealedWriter, Sink};
use crate::{Fingerprint, Reason, Report, Trace};

const FILE: &str = "weir-runs";
const REMOVALS_PREFIX: &str = "weir-run-";

/// A partition remembers this many runs, and as many of their removals as fit.
const MAX_RUNS: usize = 200;
const MAX_REMOVALS: Size = Size::mib(32);

/// Why a pass ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Trigger {
    /// It was due.
    Background,
    /// `weir clean`.
    Request,
    /// An erasure was waiting.
    Erasure,
}

/// What tells one pass from another. The partitions of one request share it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunHeader {
    /// Counts up within a topic.
    pub id: u64,
    /// Why it ran.
    pub trigger: Trigger,
    /// The name of the policy that it went by.
    pub policy: Option<String>,
    /// That policy's revision.
    #[serde(default)]
    pub policy_revision: Option<u64>,
    /// When it began.
    pub started_at: Timestamp,
    /// When it ended.
    pub finished_at: Timestamp,
    /// Whether it was stopped or blocked after it had removed something.
    pub interrupted: bool,
}

/// One pass over one partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// Which pass.
    pub header: RunHeader,
    /// Its figures and samples.
    pub report: Report,
    removals_size: Size,
}

/// A partition's runs, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct History {
    /// The runs.
    pub runs: Vec<Run>,
}

impl Document for History {
    const VERSION: u32 = 1;
}

impl History {
    /// Reads the history of the partition in `folder`.
    pub fn read(folder: &Folder) -> Result<Self> {
        Ok(Self::load_if_intact(folder, FILE)?.unwrap_or_default())
    }

    /// Removes what a crash left of runs that were never recorded, or were forgotten.
    pub fn tidy(&self, folder: &Folder) -> Result<()> {
        let is_known = |name: &String| self.runs.iter().any(|run| run.removals_file() == *name);
        folder
            .list()?
            .iter()
            .filter(|name| name.starts_with(REMOVALS_PREFIX) && !is_known(name))
            .try_for_each(|name| folder.remove(name))
    }

    /// Adds the pass that left `trace`, if it got as far as figures.
    pub fn record(folder: &Folder, header: RunHeader, trace: &Trace) -> Result<()> {
        let Some(report) = trace.report.lock().clone() else { return Ok(()) };
        let removals = std::mem::take(&mut *trace.removals.lock()).finish();
        let run = Run { header, report, removals_size: Size::of(&removals) };
        if !removals.is_empty() {
            let mut file = SealedWriter::new(Sink::File(folder.open(&run.removals_file(), Access::Truncate)?));
            file.write(&removals)?;
            file.seal(seal())?.sync()?;
        }

        let mut history = Self::read(folder)?;
        history.runs.push(run);
        let mut size = Size(0);
        let fits = |run: &&Run| {
            size += run.removals_size;
            size <= MAX_REMOVALS
        };
        let kept = history.runs.iter().rev().take(MAX_RUNS).take_while(fits).count();
        let forgotten: Vec<Run> = history.runs.drain(..history.runs.len() - kept).collect();
        history.store(folder, FILE)?;
        forgotten.iter().try_for_each(|run| folder.remove(&run.removals_file()))
    }

    /// The run that removed `offset` and why, if that is remembered.
    pub fn find(&self, folder: &Folder, offset: Offset) -> Result<Option<(&Run, Reason)>> {
        // Oldest first, since a segment that retention drops unread is noted with its gaps.
        for run in self.runs.iter().filter(|run| run.removals_size > Size(0)) {
            let file = folder.map(&run.removals_file())?;
            let removals = file.as_ref().and_then(|file| seal().open(file)).unwrap_or_default();
            if let Some((_, reason)) = decode(removals).find(|(offsets, _)| offsets.contains(&offset)) {
                return Ok(Some((run, reason)));
            }
        }
        Ok(None)
    }
}

impl Run {
    fn removals_file(&self) -> String {
        format!("{REMOVALS_PREFIX}{}", self.header.id)
    }
}

fn seal() -> Seal {
    Seal::new(*b"gone", 1, Fingerprint::default())
}
