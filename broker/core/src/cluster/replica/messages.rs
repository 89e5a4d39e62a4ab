//! What passes between a follower and its leader.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_cleaner::Ranges;
use weir_log::{Layout, LeaderEpoch, Offset, Size};

use super::journal::{DecisionId, Proposal, Standing};
use crate::cluster::Session;
use crate::cluster::disks::Stint;

/// How far a follower has come. All of it is synced.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Position {
    pub session: Session,
    pub sequence: u64,
    pub end: Offset,
    pub standing: Standing,
    /// It is damaged, or could not store or carry out a decision.
    pub has_failed: bool,
}

/// A follower's request for what is new.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fetch {
    pub epoch: LeaderEpoch,
    pub position: Position,
    /// Which disks that is true of.
    pub stint: Stint,
    /// The epoch of its last record, if it has any.
    pub last_epoch: Option<LeaderEpoch>,
    /// What it was last told, if anything.
    pub heard: Option<News>,
    /// The last proposal that it was sent.
    pub offered: Option<DecisionId>,
    pub wait: Duration,
    pub size: Size,
}

/// How the leader stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct News {
    /// Its `done` is the last decision that is agreed, and its `next` one that is only proposed.
    pub decisions: Standing,
    /// Unknown until all that earlier leaders wrote is committed.
    pub high_watermark: Option<Offset>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Fetched {
    /// The logs differ. The leader's has this epoch, and no later one that the follower has, up to this offset.
    Diverged(LeaderEpoch, Offset),
    /// All that the follower has is before the leader's start.
    StartAt(Offset),
    /// With a layout, the body has batches.
    Next { news: News, layout: Option<Layout>, offer: Option<Proposal> },
}

/// A request of a follower that has missed decisions, to see what they came to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compare {
    /// The last decision, which must stay the last until the follower has been through its log.
    pub as_of: DecisionId,
    pub offsets: Range<Offset>,
}

/// How the first segment's worth of those offsets stands. After the last, the body has the producers.
#[derive(Debug, Serialize, Deserialize)]
pub struct Compared {
    pub start: Offset,
    pub to: Offset,
    pub missing: Ranges,
}
