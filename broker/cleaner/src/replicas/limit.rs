//! How much one decision may hold. Every replica stores each decision and is sent it whole.

use weir_log::{Offset, Size};

use super::Ranges;
use super::ranges::MAX_HEADER_LEN;

/// The JSON of a decision without offsets or stretches takes at most this many bytes.
const FRAME_LEN: usize = 80;

/// The JSON of one merged stretch takes at most this many bytes.
const STRETCH_LEN: usize = 56;

/// The most that a decision takes as JSON, besides a few bytes for an undo.
/// One range in one stretch cannot be split, and so is allowed under any limit.
#[derive(Clone, Copy, Debug)]
pub struct SizeLimit(pub Size);

impl SizeLimit {
    pub const DEFAULT: Self = Self(Size::mib(1));

    /// How many encoded bytes of [`Ranges`] fit beside this many stretches, if the stretches fit.
    pub fn room_for_ranges(self, stretches: usize) -> Option<usize> {
        let base64_len = self.0.as_usize().checked_sub(FRAME_LEN + stretches * STRETCH_LEN)?;
        Some(base64_len / 4 * 3)
    }

    /// Whether this many encoded bytes of [`Ranges`] fit beside this many stretches.
    pub fn has_room_for(self, ranges_len: usize, stretches: usize) -> bool {
        self.room_for_ranges(stretches).is_some_and(|room| ranges_len <= room)
    }

    /// Cuts `offsets` into parts that each fit a decision without stretches.
    pub fn cut(self, mut offsets: Ranges) -> Vec<Ranges> {
        let mut parts = Vec::new();
        while !offsets.is_empty() {
            let (part, _) = Ranges::leading(offsets.iter(), self.room_for_ranges(0).unwrap_or(0));
            offsets = offsets.without(std::slice::from_ref(&(Offset(0)..part.end())));
            parts.push(part);
        }
        parts
    }

    pub fn is_kept_by(self, gone: &Ranges, stretches: usize) -> bool {
        self.has_room_for(gone.encoded_len(), stretches) || gone.encoded_len() <= MAX_HEADER_LEN && stretches <= 1
    }
}
