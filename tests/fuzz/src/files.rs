//! A cleaned partition's files, after edits. Each edit is eight bytes of the input.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use weir_cleaner::{Cleaner, CleanerConfig, History, Job, PartitionName, RunHeader, Seed, Trace, Trigger};
use weir_log::disk::SimulatedDisk;
use weir_log::{
    Audit, BatchBuilder, Codec, Folder, LeaderEpoch, Log, LogConfig, ManualClock, NewRecord, Offset, Repair, Size,
    Timestamp,
};

const RECORDS: i64 = 40;

type Files = BTreeMap<String, Vec<u8>>;

/// Each file, by name, and the offsets that cleaning left.
static SOUND: LazyLock<(Files, Vec<i64>)> = LazyLock::new(|| {
    let log = open(&Folder::new(Arc::new(SimulatedDisk::new(0)), "/")).unwrap();
    for offset in 0..RECORDS {
        let (key, value, mut batch) =
            ([offset as u8 % 27], value_at(offset), BatchBuilder::new(Codec::None, Size::mib(1)));
        batch.push(NewRecord { timestamp: Timestamp(offset), key: Some(&key), value: value.as_deref(), headers: &[] });
        log.flush(log.append(&mut batch.finish(), LeaderEpoch(0)).unwrap().offsets.end).unwrap();
        if offset == RECORDS - 5 {
            clean(&log).unwrap();
        }
    }
    log.purge_deleted().and_then(|()| log.close()).unwrap();
    let file = |name: String| (name.clone(), log.folder().map(&name).unwrap().unwrap().to_vec());
    (log.folder().list().unwrap().into_iter().map(file).collect(), read(&log, 0).unwrap())
});

fn value_at(offset: i64) -> Option<Vec<u8>> {
    (offset % 7 > 0).then(|| format!("{offset:30}").into())
}

fn config() -> LogConfig {
    LogConfig { segment_size: Size::kib(1), index_interval: Size(100), ..LogConfig::default() }
}

fn open(folder: &Folder) -> weir_log::Result<Log> {
    Log::open(folder.clone(), Arc::new(ManualClock::new(Timestamp(0))), config())
}

fn clean(log: &Log) -> weir_cleaner::Result<()> {
    let config = CleanerConfig {
        compact: true,
        retention: None,
        tombstone_retention: Duration::from_hours(1),
        min_lag: Duration::ZERO,
        max_lag: None,
        min_dirty_ratio: 0.0,
        markers: Default::default(),
        memory: Size(500),
        index_memory: Size(0),
    };
    let ((groups, permit, orders), trace) = (Default::default(), Trace::default());
    let (partition, seed) = (PartitionName { topic: "t", index: 0 }, Seed([0; 16]));
    let job = Job {
        undo: None,
        log,
        partition,
        config: &config,
        policy: None,
        seed,
        groups: &groups,
        permit: &permit,
        orders: &orders,
        trace: &trace,
        throttle: &Default::default(),
        replicas: &weir_cleaner::NoFollowers,
        readers: &weir_cleaner::KeyIndex::default(),
    };
    Cleaner::open(log)?.clean(&job, 0)?;
    let (started_at, finished_at) = Default::default();
    let header = RunHeader {
        policy_revision: None,
        id: log.high_watermark().0 as u64,
        trigger: Trigger::Request,
        policy: None,
        started_at,
        finished_at,
        interrupted: false,
    };
    Ok(History::record(log.folder(), header, &trace)?)
}

/// The offsets from `start` on. Whatever is served has to be what was written there.
fn read(log: &Log, start: i64) -> weir_log::Result<Vec<i64>> {
    let (mut found, mut next) = (Vec::new(), Offset(start).max(log.start_offset()));
    while let Some(range) = log.read(next, Size(300))? {
        for batch in range.batches() {
            let record = batch.plain_records().unwrap().next().transpose().unwrap();
            record
                .inspect(|it| assert_eq!((it.timestamp.0, it.value), (it.offset.0, value_at(it.offset.0).as_deref())));
            found.extend(record.map(|record| record.offset.0));
            next = batch.next_offset();
        }
    }
    Ok(found)
}

