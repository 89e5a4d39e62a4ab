//! The key index: a partition's facts by offset and by key, so that readers get the policy's answer without a pass.
//!
//! It is built from the facts that passes store, and hands on to them what it judges itself. It has no file that
//! outlives it, so there is nothing to recover: whenever it may be wrong, it is dropped and built again.

mod column;
mod deaths;
mod descent;
mod entries;
mod feed;
mod markers;
mod question;
mod source;
mod table;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use weir_log::{Offset, Timestamp};

pub use markers::DueMarkers;
pub use source::IndexSource;

use crate::facts::{PolicySession, seal_for};
use crate::sealed::Seal;
use crate::{Error, Judge, MarkedReasons, PendingRemoval, Ranges, Readers, Result, Unstored};
use entries::Entry;
use feed::Index;
use question::{Answer, Circumstances, Question};

/// A selection that has found nothing ends after this many records, so that it holds up no writer of the index for long.
const MAX_LOOKS: usize = 1 << 18;
/// What these leave is judged along with the records that are not committed.
const MAX_STEPS_WHILE_WRITERS_WAIT: usize = 8;
/// After a failure it rests for so many times as long as that took, and for this long at least.
const REST_FACTOR: u32 = 4;
const MIN_REST: Duration = Duration::from_secs(1);

/// One partition's key index. It takes no room until it is first used, and its methods may block on the disk.
///
/// Locks are taken in the order of the fields.
#[derive(Default)]
pub struct KeyIndex {
    built: RwLock<Option<(Basis, Index)>>,
    /// The policy's instance, kept between steps while it is in use.
    spare_judge: Mutex<Option<SpareJudge>>,
    failure: Mutex<Option<Failure>>,
    cleaning: Mutex<Cleaning>,
    unstored: Unstored,
    /// Counts the times that the log has changed in ways that the index was not told of.
    generation: AtomicU64,
    /// The latest orders that markers have been sought under.
    orders_version: AtomicU64,
}

/// An index is right for as long as these stay the same.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Basis {
    facts: Seal,
    do_keys_compete: bool,
    markers: MarkedReasons,
    generation: u64,
}

struct SpareJudge {
    facts: Seal,
    judge: Box<dyn Judge>,
    is_in_use: bool,
}

struct Failure {
    basis: Basis,
    cause: String,
    /// It has happened before, or would surely happen again.
    is_lasting: bool,
    /// By the clock's uptime.
    retry_at: Duration,
}

/// How the partition's cleaning stands.
#[derive(Clone, Copy, Default)]
struct Cleaning {
    dead_below: Offset,
    pass: Option<PendingRemoval>,
    /// Where the log ended for a decision that is stored, and not yet applied.
    pending_decision: Option<Offset>,
}

/// Which records a reader wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// Those that a fetch serves.
    Served,
    /// Those that are live and not tombstones. No record from the reader's end on outranks one.
    Table,
}

/// The records that a reader gets of a stretch of the log.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Their offsets, in order.
    pub offsets: Vec<Offset>,
    /// Where the stretch ends, which may be before the end that was asked for.
    pub end: Offset,
    /// It ends at a record whose fate depends on the pass that is under way.
    pub is_held_back: bool,
    /// The offsets of its other records.
    pub left_out: Vec<Offset>,
    /// Those of them that the policy failed on.
    pub unjudged: Vec<Offset>,
}

/// What is known of one key.
#[derive(Clone, Debug, Default)]
pub struct KeyOffsets {
    /// Its live records, top first.
    pub live: Vec<Offset>,
    /// A later record that was written with it, and that the policy failed on.
    pub unjudged: Option<Offset>,
}

impl KeyIndex {
    fn basis(&self, source: &IndexSource<'_>) -> Basis {
        Basis {
            facts: seal_for(source.policy, source.seed),
            do_keys_compete: source.config.compact,
            markers: source.config.markers,
            generation: self.generation.load(SeqCst),
        }
    }

    /// Shows `look` the index, if it is of `source` and has the records below `end`.
    fn look<T>(&self, source: &IndexSource<'_>, end: Offset, look: impl FnOnce(&Index) -> T) -> Option<T> {
        let built = self.built.read();
        let (_, index) = built.as_ref().filter(|(basis, index)| *basis == self.basis(source) && index.end >= end)?;
        Some(look(index))
    }

