//! Logs of orders: each is written once, and linked into the brokers' folders.

use std::fs;
use std::io::{self, BufWriter, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use weir_log::segment::{FileKind, FileName, SegmentBytes, Stage};
use weir_log::{
    BatchBuilder, Clock, Codec, Folder, LeaderEpoch, Log, LogConfig, NewRecord, Offset, OsDisk, Size, SystemClock,
};

use crate::schemas::OrderSchema;

pub const SEGMENT_SIZE: Size = Size::mib(64);
const CHUNK_SIZE: usize = 256 << 10;
const BATCH_SIZE: Size = Size::kib(16);

/// Both read three fields, and leave the same survivors as Kafka's rule.
pub const JSON_FIELDS: &str = r#"{ plugin = 'json-fields', config = { key = '/id', version = '/version', tombstone = { field = '/status', equals = 'deleted' } } }"#;
pub const SCRIPT: &str = r#"{ key = 'value.id', version = 'value.version', tombstone = "value.status == 'deleted'" }"#;

/// The kinds of script that the cookbook has. They too leave the same survivors.
pub const SCRIPTS: [(&str, &str); 6] = [
    ("plain fields", SCRIPT),
    (
        "null guards, `has` and `in`",
        r#"{ key = "value == null ? key : value.id", version = "has(value.version) ? value.version : null", tombstone = "value == null || value.status in ['deleted', 'void']" }"#,
    ),
    (
        "optionals and arithmetic",
        r#"{ key = "value.?id.orValue(key)", version = "value.?version.orValue(0) * 1000 + value.total % 1000", tombstone = "value.?deleted.orValue(false)" }"#,
    ),
    (
        "strings",
        r#"{ key = "value.region + ':' + value.id.split('-')[1]", version = "value.version", tombstone = "value.status.startsWith('del')" }"#,
    ),
    (
        "times",
        r#"{ key = "value.id", version = "timestamp_ms(value.updated_at)", expire_at = "'ttl' in headers ? timestamp + duration(headers['ttl']) : timestamp + duration('30d')" }"#,
    ),
    (
        "a list as the key",
        r#"{ key = "key == null ? null : [key, value.region]", version = "offset", subject = "value.customer" }"#,
    ),
];

/// Which key each record has.
#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    /// One of a tenth as many, at random.
    Churn,
    Distinct,
    One,
    /// Distinct, and then in a segment of their own, updates to the newest hundredth.
    FollowUp,
    /// The same, with updates to every hundredth.
    Scattered,
}

pub struct Workload {
    /// That of its values, unless they are JSON.
    pub schema: Option<OrderSchema>,
    folder: PathBuf,
    keys: Keys,
    records: u32,
    /// The offset of each key's last record, in order.
    survivors: Vec<Offset>,
    /// The same by each key's id.
    newest: Vec<(u32, Offset)>,
}

impl Workload {
    pub fn write(scratch: &Path, keys: Keys, records: u32, codec: Codec) -> Result<Self> {
        Self::write_in(None, scratch, keys, records, codec)
    }

