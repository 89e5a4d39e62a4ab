//! The offset at which each leader began to write.
//!
//! Followers cut their logs by these, and Kafka's `leader-epoch-checkpoint` has no checksum. So `weir-epochs` has them
//! too, and Kafka's file counts only where that is lost.

use std::fmt::Write;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Log;
use crate::disk::Document;
use crate::{Error, Folder, LeaderEpoch, Offset, Result};

pub const FILE: &str = "weir-epochs";
pub const KAFKAS_FILE: &str = "leader-epoch-checkpoint";

#[derive(Serialize, Deserialize)]
struct Stored {
    epochs: Vec<(LeaderEpoch, Offset)>,
}

impl Document for Stored {
    const VERSION: u32 = 1;
}

pub struct LeaderEpochs(Vec<(LeaderEpoch, Offset)>);

impl LeaderEpochs {
    /// Reads the files, and forgets epochs that began after the log's `end`.
    pub fn load(folder: &Folder, end: Offset) -> Result<Self> {
        let mut epochs = read(folder)?;
        if epochs.extract_if(.., |&mut (_, start)| start > end).count() > 0 {
            store(folder, &epochs)?;
        } else if !are_stored_twice(folder, &epochs)? {
            // One file is enough for a full disk.
            store(folder, &epochs).or_else(|error| if error.is_full() { Ok(()) } else { Err(error) })?;
        }
        Ok(Self(epochs))
    }

    /// Writes the files for a log that others wrote.
    pub fn create(folder: &Folder, epochs: &[(LeaderEpoch, Offset)]) -> Result<()> {
        store(folder, epochs)
    }

    /// Records that `epoch` writes from `start`, where the log ends, if it is new.
    pub fn begin(&mut self, folder: &Folder, epoch: LeaderEpoch, start: Offset) -> Result<()> {
        self.extend(folder, &[(epoch, start)])
    }

    /// The same for several in a row. They replace any that were begun there, and never wrote.
    pub fn extend(&mut self, folder: &Folder, later: &[(LeaderEpoch, Offset)]) -> Result<()> {
        let Some(&(first, end)) = later.first() else { return Ok(()) };
        if later.len() == 1 && self.0.last().is_some_and(|&(latest, began)| latest == first && began <= end) {
            return Ok(());
        }
        self.join(folder, Vec::from_iter(self.within(Offset(0)..end)), later)
    }

    /// Stores `epochs`, followed by those of `later` that are newer than all before them.
    fn join(
        &mut self,
        folder: &Folder,
        mut epochs: Vec<(LeaderEpoch, Offset)>,
        later: &[(LeaderEpoch, Offset)],
    ) -> Result<()> {
        for &(epoch, start) in later {
            if epochs.last().is_none_or(|&(latest, _)| latest < epoch) {
                epochs.push((epoch, start));
            }
        }
        if epochs != self.0 {
            store(folder, &epochs)?;
            self.0 = epochs;
        }
        Ok(())
    }

    /// Those that begin among `offsets`.
    pub fn within(&self, offsets: Range<Offset>) -> impl Iterator<Item = (LeaderEpoch, Offset)> {
        self.0.iter().copied().filter(move |(_, start)| offsets.contains(start))
    }
}

