//! The names of a segment's files: `<20-digit base offset>.<kind>[.<stage>]`.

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
}

/// Where a file is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Part of the log.
    Live,
    /// Being written by the cleaner.
    Cleaned,
    /// Committed, and about to replace others.
    Swap,
    /// Replaced, and waiting to be unlinked.
    Deleted,
}

impl FileKind {
    const ALL: [Self; 5] = [Self::Log, Self::Index, Self::TimeIndex, Self::Summary, Self::Facts];

    fn suffix(self) -> &'static str {
        [".log", ".index", ".timeindex", ".summary", ".facts"][self as usize]
    }

    /// The name of this file of the segment at `base`.
    pub fn name(self, base: Offset) -> String {
        self.staged(base, Stage::Live)
    }

    /// The same at another stage.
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