fn restored() -> Folder {
    let folder = Folder::new(Arc::new(SimulatedDisk::new(0)), "/");
    SOUND.0.iter().for_each(|(name, bytes)| drop(folder.write(name, bytes).unwrap()));
    folder
}

/// Edits those files whose names have one of `parts`. With `reseal`, each then ends in its right checksum.
fn edit(folder: &Folder, input: &[u8], parts: &[&str], reseal: bool) {
    let names: Vec<&String> = SOUND.0.keys().filter(|name| parts.iter().any(|part| name.contains(part))).collect();
    for &[file, how, high, low, ref new @ ..] in input.as_chunks::<8>().0.iter().take(16) {
        let name = names[usize::from(file) % names.len()];
        let mut bytes = folder.map(name).unwrap().unwrap().to_vec();
        let at = usize::from(u16::from_be_bytes([high, low])) % (bytes.len() + 1);
        match how % 8 {
            0 => bytes.truncate(at),
            1 => drop(bytes.splice(at..at, *new)),
            2 => drop(bytes.drain(at..bytes.len().min(at + usize::from(new[0])))),
            len => bytes[at..].iter_mut().zip(new).take(usize::from(len) - 2).for_each(|(old, new)| *old = *new),
        }
        if let Some((body, checksum)) = bytes.split_last_chunk_mut().filter(|_| reseal) {
            *checksum = crc32c::crc32c(body).to_le_bytes();
        }
        folder.write(name, &bytes).unwrap();
    }
}

/// Indexes go wrong under an open log, which has already checked them. Reads by offset stay the same.
pub fn indexes(input: &[u8]) -> bool {
    let log = open(&restored()).unwrap();
    edit(log.folder(), input, &["index"], false);
    for start in (0..RECORDS).step_by(3) {
        assert_eq!(read(&log, start).unwrap(), Vec::from_iter(SOUND.1.iter().copied().filter(|&it| it >= start)));
        let found = log.first_since(Timestamp(start)).unwrap();
        assert_eq!(found.map(|it| it.offset.0), SOUND.1.iter().copied().find(|&it| it >= start));
    }
    SOUND
        .0
        .iter()
        .all(|(name, old)| !name.ends_with(".index") || log.folder().map(name).unwrap().unwrap()[..] == old[..])
}

/// The cleaner's binary files are forged, checksum and all. That can mislead a pass, but not crash it.
pub fn facts(input: &[u8]) -> bool {
    let log = open(&restored()).unwrap();
    edit(log.folder(), input, &[".facts", "weir-tombstones", "weir-run-"], true);
    let history = History::read(log.folder()).unwrap();
    let remembers = history.find(log.folder(), Offset(3)).unwrap().is_some();
    clean(&log).unwrap();
    read(&log, 0).unwrap();
    remembers
}

/// Any file goes wrong while the broker is down. A repair gives up only what it reports.
pub fn folders(input: &[u8]) -> bool {
    let folder = restored();
    edit(&folder, input, &[""], false);
    let was_sound = !Audit::of(&folder).unwrap().needs_repair();
    let repair = Repair::begin(folder.clone(), Arc::new(ManualClock::new(Timestamp(0))), config());
    let losses = repair.and_then(Repair::finish).unwrap();
    assert!(!Audit::of(&folder).unwrap().needs_repair());

    let log = open(&folder).unwrap();
    let left = read(&log, 0).unwrap();
    let is_reported = |offset: i64| losses.iter().any(|loss| loss.damage.offsets.contains(&Offset(offset)));
    // With its mark gone too, the end of the active segment cannot be told from a torn write.
    let is_marked = input.as_chunks::<8>().0.len() < 2;
    assert!(SOUND.1.iter().all(|&it| left.contains(&it) != is_reported(it) || !is_marked), "{left:?}, {losses:?}");
    clean(&log).unwrap();
    was_sound
}

pub fn samples() -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..400).map(|number| (0..8 * (1 + number % 2)).map(|_| rng.u8(..)).collect()).collect()
}
