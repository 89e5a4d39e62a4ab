//! Checks and copies a partition's folder of Kafka's. The source is only ever read.

use std::sync::Arc;

use super::epochs::LeaderEpochs;
use super::{Log, LogConfig};
use crate::batch::Flaw;
use crate::disk::Access;
use crate::segment::{FileKind, FileName, SegmentBytes, Stage};
use crate::transactions::SegmentTransactions;
use crate::{Batch, Clock, Damage, Error, Folder, LeaderEpoch, Offset, Result, Size};

/// The byte of a batch, and of an older format's message, that says which format it has.
const MAGIC_AT: usize = 16;

/// A log of Kafka's that has been read whole, and that weir can serve.
#[derive(Clone)]
pub struct ForeignLog {
    folder: Folder,
    bases: Vec<Offset>,
    epochs: Vec<(LeaderEpoch, Offset)>,
    /// The first offset that Kafka served.
    pub start_offset: Offset,
    /// The offset that the next record gets.
    pub end_offset: Offset,
    /// How many records lie between the two.
    pub records: u64,
    /// The size of its `.log` files.
    pub size: Size,
}

impl ForeignLog {
    /// Reads every record in `folder`. `start` is what Kafka's checkpoint says of it, or 0.
    pub fn survey(folder: Folder, start: Offset) -> Result<Self> {
        let files: Vec<FileName> = folder.list()?.iter().filter_map(|name| FileName::parse(name)).collect();
        let refuse = |cause: &str| Error::Foreign { path: folder.path().to_owned(), cause: cause.into() };
        if files.iter().any(|file| file.stage == Stage::Swap) {
            return Err(refuse("it has .swap files; start Kafka, so that it finishes cleaning, and stop it cleanly"));
        }
        let is_log = |file: &&FileName| file.kind == FileKind::Log && file.stage == Stage::Live;
        let bases: Vec<Offset> = files.iter().filter(is_log).map(|file| file.base).collect();
        let (Some(&first), Some(&last)) = (bases.first(), bases.last()) else {
            return Err(refuse("it has no .log files; give a partition's folder, or the folder that holds those"));
        };

        let start_offset = start.max(first);
        let epochs = Vec::new();
        let mut log = Self { folder, bases, epochs, start_offset, end_offset: last, records: 0, size: Size(0) };
        let mut buffer = Vec::new();
        let mut transactions = SegmentTransactions::default();
        for index in 0..log.bases.len() {
            let file = log.segment(index)?;
            for batch in file.scan() {
                let batch = batch.map_err(|damage| unreadable(&file, damage))?;
                transactions.add(&batch);
                log.add(&batch, &mut buffer).map_err(|flaw| unreadable(&file, file.damage_in(&batch, flaw)))?;
            }
        }
        // Only Kafka's coordinator knows whether it has been committed.
        if let Some(first) = transactions.open.earliest() {
            let cause = format!(
                "it has an open transaction at offset {first}; start Kafka, let that end or abort it with kafka-transactions.sh, and stop Kafka cleanly"
            );
            return Err(Error::Foreign { path: log.folder.path().to_owned(), cause });
        }
        if log.start_offset > log.end_offset {
            let cause = format!(
                "it ends at offset {}, before its start of {start}; start Kafka, and stop it cleanly",
                log.end_offset
            );
            return Err(Error::Foreign { path: log.folder.path().to_owned(), cause });
        }
        Ok(log)
    }

    /// Where it is.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    fn segment(&self, index: usize) -> Result<SegmentBytes> {
        let file = self.folder.open(&FileKind::Log.name(self.bases[index]), Access::Read)?;
        let next_base = self.bases.get(index + 1).copied();
        Ok(SegmentBytes::unsummarised(file.map()?, file.path().to_owned(), self.bases[index], next_base))
    }

    fn add(&mut self, batch: &Batch<'_>, buffer: &mut Vec<u8>) -> Result<(), Flaw> {
        for record in batch.records(buffer)? {
            self.records += u64::from(record?.offset >= self.start_offset && !batch.is_control());
        }
        if batch.leader_epoch() > self.epochs.last().map_or(LeaderEpoch(-1), |&(latest, _)| latest) {
            self.epochs.push((batch.leader_epoch(), batch.base_offset()));
        }
        self.size += batch.size();
        self.end_offset = self.end_offset.max(batch.next_offset());
        Ok(())
    }

    /// Makes a log of weir's in the empty folder `to`, and shows `progress` each stretch copied.
    pub fn copy(&self, to: &Folder, clock: Arc<dyn Clock>, config: LogConfig, progress: impl Fn(Size)) -> Result<()> {
        for (index, &base) in self.bases.iter().enumerate() {
            let source = self.segment(index)?;
            to.write(&FileKind::Log.name(base), source.bytes())?;
            progress(Size::of(source.bytes()));
        }
        LeaderEpochs::create(to, &self.epochs)?;

        // Opening reads and syncs the copy, and makes its manifest, summaries and indexes.
        let log = Log::open(to.clone(), clock, LogConfig { is_committed_by_caller: false, ..config })?;
        log.recheck_damage()?;
        let size: Size = log.segments().iter().map(|segment| segment.size).sum();
        if (size, log.high_watermark()) != (self.size, self.end_offset) {
            let cause = "it changed while it was copied; stop Kafka first".into();
            return Err(Error::Foreign { path: self.folder.path().to_owned(), cause });
        }
        log.trim(self.start_offset)?;
        log.close()
    }
}

fn unreadable(file: &SegmentBytes, Damage { path, bytes, offsets, flaw }: Damage) -> Error {
    // A message of an old format may be shorter than a batch's header.
    let rest = file.bytes().get(bytes.start..).unwrap_or_default();
    let is_padding = rest.iter().take(MAGIC_AT).all(|&byte| byte == 0);
    let cause = match rest.get(MAGIC_AT) {
        Some(magic @ (0 | 1)) if !is_padding => format!(
            "it has the old message format {magic} at byte {}, and weir reads only format 2; copy its records with a consumer",
            bytes.start
        ),
        _ => format!(
            "it is damaged at byte {}, from offset {}: {flaw}; start Kafka, so that it recovers the log, and stop it cleanly",
            bytes.start, offsets.start
        ),
    };
    Error::Foreign { path, cause }
}
