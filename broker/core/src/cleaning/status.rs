//! What a partition's cleaner is doing, and why it is not.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_cleaner::{Backlog, Progress, Trace};
use weir_log::Timestamp;

use crate::orders::Unconfirmed;
use crate::settings::CleanerMode;
use crate::topic::Rules;
use crate::{Broker, Partition, Topic};

/// Where a partition's cleaner stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CleanerState {
    /// Nothing is due.
    Idle,
    /// A pass is under way.
    Running,
    /// A new, changed or removed policy needs approval.
    Waiting,
    /// `weir.cleaner.mode` says so.
    Paused,
    /// The policy or the log is broken, so nothing is removed.
    Blocked,
}

/// A state, and what the operator should know about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CleanerStatus {
    /// The state.
    pub state: CleanerState,
    /// Its cause, or else what went wrong in the last pass without stopping it.
    pub cause: Option<String>,
}

/// What passes have found.
#[derive(Debug, Default)]
pub struct Activity {
    /// A background pass has been started, and may be waiting for its turn.
    pub is_queued: bool,
    pub is_running: bool,
    pub blocked: Option<String>,
    pub warning: Option<String>,
    /// What the pass that is under way has done so far.
    pub trace: Option<Arc<Trace>>,
    /// What a pass would do, if the topic is waiting or paused.
    pub preview: Option<String>,
    /// An erasure pass has begun since anything last happened that could let one do more.
    pub has_seen_to_erasures: bool,
    /// The erasures' receipts have the figures of a pass under the current rules.
    pub has_tallied: bool,
    /// An erasure is done here, and not known to be on every replica.
    pub unconfirmed: Option<Unconfirmed>,
    /// A blocked partition rests until then.
    pub retry_at: Timestamp,
    /// What the cleaner had left to do when it was last free to say.
    pub backlog: Backlog,
}

impl Activity {
    pub fn forget_last_pass(&mut self) {
        *self = Self {
            is_queued: self.is_queued,
            is_running: self.is_running,
            trace: self.trace.take(),
            backlog: self.backlog,
            ..Self::default()
        };
    }
}

impl Rules {
    /// Why the background cleaner must leave the topic alone, if it must.
    pub(crate) fn obstacle(&self) -> Option<CleanerStatus> {
        let (state, cause) = match (self.meaning(), self.settings.mode) {
            (Err(cause), _) => (CleanerState::Blocked, cause),
            (_, CleanerMode::Paused) => (CleanerState::Paused, "weir.cleaner.mode is paused".into()),
            // Under orders even `auto` waits, since approving checks that the policy keeps to them.
            (Ok(meaning), mode)
                if meaning != self.approved && (mode == CleanerMode::Approve || !self.orders.is_empty()) =>
            {
                if self.has_outdated_approval() {
                    let cause = "nothing is removed until the policy's approval has been checked for this release";
                    return Some(CleanerStatus { state: CleanerState::Idle, cause: Some(cause.into()) });
                }
                let change = match self.has_withdrawn_approval() {
                    true => "the policy was approved under an earlier weir, which read some records differently",
                    false => "the policy is new, changed or removed",
                };
                let remedy = "see what would go with `weir clean --dry-run`, and approve it with `weir clean`";
                (CleanerState::Waiting, format!("{change}; {remedy}"))
            }
            _ => return None,
        };
        Some(CleanerStatus { state, cause: Some(cause) })
    }
}

impl Topic {
    /// Says that the topic waits for approval, if it does.
    pub(crate) fn waiting(&self) -> Option<String> {
        let status = self.rules().obstacle().filter(|status| status.state == CleanerState::Waiting)?;
        Some(format!("topic {} is waiting: {}", self.name(), status.cause?))
    }
}

impl Partition {
    /// How far the pass or dry run that is under way has got.
    pub fn progress(&self) -> Option<Progress> {
        self.activity.lock().trace.as_ref().map(|trace| trace.progress()).filter(|progress| progress.total.0 > 0)
    }
}

impl Broker {
    /// Where a partition's cleaner stands.
    pub fn cleaner_status(&self, topic: &Topic, partition: &Partition) -> CleanerStatus {
        let (obstacle, activity) = (topic.rules().obstacle(), partition.activity.lock());
        let disabled = (!self.settings().cleaner_enabled).then(|| "log.cleaner.enable is false".into());
        match (&activity.blocked, obstacle) {
            (Some(cause), _) => CleanerStatus { state: CleanerState::Blocked, cause: Some(cause.clone()) },
            _ if activity.is_running => CleanerStatus { state: CleanerState::Running, cause: None },
            (None, Some(CleanerStatus { state, cause })) => CleanerStatus {
                state,
                cause: Some(Vec::from_iter(cause.into_iter().chain(activity.preview.clone())).join("; ")),
            },
            (None, None) => CleanerStatus { state: CleanerState::Idle, cause: activity.warning.clone().or(disabled) },
        }
    }
}