impl Log {
    /// The latest epoch that has written.
    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.epoch_at(Offset(i64::MAX))
    }

    /// The epoch that wrote `offset`, or will.
    pub fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        let epochs = &self.epochs.lock().0;
        epochs
            .iter()
            .rfind(|&&(_, start)| start <= offset)
            .or(epochs.first())
            .map_or(LeaderEpoch(0), |&(epoch, _)| epoch)
    }

    /// The latest epoch up to `epoch`, and the offset after its last. `None` if `epoch` is yet to come.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let (end, latest) = (self.end_offset(), self.leader_epoch());
        let epochs = &self.epochs.lock().0;
        let (earlier, later) = epochs.split_at(epochs.partition_point(|&(known, _)| known <= epoch));
        let found = earlier.last().map_or(epoch, |&(found, _)| found);
        (epoch <= latest).then(|| (found, later.first().map_or(end, |&(_, start)| start)))
    }

    /// Below this offset the log has no records and knows no epochs. That is so after [`Log::restart_at`].
    pub fn epochs_known_from(&self) -> Offset {
        let start = self.start_offset();
        self.epochs.lock().0.first().map_or(start, |&(_, began)| began.min(start))
    }

    /// The epochs that began before `offset`.
    pub fn epochs_before(&self, offset: Offset) -> Vec<(LeaderEpoch, Offset)> {
        self.epochs.lock().within(Offset(0)..offset).collect()
    }

    /// Takes a leader's word for the epochs below [`Log::epochs_known_from`], since an undo may put records there.
    /// For the thread that may rewrite.
    pub fn adopt_earlier_epochs(&self, mut earlier: Vec<(LeaderEpoch, Offset)>) -> Result<()> {
        self.check_writable()?;
        // The log may have been cut since they were asked for.
        let known_from = self.epochs_known_from();
        earlier.retain(|&(_, start)| start < known_from);
        let mut epochs = self.epochs.lock();
        let own = epochs.0.clone();
        epochs.join(&self.folder, earlier, &own)
    }
}

/// The latest epoch that has written to the log in `folder`, which need not be open.
pub fn last_epoch(folder: &Folder) -> Result<LeaderEpoch> {
    Ok(read(folder)?.last().map_or(LeaderEpoch(0), |&(epoch, _)| epoch))
}

pub fn read(folder: &Folder) -> Result<Vec<(LeaderEpoch, Offset)>> {
    Stored::load_if_intact(folder, FILE)?.map_or_else(|| read_kafkas(folder), |stored| Ok(stored.epochs))
}

/// Whether both files say `epochs`. Neither is written until there is one.
pub fn are_stored_twice(folder: &Folder, epochs: &[(LeaderEpoch, Offset)]) -> Result<bool> {
    let has = |name: &str, bytes: &[u8]| -> Result<bool> {
        Ok(folder.map(name)?.map_or(epochs.is_empty(), |found| found[..] == *bytes))
    };
    Ok(has(FILE, &Stored { epochs: epochs.into() }.encode())? && has(KAFKAS_FILE, kafkas_text(epochs).as_bytes())?)
}

fn read_kafkas(folder: &Folder) -> Result<Vec<(LeaderEpoch, Offset)>> {
    let Some(bytes) = folder.map(KAFKAS_FILE)? else { return Ok(Vec::new()) };
    let cause = "it is not a version, a count and that many lines of epoch and offset";
    parse(&String::from_utf8_lossy(&bytes))
        .ok_or_else(|| Error::BadFile { path: folder.path().join(KAFKAS_FILE), cause: cause.into() })
}

fn parse(text: &str) -> Option<Vec<(LeaderEpoch, Offset)>> {
    let numbers: Vec<i64> = text.split_whitespace().map(|word| word.parse().ok()).collect::<Option<_>>()?;
    match numbers.as_slice() {
        [] => Some(Vec::new()),
        [0, count, pairs @ ..] if count.checked_mul(2) == Some(pairs.len() as i64) => (pairs.as_chunks().0.iter())
            .map(|&[epoch, start]| Some((LeaderEpoch(epoch.try_into().ok()?), Offset(start))))
            .collect(),
        _ => None,
    }
}

fn store(folder: &Folder, epochs: &[(LeaderEpoch, Offset)]) -> Result<()> {
    Stored { epochs: epochs.into() }.store(folder, FILE)?;
    folder.replace(KAFKAS_FILE, kafkas_text(epochs).as_bytes())
}

fn kafkas_text(epochs: &[(LeaderEpoch, Offset)]) -> String {
    let mut text = format!("0\n{}\n", epochs.len());
    for (epoch, start) in epochs {
        let _ = writeln!(text, "{epoch} {start}");
    }
    text
}
