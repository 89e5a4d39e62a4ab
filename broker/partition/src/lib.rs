//! A partition is a log with a role. This crate has the one append, the one read and the one commit.
//!
//! Records go from the leader to its followers as in Kafka. The cleaner's decisions go the same way, one at a
//! time: the leader proposes one, all that are in sync store it, and only then does any apply it. A single broker
//! is a leader that has no followers.
//!
//! | Type          | Its job                                                      |
//! |---------------|--------------------------------------------------------------|
//! | [`Partition`] | Holds the log and the role, and appends, reads and commits   |
//! | [`Leader`]    | Answers followers, and works out who is in sync              |
//! | [`Decider`]   | Takes a leader's cleaning decisions to its followers         |
//! | [`follow`]    | Copies a leader's records, applies its decisions, and mends  |

mod check;
mod decisions;
mod error;
mod extent;
mod follower;
mod indexer;
mod journal;
mod leader;
mod messages;
mod partition;
mod placement;
mod removed;
mod state;
mod term;

pub use check::check_for_move;
pub use decisions::{BlockingDecider, Decider};
pub use error::PartitionError;
pub use extent::Extent;
pub use follower::{FollowerConfig, LeaderLink, follow};
pub use indexer::{Indexer, IndexerTurn};
pub use journal::{DecisionId, Journal};
pub use leader::Leader;
pub use messages::{
    CheckRequest, ClocksRequest, ClocksResponse, CompareRequest, CompareResponse, FetchRequest, FetchResponse,
    SetAsideRequest, SetAsideResponse,
};
pub use partition::{Isolation, Partition, SegmentState};
pub use placement::{Assignment, DiskEpoch, Membership, Placement, Session};

#[cfg(test)]
mod tests;
