//! A set of offsets, in about two bytes for each range of them or one bit for each offset, whichever is less.
//!
//! The encoding is a series of *entries* in ascending order. Each starts with two varints: its distance from the end
//! of the last entry, and its length. A positive length is that of a range. A negative one is that of a bitmap, whose
//! bytes follow, lowest bit first.

use std::iter;
use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use weir_log::batch::varint;
use weir_log::{Log, Offset, Result, Size};

/// How much of a log is looked through at a time.
const READ_SIZE: Size = Size::mib(1);

/// The two varints of an entry take at most this many bytes.
pub const MAX_HEADER_LEN: usize = 20;

/// A set can be cut only between entries, so bitmaps are kept short.
const MAX_BITMAP_LEN: usize = 512;

/// Starts the text of a set that has bitmaps. It is not base64, so a release that knows only ranges refuses the text,
/// and does not remove the wrong records.
const BITMAP_PREFIX: &str = "*";

/// A set of offsets.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Ranges {
    encoded: Vec<u8>,
    /// Where the last entry ends.
    end: Offset,
}

impl Ranges {
    /// The offsets among `offsets`, which must be committed, at which `log` has no record.
    pub fn missing_from(log: &Log, offsets: Range<Offset>) -> Result<Self> {
        let mut missing = Builder::new(MAX_BITMAP_LEN);
        let mut buffer = Vec::new();
        let mut next = log.start_offset().max(offsets.start).min(offsets.end);
        missing.push(offsets.start..next);
        for segment in log.segments() {
            let end = segment.next_offset.min(offsets.end);
            while next < end && !segment.is_dense() {
                let mut expected = next;
                let range = log.read(next, READ_SIZE)?;
                let batches = range.iter().flat_map(|range| range.batches().map(move |batch| (range, batch)));
                for (range, batch) in batches {
                    let damaged = |flaw| range.damage_in(&batch, flaw);
                    for record in batch.records(&mut buffer).map_err(damaged)? {
                        let offset = record.map_err(damaged)?.offset;
                        missing.push(expected..offset.min(end));
                        expected = expected.max(offset + 1);
                    }
                }
                next = range.as_ref().and_then(|it| it.batches().last()).map_or(end, |it| it.next_offset().min(end));
                missing.push(expected..next);
            }
            next = next.max(end);
        }
        Ok(missing.finish())
    }

    /// The leading `ranges` that can be encoded in `max_len` bytes, and whether those are all of them.
    /// It takes the first range in any case, so that a caller who comes back for the rest makes progress.
    pub(crate) fn leading(mut ranges: impl Iterator<Item = Range<Offset>>, max_len: usize) -> (Self, bool) {
        let mut builder = Builder::new(max_len.saturating_sub(MAX_HEADER_LEN).min(MAX_BITMAP_LEN));
        // This is not a `for` loop, because nested iterators are much faster when they drive.
        let _ = ranges.try_for_each(|range| {
            builder.push(range);
            (builder.done.encoded.len() <= max_len).then_some(())
        });
        let all = builder.finish();
        if all.encoded.len() <= max_len {
            return (all, true);
        }
        let mut leading = Self::default();
        for entry in all.entries() {
            let len = leading.encoded.len();
            let end = leading.end;
            leading.push(&entry);
            if len > 0 && leading.encoded.len() > max_len {
                leading.encoded.truncate(len);
                leading.end = end;
                return (leading, false);
            }
        }
        (leading, true)
    }

    /// The ranges, in order. No two touch.
    pub fn iter(&self) -> impl Iterator<Item = Range<Offset>> + Clone {
        let mut pieces = self.entries().flat_map(Entry::ranges).peekable();
        iter::from_fn(move || {
            let mut range = pieces.next()?;
            while let Some(next) = pieces.next_if(|next| next.start == range.end) {
                range.end = next.end;
            }
            Some(range)
        })
    }