    /// The offset up to which it has the records of `source`, if it has been begun.
    pub fn end(&self, source: &IndexSource<'_>) -> Option<Offset> {
        self.look(source, Offset(0), |index| index.end)
    }

    /// Takes up to so many `steps` towards having the records below `end`, and says whether it has them.
    pub fn catch_up(&self, source: &IndexSource<'_>, end: Offset, steps: usize) -> Result<bool> {
        let has_them = || self.look(source, end, |_| ()).is_some();
        for _ in 0..steps {
            if has_them() {
                break;
            }
            let began = source.log.clock().uptime();
            self.step(source, end).inspect_err(|error| self.note_failure(source, error, began))?;
        }
        let has_caught_up = has_them();
        if has_caught_up {
            *self.failure.lock() = None;
        }
        Ok(has_caught_up)
    }

    fn step(&self, source: &IndexSource<'_>, end: Offset) -> Result<()> {
        let mut built = self.built.write();
        let basis = self.basis(source);
        built.take_if(|(old, index)| *old != basis || index.is_torn);
        let (_, index) = built.get_or_insert_with(|| {
            self.unstored.clear();
            (basis, Index::new(source))
        });
        if index.end >= end {
            return Ok(());
        }
        let stepped = self.with_session(source, |session| index.step(source, &self.unstored, session));
        built.take_if(|(_, index)| index.is_torn);
        match stepped {
            // The log's start has moved meanwhile, and the next step goes on from there.
            Err(Error::Log(weir_log::Error::OutOfRange { offset, log })) if offset < log.start => Ok(()),
            // Its caller will come again with the new rules.
            Err(Error::Revoked) => Ok(()),
            stepped => stepped.and_then(|()| Ok(source.log.folder().check_reads()?)),
        }
    }

