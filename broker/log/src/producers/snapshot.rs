//! Kafka's `.snapshot` file: each producer's last batch, as of the offset that names the file.

use std::collections::BTreeMap;

use super::{Producer, Producers, Written, advance};
use crate::{Folder, Offset, Result, Timestamp, crc};

const SUFFIX: &str = ".snapshot";
const VERSION: [u8; 2] = 1i16.to_be_bytes();
const ENTRY_LEN: usize = 46;

fn name(offset: Offset) -> String {
    format!("{:020}{SUFFIX}", offset.0)
}

/// The snapshots in `folder`, oldest first.
fn list(folder: &Folder) -> Result<Vec<Offset>> {
    let offset = |file: &String| Some(Offset(file.strip_suffix(SUFFIX)?.parse().ok()?));
    Ok(folder.list()?.iter().filter_map(offset).collect())
}

pub fn remove_where(folder: &Folder, is_stale: impl Fn(Offset) -> bool) -> Result<()> {
    list(folder)?.into_iter().filter(|&offset| is_stale(offset)).try_for_each(|offset| folder.remove(&name(offset)))
}

/// Not synced: it has a checksum, and is read only if weir's own file is lost.
pub fn write(folder: &Folder, producers: &Producers) -> Result<()> {
    let mut entries = Vec::new();
    for (id, producer) in &producers.by_id {
        let Some(last) = producer.batches.back() else { continue };
        entries.extend(id.to_be_bytes());
        entries.extend(producer.epoch.to_be_bytes());
        entries.extend(advance(last.sequence, last.len() - 1).to_be_bytes());
        entries.extend((last.offsets.end + -1).0.to_be_bytes());
        entries.extend(((last.len() - 1) as i32).to_be_bytes());
        entries.extend(last.max_timestamp.0.to_be_bytes());
        // No coordinator's epoch, and no open transaction.
        entries.extend([0xff; 12]);
    }
    let body = [&((entries.len() / ENTRY_LEN) as u32).to_be_bytes()[..], &entries].concat();
    let file = [&VERSION[..], &crc::of(&body).to_be_bytes(), &body].concat();
    folder.write(&name(producers.next_offset), &file).map(drop)
}

pub fn read_newest(folder: &Folder, now: Timestamp) -> Result<Option<Producers>> {
    for next_offset in list(folder)?.into_iter().rev() {
        if let Some(by_id) = folder.map(&name(next_offset))?.and_then(|file| decode(&file, now)) {
            return Ok(Some(Producers { next_offset, by_id, ..Producers::default() }));
        }
    }
    Ok(None)
}

fn decode(mut file: &[u8], now: Timestamp) -> Option<BTreeMap<i64, Producer>> {
    if take(&mut file)? != VERSION || u32::from_be_bytes(take(&mut file)?) != crc::of(file) {
        return None;
    }
    let count = u32::from_be_bytes(take(&mut file)?);
    let entry = |_| {
        let (id, epoch) = (i64::from_be_bytes(take(&mut file)?), i16::from_be_bytes(take(&mut file)?));
        let last_sequence = i32::from_be_bytes(take(&mut file)?);
        let last_offset = Offset(i64::from_be_bytes(take(&mut file)?));
        let delta = i64::from(i32::from_be_bytes(take(&mut file)?));
        let max_timestamp = Timestamp(i64::from_be_bytes(take(&mut file)?));
        take::<12>(&mut file)?;
        let offsets = last_offset + -delta..last_offset + 1;
        let last = Written { sequence: advance(last_sequence, -delta), offsets, max_timestamp };
        Some((id, Producer { epoch, seen_at: now, batches: [last].into() }))
    };
    (0..count).map(entry).collect()
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