    /// Each offset, in order.
    pub(crate) fn offsets(&self) -> impl Iterator<Item = Offset> {
        self.entries().flat_map(Entry::ranges).flat_map(|range| range.start.0..range.end.0).map(Offset)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.encoded.is_empty()
    }

    /// All its offsets are below this one.
    pub(crate) fn end(&self) -> Offset {
        self.end
    }

    /// The bytes of its encoding, before base64.
    pub(crate) fn encoded_len(&self) -> usize {
        self.encoded.len()
    }

    /// Adds a set of later offsets. The result is no longer than the two were together.
    pub(crate) fn append(&mut self, later: &Self) {
        let mut rest = later.encoded.as_slice();
        if let Some(first) = Entry::read(&mut rest, Offset(0)) {
            self.push(&first);
            self.encoded.extend_from_slice(rest);
            self.end = later.end;
        }
    }

    /// Its offsets outside `excluded`, whose ranges are in order of their starts.
    pub fn without(self, excluded: &[Range<Offset>]) -> Self {
        if excluded.is_empty() {
            return self;
        }
        let pieces = |mut range: Range<Offset>| {
            let mut pieces = Vec::new();
            for hole in excluded {
                pieces.push(range.start..range.end.min(hole.start));
                range.start = range.start.max(hole.end);
            }
            pieces.into_iter().chain([range]).filter(|piece| !piece.is_empty())
        };
        self.iter().flat_map(pieces).collect()
    }

    /// Its ranges, less those of which `other` has the very same.
    pub(super) fn unlike(&self, other: &Self) -> Self {
        let mut others = other.iter().peekable();
        let is_new = |range: &Range<Offset>| {
            while others.next_if(|other| other.start < range.start).is_some() {}
            others.peek() != Some(range)
        };
        self.iter().filter(is_new).collect()
    }

    fn entries(&self) -> impl Iterator<Item = Entry<'_>> + Clone {
        let mut rest = self.encoded.as_slice();
        let mut end = Offset(0);
        iter::from_fn(move || {
            let entry = Entry::read(&mut rest, end)?;
            end = entry.span.end;
            Some(entry)
        })
    }

    fn push(&mut self, Entry { span, bitmap }: &Entry<'_>) {
        assert!(self.end <= span.start && !span.is_empty(), "{span:?} does not follow offset {}", self.end);
        let len = span.end - span.start;
        varint::write(&mut self.encoded, span.start - self.end);
        varint::write(&mut self.encoded, if bitmap.is_some() { -len } else { len });
        self.encoded.extend_from_slice(bitmap.unwrap_or_default());
        self.end = span.end;
    }
}

/// Sets are equal if their offsets are, however those are encoded.
impl PartialEq for Ranges {
    fn eq(&self, other: &Self) -> bool {
        self.encoded == other.encoded || self.iter().eq(other.iter())
    }
}

impl Eq for Ranges {}

/// Takes ranges in order of their starts.
impl FromIterator<Range<Offset>> for Ranges {
    fn from_iter<I: IntoIterator<Item = Range<Offset>>>(ranges: I) -> Self {
        let mut builder = Builder::new(MAX_BITMAP_LEN);
        ranges.into_iter().for_each(|range| builder.push(range));
        builder.finish()
    }
}

impl From<Ranges> for String {
    fn from(ranges: Ranges) -> Self {
        let has_bitmaps = ranges.entries().any(|entry| entry.bitmap.is_some());
        let mut text = Self::from(if has_bitmaps { BITMAP_PREFIX } else { "" });
        BASE64_STANDARD.encode_string(ranges.encoded, &mut text);
        text
    }
}

