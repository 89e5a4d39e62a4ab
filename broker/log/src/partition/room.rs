//! Keeps the last of a disk's space for cleaning, which has to write before it can free anything.

use std::sync::atomic::Ordering;

use super::Log;
use crate::disk::Space;
use crate::{Error, Folder, Result, Size};

impl Space {
    /// What appends leave free, given `log.min.free.bytes`.
    pub fn reserve(&self, setting: Option<Size>) -> Size {
        // The pieces of a segment that is split each take some blocks, which a tiny reserve would not outlast.
        let least = Size::mib(4).min(Size(self.total.0 / 8));
        setting.unwrap_or(Size(self.total.0 / 20).clamp(least, Size::mib(1024)))
    }
}

/// The part of a disk that is kept for cleaning.
#[derive(Clone)]
pub struct Reserve {
    folder: Folder,
    /// `log.min.free.bytes`
    setting: Option<Size>,
    /// How many eighths of that it keeps.
    eighths: u64,
}

impl Reserve {
    /// Refuses to write `size` bytes if they would cut into it.
    pub fn check(&self, size: Size) -> Result<()> {
        check(&self.folder, self.setting, size, self.eighths)
    }

    /// The same, for what cleaning has to wait for.
    #[must_use]
    pub fn less_an_eighth(self) -> Self {
        Self { eighths: 7, ..self }
    }
}

/// Refuses to write `size` bytes if less than so many `eighths` of the reserve would be left.
fn check(folder: &Folder, setting: Option<Size>, size: Size, eighths: u64) -> Result<()> {
    let space = folder.space()?;
    let free = space.free;
    let reserve = space.reserve(setting);
    // Some file systems say that they have no size.
    if free < Size(reserve.0 / 8 * eighths) + size && space.total > Size(0) {
        return Err(Error::Full { path: folder.path().to_owned(), free, reserve });
    }
    Ok(())
}

impl Log {
    /// That of its disk.
    pub fn reserve(&self) -> Reserve {
        Reserve { folder: self.folder.clone(), setting: self.config().min_free, eighths: 8 }
    }

    /// Refuses to write `size` bytes if they would cut into the reserve.
    pub fn check_room(&self, size: Size) -> Result<()> {
        check(&self.folder, self.config().min_free, size, 8)
    }

    /// Does that for an append, and remembers the answer.
    pub fn check_room_to_append(&self, size: Size) -> Result<()> {
        let checked = self.check_room(size);
        self.is_full.store(checked.as_ref().is_err_and(Error::is_full), Ordering::Relaxed);
        checked
    }

    /// A follower may use half of the reserve, so that it can take what its leader took before hearing that it is full.
    pub(super) fn check_room_to_copy(&self, size: Size) -> Result<()> {
        self.check_room_to_append(size).or_else(|_| check(&self.folder, self.config().min_free, size, 4))
    }

    /// What the broker writes by itself has to precede a removal, so it may use a quarter. Followers can then take it.
    pub(super) fn check_room_for_own_batches(&self, size: Size) -> Result<()> {
        self.check_room_to_append(size).or_else(|_| check(&self.folder, self.config().min_free, size, 6))
    }

    /// Whether its disk was down to the reserve when it last looked. This does not ask the disk.
    pub fn is_full(&self) -> bool {
        self.is_full.load(Ordering::Relaxed)
    }

    /// Looks again. Once it is full, it stays so until any batch would fit.
    pub(super) fn measure_room(&self) {
        let _ = self.check_room_to_append(if self.is_full() { self.config().batch_limit().0 } else { Size(0) });
    }

    /// Refuses to keep `size` more bytes for an undo unless the reserve is left twice over, so that no append is ever
    /// refused for their sake.
    pub fn check_room_to_set_aside(&self, size: Size) -> Result<()> {
        let config = self.config();
        check(&self.folder, config.min_free, size + config.batch_limit().0, 16)
    }

    /// Frees all that is kept beside the log: what is set aside for an undo, and `.deleted` files.
    pub fn make_room(&self) -> Result<()> {
        self.give_up_set_aside("the disk is short of room")?;
        self.purge_deleted()
    }

    /// Whether appends are refused for lack of space, or soon will be.
    pub fn is_short_of_room(&self) -> bool {
        self.check_room(self.config().batch_limit().0).is_err_and(|error| error.is_full())
    }
}
