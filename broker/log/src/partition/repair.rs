//! Takes damage out of a log, so that it can be read through and cleaned again. No byte is thrown
//! away: what is taken out goes to a `.damaged` file, which only the operator removes.

use std::sync::Arc;

use super::audit::decoded;
use super::epochs::{self, LeaderEpochs};
use super::{Audit, Finding, Log, LogConfig};
use crate::batch::Flaw;
use crate::segment::{FileKind, FileName, SegmentBytes, Stage};
use crate::{Clock, Damage, Folder, LeaderEpoch, Offset, Result, crc};

const SET_ASIDE: &str = ".damaged";

/// Records that a repair gave up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// Where they were. Offsets that cleaning had already removed may lie among them.
    pub damage: Damage,
    /// The file that has their bytes, if any were left.
    pub set_aside: Option<String>,
}

/// A repair that has been worked out, with the log open and none of its records touched yet.
pub struct Repair {
    /// The log.
    pub log: Log,
    /// What will be given up, in order of offset.
    pub losses: Vec<Loss>,
}

impl Repair {
    /// Sets aside all that is damaged in `folder`, which no broker may be using, and opens its log.
    pub fn begin(folder: Folder, clock: Arc<dyn Clock>, config: LogConfig) -> Result<Self> {
        let mut losses = Vec::new();
        for finding in Audit::of(&folder)?.findings {
            match finding {
                Finding::Damaged(damage) => losses.push(Loss { set_aside: set_aside(&folder, &damage)?, damage }),
                Finding::BadFile { name, .. } => {
                    folder
                        .replace(&format!("{name}{SET_ASIDE}"), &folder.map(&name)?.unwrap_or(Arc::new(Vec::new())))?;
                    if name == epochs::FILE { rebuild_epochs(&folder)? } else { folder.remove(&name)? }
                }
                Finding::Unfinished(_) => {}
            }
        }
        Ok(Self { log: Log::open(folder, clock, LogConfig { keeps_torn_batch: true, ..config })?, losses })
    }

    /// Rewrites each damaged segment without its damage. A crash leaves it old or new.
    pub fn finish(self) -> Result<Vec<Loss>> {
        let Self { log, losses } = self;
        if !losses.is_empty() {
            log.roll()?;
        }
        for segment in log.segments().iter().filter(|segment| segment.closed_at.is_some()) {
            if !losses.iter().any(|loss| segment.offsets().contains(&loss.damage.offsets.start)) {
                continue;
            }
            let file = log.map(segment)?;
            let damage: Vec<Damage> = decoded(&file).filter_map(Result::err).collect();
            // A file that is longer than its summary says would lose its end unseen.
            let (bytes, offsets) = (segment.size.as_usize()..usize::MAX, segment.offsets());
            set_aside(log.folder(), &Damage { path: file.path().into(), bytes, offsets, flaw: Flaw::Digest })?;
            let mut rewrite = log.rewrite(segment.base_offset, log.high_watermark())?;
            rewrite.salvage(segment, &file, &damage)?;
            log.swap(vec![rewrite.finish()?])?;
        }
        log.purge_deleted()?;
        log.close().map(|()| losses)
    }
}

impl Log {
    /// Whether the folder has bytes that a repair set aside, which may be anyone's records.
    pub fn has_bytes_set_aside(&self) -> Result<bool> {
        Ok(self.folder.list()?.iter().any(|name| name.contains(".log.") && name.contains(SET_ASIDE)))
    }
}

fn set_aside(folder: &Folder, damage: &Damage) -> Result<Option<String>> {
    let source = damage.path.file_name().unwrap_or_default().to_string_lossy();
    let Some(file) = folder.map(&source)?.filter(|file| damage.bytes.start < file.len()) else { return Ok(None) };
    let bytes = &file[damage.bytes.start..damage.bytes.end.min(file.len())];
    // With the checksum in its name, a later repair of the same offsets overwrites nothing.
    let name = format!("{}.{:08x}{SET_ASIDE}", FileKind::Log.name(damage.offsets.start), crc::of(bytes));
    folder.replace(&name, bytes).map(|()| Some(name))
}

fn rebuild_epochs(folder: &Folder) -> Result<()> {
    let mut epochs: Vec<(LeaderEpoch, Offset)> = Vec::new();
    let files = folder.list()?.into_iter().filter_map(|name| FileName::parse(&name));
    for file in files.filter(|file| file.kind == FileKind::Log && file.stage == Stage::Live) {
        for batch in SegmentBytes::open_unsummarised(folder, file.base, None)?.scan().flatten() {
            if batch.leader_epoch() > epochs.last().map_or(LeaderEpoch(-1), |&(latest, _)| latest) {
                epochs.push((batch.leader_epoch(), batch.base_offset()));
            }
        }
    }
    LeaderEpochs::create(folder, &epochs)
}
