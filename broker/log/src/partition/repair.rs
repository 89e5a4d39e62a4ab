//! Takes damage out of a log, so that it can be read through and cleaned again. No byte is thrown
//! away: what is taken out goes to a `.damaged` file, which only the operator removes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::active::sync_names;
use super::audit::decoded;
use super::epochs::{self, LeaderEpochs};
use super::inventory::Inventory;
use super::{Audit, Finding, Log, LogConfig, manifest};
use crate::batch::{BatchMut, Flaw};
use crate::disk::Access;
use crate::segment::{FileKind, FileName, SegmentBytes};
use crate::transactions::{LostMarker, Salvage};
use crate::{Batch, Clock, Damage, Folder, LeaderEpoch, Offset, Result, TransactionMarker, TransactionNumber, crc};

const SET_ASIDE: &str = ".damaged";

/// Records that a repair gave up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// Where they were. Offsets that cleaning had already removed may lie among them.
    pub damage: Damage,
    /// The file that has their bytes, if any were left.
    pub set_aside: Option<String>,
    /// Where each transaction begins whose marker may have been among them. Its records are kept, as if it had committed.
    pub undecided: Vec<Offset>,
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
                Finding::Damaged(damage) => {
                    // An empty file takes the place of an active segment whose end nobody knows.
                    if damage.flaw == Flaw::Missing {
                        folder.open(&FileKind::Log.name(damage.offsets.start), Access::Write)?;
                    }
                    losses.push(Loss { set_aside: set_aside(&folder, &damage)?, damage, undecided: Vec::new() });
                }
                Finding::BadFile { name, .. } => {
                    if let Some(bytes) = folder.map(&name)? {
                        folder.replace(&format!("{name}{SET_ASIDE}"), &bytes)?;
                    }
                    match name.as_str() {
                        epochs::KAFKAS_FILE => rebuild_epochs(&folder)?,
                        // Opening the log replaces it, and has to know that it could not be trusted.
                        manifest::FILE => {}
                        _ => folder.remove(&name)?,
                    }
                }
                Finding::Unfinished(_) => {}
            }
        }
        let config = LogConfig { keeps_torn_batch: true, is_committed_by_caller: false, ..config };
        Ok(Self { log: Log::open(folder, clock, config)?, losses })
    }

    /// Sets aside the active segment of a log that cannot be opened because the disk fails to read that. The log then
    /// opens with that segment as damage.
    pub fn set_unreadable_aside(folder: &Folder) -> Result<()> {
        let name = FileKind::Log.name(Inventory::of(folder)?.active_base);
        folder.rename_if_found(&name, &format!("{name}.unreadable{SET_ASIDE}")).map(drop)
    }

    /// For a folder that needs no repair. One that was killed may look finished, and not be durable until this.
    pub fn confirm(folder: &Folder) -> Result<()> {
        if let Some(manifest) = Inventory::of(folder)?.manifest {
            manifest.write_again()?;
        }
        sync_names(folder)
    }

    /// Rewrites each damaged segment without its damage. A crash leaves it old or new.
    pub fn finish(self) -> Result<Vec<Loss>> {
        let Self { log, mut losses } = self;
        let mut markers = BTreeMap::new();
        if !losses.is_empty() {
            // Once the segments look whole, only this keeps other replicas from following suit.
            let mut known = log.damage.lock();
            losses.iter().for_each(|loss| known.add_loss(loss.damage.offsets.clone()));
            known.write(log.folder())?;
            drop(known);
            markers = lost_markers(&log, &mut losses)?;
            log.roll()?;
        }
        for segment in log.segments().iter().filter(|segment| segment.closed_at.is_some()) {
            if !losses.iter().any(|loss| segment.offsets().contains(&loss.damage.offsets.start)) {
                continue;
            }
            let file = log.map(segment)?;
            let mut batches = Vec::from_iter(decoded(&file).flatten());
            batches.extend(markers.range(segment.offsets()).flat_map(|(_, bytes)| Batch::frames(bytes)));
            batches.sort_by_key(Batch::base_offset);
            // A file that is longer than its summary says would lose its end unseen.
            let bytes = segment.size.as_usize()..usize::MAX;
            let offsets = segment.offsets();
            set_aside(log.folder(), &Damage { path: file.path().into(), bytes, offsets, flaw: Flaw::Digest })?;
            let mut rewrite = log.rewrite(segment.base_offset, log.high_watermark())?;
            rewrite.salvage(segment, batches)?;
            log.swap(vec![rewrite.finish()?])?;
        }
        log.purge_deleted()?;
        log.close().map(|()| losses)
    }
}

