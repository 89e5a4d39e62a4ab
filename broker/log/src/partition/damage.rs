//! What a log knows of its own damage, which the file `weir-damage` keeps across restarts.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Log;
use crate::disk::Document;
use crate::segment::FileName;
use crate::{Damage, Error, Folder, Offset, Result, Segment};

const FILE: &str = "weir-damage";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KnownDamage {
    /// Each place where bad bytes were met: its segment's base, and its first offset.
    bad_bytes: BTreeSet<(Offset, Offset)>,
    /// Offsets whose records may have gone without any decision to remove them.
    lost: Vec<Range<Offset>>,
}

impl Document for KnownDamage {
    const VERSION: u32 = 1;
}

impl KnownDamage {
    pub fn read(folder: &Folder) -> Result<Self> {
        Ok(Self::load_if_intact(folder, FILE)?.unwrap_or_default())
    }

    /// Returns whether it is news.
    pub fn add(&mut self, damage: &Damage) -> bool {
        let file = damage.path.file_name().and_then(|name| FileName::parse(name.to_str()?));
        let first = damage.offsets.start;
        self.bad_bytes.insert((file.map_or(first, |file| file.base), first))
    }

    pub fn add_loss(&mut self, offsets: Range<Offset>) {
        if !offsets.is_empty() && !self.lost.contains(&offsets) {
            self.lost.push(offsets);
            self.lost.sort_by_key(|lost| lost.start);
        }
    }

    /// The base offsets of the segments that have bad bytes.
    pub fn damaged_segments(&self) -> BTreeSet<Offset> {
        self.bad_bytes.iter().map(|&(base, _)| base).collect()
    }

    /// Forgets what a log that ends at `end` no longer has.
    pub fn cut_to(&mut self, end: Offset) {
        self.bad_bytes.retain(|&(base, _)| base < end);
        self.lost.retain(|lost| lost.start < end);
        self.lost.iter_mut().for_each(|lost| lost.end = lost.end.min(end));
    }

    pub fn write(&self, folder: &Folder) -> Result<()> {
        // None of this comes through a map, so it is stored even after a read has failed.
        let folder = folder.afresh();
        if *self == Self::default() { folder.remove(FILE) } else { self.store(&folder, FILE) }
    }

    /// A disk that cannot take the file must not keep the log from being served.
    pub fn write_or_warn(&self, folder: &Folder) {
        if let Err(error) = self.write(folder) {
            tracing::warn!("a restart may forget damage: {error}");
        }
    }
}

impl Log {
    /// Notes damage that a scan has met, and returns it as an error.
    pub fn found(&self, damage: Damage) -> Error {
        let mut known = self.damage.lock();
        if known.add(&damage) {
            tracing::error!("{damage}");
            known.write_or_warn(&self.folder);
        }
        damage.into()
    }

    /// Whether bad bytes have been met, and not found mended since.
    pub fn has_damage(&self) -> bool {
        !self.damage.lock().bad_bytes.is_empty()
    }

    /// The offsets whose records may have gone by a repair or a lost file, in order. Another replica may have them.
    pub fn losses(&self) -> Vec<Range<Offset>> {
        self.damage.lock().lost.clone()
    }

    /// Adds `offsets` to those.
    pub fn note_loss(&self, offsets: Range<Offset>) {
        let mut known = self.damage.lock();
        known.add_loss(offsets);
        known.write_or_warn(&self.folder);
    }

    /// Gives those records up for good.
    pub fn accept_losses(&self) {
        let mut known = self.damage.lock();
        if !std::mem::take(&mut known.lost).is_empty() {
            known.write_or_warn(&self.folder);
        }
    }

    /// An offset below which the log has neither damage nor losses, if it has any.
    pub fn sound_below(&self) -> Option<Offset> {
        let known = self.damage.lock();
        let damaged = known.bad_bytes.first().map(|&(base, _)| base);
        damaged.into_iter().chain(known.lost.first().map(|lost| lost.start)).min()
    }

    /// Fails if damage that was seen earlier is still there.
    pub fn recheck_damage(&self) -> Result<()> {
        let bases = self.damage.lock().damaged_segments();
        for base in bases {
            if let Some(segment) = self.segments().iter().find(|segment| segment.offsets().contains(&base)) {
                self.verify(segment)?;
            }
            self.forget_damage_at(base);
        }
        Ok(())
    }

    /// For a segment that has been found sound, or has been replaced.
    pub(super) fn forget_damage_at(&self, base: Offset) {
        let mut known = self.damage.lock();
        if known.bad_bytes.extract_if(.., |&(damaged, _)| damaged == base).count() > 0 {
            known.write_or_warn(&self.folder);
        }
    }

    /// Reads a segment's checksums, unless that was done since the log was opened.
    pub fn verify_once(&self, segment: &Segment) -> Result<()> {
        if self.unverified.lock().contains(&segment.base_offset) {
            self.verify(segment)?;
            self.note_verified(segment);
        }
        Ok(())
    }

    /// Notes that the caller has scanned all of `segment` and found it sound.
    pub fn note_verified(&self, segment: &Segment) {
        self.unverified.lock().remove(&segment.base_offset);
    }

    pub(super) fn verify(&self, segment: &Segment) -> Result<()> {
        self.map(segment)?.scan().find_map(Result::err).map_or(Ok(()), |damage| Err(self.found(damage)))
    }
}
