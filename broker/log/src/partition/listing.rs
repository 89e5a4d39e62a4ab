//! Works out a log's segments from its folder's listing, for want of a manifest that can be trusted.
//!
//! That is also the migration from format 1, which had no manifest. It committed a swap by renaming the
//! new summary to `.swap`, and a truncation by writing `weir-truncation`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::inventory::{ClosedSegment, Inventory};
use super::manifest::Truncation;
use crate::disk::Document;
use crate::segment::{FileKind, FileName, Stage, Summary};
use crate::{Error, Folder, Offset, Result, Segment};

pub const TRUNCATION_FILE: &str = "weir-truncation";

#[derive(Serialize, Deserialize)]
struct TruncationFile {
    cut: Option<Cut>,
}

#[derive(Serialize, Deserialize)]
struct Cut {
    last: Segment,
    keeps_earlier: bool,
}

impl Document for TruncationFile {
    const VERSION: u32 = 1;
}

impl Inventory {
    pub(super) fn follow_listing(&mut self, folder: &Folder, files: &[FileName]) -> Result<()> {
        let mut segments = BTreeMap::new();
        for file in files {
            if file.stage == Stage::Live && matches!(file.kind, FileKind::Log | FileKind::Summary) {
                segments.insert(file.base, None);
            }
        }
        for file in files.iter().filter(|file| file.kind == FileKind::Summary && file.stage == Stage::Swap) {
            let Some(summary) = Summary::load(folder, &file.to_string())? else { continue };
            segments.retain(|base, _| !summary.segment.offsets().contains(base));
            segments.insert(file.base, Some(summary));
            self.swaps.insert(file.base, summary.segment.next_offset);
        }

        // A sync point of a later format is written only once the truncation is durable.
        let is_format_1 = self.synced.is_none_or(|synced| synced.manifest.is_none());
        let order = if is_format_1 { TruncationFile::load(folder, TRUNCATION_FILE)? } else { None };
        let mut active = None;
        if let Some(Cut { last, keeps_earlier }) = order.and_then(|order| order.cut) {
            let Segment { base_offset, next_offset, size, opened_at, .. } = last;
            segments.retain(|&base, _| keeps_earlier && base < base_offset);
            self.truncation = Some(Truncation { next_offset, size, opened_at, keeps_earlier });
            active = Some(base_offset);
        }
        // The active segment counts even if all its files are gone, lest its offsets be used again.
        let synced_base = self.synced.map(|synced| synced.base_offset);
        active = active.or(synced_base.filter(|base| Some(base) > segments.keys().next_back()));

        for (base, mut summary) in segments {
            if summary.is_none() {
                let name = FileKind::Summary.name(base);
                summary = self.unless_bad(&name, load_summary(folder, &name, base))?;
            }
            self.closed.push(ClosedSegment { base, summary, summary_file: summary });
        }
        // In a listing, only a summary shows that the last segment has been closed.
        self.active_base = match (active, self.closed.last()) {
            (Some(base), _) => base,
            (None, Some(ClosedSegment { summary: Some(last), .. })) => last.segment.next_offset,
            (None, _) => self.closed.pop().map(|last| last.base).unwrap_or_default(),
        };
        Ok(())
    }
}

fn load_summary(folder: &Folder, name: &str, base: Offset) -> Result<Option<Summary>> {
    match Summary::load(folder, name)? {
        Some(summary) if summary.segment.base_offset != base || summary.segment.next_offset <= base => {
            Err(Error::BadFile { path: folder.path().join(name), cause: "it describes another segment".into() })
        }
        summary => Ok(summary),
    }
}
