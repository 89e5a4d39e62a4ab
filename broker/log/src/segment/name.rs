//! The names of a segment's files: `<20-digit base offset>.<kind>[.<stage>]`.

use std::fmt;

use crate::Offset;

/// Which of a segment's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// The batches.
    Log,
    /// Offsets to positions.
    Index,
    /// Timestamps to offsets.
    TimeIndex,
    /// weir's [`Segment`](super::Segment), written on closing.
    Summary,
    /// The cleaner's cache, which the log only ever removes.
    Facts,
    /// Kafka's list of the transactions whose abort markers it has. weir writes it, and never goes by it.
    TransactionIndex,
    /// What weir would otherwise have to scan its batches for, to know its transactions.
    Transactions,
}

/// Where a file is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Part of the log.
    Live,
    /// Being written by the cleaner.
    Cleaned,
    /// About to replace others, in a folder of Kafka's or of format 1.
    Swap,
    /// Replaced, and waiting to be unlinked.
    Deleted,
}

impl FileKind {
    const ALL: [Self; 7] = [
        Self::Log,
        Self::Index,
        Self::TimeIndex,
        Self::Summary,
        Self::Facts,
        Self::TransactionIndex,
        Self::Transactions,
    ];
    /// The files that only a segment with transactions has.
    pub(crate) const OF_TRANSACTIONS: [Self; 2] = [Self::TransactionIndex, Self::Transactions];
    /// The files that Kafka has too. They are written as `.cleaned`, and renamed `.deleted` before they go.
    pub(crate) const KAFKAS: [Self; 3] = [Self::Index, Self::TimeIndex, Self::Log];

    fn suffix(self) -> &'static str {
        [".log", ".index", ".timeindex", ".summary", ".facts", ".txnindex", ".transactions"][self as usize]
    }

    /// The name of this file of the segment at `base`.
    pub fn name(self, base: Offset) -> String {
        self.staged(base, Stage::Live)
    }

    /// The name of this file of the segment at `base`, at `stage`.
    pub fn staged(self, base: Offset, stage: Stage) -> String {
        format!("{:020}{}{}", base.0, self.suffix(), stage.suffix())
    }
}

impl Stage {
    const ALL: [Self; 4] = [Self::Live, Self::Cleaned, Self::Swap, Self::Deleted];

    fn suffix(self) -> &'static str {
        ["", ".cleaned", ".swap", ".deleted"][self as usize]
    }
}

/// A file's name, taken apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileName {
    /// The segment's base offset.
    pub base: Offset,
    /// Which of its files.
    pub kind: FileKind,
    /// Where the file is in its life.
    pub stage: Stage,
}

impl FileName {
    /// `None` for a file that belongs to no segment.
    pub fn parse(name: &str) -> Option<Self> {
        let (digits, suffixes) = name.split_at_checked(20)?;
        let base = Offset(digits.parse().ok().filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit()))?);
        let (kind, rest) =
            FileKind::ALL.into_iter().find_map(|kind| Some((kind, suffixes.strip_prefix(kind.suffix())?)))?;
        let stage = Stage::ALL.into_iter().find(|stage| stage.suffix() == rest)?;
        Some(Self { base, kind, stage })
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind.staged(self.base, self.stage))
    }
}
