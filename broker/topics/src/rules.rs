//! What the cleaner may do to a topic, as of one moment.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use imbl::OrdMap;
use weir_base::TopicId;
use weir_catalog::{Catalog, ErasureRecord, Orders, Subjects, TopicRecord, UndoRecord};
use weir_cleaner::{Erasure, Fingerprint, Permit, Seed, SubjectHash, SubjectList};
use weir_log::{Timestamp, UndoId};
use weir_settings::{CleanerMode, TopicSettings};

use crate::PolicySlot;

/// What the cleaner may do to a topic, as of one moment.
#[derive(Clone)]
pub struct Rules {
    /// Its settings.
    pub settings: Arc<TopicSettings>,
    /// How many replicas each partition is to have.
    pub replication_factor: u32,
    /// `None` for Kafka's rules.
    pub policy: Option<Arc<PolicySlot>>,
    /// That policy's revision.
    pub policy_revision: Option<u64>,
    /// The meaning of the policy that the operator has approved.
    pub approved: Option<Fingerprint>,
    /// How it stands with undoing.
    pub undo: UndoState,
    /// Its holds and pending erasures.
    pub orders: Arc<ActiveOrders>,
    /// Revoked when the settings or the policy change, a hold is placed, or an undo opens, begins or closes.
    pub permit: Arc<Permit>,
    /// Tells these rules from the topic's earlier ones.
    pub version: RulesVersion,
}

/// How a topic stands with undoing.
#[derive(Clone, Debug)]
pub struct UndoState {
    /// The change that can be undone, or is being undone.
    pub open: Option<Arc<UndoRecord>>,
    /// Nothing need be kept for this one, or an earlier one.
    pub last_closed: UndoId,
    /// An undo has left it waiting for approval.
    pub waits: bool,
}

impl UndoState {
    pub(crate) fn of(record: &TopicRecord) -> Self {
        let last_closed = UndoId(record.last_undo.0 - u64::from(record.undo.is_some()));
        Self { open: record.undo.clone().map(Arc::new), last_closed, waits: record.awaited_rules.is_some() }
    }

    /// Whether records are being brought back.
    pub fn is_under_way(&self) -> bool {
        self.open.as_ref().is_some_and(|undo| undo.is_under_way())
    }

    /// Whether a pass would do the same under both.
    pub(crate) fn binds_like(&self, other: &Self) -> bool {
        let binding = |state: &Self| (state.open.as_ref().map(|undo| undo.id), state.is_under_way(), state.waits);
        binding(self) == binding(other)
    }
}

/// Counts the changes to a topic's rules since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RulesVersion {
    /// Those of its settings or its policy.
    pub settings: u64,
    /// Those of its orders, its approval or what can be undone.
    pub orders: u64,
}

/// Why the background cleaner must leave a topic alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The policy cannot be loaded, for this cause.
    BrokenPolicy(String),
    /// `weir.cleaner.mode` says so.
    Paused,
    /// Records are being brought back.
    Undoing,
    /// They have been, and the rules that removed them are still there.
    Undone,
    /// An earlier release approved the policy, and it is not yet known whether that still holds.
    OutdatedApproval,
    /// The policy waits for approval.
    Unapproved {
        /// An earlier release's approval of it was found not to hold.
        was_withdrawn: bool,
    },
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const REMEDY: &str = "see what would go with `weir clean --dry-run`, and approve it with `weir clean`";
        match self {
            Self::BrokenPolicy(cause) => f.write_str(cause),
            Self::Paused => f.write_str("weir.cleaner.mode is paused"),
            Self::Undoing => {
                f.write_str("an undo is bringing records back, and goes on by itself once every partition is served")
            }
            Self::Undone => {
                write!(f, "an undo has not put its earlier policy and settings back; set those again, or {REMEDY}")
            }
            Self::OutdatedApproval => {
                f.write_str("nothing is removed until the policy's approval has been checked for this release")
            }
            Self::Unapproved { was_withdrawn: true } => {
                write!(
                    f,
                    "the policy was approved under an earlier weir, which read some records differently; {REMEDY}"
                )
            }
            Self::Unapproved { was_withdrawn: false } => write!(f, "the policy is new, changed or removed; {REMEDY}"),
        }
    }
}

impl Rules {
    /// The policy's identity, if there is one, or why it is not loaded.
    pub fn identity(&self) -> Result<Option<Fingerprint>, String> {
        self.policy.as_ref().map(|slot| slot.identity()).transpose()
    }

    /// What an approval of the policy stores, if there is one, or why it is not loaded.
    pub fn meaning(&self) -> Result<Option<Fingerprint>, String> {
        self.policy.as_ref().map(|slot| Ok(slot.last_loaded()?.meaning())).transpose()
    }

    /// What is stored in place of an approval of `meaning` that no longer holds. It approves no policy.
    pub fn withdrawn(meaning: Fingerprint) -> Fingerprint {
        Fingerprint(meaning.0.map(|byte| !byte))
    }

    /// Whether this very policy was approved, but under a release that gave it another meaning.
    pub fn has_outdated_approval(&self) -> bool {
        self.identity() == Ok(self.approved) && self.meaning() != Ok(self.approved)
    }