/// The batches that take the place of lost markers, by offset. Each guess is noted among the `losses`.
fn lost_markers(log: &Log, losses: &mut [Loss]) -> Result<BTreeMap<Offset, Vec<u8>>> {
    let mut batches = BTreeMap::new();
    let segments = log.segments();
    if !segments.iter().any(|segment| segment.has_transactions) {
        return Ok(batches);
    }
    let mut salvage = Salvage::default();
    for segment in &segments {
        let file = log.map(segment)?;
        for batch in decoded(&file) {
            let Err(Damage { offsets: lost, .. }) = batch.map(|batch| salvage.add(&batch)) else { continue };
            let markers = salvage.markers_for(&lost, &log.transactions.lock());
            for (offset, LostMarker { transaction, outcome, is_guess }) in (lost.start.0..).map(Offset).zip(markers) {
                let marker =
                    TransactionMarker { producer: transaction.producer, outcome, number: TransactionNumber(0) };
                let mut bytes = marker.to_batch(segment.max_timestamp.unwrap_or_default());
                BatchMut(&mut bytes).place(offset, log.epoch_at(offset));
                batches.insert(offset, bytes);
                let loss = losses.iter_mut().find(|loss| is_guess && loss.damage.offsets.contains(&offset));
                loss.into_iter().for_each(|loss| loss.undecided.push(transaction.first));
            }
        }
    }
    Ok(batches)
}

impl Log {
    /// Whether the folder has bytes that a repair or a start set aside, which may be anyone's records.
    pub fn has_damaged_files(&self) -> Result<bool> {
        Ok(self.folder.list()?.iter().any(|name| offset_set_aside(name).is_some()))
    }

    /// Unlinks those from `offset` on, for a log that is copying that stretch from a sound replica.
    pub fn remove_damaged_files(&self, offset: Offset) -> Result<()> {
        let names = self.folder.list()?;
        let mut replaced = names.iter().filter(|name| offset_set_aside(name) >= Some(offset));
        replaced.try_for_each(|name| self.folder.remove(name))
    }
}

/// The first offset that a file of records which were set aside may have.
fn offset_set_aside(name: &str) -> Option<Offset> {
    let (digits, _) = name.split_once(".log.").filter(|_| name.contains(SET_ASIDE))?;
    Some(Offset(digits.parse().unwrap_or(0)))
}

fn set_aside(folder: &Folder, damage: &Damage) -> Result<Option<String>> {
    let source = damage.path.file_name().unwrap_or_default().to_string_lossy();
    let Some(file) = folder.map(&source)?.filter(|file| damage.bytes.start < file.len()) else { return Ok(None) };
    let bytes = &file[damage.bytes.start..damage.bytes.end.min(file.len())];
    // With the checksum in its name, a later repair of the same offsets overwrites nothing.
    let name = format!("{}.{:08x}{SET_ASIDE}", FileKind::Log.name(damage.offsets.start), crc::of(bytes));
    folder.replace(&name, bytes).map(|()| Some(name))
}

/// Moves a `.log` file that is no part of the log out of the way of those that are. That takes no room.
pub(super) fn set_stray_aside(folder: &Folder, file: FileName) -> Result<()> {
    let Some(bytes) = folder.map(&file.to_string())? else { return Ok(()) };
    let name = format!("{}.{:08x}{SET_ASIDE}", FileKind::Log.name(file.base), crc::of(&bytes));
    tracing::error!("{file} in {} is not in the manifest, so it is set aside as {name}", folder.path().display());
    folder.rename(&file.to_string(), &name)
}

fn rebuild_epochs(folder: &Folder) -> Result<()> {
    let mut epochs: Vec<(LeaderEpoch, Offset)> = Vec::new();
    let inventory = Inventory::of(folder)?;
    for base in inventory.closed.iter().map(|segment| segment.base).chain([inventory.active_base]) {
        for batch in SegmentBytes::open_unsummarised(folder, base, None)?.scan().flatten() {
            if batch.leader_epoch() > epochs.last().map_or(LeaderEpoch(-1), |&(latest, _)| latest) {
                epochs.push((batch.leader_epoch(), batch.base_offset()));
            }
        }
    }
    LeaderEpochs::create(folder, &epochs)
}
