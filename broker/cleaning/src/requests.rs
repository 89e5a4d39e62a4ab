//! Passes that are asked for: `weir clean`, its dry run, and Kafka's DeleteRecords.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_base::{Result, blocking, sha256};
use weir_catalog::TopicRecord;
use weir_cleaner::{Fingerprint, Report};
use weir_log::Offset;
use weir_partition::Partition;
use weir_settings::CleanerMode;
use weir_topics::{LeaderHandler, LeaderRequest, Leaders, Library, Obstacle, Pace, Rules, Topic, TopicError, Topics};

use crate::passes::Passes;
use crate::schedule::PassKind;
use crate::subjects::has_subjects;
use crate::undo::note_change_takes_effect;
use crate::{CleanReport, CleaningError, FieldCheck, Monitor, PolicyChoice, Proposal};

/// How many of a topic's keys a requested pass compares between its partitions.
const KEYS_COMPARED: usize = 1 << 20;

/// Runs passes on request.
pub struct Requests {
    pub(crate) topics: Arc<Topics>,
    pub(crate) leaders: Arc<Leaders>,
    pub(crate) library: Library,
    pub(crate) passes: Arc<Passes>,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) fields: Arc<FieldCheck>,
}

impl Requests {
    /// Approves the topic's policy, rolls its active segments, and removes all that may go. With a `basis`, it does so
    /// only if the rules are still those of the dry run that gave that.
    pub async fn clean(self: &Arc<Self>, topic: &str, basis: Option<&str>) -> Result<CleanReport> {
        let topic = self.topics.get(topic)?;
        check_is_not_being_undone(&topic, &topic.rules())?;
        self.seek_schemas_for(&topic.rules()).await;
        let rules = topic.rules();
        let slot = rules.policy.clone();
        let policy = blocking(move || slot.map(|slot| slot.load()).transpose()).await;
        let meaning = policy.map_err(|cause| CleaningError::BrokenPolicy { cause })?.map(|policy| policy.meaning());
        if basis.is_some_and(|basis| basis != basis_of(&topic, &rules)) {
            return Err(CleaningError::ChangedSinceDryRun { topic: topic.name().into() }.into());
        }
        if meaning != rules.approved || rules.undo.waits {
            self.approve(&topic, &rules, meaning).await?;
        }
        // A paused topic's change takes effect only now.
        note_change_takes_effect(&self.topics, &topic).await?;
        self.pass_over(&topic, &rules, PolicyChoice::Current.into(), Some(topic.next_run_id())).await
    }

    async fn approve(&self, topic: &Arc<Topic>, rules: &Rules, meaning: Option<Fingerprint>) -> Result<()> {
        // No dry run can have shown what the policy would do to a partition that is offline.
        self.monitor.check_all_answer(topic).await?;
        if !rules.orders.is_empty() && !has_subjects(topic, rules.clone()).await? {
            return Err(CleaningError::OrdersWithoutSubjects { topic: topic.name().into() }.into());
        }

        let approved = topic.clone();
        let last_closed = rules.undo.last_closed;
        let approve = move |record: &mut TopicRecord| {
            // The rules that were looked at may be the ones that have just been undone.
            if record.is_being_undone() || record.awaited_rules.is_some() && record.last_undo != last_closed {
                return Err(CleaningError::RulesChanged { topic: approved.name().into() }.into());
            }
            record.approve(meaning);
            record.awaited_rules = None;
            Ok(())
        };
        self.topics.change_topic(topic, approve).await
    }

    /// What [`Requests::clean`] would report. Changes nothing.
    pub async fn preview(self: &Arc<Self>, topic: &str, proposal: impl Into<Proposal>) -> Result<CleanReport> {
        let proposal = proposal.into();
        let topic = self.topics.get(topic)?;
        let mut rules = proposal.rules_for(&topic, &self.library).await?;
        if self.seek_schemas_for(&rules).await {
            rules = proposal.rules_for(&topic, &self.library).await?;
        }
        let report = self.pass_over(&topic, &rules, proposal, None).await?;
        let is_unapproved = matches!(rules.obstacle(), Some(Obstacle::Unapproved { .. }));
        // An empty topic's policy is approved as soon as it is set.
        let needs_approval =
            is_unapproved && rules.settings.mode == CleanerMode::Approve && report.totals.records_before > 0;
        Ok(CleanReport { needs_approval, ..report })
    }

    /// Whoever asks for a pass may just have registered a schema that was missing. Says whether `rules` use any.
    async fn seek_schemas_for(&self, rules: &Rules) -> bool {
        let decodes = rules.policy.as_ref().is_some_and(|slot| !slot.spec().formats.are_raw());
        if decodes {
            weir_topics::seek_missing_schemas(&self.topics, usize::MAX).await;
        }
        decodes
    }

