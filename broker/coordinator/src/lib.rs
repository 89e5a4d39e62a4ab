//! Consumer groups, with who is in each and how far each has read, and transactions.
//!
//! Each belongs, by its name, in one partition of an internal topic. Whichever broker leads that is its coordinator.

mod any_group;
mod consumer;
mod coordinator;
mod coordinators;
mod error;
mod group;
mod groups;
mod hand_over;
mod info;
mod lag;
mod member;
mod members;
mod migration;
mod offsets;
mod pattern;
mod pending;
mod progress;
mod rights;
mod store;
mod transactions;

pub use consumer::{Assignor, Heartbeat, Standing, Subscription};
pub use coordinator::Coordinator;
pub use coordinators::Coordinators;
pub use error::{GroupError, MemberError};
pub use group::GroupState;
pub use groups::Groups;
pub use info::{ConsumerInfo, GroupInfo, GroupOffset, MemberInfo};
pub use lag::Lags;
pub use member::{Assignment, Claim, Join, Joined, Opaque, Protocol, Synced};
pub use members::Members;
pub use offsets::Offsets;
pub use pattern::Pattern;
pub use progress::Commit;
pub use rights::need_to_commit;
pub use store::note_repair;
pub use transactions::{
    IdempotencyKey, Phase, Protocol as TransactionProtocol, Transaction, TransactionError, Transactions,
    new_producer_id,
};
