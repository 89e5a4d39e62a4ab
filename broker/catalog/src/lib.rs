//! The broker's metadata: topics, their settings, policies, plugins, holds, erasures and schemas.
//!
//! A [`Catalog`] is a snapshot that shares what has not changed with the one that it was made from. So to copy it,
//! edit it and find what changed costs the same however much it holds. A [`CatalogStore`] keeps it as a small
//! entry for each thing that can grow in number.

mod catalog;
mod error;
mod format;
mod keys;
mod local;
mod orders;
mod policies;
mod records;
mod schemas;
mod store;
mod undo;

pub use catalog::{Catalog, changed_keys};
pub use error::CatalogError;
pub use format::{FORMAT, split_orders};
pub use keys::{Change, TOPICS};
pub use local::LocalStore;
pub use orders::{Coverage, ErasureRecord, JointErasure, Orders, Subjects};
pub use policies::{PluginRecord, PolicyRecord, PolicyRevision, Stamp};
pub use records::TopicRecord;
pub use schemas::{
    Compatibility, IdRecord, Mode, Reference, RegistryRecord, SchemaRecord, Schemas, SubjectRecord, SubjectSettings,
    VersionRecord,
};
pub use store::CatalogStore;
pub use undo::{CleaningRules, UndoRecord};

#[cfg(test)]
mod tests;
