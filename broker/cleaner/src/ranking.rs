//! The order of one key's records, and how many of them live. Passes and readers both go by this.
//!
//! The records fall into *eras*. A later era outranks an earlier one, and within an era the version decides.
//! A record opens an era if it has no version, or if its version cannot be compared with the era's top one.

/// The greater wins. A record without a version is at the very bottom of the era that it opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub era: usize,
    version: i64,
    /// Records are numbered in offset order.
    pub number: usize,
}

impl Rank {
    pub const ABOVE_ALL: Self = Self { era: usize::MAX, version: i64::MAX, number: usize::MAX };

    #[inline]
    pub fn new(era: usize, version: Option<i64>, number: usize) -> Self {
        Self { era, version: version.unwrap_or(i64::MIN), number }
    }
}

/// A version, with what says whether it can be compared with another.
#[derive(Clone, Copy)]
pub struct Version {
    pub number: i64,
    pub timeline: u64,
    pub cross_check: i64,
}

impl Version {
    #[inline]
    fn is_comparable_to(&self, top: &Self) -> bool {
        let numbers_agree = match self.number < top.number {
            true => self.cross_check <= top.cross_check,
            false => self.cross_check >= top.cross_check,
        };
        self.timeline == top.timeline && numbers_agree
    }
}

/// Ranks a key's records, which it is shown in offset order. All that it has to know is the top one so far.
#[derive(Clone, Copy, Default)]
pub struct Ranker {
    pub era: usize,
    pub top_version: Option<Version>,
}

/// Where a record stands among those before it.
#[derive(Clone, Copy)]
pub struct Ranked {
    pub rank: Rank,
    /// It outranks them all.
    pub is_top: bool,
    /// Without this record, versions from before it would compete with those after it.
    pub separates_versions: bool,
}

impl Ranker {
    #[inline]
    pub fn rank(&mut self, number: usize, version: Option<Version>) -> Ranked {
        let (opens_era, is_top) = match (&version, &self.top_version) {
            (None, _) => (true, true),
            (Some(_), None) => (false, true),
            (Some(version), Some(top)) if version.is_comparable_to(top) => (false, version.number >= top.number),
            (Some(_), Some(_)) => (true, true),
        };
        let separates_versions = opens_era && self.top_version.is_some();
        self.era += usize::from(opens_era);
        if is_top {
            self.top_version = version;
        }
        let rank = Rank::new(self.era, version.map(|version| version.number), number);
        Ranked { rank, is_top, separates_versions }
    }
}

/// The live records that a walk from a key's top has passed. The first dead record ends the walk: all below it are dead.
#[derive(Clone, Copy, Default)]
pub struct LiveAbove {
    pub count: u64,
    /// The last of them is a tombstone.
    pub has_tombstone: bool,
}

impl LiveAbove {
    /// Whether they supersede the next record, which has this `keep_versions`.
    #[inline]
    pub fn supersede(&self, keep_versions: u64) -> bool {
        self.has_tombstone || self.count >= keep_versions
    }

    #[inline]
    pub fn add(&mut self, is_tombstone: bool) {
        self.count += 1;
        self.has_tombstone = is_tombstone;
    }
}
