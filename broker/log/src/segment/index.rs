//! Kafka's two sparse indexes. Entries are sorted, and hold offsets relative to the base.

use crate::{Offset, Size, Timestamp};

/// An entry of an index file, `LEN` bytes long.
pub trait Entry<const LEN: usize>: Copy {
    /// Reads an entry of the segment at `base`.
    fn decode(bytes: &[u8; LEN], base: Offset) -> Self;

    /// Every whole entry of an index.
    fn all(index: &[u8], base: Offset) -> impl Iterator<Item = Self> {
        index.as_chunks().0.iter().map(move |bytes| Self::decode(bytes, base))
    }

    /// The last entry that is `early` enough, by binary search.
    fn last_where(index: &[u8], base: Offset, early: impl Fn(Self) -> bool) -> Option<Self> {
        let entries: &[[u8; LEN]] = index.as_chunks().0;
        let count = entries.partition_point(|bytes| early(Self::decode(bytes, base)));
        entries[..count].last().map(|bytes| Self::decode(bytes, base))
    }
}

/// The batch that ends at `offset` starts at `position`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetEntry {
    /// The batch's last offset.
    pub offset: Offset,
    /// Where the batch starts in the `.log` file.
    pub position: Size,
}

/// No record up to `offset` is later than `timestamp`, which the batch ending there reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeEntry {
    /// The largest timestamp so far.
    pub timestamp: Timestamp,
    /// The last offset of the first batch to reach it.
    pub offset: Offset,
}

impl OffsetEntry {
    pub(super) fn encode(self, base: Offset, out: &mut Vec<u8>) {
        out.extend(((self.offset - base) as u32).to_be_bytes());
        out.extend((self.position.0 as u32).to_be_bytes());
    }
}

impl Entry<8> for OffsetEntry {
    fn decode(&[a, b, c, d, position @ ..]: &[u8; 8], base: Offset) -> Self {
        Self {
            offset: base + u32::from_be_bytes([a, b, c, d]).into(),
            position: Size(u32::from_be_bytes(position).into()),
        }
    }
}

impl TimeEntry {
    pub(super) fn encode(self, base: Offset, out: &mut Vec<u8>) {
        out.extend(self.timestamp.0.to_be_bytes());
        out.extend(((self.offset - base) as u32).to_be_bytes());
    }
}

impl Entry<12> for TimeEntry {
    fn decode(&[timestamp @ .., a, b, c, d]: &[u8; 12], base: Offset) -> Self {
        Self {
            timestamp: Timestamp(i64::from_be_bytes(timestamp)),
            offset: base + u32::from_be_bytes([a, b, c, d]).into(),
        }
    }
}
