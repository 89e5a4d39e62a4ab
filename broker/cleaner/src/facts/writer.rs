//! Gathers facts in offset order, and writes them out a sorted run at a time.

use weir_log::{Offset, Record, Result, Segment, Timestamp};

use super::file::{Coverage, SegmentFacts, SortedRun};
use super::rows::{
    Hashed, KeyRow, MarkerRow, OffsetRow, SortedRunHeader, SubjectRow, TimeRow, TimelineRow, TransactionRow,
    UnjudgedRow,
};
use super::sort::write_sorted;
use super::{BYTES_PER_RECORD, Share};
use crate::marker::Marker;
use crate::sealed::{Seal, SealedWriter, Sink};
use crate::{Facts, Seed};

pub struct FactsWriter {
    out: SealedWriter,
    base: Offset,
    seed: Seed,
    capacity: usize,
    /// If set, other records are left out.
    share: Option<Share>,
    /// About how many bytes it is to take.
    room: usize,
    offsets: Vec<OffsetRow>,
    keys: Vec<KeyRow>,
    subjects: Vec<SubjectRow>,
    times: Vec<TimeRow>,
    timelines: Vec<TimelineRow>,
    unjudged: Vec<UnjudgedRow>,
    markers: Vec<MarkerRow>,
    transactions: Vec<TransactionRow>,
}

impl FactsWriter {
    pub fn new(sink: Sink, segment: &Segment, seed: Seed, capacity: usize) -> Self {
        let expected = capacity.min(segment.records as usize);
        Self {
            out: SealedWriter::new(sink),
            base: segment.base_offset,
            seed,
            capacity,
            share: None,
            room: usize::MAX,
            offsets: Vec::with_capacity(expected),
            keys: Vec::with_capacity(expected),
            subjects: Vec::new(),
            times: Vec::new(),
            timelines: Vec::new(),
            unjudged: Vec::new(),
            markers: Vec::new(),
            transactions: Vec::new(),
        }
    }

    pub fn restrict_to(&mut self, share: Share, room: usize) {
        self.share = Some(share);
        self.room = room;
    }

    pub fn is_full(&self) -> bool {
        self.out.len() + self.offsets.len() * BYTES_PER_RECORD as usize >= self.room
    }

    #[inline(always)]
    fn leaves_out(&self, key: Option<&[u8]>, offset: Offset) -> bool {
        let hash = || key.map_or_else(|| self.seed.hash_alone(offset), |key| self.seed.hash(key));
        self.share.as_ref().is_some_and(|share| !share.has(hash()))
    }

    #[inline(always)]
    pub fn push(&mut self, record: &Record<'_>, facts: &Facts<'_>) -> Result<()> {
        if self.leaves_out(facts.key, record.offset) {
            return Ok(());
        }
        let has_own_key = is_same_key(record.key, facts.key);
        let written_with = record.key.filter(|_| !has_own_key && facts.key.is_some() && record.value.is_some());
        let index = self.begin_record(record.offset, 1 + usize::from(written_with.is_some()))?;
        if let Some(key) = written_with {
            self.keys.push(KeyRow::rekeyed(self.seed.hash(key), index));
        }
        let alone = || facts.tombstone.then(|| self.seed.hash_alone(record.offset));
        if let Some(hash) = facts.key.map(|key| self.seed.hash(key)).or_else(alone) {
            let row = KeyRow::new(hash, index, facts);
            self.keys.push(if has_own_key && record.value.is_none() { row.as_null() } else { row });
            if row.is_on_timeline() {
                let timeline = self.seed.timeline_of(facts);
                self.timelines.push(TimelineRow { index, timeline, cross_check: facts.cross_check.unwrap_or(0) });
            }
        }
        if let Some(subject) = facts.subject {
            self.subjects.push(SubjectRow {
                hash: self.seed.hash(subject),
                index,
                erases: facts.erases_subject.into(),
            });
        }
        if facts.keep_until.is_some() || facts.expire_at.is_some() {
            let keep_until = facts.keep_until.unwrap_or(Timestamp(i64::MIN)).0;
            self.times.push(TimeRow { index, keep_until, expire_at: facts.expire_at.unwrap_or(Timestamp::FOREVER).0 });
        }
        Ok(())
    }

    pub fn push_unjudged(&mut self, record: &Record<'_>, flags: u8) -> Result<()> {
        if self.leaves_out(None, record.offset) {
            return Ok(());
        }
        // Neighbours in a share were not in a row.
        let flags = if self.share.is_some() { flags & !UnjudgedRow::TRAPPED } else { flags };
        let index = self.begin_record(record.offset, 1)?;
        if let Some(key) = record.key {
            self.keys.push(KeyRow::unjudged(self.seed.hash(key), index));
        }
        self.unjudged.push(UnjudgedRow { index, flags });
        Ok(())
    }

    /// Of an aborted record's `facts` only the subject counts, for holds and erasures. `None` if it is unjudged.
    pub fn push_aborted(&mut self, record: &Record<'_>, facts: Option<&Facts<'_>>) -> Result<()> {
        if self.leaves_out(None, record.offset) {
            return Ok(());
        }
        let index = self.begin_record(record.offset, 0)?;
        self.transactions.push(TransactionRow { index, is_aborted: 1 });
        match facts.map(|facts| facts.subject) {
            Some(Some(subject)) => self.subjects.push(SubjectRow { hash: self.seed.hash(subject), index, erases: 0 }),
            Some(None) => {}
            None => self.unjudged.push(UnjudgedRow { index, flags: 0 }),
        }
        Ok(())
    }

