//! Makes what a follower has set aside the same as its leader's.

use super::SetAside;
use super::files::name_of;
use crate::disk::Access;
use crate::partition::Log;
use crate::segment::SegmentBytes;
use crate::{Result, Segment, Size};

const DRAFT: &str = "weir-undo-copy";

impl Log {
    /// The segments of a leader's `list` whose files this log lacks.
    pub fn lacking_of(&self, list: &SetAside) -> Result<Vec<Segment>> {
        let names = self.folder.list()?;
        let is_lacking = |segment: &&Segment| names.binary_search(&name_of(segment)).is_err();
        Ok(list.segments.iter().filter(is_lacking).copied().collect())
    }

    /// Stores the `bytes` that one of those has from `position` on, and says whether its file is now whole.
    pub fn copy_set_aside(&self, segment: &Segment, position: Size, bytes: &[u8]) -> Result<bool> {
        let _setting_aside = self.setting_aside.lock();
        self.check_room_to_set_aside(segment.size - position)?;
        let draft = self.folder.open(DRAFT, if position == Size(0) { Access::Truncate } else { Access::Write })?;
        draft.write_at(bytes, position)?;
        if position + Size::of(bytes) < segment.size && !bytes.is_empty() {
            return Ok(false);
        }
        SegmentBytes::open_named(&self.folder, segment, DRAFT)?.scan().try_for_each(|batch| batch.map(drop))?;
        self.folder.promote(&draft, DRAFT, &name_of(segment))?;
        Ok(true)
    }

    /// Goes by a leader's `list` from now on, and says whether it has the files for that.
    pub fn adopt_set_aside(&self, list: SetAside) -> Result<bool> {
        let _setting_aside = self.setting_aside.lock();
        if !self.lacking_of(&list)?.is_empty() {
            return Ok(false);
        }
        self.publish(list)?;
        self.sweep().map(|()| true)
    }
}