    fn with_session<T>(&self, source: &IndexSource<'_>, work: impl FnOnce(&mut PolicySession<'_>) -> T) -> T {
        let facts = seal_for(source.policy, source.seed);
        let mut session = PolicySession::new(source.policy, source.partition, source.permit);
        session.judge = self.spare_judge.lock().take().filter(|spare| spare.facts == facts).map(|spare| spare.judge);
        let outcome = work(&mut session);
        *self.spare_judge.lock() = session.judge.map(|judge| SpareJudge { facts, judge, is_in_use: true });
        outcome
    }

    fn note_failure(&self, source: &IndexSource<'_>, error: &Error, began: Duration) {
        let now = source.log.clock().uptime();
        let retry_at = now + MIN_REST.max(now.saturating_sub(began) * REST_FACTOR);
        let basis = self.basis(source);
        let mut failure = self.failure.lock();
        let earlier = failure.take().filter(|earlier| earlier.basis == basis);
        // A busy moment, with a timeout or no file to spare, is no reason to serve stale writes.
        let may_pass = match error {
            Error::Log(error) => matches!(error, weir_log::Error::Io { .. }),
            other => matches!(other, Error::Policy(_)),
        };
        let is_lasting = earlier.is_some() || !may_pass;
        *failure = Some(Failure { basis, cause: error.to_string(), is_lasting, retry_at });
        if is_lasting && earlier.is_none_or(|earlier| !earlier.is_lasting) {
            let name = source.partition;
            tracing::warn!("{}-{} is served as stored for now: {}", name.topic, name.index, error.for_log());
        }
    }

    /// Why it cannot catch up with `source`, if that is for more than a moment. The cause may quote a record. This does
    /// not block.
    pub fn failure(&self, source: &IndexSource<'_>) -> Option<String> {
        let is_current = |failure: &&Failure| failure.is_lasting && failure.basis == self.basis(source);
        self.failure.lock().as_ref().filter(is_current).map(|failure| failure.cause.clone())
    }

    /// Whether it is too soon after any failure to try again. This does not block.
    pub fn is_resting(&self, source: &IndexSource<'_>) -> bool {
        let is_resting = |it: &Failure| it.basis == self.basis(source) && source.log.clock().uptime() < it.retry_at;
        self.failure.lock().as_ref().is_some_and(is_resting)
    }

    /// To be asked after the reader has seen its records committed, and before it looks at the index.
    fn circumstances<'a>(&self, source: &IndexSource<'a>) -> Circumstances<'a> {
        let Cleaning { dead_below, pass, pending_decision } = *self.cleaning.lock();
        let removal = pass.or(pending_decision.map(|end| PendingRemoval::unknown(end, source.config)));
        Circumstances::new(source, dead_below, removal)
    }

    /// Up to `most` of the records among `offsets` that are `wanted` by a reader for whom the log ends at `log_end`.
    /// `None` if the index does not reach that far.
    pub fn select(
        &self,
        source: &IndexSource<'_>,
        wanted: Wanted,
        offsets: Range<Offset>,
        log_end: Offset,
        most: usize,
    ) -> Result<Option<Selection>> {
        let circumstances = self.circumstances(source);
        let selection = self.look(source, log_end, |Index { entries, .. }| {
            let rivals = if wanted == Wanted::Table { entries.count_below(log_end) } else { entries.len() };
            let mut question = Question::new(entries, &circumstances, rivals);
            let mut selection = Selection { end: offsets.end, ..Selection::default() };
            let first = entries.count_below(offsets.start);
            let records = (first..entries.len()).map(|number| (number, entries.get(number)));
            for (number, entry) in records.take_while(|(_, entry)| entry.offset() < offsets.end) {
                let answer = match wanted {
                    _ if selection.offsets.len() == most
                        || selection.offsets.is_empty() && number - first == MAX_LOOKS =>
                    {
                        None
                    }
                    _ if entry.is_gone() => continue,
                    _ if entry.is(Entry::HIDDEN) => Some(Answer::No),
                    Wanted::Served => Some(question.is_served(number, &entry)),
                    Wanted::Table => Some(question.is_in_table(number, &entry)),
                };
                match answer {
                    Some(Answer::Yes) => selection.offsets.push(entry.offset()),
                    Some(Answer::No) => {
                        selection.left_out.push(entry.offset());
                        selection.unjudged.extend(entry.is(Entry::UNJUDGED).then(|| entry.offset()));
                    }
                    Some(Answer::NotYetKnown) | None => {
                        return Selection { end: entry.offset(), is_held_back: answer.is_some(), ..selection };
                    }
                }
            }
            selection
        });
        source.log.folder().check_reads()?;
        Ok(selection)
    }

    /// The records of the policy's `key`. `None` if the index does not reach `log_end`.
    pub fn find(&self, source: &IndexSource<'_>, key: &[u8], log_end: Offset) -> Result<Option<KeyOffsets>> {
        let circumstances = self.circumstances(source);
        let offsets = self.look(source, log_end, |Index { entries, .. }| {
            let question = Question::new(entries, &circumstances, entries.len());
            let offsets = |key| KeyOffsets { live: question.live_records(key), unjudged: question.later_unjudged(key) };
            entries.keys.find(source.seed.hash(key)).map(offsets).unwrap_or_default()
        });
        source.log.folder().check_reads()?;
        Ok(offsets)
    }

    /// Shows `look` the index if it has all that is committed, and is not being changed just now.
    fn glance<T>(&self, source: &IndexSource<'_>, look: impl FnOnce(&Index) -> T) -> Option<T> {
        let built = self.built.try_read()?;
        let is_current =
            |(basis, index): &&(Basis, Index)| *basis == self.basis(source) && index.end >= source.log.stable_offset();
        built.as_ref().filter(is_current).map(|(_, index)| look(index))
    }

    /// Whether it is sure to have all that is committed. This does not wait for the index.
    pub fn is_current(&self, source: &IndexSource<'_>) -> bool {
        self.glance(source, |_| ()).is_some()
    }

    /// False if it is sure that no marker is due. This does not wait for the index.
    pub fn may_have_due_markers(&self, source: &IndexSource<'_>) -> bool {
        self.glance(source, |index| markers::may_have_unmarked(index, source)).unwrap_or(true)
    }

    /// Notes the orders of `source`, and says whether they are the latest. Under earlier ones no more markers are made.
    pub fn note_orders(&self, source: &IndexSource<'_>) -> bool {
        self.orders_version.fetch_max(source.orders_version, SeqCst) <= source.orders_version
    }

    /// Some of the markers that were `due_by` that time for the records that it has.
    pub fn due_markers(&self, source: &IndexSource<'_>, due_by: Timestamp) -> Result<DueMarkers> {
        let circumstances = self.circumstances(source);
        let mut built = self.built.write();
        // Under earlier orders, the records that an erasure has queued would be dropped as live.
        let is_usable = |basis: &Basis| *basis == self.basis(source) && self.note_orders(source);
        let Some((_, index)) = built.as_mut().filter(|(basis, _)| is_usable(basis)) else {
            return Ok(DueMarkers::default());
        };
        let due_by = due_by.min(circumstances.now);
        let found = markers::find_unmarked(index, source, &circumstances, due_by);
        let has_more = index.entries.deaths.as_ref().is_some_and(|deaths| deaths.has_due(due_by));
        let unmarked = found.inspect_err(|_| *built = None)?;
        drop(built);
        // Records that are due again at once must not keep their writer going round.
        let has_more = has_more && unmarked.is_empty();
        self.with_session(source, |session| DueMarkers::prepare(&unmarked, has_more, source, session))
    }

    /// The batches of those markers that are still `due`. Nothing else may be appended from now until they are.
    pub fn marker_batches(&self, source: &IndexSource<'_>, due: DueMarkers) -> Result<Vec<u8>> {
        if !self.note_orders(source) {
            return Ok(Vec::new());
        }
        self.catch_up(source, source.log.stable_offset(), MAX_STEPS_WHILE_WRITERS_WAIT)?;
        let make = |index: &Index| self.with_session(source, |session| due.into_batches(index, source, session));
        self.look(source, Offset(0), make).unwrap_or(Ok(Vec::new()))
    }

    /// Builds it anew if most of its records have been removed, while readers go on with the old one. For the holder of
    /// the cleaner.
    pub fn shrink(&self, source: &IndexSource<'_>) -> Result<()> {
        let basis = self.basis(source);
        let sparse_to = self.look(source, Offset(0), |index| index.entries.is_sparse().then_some(index.end));
        let Some(end) = sparse_to.flatten() else { return Ok(()) };
        let mut fresh = Index::new(source);
        while fresh.end < end.min(source.log.stable_offset()) {
            self.with_session(source, |session| fresh.step(source, &self.unstored, session))?;
        }
        let old =
            self.built.write().as_mut().filter(|(old, _)| *old == basis).map(|(_, old)| std::mem::replace(old, fresh));
        // Its files are closed outside the lock.
        drop(old);
        Ok(())
    }

    /// Notes that retention, or a request, has killed the records below `offset`.
    pub fn set_dead_below(&self, offset: Offset) {
        self.cleaning.lock().dead_below = offset;
    }

    /// Notes that a decision is stored which went by the records below `end`, or that none is.
    pub fn set_pending_decision(&self, end: Option<Offset>) {
        self.cleaning.lock().pending_decision = end;
    }

    /// Lets go of what is outdated, and of a policy's instance that has been idle since the last call.
    pub fn maintain(&self) {
        self.spare_judge.lock().take_if(|spare| !std::mem::take(&mut spare.is_in_use));
        let generation = self.generation.load(SeqCst);
        let is_outdated = |(basis, _): &(Basis, Index)| basis.generation < generation;
        if self.built.try_read().is_some_and(|built| built.as_ref().is_some_and(is_outdated))
            && let Some(mut built) = self.built.try_write()
            && built.take_if(|it| is_outdated(it)).is_some()
        {
            self.unstored.clear();
        }
    }
}

impl Readers for KeyIndex {
    fn unstored(&self) -> &Unstored {
        &self.unstored
    }

    fn expect(&self, removal: Option<PendingRemoval>) {
        self.cleaning.lock().pass = removal;
    }

    fn note_removed(&self, gone: &Ranges) {
        let mut built = self.built.write();
        self.unstored.note_removed(gone.end());
        built.take_if(|(_, index)| index.entries.remove(gone).is_err());
    }

    /// This does not block.
    fn lose_track(&self) {
        self.generation.fetch_add(1, SeqCst);
    }
}
