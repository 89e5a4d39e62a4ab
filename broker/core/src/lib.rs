//! The broker without its front ends: topics, their settings, consumer groups, and the scheduling
//! of the cleaner. It knows nothing of HTTP or of Kafka's framing.

pub mod access;
mod broker;
mod cleaning;
pub mod cluster;
mod error;
mod groups;
pub mod metadata;
mod metrics;
mod name;
mod orders;
pub mod settings;
mod topic;
mod verify;

pub use broker::{Broker, ImportedTopic, PluginInfo, PolicyInfo, TopicChange};
pub use cleaning::{CleanReport, CleanerState, CleanerStatus, Explanation, PolicyChoice, RunReport, check_policies};
pub use cluster::NodeId;
pub use error::{Error, Result};
pub use groups::{
    Assignment, Claim, Commit, GroupInfo, GroupOffset, GroupState, Join, Joined, Lags, MemberError, MemberInfo, Opaque,
    Protocol, Synced,
};
pub use metadata::TopicId;
pub use metrics::Metrics;
pub use name::quoted;
pub use orders::{ErasureState, Hold, Receipt};
pub use topic::{
    Ends, Fetched, Figures, Offline, Page, Partition, Position, Prepared, ReadLimits, SegmentState, Submitted, Topic,
    parse_folder_name,
};
pub use verify::{Verification, Verified};
pub use weir_cleaner::{Fates, Moment, Progress, Reason, Removed, RunHeader};

/// Whether weir comes with a plugin of this name.
pub fn is_stock_plugin(name: &str) -> bool {
    weir_policy::stock::find(name).is_some()
}

/// Runs disk work off the async runtime. It runs to its end even if the caller goes away.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work)).await
}

async fn joined<T>(task: tokio::task::JoinHandle<T>) -> T {
    match task.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Tasks are cancelled only when the runtime stops, which drops this one too.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests;
