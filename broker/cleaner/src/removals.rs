//! Which offsets a pass removed and why, in the form that its history keeps.

use std::ops::Range;

use weir_log::batch::varint;
use weir_log::{Offset, Size};

use crate::Reason;

/// A pass's further removals are counted, but not listed.
const MAX_SIZE: Size = Size::mib(16);

/// Ranges of offsets, each as two varints: its distance from the last, and its length with its reason.
#[derive(Debug, Default)]
pub struct Removals {
    encoded: Vec<u8>,
    encoded_to: Offset,
    growing: Option<(Range<Offset>, Reason)>,
}

impl Removals {
    #[inline]
    pub fn push(&mut self, offsets: Range<Offset>, reason: Reason) {
        match &mut self.growing {
            Some((growing, same)) if growing.end == offsets.start && *same == reason => growing.end = offsets.end,
            _ => {
                self.encode();
                self.growing = Some((offsets, reason));
            }
        }
    }

    fn encode(&mut self) {
        if let Some((offsets, reason)) = self.growing.take()
            && Size::of(&self.encoded) < MAX_SIZE
        {
            varint::write(&mut self.encoded, offsets.start - self.encoded_to);
            varint::write(&mut self.encoded, (offsets.end - offsets.start) << 3 | reason as i64);
            self.encoded_to = offsets.end;
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.encode();
        self.encoded
    }
}

pub fn decode(mut encoded: &[u8]) -> impl Iterator<Item = (Range<Offset>, Reason)> {
    let mut end = Offset(0);
    std::iter::from_fn(move || {
        let start = end + varint::read(&mut encoded).ok()?;
        let rest = varint::read(&mut encoded).ok()?;
        end = start + (rest >> 3);
        Some((start..end, Reason::from_code((rest & 0b111) as u8)?))
    })
}
