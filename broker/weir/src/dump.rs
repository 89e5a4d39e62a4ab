//! `weir dump`: segment files, in the words of Kafka's DumpLogSegments.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use weir_log::disk::Access;
use weir_log::segment::index::{Entry, OffsetEntry, TimeEntry};
use weir_log::segment::{FileKind, FileName, SegmentBytes, Stage};
use weir_log::{Abort, Batch, Folder, Offset, OsDisk, Outcome, Record, Timestamp, TransactionMarker};

use crate::output::escaped;

const KINDS: [FileKind; 4] = [FileKind::Log, FileKind::Index, FileKind::TimeIndex, FileKind::TransactionIndex];

#[derive(clap::Args)]
pub struct Dump {
    /// .log, .index, .timeindex or .txnindex files, or a partition's folder. Kafka's will do
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Leave out the records
    #[arg(long)]
    batches_only: bool,
}

impl Dump {
    pub fn run(self) -> Result<()> {
        let mut dumper =
            Dumper { out: BufWriter::new(std::io::stdout().lock()), with_records: !self.batches_only, faults: 0 };
        for path in &self.paths {
            let (folder, files) = segment_files(path)?;
            files.into_iter().try_for_each(|file| dumper.file(&folder, file))?;
        }
        dumper.out.flush()?;
        ensure!(dumper.faults == 0, "faults found: {}; see the lines that start with \"Damage\"", dumper.faults);
        Ok(())
    }
}

fn segment_files(path: &Path) -> Result<(Folder, Vec<FileName>)> {
    let parse = |name: &str| FileName::parse(name).filter(|file| KINDS.contains(&file.kind));
    if path.metadata().with_context(|| format!("cannot read {}", path.display()))?.is_dir() {
        let folder = Folder::new(Arc::new(OsDisk), path);
        let mut files: Vec<FileName> =
            folder.list()?.iter().filter_map(|name| parse(name)).filter(|file| file.stage == Stage::Live).collect();
        ensure!(
            !files.is_empty(),
            "{} has no segments; give a partition's folder, such as data/orders-0",
            path.display()
        );
        files.sort_by_key(|file| (file.base, file.kind as u8));
        return Ok((folder, files));
    }
    let Some(file) = path.file_name().and_then(|name| parse(name.to_str()?)) else {
        bail!(
            "{} is not named like a segment's file: 20 digits, then .log, .index, .timeindex or .txnindex",
            path.display()
        );
    };
    Ok((Folder::new(Arc::new(OsDisk), path.parent().unwrap_or(path)), vec![file]))
}

struct Dumper<W> {
    out: W,
    with_records: bool,
    faults: usize,
}

/// What an index may say of the batch that ends at an offset.
struct Indexed {
    position: usize,
    max_timestamp: Timestamp,
}

impl<W: Write> Dumper<W> {
    fn file(&mut self, folder: &Folder, FileName { base, kind, stage }: FileName) -> Result<()> {
        let open = |kind: FileKind| folder.open(&kind.staged(base, stage), Access::Read);
        let file = open(kind)?;
        writeln!(self.out, "Dumping {}", escaped(file.path().as_os_str().as_encoded_bytes()))?;
        let log = open(FileKind::Log).context("an index is checked against its .log file")?;
        let log = SegmentBytes::unsummarised(log.map()?, log.path().to_owned(), base, None);
        match kind {
            FileKind::Index => self.index(&file.map()?, base, &log, |entry: OffsetEntry, batch| {
                let line = format!("offset: {} position: {}", entry.offset, entry.position);
                (line, batch(entry.offset).is_some_and(|batch| batch.position == entry.position.as_usize()))
            }),
            FileKind::TimeIndex => self.index(&file.map()?, base, &log, |entry: TimeEntry, batch| {
                let line = format!("timestamp: {} offset: {}", entry.timestamp, entry.offset);
                (line, batch(entry.offset).is_some_and(|batch| batch.max_timestamp == entry.timestamp))
            }),
            FileKind::TransactionIndex => self.aborts(&file.map()?, &log),
            _ => self.log(base, &log),
        }
    }

    fn aborts(&mut self, index: &[u8], log: &SegmentBytes) -> Result<()> {
        let is_abort = |batch: &Batch<'_>| batch.transaction_marker().is_some_and(|it| it.outcome == Outcome::Abort);
        let markers =
            BTreeMap::from_iter(log.scan().flatten().filter(is_abort).map(|it| (it.base_offset(), it.producer_id())));
        let (entries, rest) = index.as_chunks();
        for entry in entries {
            let Some(Abort { producer_id, first, marker, stable }) = Abort::decode(entry) else {
                return self.fault("an entry's version is not 0");
            };
            let offsets = format!("firstOffset: {first} lastOffset: {marker} lastStableOffset: {stable}");
            writeln!(self.out, "version: 0 producerId: {producer_id} {offsets}")?;
            if markers.get(&marker) != Some(&producer_id) {
                self.fault("the log has no such marker")?;
            }
        }
        if rest.is_empty() { Ok(()) } else { self.fault("the file ends within an entry") }
    }