    /// Whether a `delete_segment` may be asked that looks at groups' offsets. A policy that has yet to load may have one.
    pub fn may_go_by_groups(&self) -> bool {
        let reads_groups = |slot: &Arc<PolicySlot>| slot.last_loaded().map_or(true, |policy| policy.reads_groups());
        self.policy.as_ref().is_some_and(reads_groups) && self.settings.cleaner.retention.is_some()
    }

    /// Whether the current view may leave records out. A topic that may not be cleaned is served as stored.
    pub fn filters_reads(&self) -> bool {
        self.policy.as_ref().is_some_and(|slot| slot.spec().may_hide_records()) && self.obstacle().is_none()
    }

    /// When the change can no longer be undone, once it has taken effect.
    pub fn undo_deadline(&self) -> Option<Timestamp> {
        Some(self.undo.open.as_ref()?.effective_at? + self.settings.undo_window)
    }

    /// Whether keys get markers when they end.
    pub fn has_markers(&self) -> bool {
        self.settings.cleaner.markers.any() && self.policy.is_some()
    }

    /// Whether the two have the very same policy, or both have none.
    pub fn has_same_policy(&self, other: &Self) -> bool {
        self.policy.as_ref().map(Arc::as_ptr) == other.policy.as_ref().map(Arc::as_ptr)
    }

    pub(crate) fn has_same_settings_and_policy(&self, other: &Self) -> bool {
        self.settings == other.settings && self.has_same_policy(other)
    }

    /// Why the background cleaner must leave the topic alone, if it must.
    pub fn obstacle(&self) -> Option<Obstacle> {
        if self.undo.is_under_way() {
            return Some(Obstacle::Undoing);
        }
        let meaning = match self.meaning() {
            Ok(meaning) => meaning,
            Err(cause) => return Some(Obstacle::BrokenPolicy(cause)),
        };
        if self.settings.mode == CleanerMode::Paused {
            return Some(Obstacle::Paused);
        }
        if self.undo.waits {
            return Some(Obstacle::Undone);
        }
        // Under orders even `auto` waits, since approving checks that the policy keeps to them.
        let needs_approval = self.settings.mode == CleanerMode::Approve || !self.orders.is_empty();
        if meaning == self.approved || !needs_approval {
            return None;
        }
        if self.has_outdated_approval() {
            return Some(Obstacle::OutdatedApproval);
        }
        Some(Obstacle::Unapproved { was_withdrawn: meaning.is_some() && self.approved == meaning.map(Self::withdrawn) })
    }
}

/// The orders that bind a topic now: its holds, and its erasures that are not complete.
pub struct ActiveOrders {
    pub(crate) orders: Orders,
    pub(crate) seed: Seed,
    joint_subjects: OrdMap<u64, SubjectList>,
    /// Worked out when a pass first needs them, so that placing one more hold does not hash them all.
    held: OnceLock<Arc<BTreeSet<SubjectHash>>>,
}

impl ActiveOrders {
    pub(crate) fn of(topic: &TopicId, catalog: &Catalog) -> Self {
        Self {
            orders: catalog.orders_of(topic),
            seed: catalog.seed,
            joint_subjects: catalog.joint_subjects.clone(),
            held: OnceLock::new(),
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        !self.has_holds() && self.erasure_count() == 0
    }

    /// Whether any subject is under a hold.
    pub fn has_holds(&self) -> bool {
        !self.orders.holds.is_empty()
    }

    /// How many erasures are pending.
    pub fn erasure_count(&self) -> usize {
        self.orders.pending().len()
    }

    /// The subjects that are under a hold.
    pub fn held(&self) -> &Arc<BTreeSet<SubjectHash>> {
        let hash = |subject: &String| SubjectHash::of(subject.as_bytes(), self.seed);
        self.held.get_or_init(|| Arc::new(self.orders.holds.keys().map(hash).collect()))
    }

    pub(crate) fn subjects(&self) -> impl Iterator<Item = SubjectHash> {
        self.held().iter().copied().chain(self.orders.pending().flat_map(|erasure| self.subjects_of(erasure)).copied())
    }

    fn subjects_of<'a>(&'a self, erasure: &'a ErasureRecord) -> &'a [SubjectHash] {
        match &erasure.subject {
            Subjects::One(subject) => std::slice::from_ref(subject),
            Subjects::Joint { joint } => self.joint_subjects[joint].hashes(),
        }
    }

    /// The erasures that reach one partition, each with its id. One of several subjects comes once for each.
    pub fn erasures_in(&self, index: u32) -> impl Iterator<Item = (u64, Erasure)> {
        let reaching = self.orders.pending().filter_map(move |it| Some((it, it.partitions.get(index as usize)?.0)));
        reaching.flat_map(|(erasure, before)| {
            self.subjects_of(erasure).iter().map(move |&subject| (erasure.id, Erasure { subject, before }))
        })
    }

    /// One partition's orders, as its cleaner takes them.
    pub fn for_partition(&self, index: u32) -> weir_cleaner::Orders {
        let erasures = self.erasures_in(index).map(|(_, erasure)| erasure).collect();
        weir_cleaner::Orders { holds: self.held().clone(), erasures }
    }
}