    /// A blocked or offline partition fails the request, but does not stop the others.
    async fn pass_over(
        self: &Arc<Self>,
        topic: &Arc<Topic>,
        rules: &Rules,
        proposal: Proposal,
        run: Option<u64>,
    ) -> Result<CleanReport> {
        let mut all = CleanReport {
            basis: basis_of(topic, rules),
            policy_revision: rules.policy_revision,
            ..CleanReport::default()
        };
        if rules.policy.is_some() {
            all.topic_warnings = self.fields.missing(topic, proposal.clone()).await?;
        }
        let request = CleanRequest { proposal, basis: all.basis.clone(), run };
        let mut placements = Vec::new();
        for (index, answer) in (0..).zip(self.leaders.ask_current(self, topic, request).await?) {
            let CleanResponse { mut report, warnings } = answer?;
            placements.extend(report.placement.take());
            all.add(index, report, warnings);
        }
        all.compare_keys(&placements);
        all.compare_subjects(&placements);
        if rules.policy.as_ref().is_some_and(|slot| slot.spec().may_state("key")) {
            all.warn_of_a_constant_key();
        }
        Ok(all)
    }

    /// Deletes the records below `offset`, and returns the log's new start. That stops short at a
    /// record which the topic's policy holds or pins, and at an open transaction.
    pub async fn trim(&self, topic: &Arc<Topic>, partition: &Arc<Partition>, offset: Offset) -> Result<Offset> {
        let rules = topic.rules();
        if rules.settings.cleaner.retention.is_none() {
            return Err(CleaningError::OnlyCompacted { topic: topic.name().into() }.into());
        }
        if rules.orders.has_holds() {
            return Err(TopicError::HasHold { topic: topic.name().into() }.into());
        }
        if let Some(obstacle) = rules.obstacle() {
            return Err(
                CleaningError::RemovesNothing { topic: topic.name().into(), cause: obstacle.to_string() }.into()
            );
        }
        let log = partition.start_offset()..partition.high_watermark();
        if !(Offset(0)..=log.end).contains(&offset) {
            return Err(weir_log::Error::OutOfRange { offset, log }.into());
        }
        let offset = offset.min(partition.stable_offset());
        // An undo may move the log's start back.
        if offset > log.start || rules.undo.open.is_some() {
            let id = rules.policy.as_ref().map_or(0, |_| topic.next_run_id());
            self.passes.run_requested(self.passes.pass(topic, partition, rules, PassKind::Trim { id, offset })).await?;
        }
        Ok(partition.start_offset())
    }
}

fn check_is_not_being_undone(topic: &Topic, rules: &Rules) -> Result<()> {
    if rules.undo.is_under_way() {
        return Err(
            CleaningError::RemovesNothing { topic: topic.name().into(), cause: Obstacle::Undoing.to_string() }.into()
        );
    }
    Ok(())
}

/// Stands for what a pass goes by. It lasts only from a dry run to the pass after it, so its form may change.
fn basis_of(topic: &Topic, rules: &Rules) -> String {
    let basis = (topic.id(), rules.meaning(), rules.settings.effective.to_text(), rules.orders.held());
    sha256(format!("{basis:?}").as_bytes())
}

/// Run a pass, or a dry run.
#[derive(Clone, Serialize, Deserialize)]
pub struct CleanRequest {
    proposal: Proposal,
    /// The rules that it must go by.
    basis: String,
    /// Its id, unless it is a dry run.
    run: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct CleanResponse {
    report: Report,
    /// They come apart, since a report is serialized without them.
    warnings: Vec<String>,
}

impl LeaderRequest for CleanRequest {
    const NAME: &'static str = "clean";
    const PACE: Pace = Pace::ReadsLog;
    type Response = CleanResponse;
}

impl LeaderHandler<CleanRequest> for Requests {
    async fn answer(
        self: Arc<Self>,
        topic: Arc<Topic>,
        partition: Arc<Partition>,
        request: Arc<CleanRequest>,
    ) -> Result<CleanResponse> {
        let rules = request.proposal.rules_for(&topic, &self.library).await?;
        // An undo leaves the rules as they are, if the file has them.
        let is_undone = request.run.is_some() && (rules.undo.is_under_way() || rules.undo.waits);
        if basis_of(&topic, &rules) != request.basis || is_undone {
            return Err(CleaningError::RulesChanged { topic: topic.name().into() }.into());
        }
        let kind = request.run.map_or(PassKind::Inquiry, |id| PassKind::Requested { id });
        let mut pass = self.passes.pass(&topic, &partition, rules, kind);
        if topic.partition_count() > 1 {
            pass.keys_to_sample = KEYS_COMPARED / topic.partition_count();
        }
        let report = self.passes.run_requested(pass).await?.unwrap_or_default();
        let warnings = report.warnings.iter().map(ToString::to_string).collect();
        Ok(CleanResponse { report, warnings })
    }
}
