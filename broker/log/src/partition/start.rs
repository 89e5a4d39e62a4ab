//! Moves the log's start into a segment, which hides the records before it until that segment goes.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::Log;
use crate::disk::Document;
use crate::{Error, Folder, Offset, Result};

const FILE: &str = "weir-start";

#[derive(Serialize, Deserialize)]
struct Start {
    offset: Offset,
}

impl Document for Start {
    const VERSION: u32 = 1;
}

/// How far a log that ends at `end` has been trimmed. The caller syncs the folder.
pub fn read(folder: &Folder, end: Offset) -> Result<Offset> {
    match Start::load_if_intact(folder, FILE)? {
        // The log was replaced by a shorter one, whose records nobody asked to hide.
        Some(start) if start.offset > end => folder.remove(FILE).map(|()| Offset(0)),
        start => Ok(start.map_or(Offset(0), |start| start.offset)),
    }
}

impl Log {
    /// Durably raises the log's start to `offset`. For the thread that may rewrite.
    pub fn trim(&self, offset: Offset) -> Result<()> {
        let log = self.start_offset()..self.high_watermark();
        if offset > log.end {
            return Err(Error::OutOfRange { offset, log });
        }
        if offset > log.start {
            self.check_writable()?;
            self.sync_to(offset)?;
            Start { offset }.store(&self.folder, FILE)?;
            self.start_offset.fetch_max(offset.0, Ordering::AcqRel);
        }
        Ok(())
    }

    /// Durably moves the log's start either way.
    pub(super) fn set_start(&self, offset: Offset) -> Result<()> {
        Start { offset }.store(&self.folder, FILE)?;
        self.start_offset.store(offset.0, Ordering::Release);
        Ok(())
    }
}
