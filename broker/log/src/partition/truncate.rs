//! Cuts off what a follower has and its leader has not.
//!
//! The cut is written down first, and then made by opening the log again. So a crash changes nothing
//! about how it is done.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::sync::Mark;
use super::{Log, epochs};
use crate::disk::{Access, Document};
use crate::segment::{FileKind, FileName, Stage};
use crate::{Batch, Folder, Offset, Result, Segment, Size};

const FILE: &str = "weir-truncation";

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Cut {
    /// What is left of the segment that the log will end in.
    last: Segment,
    keeps_earlier: bool,
}

#[derive(Serialize, Deserialize)]
struct Intent {
    cut: Option<Cut>,
}

impl Document for Intent {
    const VERSION: u32 = 1;
}

impl Log {
    /// Removes every batch that reaches `offset`. For the thread that may rewrite.
    pub fn truncate(&self, offset: Offset) -> Result<()> {
        let Some(&segment) = self.segments().iter().rfind(|segment| segment.base_offset <= offset) else {
            return self.restart_at(offset);
        };
        let mut last = Segment { opened_at: segment.opened_at, ..Segment::empty(segment.base_offset) };
        for batch in self.map(&segment)?.scan() {
            let batch: Batch<'_> = batch.map_err(|damage| self.found(damage))?;
            if batch.next_offset() > offset {
                break;
            }
            (last.size, last.next_offset) = (last.size + batch.size(), batch.next_offset());
        }
        self.cut(Cut { last, keeps_earlier: true })
    }

    /// Removes everything, and goes on from `offset`. For the thread that may rewrite.
    pub fn restart_at(&self, offset: Offset) -> Result<()> {
        self.cut(Cut { last: Segment::empty(offset), keeps_earlier: false })
    }

    /// How often the log has been cut since it was opened. Until that changes, an offset means the same record.
    pub fn truncations(&self) -> u64 {
        self.truncations.load(Ordering::SeqCst)
    }

    fn cut(&self, cut: Cut) -> Result<()> {
        self.sync_to(self.end_offset())?;
        let (_reading, _syncing, mut active) = (self.reading.write(), self.syncing.lock(), self.active.lock());
        self.check_writable()?;
        self.truncations.fetch_add(1, Ordering::SeqCst);
        let (end, mut producers) = (cut.last.next_offset, self.producers.lock());
        producers.forget_from(if cut.keeps_earlier { end } else { Offset(0) });
        let fresh = (producers.save(&self.folder, end))
            .and_then(|()| Intent { cut: Some(cut) }.store(&self.folder, FILE))
            .and_then(|()| Self::open(self.folder.clone(), self.clock.clone(), self.config()))
            .map_err(|error| self.stop(error))?;

        let (start, synced) = (fresh.start_offset(), fresh.synced_offset());
        self.high_watermark.store(self.high_watermark().min(synced).max(start).0, Ordering::SeqCst);
        self.start_offset.store(start.0, Ordering::SeqCst);
        self.end_offset.store(synced.0, Ordering::SeqCst);
        self.synced_offset.store(synced.0, Ordering::SeqCst);
        *active = fresh.active.into_inner();
        *producers = fresh.producers.into_inner();
        *self.epochs.lock() = fresh.epochs.into_inner();
        *self.closed.write() = fresh.closed.into_inner();
        self.suspect.lock().retain(|&offset| cut.keeps_earlier && offset < cut.last.base_offset);
        self.suspect.lock().extend(fresh.suspect.into_inner());
        self.trash.lock().clear();
        Ok(())
    }
}

/// Makes the cut that is written down, if there is one, and says so. The caller syncs, and then calls [`finish`].
pub fn begin(folder: &Folder) -> Result<bool> {
    let Some(Cut { last, keeps_earlier }) = Intent::load(folder, FILE)?.and_then(|intent| intent.cut) else {
        return Ok(false);
    };
    let stays = |file: FileName| match file.base.cmp(&last.base_offset) {
        std::cmp::Ordering::Less => keeps_earlier,
        std::cmp::Ordering::Equal => file.kind == FileKind::Log && file.stage == Stage::Live && last.size > Size(0),
        std::cmp::Ordering::Greater => false,
    };
    for name in folder.list()? {
        if FileName::parse(&name).map_or(name == epochs::FILE && !keeps_earlier, |file| !stays(file)) {
            folder.remove(&name)?;
        }
    }
    folder.open(&FileKind::Log.name(last.base_offset), Access::Write)?.truncate(last.size)?;
    Mark::write(folder, &last).map(|_| true)
}

/// Durably withdraws the order, lest it cut off later writes.
pub fn finish(folder: &Folder) -> Result<()> {
    Intent { cut: None }.store(folder, FILE)?;
    folder.remove(FILE)
}
