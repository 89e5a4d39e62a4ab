//! The objects of one topic mostly have the same names in the same order. To compare a name with the one that was there
//! before is quicker than to scan it and look it up.

use crate::{Member, next_member, token, value_end};

/// How many members of an object are remembered.
const MOST_MEMBERS: usize = 64;
/// The longest text between two values that is.
const MOST_BYTES: usize = 32;

/// The names of the last object's members, each with what the caller makes of it.
#[derive(Default)]
pub struct KnownNames<T>(Vec<Lead<T>>);

/// All from the end of one value to the start of the next, as in `,"id":`.
#[derive(Clone, Copy)]
struct Lead<T> {
    text: [u128; 2],
    mask: [u128; 2],
    len: usize,
    meaning: Option<T>,
}

impl<T: Copy> KnownNames<T> {
    /// Like [`members`](crate::members), for just the members whose names have a meaning. A name's must never change.
    #[inline(always)]
    pub fn members<'a>(
        &mut self,
        json: &'a str,
        meaning_of: impl Fn(&[u8]) -> Option<T>,
        mut visit: impl FnMut(T, &'a str),
    ) -> Option<()> {
        let bytes = json.as_bytes();
        let mut at = 0;
        for place in 0.. {
            let (start, meaning) = match self.0.get(place) {
                Some(lead) if lead.is_at(bytes, at) => (token(bytes, at + lead.len)?.0, lead.meaning),
                _ => {
                    let Some(Member { name, value_start }) = next_member(bytes, at)? else { break };
                    let meaning = meaning_of(name);
                    self.remember(place, bytes.get(at..value_start)?, meaning);
                    (value_start, meaning)
                }
            };
            at = value_end(bytes, start)?;
            if let Some(meaning) = meaning {
                visit(meaning, json.get(start..at)?);
            }
        }
        Some(())
    }

    #[inline(never)]
    fn remember(&mut self, place: usize, text: &[u8], meaning: Option<T>) {
        let ones = &[u8::MAX; MOST_BYTES][..text.len().min(MOST_BYTES)];
        let lead = match text.len() {
            len @ ..=MOST_BYTES => Lead { text: padded(text), mask: padded(ones), len, meaning },
            // This matches nothing.
            _ => Lead { text: [1; 2], mask: [0; 2], len: 0, meaning },
        };
        match self.0.get_mut(place) {
            Some(known) => *known = lead,
            None if place < MOST_MEMBERS => self.0.push(lead),
            None => {}
        }
    }
}

impl<T> Lead<T> {
    #[inline(always)]
    fn is_at(&self, bytes: &[u8], at: usize) -> bool {
        let rest = bytes.get(at..).unwrap_or_default();
        let found = rest.first_chunk().map_or_else(|| padded(rest), as_words);
        found[0] & self.mask[0] == self.text[0] && found[1] & self.mask[1] == self.text[1]
    }
}

#[inline(always)]
fn as_words(bytes: &[u8; MOST_BYTES]) -> [u128; 2] {
    let (halves, _) = bytes.as_chunks();
    [u128::from_le_bytes(halves[0]), u128::from_le_bytes(halves[1])]
}

/// Fills up with zeros, which JSON never has.
#[inline(always)]
fn padded(bytes: &[u8]) -> [u128; 2] {
    let mut all = [0; MOST_BYTES];
    all[..bytes.len()].copy_from_slice(bytes);
    as_words(&all)
}