impl TryFrom<String> for Ranges {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let prefixed = text.strip_prefix(BITMAP_PREFIX);
        let encoded =
            BASE64_STANDARD.decode(prefixed.unwrap_or(&text)).map_err(|_| "a set of offsets is not base64")?;
        let mut rest = encoded.as_slice();
        let mut end = Offset(0);
        while !rest.is_empty() {
            let entry = Entry::read(&mut rest, end).filter(|entry| entry.bitmap.is_none() || prefixed.is_some());
            end = entry.ok_or("a set of offsets is malformed")?.span.end;
        }
        Ok(Self { encoded, end })
    }
}

#[derive(Clone)]
struct Entry<'a> {
    span: Range<Offset>,
    /// Which offsets of the span are in the set. Without a bitmap, all are.
    bitmap: Option<&'a [u8]>,
}

impl<'a> Entry<'a> {
    /// Takes an entry off the front of `bytes`, unless there is none or it is malformed.
    #[inline]
    fn read(bytes: &mut &'a [u8], last_end: Offset) -> Option<Self> {
        let distance = varint::read(bytes).ok().filter(|&distance| distance >= 0)?;
        let len = varint::read(bytes).ok().filter(|&len| len != 0)?;
        let start = last_end.0.checked_add(distance)?;
        let span = Offset(start)..Offset(start.checked_add(len.checked_abs()?)?);
        if len > 0 {
            return Some(Self { span, bitmap: None });
        }
        let bits = usize::try_from(-len).ok()?;
        let bitmap = bytes.split_off(..bits.div_ceil(8))?;
        // The span ends with the highest bit that is set, so no offset lies beyond it.
        let ends_with_span = bitmap.last()? >> ((bits - 1) % 8) == 1;
        ends_with_span.then_some(Self { span, bitmap: Some(bitmap) })
    }

    /// Its offsets, as ranges that may touch.
    #[inline]
    fn ranges(self) -> impl Iterator<Item = Range<Offset>> + Clone {
        let mut whole = self.bitmap.is_none().then_some(self.span.clone());
        let mut chunks = self.bitmap.unwrap_or_default().chunks(8).zip((0..).step_by(64));
        let mut word = 0_u64;
        let mut word_start = self.span.start;
        iter::from_fn(move || {
            while word == 0 {
                let Some((chunk, first_bit)) = chunks.next() else { return whole.take() };
                word = chunk.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
                word_start = self.span.start + first_bit;
            }
            let offset = word_start + word.trailing_zeros().into();
            word &= word - 1;
            Some(offset..offset + 1)
        })
    }
}

/// Gathers ranges into windows, and encodes each window as ranges or as one bitmap.
struct Builder {
    done: Ranges,
    /// The ranges of the current window. Only the last can still grow.
    window: Vec<Range<Offset>>,
    /// How many offsets a bitmap may span.
    max_span: i64,
}

impl Builder {
    fn new(max_bitmap_len: usize) -> Self {
        Self { done: Ranges::default(), window: Vec::new(), max_span: 8 * max_bitmap_len as i64 }
    }

    #[inline]
    fn push(&mut self, range: Range<Offset>) {
        if range.is_empty() {
            return;
        }
        match self.window.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => {
                if self.window.first().is_some_and(|first| range.start - first.start >= self.max_span) {
                    self.encode_window();
                }
                self.window.push(range);
            }
        }
    }

    fn encode_window(&mut self) {
        let Some(start) = self.window.first().map(|first| first.start) else { return };
        // The last range may have grown past what a bitmap spans.
        let within_span = self.window.partition_point(|range| range.end - start <= self.max_span);
        let bits = self.window[..within_span].last().map_or(0, |last| last.end - start);
        let bitmap_len = (bits as usize).div_ceil(8);
        // A range takes two bytes or more, and a bitmap's header about four.
        let in_bitmap = if bitmap_len + 4 < 2 * within_span { within_span } else { 0 };
        if in_bitmap > 0 {
            let mut bitmap = [0; MAX_BITMAP_LEN];
            for range in &self.window[..in_bitmap] {
                set_bits(&mut bitmap, (range.start - start) as usize..(range.end - start) as usize);
            }
            self.done.push(&Entry { span: start..start + bits, bitmap: Some(&bitmap[..bitmap_len]) });
        }
        for span in self.window.drain(..).skip(in_bitmap) {
            self.done.push(&Entry { span, bitmap: None });
        }
    }

    fn finish(mut self) -> Ranges {
        self.encode_window();
        self.done
    }
}

