//! The churn workload: one partition, written once and linked into each broker's folder.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use weir_log::segment::{FileKind, FileName, SegmentBytes, Stage};
use weir_log::{
    BatchBuilder, Clock, Codec, Folder, LeaderEpoch, Log, LogConfig, NewRecord, Offset, OsDisk, Size, SystemClock,
};

pub const SEGMENT_SIZE: Size = Size::mib(64);
const BATCH_SIZE: Size = Size::kib(16);

/// Reads three fields, and has the same survivors as Kafka's rule.
pub const JSON_FIELDS: &str =
    r#"{ key = "/id", version = "/version", tombstone = { field = "/status", equals = "deleted" } }"#;

pub struct Churn {
    folder: PathBuf,
    pub size: Size,
    /// The offset of each key's last record, in order.
    pub survivors: Vec<Offset>,
}

impl Churn {
    pub fn write(path: &Path, records: u32) -> Result<Self> {
        let folder = Folder::new(Arc::new(OsDisk), path);
        folder.create()?;
        let log =
            Log::open(folder, Arc::new(SystemClock), LogConfig { segment_size: SEGMENT_SIZE, ..LogConfig::default() })?;
        let (mut rng, mut newest) = (fastrand::Rng::with_seed(1), HashMap::new());
        for first in (0..records).step_by(100_000) {
            let (mut batches, timestamp) = (BatchBuilder::new(Codec::None, BATCH_SIZE), SystemClock.now());
            for offset in first..records.min(first + 100_000) {
                let id = rng.u32(..records / 10);
                let (key, value) = (format!("order-{id:09}"), order(id, offset, &mut rng));
                batches.push(NewRecord {
                    timestamp,
                    key: Some(key.as_bytes()),
                    value: Some(value.as_bytes()),
                    headers: &[],
                });
                newest.insert(id, Offset(offset.into()));
            }
            log.append(&mut batches.finish(), LeaderEpoch(0))?;
        }
        log.roll()?;
        log.close()?;
        let mut survivors: Vec<Offset> = newest.into_values().collect();
        survivors.sort_unstable();
        Ok(Self { folder: path.into(), size: log.segments().iter().map(|segment| segment.size).sum(), survivors })
    }

    /// Puts the segments into a stopped broker's empty partition. The `.log` files, which neither
    /// broker edits, are linked, so both read the same pages of cache.
    pub fn install(&self, partition: &Path, kinds: &[FileKind]) -> Result<()> {
        for (file, from) in segment_files(&self.folder)?.into_iter().filter(|(file, _)| kinds.contains(&file.kind)) {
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

    /// Fails unless `partition` holds the survivors and nothing else.
    pub fn verify(&self, partition: &Path) -> Result<()> {
        let (mut offsets, mut buffer) = (Vec::new(), Vec::new());
        for (file, path) in segment_files(partition)?.into_iter().filter(|(file, _)| file.kind == FileKind::Log) {
            for batch in SegmentBytes::unsummarised(Arc::new(fs::read(&path)?), path, file.base, None).scan() {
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

/// Ten fields, one of them a nested list.
fn order(id: u32, version: u32, rng: &mut fastrand::Rng) -> String {
    let status = ["created", "packed", "shipped", "paid"][rng.usize(..4)];
    let (customer, total, sku, quantity) =
        (rng.u32(..1_000_000), rng.u32(100..100_000), rng.u32(..99_999), rng.u8(1..9));
    format!(
        r#"{{"id":"order-{id:09}","version":{version},"status":"{status}","customer":"c-{customer:06}","region":"eu-west","currency":"EUR","total":{total},"updated_at":{},"items":[{{"sku":"s-{sku:05}","qty":{quantity}}},{{"sku":"s-00001","qty":1}}],"gift":false}}"#,
        1_700_000_000_000 + u64::from(version)
    )
}

fn segment_files(folder: &Path) -> Result<Vec<(FileName, PathBuf)>> {
    let names = Folder::new(Arc::new(OsDisk), folder).list()?;
    let files = names.iter().filter_map(|name| Some((FileName::parse(name)?, folder.join(name))));
    Ok(files.filter(|(file, _)| file.stage == Stage::Live).collect())
}
