//! Copies a leader's records.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::sleep;
use weir_base::Result;
use weir_base::simulation::reach;
use weir_log::segment::Digest;
use weir_log::{Layout, LeaderEpoch, Offset, Size};

use super::replica::{RETRY, Replica, is_leader_away};
use crate::journal::{DecisionId, Journal, JournalPosition, Proposal};
use crate::messages::{FetchOutcome, FollowerPosition, LeaderState};
use crate::state::{MoveCheck, State};
use crate::{FetchRequest, FetchResponse, PartitionError};

/// What the leader has to hear of as soon as it changes.
#[derive(Clone, Copy, PartialEq)]
struct Report {
    journal: JournalPosition,
    has_failed: bool,
    is_full: bool,
    is_checked: bool,
    set_aside: Option<Digest>,
    truncations: u64,
}

#[derive(Clone, Copy)]
pub struct Fetcher<'a>(pub &'a Replica);

impl Fetcher<'_> {
    pub async fn run(self) -> ! {
        let Replica { partition, leader, config, .. } = self.0;
        let mut last_cause = None;
        let mut backoff = RETRY;
        loop {
            let Err(error) = self.fetch().await else {
                last_cause = None;
                backoff = RETRY;
                continue;
            };
            if is_leader_away(&error) {
                sleep(backoff).await;
                // Thousands of followers that all kept asking would slow the election that they are waiting for.
                backoff = (backoff * 2).min(config.idle_wait().clamp(RETRY, RETRY * 8));
                continue;
            }
            // A full disk's error has its free bytes, which would make each one news.
            let cause =
                Some(if error.log().is_some_and(weir_log::Error::is_full) { String::new() } else { error.to_string() });
            if cause != last_cause {
                tracing::error!("cannot copy {} from broker {leader}: {error}", partition.name());
                last_cause = cause;
                // Writes wait for this replica until the leader has heard of its trouble.
                continue;
            }
            sleep(RETRY * 8).await;
        }
    }

    async fn fetch(self) -> Result<()> {
        let Replica { partition, link, config, .. } = self.0;
        let log = partition.log();
        if let Some(cause) = log.stopped() {
            return Err(PartitionError::Stopped { cause: cause.into() }.into());
        }
        let end = log.end_offset();
        // A leader may be deposed with records that it has appended and not yet synced.
        if log.synced_offset() < end {
            return self.0.write(move |partition| Ok(partition.log().sync_to(end)?)).await;
        }

        let heard = self.0.heard.get();
        let is_catching_up = heard.leader.is_none_or(|leader| leader.high_watermark > Some(end));
        let report = self.report(&partition.state.lock());
        let Report { journal, has_failed, is_full, is_checked, set_aside, .. } = report;
        let sequence = config.next_sequence();
        let revision = partition.state.lock().revision;
        let request = FetchRequest {
            epoch: self.0.epoch,
            position: FollowerPosition {
                session: config.session,
                sequence,
                revision,
                end,
                journal,
                has_failed,
                is_full,
                is_checked,
                set_aside,
            },
            disk_epoch: config.disk_epoch,
            last_epoch: (end > log.start_offset()).then(|| log.epoch_at(end + -1)),
            epochs_known_from: log.epochs_known_from(),
            known: heard.leader,
            offered: heard.offer.map(|offer| offer.id),
            wait: config.fetch_wait(),
            idle_wait: config.idle_wait(),
            size: config.fetch_size(is_catching_up),
        };
        let limit = config.max_lag + request.idle_wait;
        let FetchResponse { outcome, batches } = tokio::select! {
            biased;
            response = link.fetch(request, limit) => response?,
            // The leader is waiting to hear of this.
            () = partition.state.wait_until(|state| self.report(state) != report) => return Ok(()),
        };
        match outcome {
            FetchOutcome::Diverged { epoch, end } => self.truncate(epoch, end).await,
            FetchOutcome::StartAt(start) => self.0.rewrite(move |it| Ok(it.log().restart_at(start)?)).await,
            FetchOutcome::EarlierEpochs(epochs) => {
                let adopted = self.0.rewrite(move |it| Ok(it.log().adopt_earlier_epochs(epochs)?)).await;
                self.note_stored(&adopted);
                adopted
            }
            FetchOutcome::Next { leader, layout, offer } => {
                let size = Size::of(&batches);
                let copied = match layout {
                    Some(layout) => self.copy(leader, layout, batches).await,
                    None => Ok(()),
                };
                self.note_stored(&copied);
                self.note(leader, offer);
                copied?;
                // No write waits for a replica that lacks committed records.
                if leader.high_watermark > Some(log.end_offset()) {
                    config.copy_throttle.pay_and_wait(size).await;
                }
                Ok(())
            }
        }
    }

    fn report(self, state: &State) -> Report {
        let Replica { partition, has_failed, cannot_copy, .. } = self.0;
        let log = partition.log();
        let has_failed = has_failed.load(Ordering::Relaxed) || cannot_copy.load(Ordering::Relaxed);
        Report {
            journal: state.journal.position(),
            has_failed: has_failed || log.sound_below().is_some(),
            is_full: log.is_full(),
            is_checked: state.move_check == MoveCheck::Passed,
            set_aside: log.set_aside_digest(),
            truncations: log.truncations(),
        }
    }

    async fn copy(self, leader: LeaderState, layout: Layout, batches: Vec<u8>) -> Result<()> {
        let own = self.0.partition.journal().position();
        // These batches have been through decisions that the rest of the log has not, so no decision describes it.
        if !own.keeps_up_with(leader.decisions) && own.done != DecisionId::MIXED {
            self.0.rewrite(|partition| Ok(partition.write_journal(Journal::at(DecisionId::MIXED))?)).await?;
        }
        self.0.write(move |partition| Ok(partition.log().copy(&layout, &batches)?)).await
    }

    /// A follower whose disk has refused what it was sent says so, and writes stop waiting for it.
    fn note_stored(self, outcome: &Result<()>) {
        self.0.cannot_copy.store(outcome.as_ref().is_err_and(|it| it.log().is_some()), Ordering::Relaxed);
    }

    fn note(self, leader: LeaderState, offer: Option<Box<Proposal>>) {
        let partition = &self.0.partition;
        if leader.high_watermark.is_some_and(|offset| partition.log().raise_high_watermark(offset)) {
            partition.state.notify();
        }
        let has_all_records = leader.high_watermark.is_some_and(|offset| offset <= partition.log().end_offset());
        if has_all_records && partition.journal().position().keeps_up_with(leader.decisions) {
            partition.state.lock().is_confirmed = true;
        }
        self.0.heard.update(|heard| {
            let offer = offer.map(Arc::from).or(heard.offer.take());
            heard.offer = offer.filter(|offer| leader.decisions.next == Some(offer.id));
            heard.leader = Some(leader);
        });
    }

    /// Cuts the log back to where it parts from the leader's, which has `epoch` up to `leaders_end`.
    async fn truncate(self, epoch: LeaderEpoch, leaders_end: Offset) -> Result<()> {
        let leader = self.0.leader;
        let cut = move |partition: &crate::Partition| {
            let log = partition.log();
            let to = log.end_of_epoch(epoch).map_or(leaders_end, |(_, own_end)| own_end.min(leaders_end));
            // No leader parts from a log before its start, so this one has lost track of its epochs.
            if to < log.start_offset() {
                log.note_loss(Offset(0)..log.end_offset());
                return Err(PartitionError::PartsBeforeStart { at: to }.into());
            }
            if to < log.high_watermark() {
                return Err(PartitionError::LeaderLacksCommitted { from: to }.into());
            }
            let name = partition.name();
            let end = log.end_offset();
            tracing::info!("cutting offsets {to} to {end} off {name}, which broker {leader} leads without them");
            reach("truncations");
            Ok(log.truncate(to)?)
        };
        self.0.rewrite(cut).await
    }
}
