//! When each tombstone was first found to hide nothing. A clock that is lost starts over.

use bytemuck::{Pod, Zeroable};
use weir_log::disk::Access;
use weir_log::{Folder, Log, Map, Offset, Result, Size, Timestamp};

use super::Plan;
use super::states::PackedState;
use crate::Fingerprint;
use crate::sealed::{Seal, SealedWriter, Sink};

const FILE: &str = "weir-tombstones";
const DRAFT: &str = "weir-tombstones.tmp";

/// The file is these, in offset order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed)]
struct Clock {
    offset: i64,
    started_at: i64,
}

/// A partition's tombstone clocks as their file has them, for another replica to go on with.
pub struct StoredClocks(Map);

impl StoredClocks {
    /// Those of `log`, if it has any.
    pub fn read(log: &Log) -> Result<Option<Self>> {
        Ok(log.folder().map(FILE)?.map(Self))
    }

    /// Makes another replica's [`StoredClocks::bytes`] those of `log`. They are checked when they are used.
    pub fn replace(log: &Log, bytes: &[u8]) -> Result<()> {
        log.folder().replace(FILE, bytes)
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The checksum that ends it.
    pub fn checksum(&self) -> u32 {
        self.0.last_chunk().copied().map_or(0, u32::from_le_bytes)
    }
}

/// A partition's running tombstone clocks.
pub struct TombstoneClocks<'a> {
    folder: &'a Folder,
    seal: Seal,
    file: Option<Map>,
    body_len: usize,
    /// How many clocks the last update had no room to start.
    unstarted: usize,
}

impl<'a> TombstoneClocks<'a> {
    /// Reads the clocks that were started under `policy`.
    pub fn load(folder: &'a Folder, policy: Fingerprint) -> Result<Self> {
        let seal = Seal::new(*b"tomb", 1, policy);
        let file = folder.map(FILE)?;
        let body_len = file.as_ref().and_then(|file| seal.open(file)).map_or(0, <[u8]>::len);
        Ok(Self { folder, seal, file, body_len, unstarted: 0 })
    }

    /// Makes every clock start over.
    pub fn discard(folder: &Folder) -> Result<()> {
        folder.remove(FILE)
    }

    fn stored(&self) -> &[Clock] {
        self.file.as_ref().and_then(|file| bytemuck::try_cast_slice(&file[..self.body_len]).ok()).unwrap_or_default()
    }

    /// When the clock of the tombstone at `offset` started, if it has.
    pub fn started(&self, offset: Offset) -> Option<Timestamp> {
        let at = self.stored().binary_search_by_key(&offset.0, |clock| clock.offset).ok()?;
        Some(Timestamp(self.stored()[at].started_at))
    }

    /// Tells `plan` which clocks have run out, before its first round.
    pub fn inform(&self, plan: &Plan<'_>) {
        for offset in self.run_out(plan) {
            plan.numbers(offset..offset + 1).for_each(|number| plan.states.add(number, PackedState::CLOCK_RAN_OUT));
        }
    }

    /// An offset from which on `plan` will find no tombstone spent.
    pub fn spent_below(&self, plan: &Plan<'_>) -> Offset {
        if plan.inputs.config.tombstone_retention.is_zero() {
            return plan.inputs.scope_end;
        }
        self.run_out(plan).last().map_or(Offset(0), |last| last + 1)
    }

    fn run_out(&self, plan: &Plan<'_>) -> impl Iterator<Item = Offset> {
        let has_run_out =
            |clock: &&Clock| Timestamp(clock.started_at) + plan.inputs.config.tombstone_retention <= plan.inputs.now;
        self.stored().iter().filter(has_run_out).map(|clock| Offset(clock.offset))
    }

    /// Starts and stops clocks as the last round found, and says when they next need a pass.
    ///
    /// This must be durable before the round's removals: a tombstone that is hiding something
    /// again has to lose its old clock before the evidence goes.
    pub fn update(&mut self, plan: &Plan<'_>, now: Timestamp) -> Result<Option<Timestamp>> {
        self.unstarted = 0;
        let unchanged = self.running(plan, now).eq(self.stored().iter().copied());
        // Another policy's clocks must not be found again, should that policy come back.
        let is_foreign = self.file.as_ref().is_some_and(|file| self.body_len == 0 && self.seal.open(file).is_none());
        if !unchanged || is_foreign {
            match self.write(plan, now) {
                // The removals that follow make room, and must not wait for the clocks.
                Err(error) if error.is_full() => {
                    self.folder.remove(DRAFT)?;
                    Self::discard(self.folder)?;
                    let unstarted = self.running(plan, now).count();
                    *self = Self { file: None, body_len: 0, unstarted, ..*self };
                }
                written => *self = written?,
            }
            self.folder.sync()?;
        }
        let ends =
            self.stored().iter().map(|clock| Timestamp(clock.started_at) + plan.inputs.config.tombstone_retention);
        Ok(ends.filter(|&end| end > plan.inputs.now).min())
    }

    /// The room that the clocks need, if the last update did not find it.
    pub fn awaited_room(&self) -> Option<Size> {
        (self.unstarted > 0).then(|| Size((self.unstarted * size_of::<Clock>()) as u64))
    }

    fn write(&self, plan: &Plan<'_>, now: Timestamp) -> Result<Self> {
        let mut out = SealedWriter::new(Sink::File(self.folder.open(DRAFT, Access::Truncate)?));
        self.running(plan, now).try_for_each(|clock| out.write(&[clock]))?;
        let body_len = out.len();
        let file = out.seal(self.seal)?;
        file.sync()?;
        self.folder.rename(DRAFT, FILE)?;
        Ok(Self { file: Some(file.into_map()?), body_len, ..*self })
    }

    fn running(&self, plan: &Plan<'_>, now: Timestamp) -> impl Iterator<Item = Clock> {
        let mut stored = self.stored().iter().copied().peekable();
        let tombstones =
            plan.records(Offset(0)..plan.inputs.scope_end, |state| state.has(PackedState::HIDES_NOTHING).then_some(()));
        tombstones.map(move |(_, Offset(offset), ())| {
            while stored.next_if(|clock| clock.offset < offset).is_some() {}
            stored.next_if(|clock| clock.offset == offset).unwrap_or(Clock { offset, started_at: now.0 })
        })
    }
}