    /// The same, with values of a `schema`.
    pub fn write_in(
        schema: Option<OrderSchema>,
        scratch: &Path,
        keys: Keys,
        records: u32,
        codec: Codec,
    ) -> Result<Self> {
        let encode = schema.map(OrderSchema::encoder).transpose()?;
        let folder = tempfile::tempdir_in(scratch)?.keep();
        let config = LogConfig { segment_size: SEGMENT_SIZE, ..LogConfig::default() };
        let log = Log::open(Folder::new(Arc::new(OsDisk), &folder), Arc::new(SystemClock), config)?;
        let (mut rng, mut newest) = (Rng::with_seed(1), vec![None; records as usize]);
        for stretch in std::iter::once(0..records)
            .chain(matches!(keys, Keys::FollowUp | Keys::Scattered).then(|| updates(records)))
        {
            for first in stretch.clone().step_by(100_000) {
                let (mut batches, timestamp) = (BatchBuilder::new(codec, BATCH_SIZE), SystemClock.now());
                for offset in first..stretch.end.min(first + 100_000) {
                    let id = match keys {
                        Keys::Churn => rng.u32(..records / 10),
                        Keys::One => 0,
                        _ if offset < records => offset,
                        _ => updated_id(keys, records, offset),
                    };
                    let (key, value) = order(id, offset);
                    let encoded = encode.as_ref().map(|encode| encode(&value)).transpose()?;
                    batches.push(NewRecord {
                        timestamp,
                        key: Some(key.as_bytes()),
                        value: Some(encoded.as_deref().unwrap_or(value.as_bytes())),
                        headers: &[],
                    });
                    newest[id as usize] = Some(Offset(offset.into()));
                }
                log.append(&mut batches.finish(), LeaderEpoch(0))?;
            }
            log.roll()?;
        }
        log.close()?;
        let newest = Vec::from_iter((0..).zip(newest).filter_map(|(id, offset)| Some((id, offset?))));
        let mut survivors = Vec::from_iter(newest.iter().map(|&(_, offset)| offset));
        survivors.sort_unstable();
        Ok(Self { schema, folder, keys, records, survivors, newest })
    }

    /// One of its keys, with the offset of its last record.
    pub fn some_key(&self, rng: &mut Rng) -> (String, Offset) {
        let (id, offset) = self.newest[rng.usize(..self.newest.len())];
        (key_of(id), offset)
    }

    pub fn is_follow_up(&self) -> bool {
        self.last_offset() >= Offset(self.records.into())
    }

    pub fn last_offset(&self) -> Offset {
        self.survivors.last().copied().unwrap_or_default()
    }

    /// A follow-up's updates, as the body of a request.
    pub fn updates(&self) -> String {
        body(updates(self.records).map(|offset| order(updated_id(self.keys, self.records, offset), offset)))
    }

    /// Puts every segment into a stopped Kafka's empty partition.
    pub fn install_for_kafka(&self, partition: &Path) -> Result<()> {
        self.install(partition, |file| file.kind != FileKind::Summary)
    }

    /// Puts all but a follow-up's updates into a stopped weir's empty partition.
    pub fn install_for_weir(&self, partition: &Path) -> Result<()> {
        // The next start then builds a manifest that names these segments.
        fs::remove_file(partition.join("weir-manifest"))?;
        self.install(partition, |file| file.base < Offset(self.records.into()))
    }

    /// The same with its last segment still active, which a start has to read.
    pub fn install_unfinished(&self, partition: &Path) -> Result<()> {
        self.install_for_weir(partition)?;
        let (last, summary) = segment_files(partition)?
            .into_iter()
            .rfind(|(file, _)| file.kind == FileKind::Summary)
            .context("no segment")?;
        let name = FileKind::Log.name(last.base);
        // This one is written to, so it cannot be a link.
        [summary, partition.join(&name)].iter().try_for_each(fs::remove_file)?;
        Ok(fs::copy(self.folder.join(&name), partition.join(&name)).map(drop)?)
    }

    /// The `.log` files, which neither broker edits, are linked, so both read the same pages of cache.
    fn install(&self, partition: &Path, is_wanted: impl Fn(&FileName) -> bool) -> Result<()> {
        for (file, from) in segment_files(&self.folder)?.into_iter().filter(|(file, _)| is_wanted(file)) {
            let to = partition.join(file.kind.name(file.base));
            if to.exists() {
                fs::remove_file(&to)?;
            }
            if file.kind == FileKind::Log && from.metadata()?.len() > 0 {
                fs::hard_link(from, to)?;
            } else {
                fs::copy(from, to)?;
            }
        }
        Ok(())
    }

