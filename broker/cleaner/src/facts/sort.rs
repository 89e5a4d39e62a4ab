//! Writes rows in the order of their hashes.
//!
//! It sorts one number for each row, and moves the rows only as it writes them. That is several times as fast as sorting rows.

use weir_log::Result;

use super::rows::Hashed;
use crate::sealed::SealedWriter;

const ROWS_PER_WRITE: usize = 1024;

/// Writes `rows` by hash, and then by index.
pub fn write_sorted<Row: Hashed>(rows: &[Row], out: &mut SealedWriter) -> Result<()> {
    // The top of the hash, and below it the row's place.
    let entry = |(place, row): (u64, &Row)| ((row.hash() >> 96) as u64) << 32 | place;
    let row_of = |entry: u64| &rows[entry as u32 as usize];
    let mut order = Vec::with_capacity(rows.len());
    order.extend((0..).zip(rows).map(entry));
    order.sort_unstable();
    for tied in order.chunk_by_mut(|one, other| one >> 32 == other >> 32).filter(|tied| tied.len() > 1) {
        tied.sort_unstable_by_key(|&entry| (row_of(entry).hash(), row_of(entry).index()));
    }

    let mut gathered: Vec<Row> = Vec::new();
    for entries in order.chunks(ROWS_PER_WRITE) {
        gathered.clear();
        gathered.extend(entries.iter().map(|&entry| *row_of(entry)));
        out.write(&gathered)?;
    }
    Ok(())
}
