//! Keeps the last of a disk's space for cleaning, which has to write before it can free anything.

use super::Log;
use crate::disk::Space;
use crate::{Error, Result, Size};

impl Space {
    /// What appends leave free, given `log.min.free.bytes`.
    pub fn reserve(&self, setting: Option<Size>) -> Size {
        setting.unwrap_or(Size::mib(1024).min(Size(self.total.0 / 20)))
    }
}

impl Log {
    /// Refuses to append `size` bytes if they would cut into the reserve.
    pub fn check_room(&self, size: Size) -> Result<()> {
        let space = self.folder.space()?;
        let (free, reserve) = (space.free, space.reserve(self.config().min_free));
        // Some file systems say that they have no size.
        if free < reserve + size && space.total > Size(0) {
            return Err(Error::Full { path: self.folder.path().to_owned(), free, reserve });
        }
        Ok(())
    }

    /// Whether appends are refused for lack of space, or soon will be.
    pub fn is_short_of_room(&self) -> bool {
        self.check_room(self.config().batch_limit().0).is_err_and(|error| error.is_full())
    }
}
