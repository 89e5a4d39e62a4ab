//! Tells a torn write at the end of the active segment from damage to what was synced.

use std::ops::Range;

use super::sync_point::SyncPoint;
use crate::batch::Flaw;
use crate::segment::{FileKind, SegmentBytes};
use crate::{Batch, Damage, Folder, Offset, Result, Segment, Size};

pub struct Tail {
    pub file: SegmentBytes,
    /// How much of it is known to have been synced.
    pub synced: SyncPoint,
    /// Bad bytes before this position are damage, and from it on a torn write.
    pub trusted: usize,
    /// The offsets of a last write that the disk tore after saying that it had it.
    pub torn_though_synced: Option<Range<Offset>>,
}

impl Tail {
    /// Looks at the segment at `base`, and changes nothing.
    pub fn find(folder: &Folder, base: Offset, synced: Option<SyncPoint>, keeps_torn_batch: bool) -> Result<Self> {
        // A sync point for an earlier segment means that none of this one was synced.
        let nothing = SyncPoint::at_start_of(base);
        let synced = synced.map(|synced| if synced.base_offset == base { synced } else { nothing });
        let size = folder.size_of(&FileKind::Log.name(base))?.unwrap_or_default();
        // A sync point at or past the file's end also vouches for the last batch's offsets.
        let end = synced.filter(|synced| synced.size >= size).map(|synced| synced.next_offset);
        let mut file = SegmentBytes::open_unsummarised(folder, base, end)?;

        let bad_end = || file.scan().filter_map(Result::err).find(|damage| damage.bytes.end == size.as_usize());
        let (trusted, torn_though_synced) = match synced {
            // With nothing to go by, bad bytes are damage if a sound batch follows them.
            None => (bad_end().map_or(size.as_usize(), |torn| torn.bytes.start), None),
            Some(synced) if synced.size <= size => (synced.size.as_usize(), None),
            Some(SyncPoint { next_offset, size, .. }) => {
                match bad_end().filter(|bad| !keeps_torn_batch && is_last_batch(&file, bad, size)) {
                    Some(torn) => (torn.bytes.start, Some(torn.offsets.start..next_offset)),
                    None => {
                        file = SegmentBytes::open(folder, &Segment { next_offset, size, ..Segment::empty(base) })?;
                        file = file.without_digest();
                        (usize::MAX, None)
                    }
                }
            }
        };
        Ok(Self { file, synced: synced.unwrap_or(nothing), trusted, torn_though_synced })
    }
}

/// Whether `bad` is the start of the very batch that ended at `synced`. To lose more is not a torn write.
fn is_last_batch(file: &SegmentBytes, bad: &Damage, synced: Size) -> bool {
    let claimed = Batch::claimed_len(&file.bytes()[bad.bytes.start..]);
    bad.flaw == Flaw::Incomplete && claimed.is_some_and(|len| bad.bytes.start + len == synced.as_usize())
}
