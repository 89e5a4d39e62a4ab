//! Kafka's `.snapshot` file: each producer's last batch, as of the offset that names the file.

use std::collections::{BTreeMap, VecDeque};

use super::{LastMarker, Producer, ProducerState, Producers, Written, advance};
use crate::{Folder, Offset, Result, Timestamp, TransactionNumber, crc};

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
pub fn write(folder: &Folder, end: Offset, states: impl Iterator<Item = ProducerState>) -> Result<()> {
    let mut entries = Vec::new();
    for state in states {
        let (last_offset, delta) = state.last_batch.map_or((-1, 0), |it| (it.end.0 - 1, it.end - it.start - 1));
        entries.extend(state.producer.id.to_be_bytes());
        entries.extend(state.producer.epoch.to_be_bytes());
        entries.extend(state.last_sequence.unwrap_or(-1).to_be_bytes());
        entries.extend(last_offset.to_be_bytes());
        entries.extend((delta as i32).to_be_bytes());
        entries.extend(state.last_timestamp.0.to_be_bytes());
        entries.extend(state.last_marker.map_or(-1, |number| number.0).to_be_bytes());
        entries.extend(state.open_from.map_or(-1, |offset| offset.0).to_be_bytes());
    }
    let body = [&((entries.len() / ENTRY_LEN) as u32).to_be_bytes()[..], &entries].concat();
    let file = [&VERSION[..], &crc::of(&body).to_be_bytes(), &body].concat();
    folder.write(&name(end), &file).map(drop)
}

pub fn read_newest(folder: &Folder, now: Timestamp) -> Result<Option<Producers>> {
    for next_offset in list(folder)?.into_iter().rev() {
        if let Some(by_id) = folder.map(&name(next_offset))?.and_then(|file| decode(&file, next_offset, now)) {
            return Ok(Some(Producers { next_offset, by_id, ..Producers::default() }));
        }
    }
    Ok(None)
}

fn decode(mut file: &[u8], end: Offset, now: Timestamp) -> Option<BTreeMap<i64, Producer>> {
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
        let number = i32::from_be_bytes(take(&mut file)?);
        let last_marker = (number != -1).then_some(LastMarker { number: TransactionNumber(number), end });
        // Where its open transaction starts, which the batches say too.
        take::<8>(&mut file)?;
        let offsets = last_offset + -delta..last_offset + 1;
        let last = Written { sequence: advance(last_sequence, -delta), offsets, max_timestamp };
        let batches = VecDeque::from_iter((last_offset >= Offset(0)).then_some(last));
        Some((id, Producer { batches, last_marker, ..Producer::new(epoch, now) }))
    };
    (0..count).map(entry).collect()
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
