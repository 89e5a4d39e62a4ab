//! The file `weir-synced`, which says what is known to be durable.

use serde::{Deserialize, Serialize};

use super::manifest::ManifestVersion;
use crate::disk::{Access, Document, File};
use crate::{Folder, Offset, Result, Segment, Size, Timestamp};

/// How much of the active segment is known to be synced: bad bytes before this point are damage,
/// and after it a torn write.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SyncPoint {
    pub base_offset: Offset,
    pub next_offset: Offset,
    pub size: Size,
    pub opened_at: Option<Timestamp>,
    /// The manifest has durably come at least this far. Format 1 had none.
    pub manifest: Option<ManifestVersion>,
}

impl Document for SyncPoint {
    /// A weir that knows no manifest reads this file before it changes anything, and refuses this version.
    const VERSION: u32 = 2;
}

impl SyncPoint {
    pub const FILE: &str = "weir-synced";

    /// Nothing of the segment at `base` is synced.
    pub fn at_start_of(base: Offset) -> Self {
        Self { base_offset: base, next_offset: base, size: Size(0), opened_at: None, manifest: None }
    }

    pub fn write(folder: &Folder, synced: &Segment, manifest: ManifestVersion) -> Result<File> {
        let &Segment { base_offset, next_offset, size, opened_at, .. } = synced;
        let mut bytes = Self { base_offset, next_offset, size, opened_at, manifest: Some(manifest) }.encode();
        // The file always has one length, within one sector, so each write replaces the last atomically.
        assert!(bytes.len() <= 255, "a sync point must fit its file");
        bytes.resize(255, b' ');
        bytes.push(b'\n');
        let file = folder.open(Self::FILE, Access::Write)?;
        file.write_at(&bytes, Size(0)).map(|()| file)
    }
}
