//! What passes between a follower and its leader.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_base::Revision;
use weir_cleaner::Ranges;
use weir_log::segment::Digest;
use weir_log::{Layout, LeaderEpoch, Offset, Segment, SetAside, Size};

use crate::journal::{DecisionId, JournalPosition, Proposal};
use crate::{DiskEpoch, Extent, Session};

/// How far a follower has come. All of it is synced.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FollowerPosition {
    pub session: Session,
    /// Counts its broker's fetches, which may overtake each other.
    pub sequence: u64,
    /// That of the placement which it goes by.
    pub revision: Revision,
    pub end: Offset,
    pub journal: JournalPosition,
    /// It is damaged, or could not store a record or a decision.
    pub has_failed: bool,
    /// Its disk is down to its reserve.
    pub is_full: bool,
    /// It has read all its checksums for the move that is under way.
    pub is_checked: bool,
    /// Stands for what it keeps for an undo.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<Digest>,
}

/// A follower's request for what is new.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FetchRequest {
    pub(crate) epoch: LeaderEpoch,
    pub(crate) position: FollowerPosition,
    /// Which disks that is true of.
    pub(crate) disk_epoch: DiskEpoch,
    /// The epoch of its last record, if it has any.
    pub(crate) last_epoch: Option<LeaderEpoch>,
    /// It knows of no epoch before this offset.
    pub(crate) epochs_known_from: Offset,
    /// What it was last told, if anything.
    pub(crate) known: Option<LeaderState>,
    /// The last proposal that it was sent.
    pub(crate) offered: Option<DecisionId>,
    /// How long the leader may wait for something new.
    pub(crate) wait: Duration,
    /// How much longer it may wait while the follower is in sync.
    pub(crate) idle_wait: Duration,
    pub(crate) size: Size,
}

impl FetchRequest {
    /// Whose it is.
    pub fn follower(&self) -> Session {
        self.position.session
    }

    pub(crate) fn extent(&self) -> Extent {
        Extent { end: self.position.end, last_epoch: self.last_epoch, journal: self.position.journal }
    }
}

/// How the leader stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaderState {
    /// Its `done` is the last decision that is agreed, and its `next` one that is only proposed.
    pub decisions: JournalPosition,
    /// Unknown until all that earlier leaders wrote is committed.
    pub high_watermark: Option<Offset>,
    /// The checksum of its tombstone clocks, if it has any.
    pub clocks: Option<u32>,
    /// Stands for what it keeps for an undo.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<Digest>,
}

/// A leader's answer to a fetch.
#[derive(Debug, Serialize, Deserialize)]
pub struct FetchResponse {
    pub(crate) outcome: FetchOutcome,
    /// They travel beside the JSON.
    #[serde(skip)]
    pub batches: Vec<u8>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FetchOutcome {
    /// The logs differ. The leader's has this epoch, and no later one that the follower has, up to `end`.
    Diverged { epoch: LeaderEpoch, end: Offset },
    /// All that the follower has is before the leader's start.
    StartAt(Offset),
    /// Where the epochs began that are older than all which the follower knows of.
    EarlierEpochs(Vec<(LeaderEpoch, Offset)>),
    /// With a layout, the response has batches.
    Next { leader: LeaderState, layout: Option<Layout>, offer: Option<Box<Proposal>> },
}

/// A request of a follower that has missed decisions, to see what they came to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CompareRequest {
    /// The last decision, which must stay the last until the follower has been through its log.
    pub(crate) as_of: DecisionId,
    pub(crate) offsets: Range<Offset>,
}

/// How the first segment's worth of those offsets stands.
#[derive(Debug, Serialize, Deserialize)]
pub struct CompareResponse {
    pub(crate) log_start: Offset,
    pub(crate) compared_to: Offset,
    /// Those that decisions have removed.
    pub(crate) missing: Ranges,
    /// Those that the leader may have lost in some other way, and so can say nothing about.
    pub(crate) lost: Vec<Range<Offset>>,
    pub(crate) trimmed_to: Offset,
    /// After the last offset, what the leader knows of idempotent producers. It travels beside the JSON.
    #[serde(skip)]
    pub producers: Vec<u8>,
}

/// A follower's request to read the leader's checksums, before it gives up its own copy `from` an offset on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckRequest {
    pub(crate) epoch: LeaderEpoch,
    pub(crate) follower: Session,
    pub(crate) from: Offset,
}

/// A follower's request for the leader's tombstone clocks, so that they go on running if it takes over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClocksRequest {
    /// The last decision, which the leader must still be at.
    pub(crate) as_of: DecisionId,
    /// The checksum of the clocks that the follower has.
    pub(crate) known: Option<u32>,
}

/// A leader's tombstone clocks.
#[derive(Debug, Serialize, Deserialize)]
pub struct ClocksResponse {
    /// Empty if the follower has the same. They travel beside the JSON.
    #[serde(skip)]
    pub clocks: Vec<u8>,
}

/// A follower's request for what its leader keeps for an undo.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetAsideRequest {
    /// The last decision, which the leader must still be at.
    pub(crate) as_of: DecisionId,
    /// A segment, and the position from which its bytes are wanted. Without one, it asks for the list.
    pub(crate) piece: Option<(Segment, Size)>,
}

/// The list, if there is one, or some bytes.
#[derive(Debug, Serialize, Deserialize)]
pub struct SetAsideResponse {
    pub(crate) list: Option<SetAside>,
    /// They travel beside the JSON.
    #[serde(skip)]
    pub bytes: Vec<u8>,
}
