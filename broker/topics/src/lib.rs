//! Topics: their rules, their partitions on this broker, and the way to those that other brokers lead.
//!
//! | Type           | Its job                                                                  |
//! |----------------|--------------------------------------------------------------------------|
//! | [`Topics`]     | Changes the catalog, and keeps the open topics in step with it           |
//! | [`Topic`]      | Holds one topic's rules and replicas, and checks what is written to them |
//! | [`Prepared`]   | Turns loose records into batches, and takes them to their leaders        |
//! | [`Indexed`]    | Keeps a partition's key index up to date, for fetches and lookups        |
//! | [`Table`]      | Reads a topic's live records                                             |
//! | [`TopicAdmin`] | Creates, alters and deletes topics                                       |
//! | [`Library`]    | Puts and removes policies and plugins                                    |
//! | [`Leaders`]    | Asks each partition's leader, on this broker or another                  |
//!
//! Where partitions go is up to a [`Brokers`] and a [`Placer`], which are passed in.

mod admin;
mod asking;
mod brokers;
pub mod calls;
mod counts;
mod error;
mod file;
pub mod folders;
mod indexing;
mod internal;
mod leaders;
mod leadership;
mod library;
mod lookup;
mod maintenance;
mod markers;
mod metered;
mod policies;
mod produce;
mod registry;
mod replicas;
mod routes;
mod rules;
mod schemas;
mod scrub;
mod subjects;
mod table;
mod timekeeping;
mod topic;
mod transactions;
mod undo;

pub use admin::{TopicAdmin, TopicChange};
pub use asking::check_is_compacted;
pub use asking::outlasting_elections;
pub use asking::{INDEX_PATIENCE, await_index_until};
pub use brokers::{Brokers, Timeouts};
pub use counts::{Count, TopicCounts};
pub use error::{Offline, TopicError};
pub use file::{apply_file, check_file_applies};
pub use indexing::Indexing;
pub use internal::GROUPS_TOPIC;
pub use leaders::{LeaderHandler, LeaderRequest, Leaders, Pace};
pub use leadership::{confirm_leadership, serve_leadership};
pub use library::{Expected, Library, PluginInfo, PolicyInfo};
pub use lookup::{KeyRecords, look_up, respelt_key, serve_lookups};
pub use maintenance::keep_maintained;
pub use markers::write_markers;
pub use metered::Metered;
pub use policies::{Loader, PolicySlot, Uploads};
pub use produce::{Prepared, Submitted, serve_produce};
pub use registry::{ChangeFeed, Parts, Topics};
pub use replicas::{NewReplicas, Opened, Placer, ReplicaStore, Slot};
pub use routes::{Landing, Routes};
pub use rules::{ActiveOrders, Obstacle, Rules, RulesVersion, UndoState};
pub use schemas::{follow_schemas, keep_seeking_schemas, seek_missing_schemas};
pub use scrub::keep_scrubbed;
pub use subjects::has_subjects;
pub use table::{Table, TablePage, serve_tables};
pub use timekeeping::{checked_clock, doubt_about, keep_time};
pub use topic::routing::partition_for_key;
pub use topic::{Batches, Fetched, Indexed, Page, Position, ReadLimits, Topic, await_index};
pub use transactions::{Enrolment, PartitionId, abort_orphan, send_marker, serve_transaction_markers};
pub use undo::{UndoRights, begin_undo, put_back};