    pub fn push_transaction_marker(&mut self, offset: Offset) -> Result<()> {
        if !self.leaves_out(None, offset) {
            let index = self.begin_record(offset, 0)?;
            self.transactions.push(TransactionRow { index, is_aborted: 0 });
        }
        Ok(())
    }

    /// Notes that `record`, which has just been pushed, is this `marker`.
    pub fn note_marker(&mut self, record: &Record<'_>, marker: &Marker<'_>) {
        let is_in_share = self.offsets.last().is_some_and(|row| self.base + row.0.into() == record.offset);
        if is_in_share && let Some(subject) = marker.subject {
            let index = self.offsets.len() as u32 - 1;
            self.markers.push(MarkerRow { hash: subject.as_number(), index, stands_for: marker.offset.0 });
        }
    }

    #[inline(always)]
    fn begin_record(&mut self, offset: Offset, key_rows: usize) -> Result<u32> {
        if self.offsets.len() >= self.capacity || self.keys.len() + key_rows > self.capacity {
            self.write_run()?;
        }
        self.offsets.push(OffsetRow((offset - self.base) as u32));
        Ok(self.offsets.len() as u32 - 1)
    }

    /// Takes over the facts of those records of `run` whose index `survives`.
    pub fn carry(&mut self, run: &SortedRun<'_>, survives: impl Fn(usize) -> bool) -> Result<()> {
        const GONE: u32 = u32::MAX;
        let survivors = (0..run.len()).filter(|&index| survives(index)).count();
        let key_rows = run.keys.iter().filter(|row| survives(row.index as usize)).count();
        if self.offsets.len() + survivors > self.capacity || self.keys.len() + key_rows > self.capacity {
            self.write_run()?;
        }
        let mut renumbered = vec![GONE; run.len()];
        for index in (0..run.len()).filter(|&index| survives(index)) {
            renumbered[index] = self.offsets.len() as u32;
            self.offsets.push(OffsetRow((run.offset(index) - self.base) as u32));
        }
        let new = |old: u32| Some(renumbered[old as usize]).filter(|&index| index != GONE);

        self.keys.extend(run.keys.iter().filter_map(|row| Some(row.at(new(row.index)?))));
        self.subjects.extend(run.subjects.iter().filter_map(|row| Some(SubjectRow { index: new(row.index)?, ..*row })));
        self.times.extend(run.times.iter().filter_map(|row| Some(TimeRow { index: new(row.index)?, ..*row })));
        self.timelines
            .extend(run.timelines.iter().filter_map(|row| Some(TimelineRow { index: new(row.index)?, ..*row })));
        self.markers.extend(run.markers.iter().filter_map(|row| Some(MarkerRow { index: new(row.index)?, ..*row })));
        self.transactions
            .extend(run.transactions.iter().filter_map(|row| Some(TransactionRow { index: new(row.index)?, ..*row })));
        // Traps that become neighbours because what lay between them went were not in a row.
        let thinned = survivors < run.len();
        self.unjudged.extend(run.unjudged.iter().filter_map(|row| {
            let flags = if thinned { row.flags & !UnjudgedRow::TRAPPED } else { row.flags };
            Some(UnjudgedRow { index: new(row.index)?, flags })
        }));
        Ok(())
    }

    fn write_run(&mut self) -> Result<()> {
        fn drain<T: bytemuck::Pod>(rows: &mut Vec<T>, out: &mut SealedWriter) -> Result<()> {
            out.write(rows)?;
            rows.clear();
            Ok(())
        }
        fn drain_sorted<T: Hashed>(rows: &mut Vec<T>, out: &mut SealedWriter) -> Result<()> {
            write_sorted(rows, out)?;
            rows.clear();
            Ok(())
        }
        if self.offsets.is_empty() {
            return Ok(());
        }

        self.out.write(&[SortedRunHeader {
            records: self.offsets.len() as u32,
            keys: self.keys.len() as u32,
            subjects: self.subjects.len() as u32,
            times: self.times.len() as u32,
            timelines: self.timelines.len() as u32,
            unjudged: self.unjudged.len() as u32,
            markers: self.markers.len() as u32,
            transactions: self.transactions.len() as u32,
        }])?;
        drain(&mut self.offsets, &mut self.out)?;
        drain_sorted(&mut self.keys, &mut self.out)?;
        drain_sorted(&mut self.subjects, &mut self.out)?;
        drain(&mut self.times, &mut self.out)?;
        drain(&mut self.timelines, &mut self.out)?;
        drain(&mut self.unjudged, &mut self.out)?;
        drain_sorted(&mut self.markers, &mut self.out)?;
        drain(&mut self.transactions, &mut self.out)
    }

    pub fn finish(mut self, coverage: Coverage, seal: Seal) -> Result<SegmentFacts> {
        self.write_run()?;
        let runs_len = self.out.len();
        self.out.write(&[coverage])?;
        Ok(SegmentFacts::new(self.out.seal(seal)?.into_map()?, self.base, runs_len, coverage))
    }
}

/// Most policies hand back the record's own bytes, which need no comparing.
#[inline(always)]
fn is_same_key(own: Option<&[u8]>, given: Option<&[u8]>) -> bool {
    own.zip(given).is_some_and(|(own, given)| std::ptr::eq(own, given) || own == given)
}