#[inline]
fn set_bits(bitmap: &mut [u8], bits: Range<usize>) {
    for bit in bits {
        bitmap[bit / 8] |= 1 << (bit % 8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ranges that do not touch, in stretches that are dense, sparse or solid.
    fn random_ranges(rng: &mut fastrand::Rng) -> Vec<Range<Offset>> {
        let mut ranges = Vec::new();
        let mut end = Offset(rng.choice([0, 1 << 40]).unwrap());
        for _ in 0..rng.u8(..6) {
            let max_gap = rng.choice([1, 3, 20, 9000]).unwrap();
            let max_len = rng.choice([1, 3, 20, 5000]).unwrap();
            for _ in 0..rng.i64(1..2 + 3000 / max_len) {
                let start = end + rng.i64(1..=max_gap);
                end = start + rng.i64(1..=max_len);
                ranges.push(start..end);
            }
        }
        ranges
    }

    #[test]
    fn a_set_that_is_cut_to_a_size_sent_and_joined_again_has_the_same_offsets() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let ranges = random_ranges(&mut rng);
            let max_len = rng.choice([0, 25, 100, 2000, usize::MAX]).unwrap();
            let mut joined = Ranges::default();
            loop {
                let rest = &ranges[ranges.partition_point(|range| range.start < joined.end())..];
                let (part, is_all) = Ranges::leading(rest.iter().cloned(), max_len);
                assert!(part.encoded_len() <= max_len.max(MAX_HEADER_LEN), "seed {seed}");
                joined.append(&Ranges::try_from(String::from(part)).unwrap());
                if is_all {
                    break;
                }
            }
            assert_eq!(Vec::from_iter(joined.iter()), ranges, "seed {seed}");
            assert!(joined.offsets().map(|it| it.0).eq(ranges.iter().flat_map(|it| it.start.0..it.end.0)));
            assert_eq!(joined, Ranges::from_iter(ranges), "seed {seed}");
        }
    }

    #[test]
    fn text_with_a_bitmap_is_refused_by_the_decoder_of_the_first_release() {
        let even = Ranges::from_iter((0..100).map(|half| Offset(2 * half)..Offset(2 * half + 1)));
        assert_eq!(even.encoded_len(), 28);
        assert!(BASE64_STANDARD.decode(String::from(even)).is_err());
    }

    #[test]
    fn malformed_text_is_refused() {
        let text = |prefix: &str, numbers: &[i64], bitmap: &[u8]| {
            let mut bytes = Vec::new();
            numbers.iter().for_each(|&number| varint::write(&mut bytes, number));
            bytes.extend(bitmap);
            format!("{prefix}{}", BASE64_STANDARD.encode(bytes))
        };
        assert!(Ranges::try_from(text("*", &[7, -3], &[0b101])).unwrap().offsets().eq([Offset(7), Offset(9)]));
        for (flaw, text) in [
            ("a bitmap without the prefix", text("", &[7, -3], &[0b101])),
            ("a bit beyond the span", text("*", &[7, -3], &[0b1101])),
            ("a short bitmap", text("*", &[7, -30], &[1])),
            ("no length", text("", &[7], &[])),
            ("an empty range", text("", &[7, 0], &[])),
            ("a step back", text("", &[7, 1, -5, 1], &[])),
            ("an end past the last offset", text("", &[i64::MAX, 1], &[])),
            ("the lowest length", text("*", &[0, i64::MIN], &[])),
        ] {
            assert!(Ranges::try_from(text).is_err(), "{flaw}");
        }
    }
}