    /// `check` gives an entry's line, and whether the log agrees with it.
    fn index<const LEN: usize, E: Entry<LEN>>(
        &mut self,
        index: &[u8],
        base: Offset,
        log: &SegmentBytes,
        check: impl for<'b> Fn(E, &dyn Fn(Offset) -> Option<&'b Indexed>) -> (String, bool),
    ) -> Result<()> {
        let (mut scan, mut batches) = (log.scan(), BTreeMap::new());
        while let (position, Some(batch)) = (scan.cursor().position, scan.next()) {
            batches.extend(
                batch.map(|batch| (batch.last_offset(), Indexed { position, max_timestamp: batch.max_timestamp() })),
            );
        }
        // Kafka pads the index of an active segment with zeros.
        let used = index.iter().rposition(|&byte| byte != 0).map_or(0, |last| (last + 1).next_multiple_of(LEN));
        for entry in E::all(&index[..used.min(index.len())], base) {
            let (line, agrees) = check(entry, &|offset| batches.get(&offset));
            writeln!(self.out, "{line}")?;
            if !agrees {
                self.fault("the log has no such batch")?;
            }
        }
        if index.len().is_multiple_of(LEN) { Ok(()) } else { self.fault("the file ends within an entry") }
    }

    fn log(&mut self, base: Offset, log: &SegmentBytes) -> Result<()> {
        writeln!(self.out, "Log starting offset: {base}")?;
        let (mut scan, mut buffer) = (log.scan(), Vec::new());
        while let (position, Some(batch)) = (scan.cursor().position, scan.next()) {
            let batch = match batch {
                Ok(batch) => batch,
                Err(damage) => {
                    let (bytes, offset, flaw) = (damage.bytes.len(), damage.offsets.start, damage.flaw);
                    self.fault(format_args!(
                        "position: {position} size: {bytes} isvalid: false, from offset {offset}: {flaw}"
                    ))?;
                    continue;
                }
            };
            self.batch(&batch, position)?;
            match batch.records(&mut buffer).and_then(|records| records.collect::<Result<Vec<_>, _>>()) {
                Ok(records) if self.with_records => {
                    records.iter().try_for_each(|record| self.record(&batch, record))?
                }
                Ok(_) => {}
                Err(flaw) => self.fault(flaw)?,
            }
        }
        Ok(())
    }

    fn batch(&mut self, batch: &Batch<'_>, position: usize) -> Result<()> {
        let horizon =
            batch.delete_horizon().map_or("OptionalLong.empty".into(), |time| format!("OptionalLong[{time}]"));
        Ok(writeln!(
            self.out,
            "baseOffset: {} lastOffset: {} count: {} baseSequence: {} lastSequence: {} producerId: {} producerEpoch: {} \
             partitionLeaderEpoch: {} isTransactional: {} isControl: {} deleteHorizonMs: {horizon} position: {position} \
             {}: {} size: {} magic: 2 compresscodec: {} crc: {} isvalid: true",
            batch.base_offset(),
            batch.last_offset(),
            batch.record_count(),
            batch.base_sequence(),
            sequence(batch, batch.last_offset()),
            batch.producer_id(),
            batch.producer_epoch(),
            batch.leader_epoch(),
            batch.is_transactional(),
            batch.is_control(),
            time_label(batch),
            batch.max_timestamp(),
            batch.size(),
            batch.codec(),
            batch.crc(),
        )?)
    }

    fn record(&mut self, batch: &Batch<'_>, record: &Record<'_>) -> Result<()> {
        let size = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i64);
        let shown = |label: &str, bytes: Option<&[u8]>| {
            bytes.map(|bytes| format!(" {label}: {}", escaped(bytes))).unwrap_or_default()
        };
        let contents = match batch.transaction_marker() {
            Some(TransactionMarker { outcome, number, .. }) => {
                let outcome = if outcome == Outcome::Commit { "COMMIT" } else { "ABORT" };
                format!(" endTxnMarker: {outcome} coordinatorEpoch: {number}")
            }
            None => shown("key", record.key) + &shown("payload", record.value),
        };
        Ok(writeln!(
            self.out,
            "| offset: {} {}: {} keySize: {} valueSize: {} sequence: {} headerKeys: [{}]{contents}",
            record.offset,
            time_label(batch),
            record.timestamp,
            size(record.key),
            size(record.value),
            sequence(batch, record.offset),
            Vec::from_iter(record.headers.map(|header| escaped(header.key))).join(","),
        )?)
    }

    fn fault(&mut self, what: impl std::fmt::Display) -> Result<()> {
        self.faults += 1;
        Ok(writeln!(self.out, "Damage: {what}")?)
    }
}

fn time_label(batch: &Batch<'_>) -> &'static str {
    if batch.has_log_append_time() { "LogAppendTime" } else { "CreateTime" }
}

/// Sequence numbers wrap to 0 after the largest 32-bit integer.
fn sequence(batch: &Batch<'_>, offset: Offset) -> i64 {
    match i64::from(batch.base_sequence()) {
        ..0 => -1,
        base => (base + (offset - batch.base_offset())) % (1 << 31),
    }
}