    /// The seconds that it takes one thread to read all its bytes, and to write and sync as many as survive.
    pub fn bare_cost(&self, scratch: &Path) -> Result<f64> {
        let started = Instant::now();
        let mut bytes = 0;
        let mut chunk = vec![0; CHUNK_SIZE];
        for (_, path) in segment_files(&self.folder)?.into_iter().filter(|(file, _)| file.kind == FileKind::Log) {
            let mut file = fs::File::open(path)?;
            while let read @ 1.. = file.read(&mut chunk)? {
                bytes += read as u64;
            }
        }
        let reading = started.elapsed().as_secs_f64();
        let written = self.last_offset().0 as u64 + 1;
        Ok(reading + write_and_sync(scratch, bytes * self.survivors.len() as u64 / written)?)
    }

    /// Fails unless `partition` holds the survivors and nothing else.
    pub fn verify(&self, partition: &Path) -> Result<()> {
        let (mut offsets, mut buffer, folder) = (Vec::new(), Vec::new(), Folder::new(Arc::new(OsDisk), partition));
        for (file, path) in segment_files(partition)?.into_iter().filter(|(file, _)| file.kind == FileKind::Log) {
            let bytes = folder.open(&file.kind.name(file.base), weir_log::disk::Access::Read)?.map()?;
            for batch in SegmentBytes::unsummarised(bytes, path, file.base, None).scan() {
                for record in batch?.records(&mut buffer)? {
                    offsets.push(record?.offset);
                }
            }
        }
        ensure!(
            offsets == self.survivors,
            "{} has {} records, and not the right ones",
            partition.display(),
            offsets.len()
        );
        Ok(())
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

fn updates(records: u32) -> Range<u32> {
    records..records + records / 100
}

fn updated_id(keys: Keys, records: u32, offset: u32) -> u32 {
    if keys == Keys::Scattered { (offset - records) * 100 } else { offset - records / 100 }
}

/// The seconds that it takes one thread to write this many bytes to a new file, and sync it.
pub fn write_and_sync(scratch: &Path, bytes: u64) -> Result<f64> {
    let started = Instant::now();
    let mut file = BufWriter::with_capacity(CHUNK_SIZE, tempfile::tempfile_in(scratch)?);
    io::copy(&mut io::repeat(1).take(bytes), &mut file)?;
    file.into_inner()?.sync_data()?;
    Ok(started.elapsed().as_secs_f64())
}

fn key_of(id: u32) -> String {
    format!("order-{id:09}")
}

/// A key of 15 bytes, and a value of ten fields, one of them a nested list.
pub fn order(id: u32, version: u32) -> (String, String) {
    let (key, mut rng) = (key_of(id), Rng::with_seed(version.into()));
    let status = ["created", "packed", "shipped", "paid"][rng.usize(..4)];
    let (customer, total, sku, quantity) =
        (rng.u32(..1_000_000), rng.u32(100..100_000), rng.u32(..99_999), rng.u8(1..9));
    let value = format!(
        r#"{{"id":"{key}","version":{version},"status":"{status}","customer":"c-{customer:06}","region":"eu-west","currency":"EUR","total":{total},"updated_at":{},"items":[{{"sku":"s-{sku:05}","qty":{quantity}}},{{"sku":"s-00001","qty":1}}],"gift":false}}"#,
        1_700_000_000_000 + u64::from(version)
    );
    (key, value)
}

/// Orders as the body of a request to produce.
pub fn body(orders: impl Iterator<Item = (String, String)>) -> String {
    let records = Vec::from_iter(orders.map(|(key, value)| format!(r#"{{"key":"{key}","value":{value}}}"#)));
    format!(r#"{{"records":[{}]}}"#, records.join(","))
}

fn segment_files(folder: &Path) -> Result<Vec<(FileName, PathBuf)>> {
    let names = Folder::new(Arc::new(OsDisk), folder).list()?;
    let files = names.iter().filter_map(|name| Some((FileName::parse(name)?, folder.join(name))));
    Ok(files.filter(|(file, _)| file.stage == Stage::Live).collect())
}
