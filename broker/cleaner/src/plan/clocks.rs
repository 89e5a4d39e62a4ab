//! When each tombstone was first found to hide nothing. A clock that is lost starts over.

use bytemuck::{Pod, Zeroable};
use weir_log::disk::Access;
use weir_log::{Folder, Map, Offset, Result, Timestamp};

use super::Plan;
use super::marks::Mark;
use crate::Fingerprint;
use crate::sealed::{Seal, SealedWriter};

const FILE: &str = "weir-tombstones";
const DRAFT: &str = "weir-tombstones.tmp";

/// The file is these, in offset order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed)]
struct Clock {
    offset: i64,
    started_at: i64,
}

/// A partition's running tombstone clocks.
pub struct TombstoneClocks<'a> {
    folder: &'a Folder,
    seal: Seal,
    file: Option<Map>,
    body_len: usize,
}

impl<'a> TombstoneClocks<'a> {
    /// Reads the clocks that were started under `policy`.
    pub fn load(folder: &'a Folder, policy: Fingerprint) -> Result<Self> {
        let (seal, file) = (Seal::new(*b"tomb", 1, policy), folder.map(FILE)?);
        let body_len = file.as_ref().and_then(|file| seal.open(file)).map_or(0, <[u8]>::len);
        Ok(Self { folder, seal, file, body_len })
    }

    /// Has them all start over.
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
        for clock in self.stored() {
            if Timestamp(clock.started_at) + plan.given.config.tombstone_retention <= plan.given.now {
                let offset = Offset(clock.offset);
                plan.numbers(offset..offset + 1).for_each(|number| plan.marks.add(number, Mark::CLOCK_RAN_OUT));
            }
        }
    }

    /// Starts and stops clocks as the last round found, and says when the next one runs out.
    ///
    /// This must be durable before the round's removals: a tombstone that is hiding something
    /// again has to lose its old clock before the evidence goes.
    pub fn update(&mut self, plan: &Plan<'_>, now: Timestamp) -> Result<Option<Timestamp>> {
        let unchanged = self.running(plan, now).eq(self.stored().iter().copied());
        // Another policy's clocks must not be found again, should that policy come back.
        let is_foreign = self.file.as_ref().is_some_and(|file| self.body_len == 0 && self.seal.open(file).is_none());
        if !unchanged || is_foreign {
            let mut out = SealedWriter::new(self.folder.open(DRAFT, Access::Truncate)?);
            self.running(plan, now).try_for_each(|clock| out.write(&[clock]))?;
            let body_len = out.len();
            let file = out.seal(self.seal)?;
            file.sync()?;
            self.folder.rename(DRAFT, FILE)?;
            self.folder.sync()?;
            (self.file, self.body_len) = (Some(file.map()?), body_len);
        }
        let ends =
            self.stored().iter().map(|clock| Timestamp(clock.started_at) + plan.given.config.tombstone_retention);
        Ok(ends.filter(|&end| end > plan.given.now).min())
    }

    fn running(&self, plan: &Plan<'_>, now: Timestamp) -> impl Iterator<Item = Clock> {
        let mut stored = self.stored().iter().copied().peekable();
        let tombstones =
            plan.records(Offset(0)..plan.given.scope_end, |mark| mark.has(Mark::HIDES_NOTHING).then_some(()));
        tombstones.map(move |(_, Offset(offset), ())| {
            while stored.next_if(|clock| clock.offset < offset).is_some() {}
            stored.next_if(|clock| clock.offset == offset).unwrap_or(Clock { offset, started_at: now.0 })
        })
    }
}
