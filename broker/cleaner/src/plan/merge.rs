//! Brings together the rows of each key or subject from all runs, without copying them.
//!
//! Runs are sorted by hash, so each narrow *band* of hashes is a short stretch of every run. One
//! band at a time goes through a table that fits the cache, and a row costs the same however many
//! runs there are.

use std::ops::Range;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rayon::prelude::*;

use super::states::{PackedState, PackedStates};
use crate::facts::Hashed;

/// A band has about this many rows.
const ROWS_PER_BAND: usize = 2048;

/// A band has to visit every run, so it takes this many more rows for each.
const ROWS_PER_BAND_AND_RUN: usize = 32;

/// With fewer bands than this to a slice, another thread costs more than it saves.
const BANDS_PER_SLICE: usize = 32;

/// Some sorted rows of one run, and the number of that run's first record.
#[derive(Clone, Copy)]
pub struct Rows<'a, Row> {
    pub first: usize,
    pub rows: &'a [Row],
}

/// The rows that share a hash, in offset order.
pub struct Group<'g, 'a, Row>(&'g [Rows<'a, Row>]);

impl<'a, Row: Hashed> Group<'_, 'a, Row> {
    /// The group's row, if it has just one.
    #[inline]
    pub fn only(&self) -> Option<&'a Row> {
        match self.0 {
            [Rows { rows: [row], .. }] => Some(row),
            _ => None,
        }
    }

    /// All its rows, those of records that have gone too.
    #[inline]
    pub fn rows(&self) -> impl Iterator<Item = &'a Row> {
        self.0.iter().flat_map(|piece| piece.rows)
    }

    /// Visits the number, state and row of each record that is still on disk.
    #[inline]
    pub fn on_disk(&self, states: PackedStates<'_>, mut visit: impl FnMut(usize, PackedState, &'a Row)) {
        for &Rows { first, rows } in self.0 {
            for row in rows {
                let number = first + row.index() as usize;
                let state = states.get(number);
                if !state.has(PackedState::GONE) {
                    visit(number, state, row);
                }
            }
        }
    }
}

/// Visits every group, and returns the visitors: one for each slice of the hash space.
pub fn for_each_group<'a, Row: Hashed, Visitor: Default + Send>(
    runs: &[Rows<'a, Row>],
    visit: impl Fn(&mut Visitor, Group<'_, 'a, Row>) + Sync,
) -> Vec<Visitor> {
    let rows: usize = runs.iter().map(|run| run.rows.len()).sum();
    let bands = 1 + rows / (ROWS_PER_BAND + ROWS_PER_BAND_AND_RUN * runs.len());
    let slices = (bands / BANDS_PER_SLICE).clamp(1, 4 * rayon::current_num_threads());
    let band_of = |row: &Row| (((row.hash() >> 64) * bands as u128) >> 64) as usize;

    let walk = |slice: Range<usize>| {
        let from_start = |&Rows { first, rows }: &Rows<'a, Row>| Rows {
            first,
            rows: &rows[rows.partition_point(|row| band_of(row) < slice.start)..],
        };
        let mut runs = Vec::from_iter(runs.iter().map(from_start));
        let mut visitor = Visitor::default();
        let mut table = Table::default();
        for band in slice {
            // Last run first, since each piece goes to the front of its chain.
            for Rows { first, rows } in runs.iter_mut().rev() {
                while let Some(hash) = rows.first().filter(|row| band_of(row) <= band).map(Row::hash) {
                    let (piece, rest) = rows.split_at(rows.iter().take_while(|row| row.hash() == hash).count());
                    table.add(Rows { first: *first, rows: piece });
                    *rows = rest;
                }
            }
            table.drain(|group| visit(&mut visitor, group));
        }
        visitor
    };
    (0..slices).into_par_iter().map(|slice| walk(slice * bands / slices..(slice + 1) * bands / slices)).collect()
}

/// One band's *pieces*, each the rows of one hash in one run, chained by hash.
struct Table<'a, Row> {
    /// The first piece of each chain.
    heads: HashTable<u32>,
    /// Each with the next of its chain.
    pieces: Vec<(Rows<'a, Row>, Option<u32>)>,
}

impl<Row> Default for Table<'_, Row> {
    fn default() -> Self {
        Self { heads: HashTable::new(), pieces: Vec::new() }
    }
}

impl<'a, Row: Hashed> Table<'a, Row> {
    #[inline]
    fn add(&mut self, piece: Rows<'a, Row>) {
        let hash = piece.rows[0].hash();
        let at = self.pieces.len() as u32;
        let hash_at = |&at: &u32| self.pieces[at as usize].0.rows[0].hash();
        let next = match self.heads.entry(hash as u64, |head| hash_at(head) == hash, |head| hash_at(head) as u64) {
            Entry::Occupied(mut head) => Some(std::mem::replace(head.get_mut(), at)),
            Entry::Vacant(head) => {
                head.insert(at);
                None
            }
        };
        self.pieces.push((piece, next));
    }

    fn drain(&mut self, mut visit: impl FnMut(Group<'_, 'a, Row>)) {
        let mut group = Vec::new();
        for head in self.heads.drain() {
            let piece = |at: u32| &self.pieces[at as usize];
            group.clear();
            group.extend(std::iter::successors(Some(piece(head)), |(_, next)| next.map(piece)).map(|&(rows, _)| rows));
            visit(Group(&group));
        }
        self.pieces.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::facts::SubjectRow;

    #[test]
    fn across_many_bands_each_hash_is_one_group_in_offset_order() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut expected = BTreeMap::<u128, Vec<usize>>::new();
        let mut hashes = Vec::from_iter((0..90_000).map(|_| rng.u128(..)));
        // The very first and last, one that is hot, and two that a table takes for the same.
        hashes.extend([0, u128::MAX, 7, 7 + (1 << 64)].into_iter().flat_map(|hash| [hash; 3000]));
        let mut runs = Vec::new();
        for first in (0..300_000).step_by(20_000) {
            let row = |index| SubjectRow { hash: *rng.choice(&hashes).unwrap(), index, erases: 0 };
            let mut rows = Vec::from_iter((0..20_000).map(row));
            rows.iter().for_each(|row| expected.entry(row.hash).or_default().push(first + row.index as usize));
            rows.sort_by_key(Hashed::hash);
            runs.push((first, rows));
        }
        let runs = Vec::from_iter(runs.iter().map(|(first, rows)| Rows { first: *first, rows }));
        let slices = for_each_group(&runs, |found: &mut Vec<(u128, Vec<usize>)>, Group(pieces)| {
            let numbers = pieces.iter().flat_map(|it| it.rows.iter().map(|row| it.first + row.index as usize));
            found.push((pieces[0].rows[0].hash, numbers.collect()));
        });
        assert!(slices.len() > 1);
        let mut found = slices.concat();
        found.sort();
        assert!(found == Vec::from_iter(expected));
    }
}
