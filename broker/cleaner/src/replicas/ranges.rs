//! A set of offsets, in about two bytes for each run of them.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use weir_log::batch::varint;
use weir_log::{Log, Offset, Result, Size};

/// How much of a log is looked through at a time.
const READ_SIZE: Size = Size::mib(1);

/// Ascending ranges of offsets that do not touch, each as its distance from the last and its length.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Ranges(Vec<u8>);

impl Ranges {
    /// The offsets among `offsets`, which must be committed, at which `log` has no record.
    pub fn missing_from(log: &Log, offsets: Range<Offset>) -> Result<Self> {
        let (mut missing, mut buffer) = (Builder::default(), Vec::new());
        let mut next = log.start_offset().max(offsets.start).min(offsets.end);
        missing.push(offsets.start..next);
        for segment in log.segments() {
            let end = segment.next_offset.min(offsets.end);
            while next < end && !segment.is_dense() {
                let (mut expected, range) = (next, log.read(next, READ_SIZE)?);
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

    /// The ranges, in order.
    pub fn iter(&self) -> impl Iterator<Item = Range<Offset>> + Clone {
        let (mut encoded, mut end) = (self.0.as_slice(), Offset(0));
        std::iter::from_fn(move || {
            let start = end + varint::read(&mut encoded).ok()?;
            end = start + varint::read(&mut encoded).ok()?;
            Some(start..end)
        })
    }

    /// Those of its ranges that `other` has not, just so.
    pub(super) fn unlike(&self, other: &Self) -> Self {
        let mut others = other.iter().peekable();
        let is_new = |range: &Range<Offset>| {
            while others.next_if(|other| other.start < range.start).is_some() {}
            others.peek() != Some(range)
        };
        self.iter().filter(is_new).collect()
    }
}

/// Takes ranges in order of their starts.
impl FromIterator<Range<Offset>> for Ranges {
    fn from_iter<I: IntoIterator<Item = Range<Offset>>>(ranges: I) -> Self {
        let mut builder = Builder::default();
        ranges.into_iter().for_each(|range| builder.push(range));
        builder.finish()
    }
}

impl From<Ranges> for String {
    fn from(ranges: Ranges) -> Self {
        BASE64_STANDARD.encode(ranges.0)
    }
}

impl TryFrom<String> for Ranges {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

#[derive(Default)]
struct Builder {
    encoded: Vec<u8>,
    encoded_to: Offset,
    growing: Range<Offset>,
}

impl Builder {
    fn push(&mut self, range: Range<Offset>) {
        if range.is_empty() {
            return;
        }
        if range.start > self.growing.end {
            self.encode();
            self.growing.start = range.start;
        }
        self.growing.end = self.growing.end.max(range.end);
    }

    fn encode(&mut self) {
        if !self.growing.is_empty() {
            varint::write(&mut self.encoded, self.growing.start - self.encoded_to);
            varint::write(&mut self.encoded, self.growing.end - self.growing.start);
            self.encoded_to = self.growing.end;
        }
    }

    fn finish(mut self) -> Ranges {
        self.encode();
        Ranges(self.encoded)
    }
}
