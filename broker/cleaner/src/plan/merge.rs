//! Brings together the rows of each key or subject from all runs, without copying them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use rayon::prelude::*;

use super::marks::{Mark, Marks};
use crate::facts::Hashed;

/// Below this many rows, a second thread costs more than it saves.
const ROWS_PER_SLICE: usize = 1 << 16;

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

    /// Visits the number, mark and row of each record that is still on disk.
    #[inline]
    pub fn on_disk(&self, marks: Marks<'_>, mut visit: impl FnMut(usize, Mark, &'a Row)) {
        for &Rows { first, rows } in self.0 {
            for row in rows {
                let number = first + row.index() as usize;
                let mark = marks.get(number);
                if !mark.has(Mark::GONE) {
                    visit(number, mark, row);
                }
            }
        }
    }
}

/// Visits every group, and returns the visitors' states: one for each slice of the hash space.
pub fn for_each_group<'a, Row: Hashed, State: Default + Send>(
    runs: &[Rows<'a, Row>],
    visit: impl Fn(&mut State, Group<'_, 'a, Row>) + Sync,
) -> Vec<State> {
    let rows: usize = runs.iter().map(|run| run.rows.len()).sum();
    let slices = (rows / ROWS_PER_SLICE).clamp(1, 4 * rayon::current_num_threads()) as u128;
    let slice_of = |row: &Row| ((row.hash() >> 64) * slices) >> 64;

    (0..slices as usize)
        .into_par_iter()
        .map(|slice| {
            let within = |run: &Rows<'a, Row>| {
                let bound = |slice: usize| run.rows.partition_point(|row| slice_of(row) < slice as u128);
                Rows { first: run.first, rows: &run.rows[bound(slice)..bound(slice + 1)] }
            };
            let mut state = State::default();
            merge(runs.iter().map(within).collect(), |group| visit(&mut state, group));
            state
        })
        .collect()
}

fn merge<'a, Row: Hashed>(mut runs: Vec<Rows<'a, Row>>, mut visit: impl FnMut(Group<'_, 'a, Row>)) {
    let heads = runs.iter().enumerate().filter_map(|(at, run)| Some(Reverse((run.rows.first()?.hash(), at))));
    let mut heads: BinaryHeap<Reverse<(u128, usize)>> = heads.collect();
    let mut group = Vec::new();

    while let Some(&Reverse((hash, _))) = heads.peek() {
        group.clear();
        while let Some(mut head) = heads.peek_mut().filter(|head| head.0.0 == hash) {
            let run = &mut runs[head.0.1];
            let (rows, rest) = run.rows.split_at(run.rows.iter().take_while(|row| row.hash() == hash).count());
            group.push(Rows { first: run.first, rows });
            run.rows = rest;
            match rest.first() {
                Some(next) => head.0.0 = next.hash(),
                None => drop(PeekMut::pop(head)),
            }
        }
        visit(Group(&group));
    }
}
