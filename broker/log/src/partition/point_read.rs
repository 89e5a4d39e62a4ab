//! Reads the one batch that has an offset. To open and map a segment costs more than that, so some stay open.

use std::sync::Arc;

use super::Log;
use super::read::{FileRange, Opened};
use crate::segment::{Cursor, FileKind};
use crate::{Batch, Offset, Result, Size};

/// A process may have only so many maps.
const MAX_OPEN: usize = 64;

/// The segments that such reads have used lately. An offset means the same record in any file that has it, so one that
/// has since grown or been replaced is still right.
#[derive(Default)]
pub struct OpenSegments(Vec<OpenSegment>);

struct OpenSegment {
    opened: Arc<Opened>,
    is_in_use: bool,
}

impl OpenSegments {
    fn find(&mut self, offset: Offset) -> Option<Arc<Opened>> {
        let open = self.0.iter_mut().find(|open| open.opened.segment.offsets().contains(&offset))?;
        open.is_in_use = true;
        Some(open.opened.clone())
    }

    fn add(&mut self, opened: Arc<Opened>) {
        self.0.retain(|open| open.opened.segment.base_offset != opened.segment.base_offset);
        if self.0.len() == MAX_OPEN {
            self.0.remove(0);
        }
        self.0.push(OpenSegment { opened, is_in_use: true });
    }

    /// Closes those that have not been used since the last call.
    pub fn close_idle(&mut self) {
        self.0.retain_mut(|open| std::mem::take(&mut open.is_in_use));
    }
}

impl Log {
    /// The batch that has `offset`, which is committed, or else a later one. It may be from a file that a pass is
    /// replacing, and so may have records that the log no longer has.
    pub fn read_batch(&self, offset: Offset) -> Result<Option<FileRange>> {
        let is_in_log = (self.start_offset()..self.high_watermark()).contains(&offset);
        if is_in_log && let Some(range) = self.find_batch(offset)? {
            return Ok(Some(range));
        }
        // This reports damage as any other read does.
        self.read(offset, Size(0))
    }

    fn find_batch(&self, offset: Offset) -> Result<Option<FileRange>> {
        let _operation = self.begin_operation();
        let _reading = self.reading.read();
        let aborts = self.aborts();
        let opened = self.open_for_point_read(offset)?;
        let mut cursor = opened.seek(offset);
        let rest = opened.file.bytes().get(cursor.position..).unwrap_or_default();
        for earlier in Batch::frames(rest).take_while(|batch| batch.next_offset() <= offset) {
            cursor = Cursor { position: cursor.position + earlier.bytes().len(), offset: earlier.next_offset() };
        }
        let batch = opened.file.scan_from(cursor).next().and_then(Result::ok);
        let len = batch.filter(|batch| batch.base_offset() <= offset).map(|batch| batch.bytes().len());
        Ok(len.map(|len| FileRange {
            file: opened.file.clone(),
            bytes: cursor.position..cursor.position + len,
            aborts,
        }))
    }

    fn open_for_point_read(&self, offset: Offset) -> Result<Arc<Opened>> {
        if let Some(opened) = self.open_segments.lock().find(offset) {
            return Ok(opened);
        }
        let opened = Arc::new(self.open_segment(offset, FileKind::Index)?);
        self.check_offsets_once(&opened)?;
        self.open_segments.lock().add(opened.clone());
        Ok(opened)
    }

    pub(super) fn close_segments(&self) {
        self.open_segments.lock().0.clear();
    }
}
