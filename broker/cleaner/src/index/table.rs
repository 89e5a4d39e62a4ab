//! A hash table that may be larger than memory. Its rows keep their numbers, and none is ever taken out.

use bytemuck::{Pod, Zeroable};
use weir_log::Result;

use super::column::{Column, Link};
use crate::room::Room;

const FIRST_SLOTS: usize = 16;

/// What is known of each key, or each subject, by its hash.
pub struct Table<State: Pod> {
    rows: Column<Row<State>>,
    len: usize,
    /// A power of two of them, probed in a line.
    slots: Column<Slot>,
    slot_count: usize,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Row<State> {
    hash: u128,
    state: State,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Slot {
    /// The hash's low bits. Facts come sorted by its high ones, and would all crowd one end.
    tag: u32,
    row: Link,
}

impl<State: Pod> Table<State> {
    pub fn new(room: &Room) -> Self {
        Self { rows: Column::new(room.clone()), len: 0, slots: Column::new(room.clone()), slot_count: FIRST_SLOTS }
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn get(&self, number: usize) -> State {
        self.rows.get(number).state
    }

    #[inline]
    pub fn hash_of(&self, number: usize) -> u128 {
        self.rows.get(number).hash
    }

    #[inline]
    pub fn update(&mut self, number: usize, change: impl FnOnce(&mut State)) {
        self.rows.update(number, |row| {
            let mut state = row.state;
            change(&mut state);
            row.state = state;
        });
    }

    #[inline]
    pub fn find(&self, hash: u128) -> Option<usize> {
        self.probe(hash).ok()
    }

    /// The number of the row for `hash`. A new one is zeros.
    #[inline]
    pub fn find_or_add(&mut self, hash: u128) -> Result<usize> {
        let free_slot = match self.probe(hash) {
            Ok(number) => return Ok(number),
            Err(free_slot) => free_slot,
        };
        let number = self.len;
        self.rows.set(number, Row { hash, state: State::zeroed() })?;
        self.slots.set(free_slot, Slot { tag: hash as u32, row: Link::to(number) })?;
        self.len += 1;
        if self.len > self.slot_count / 4 * 3 {
            self.double()?;
        }
        Ok(number)
    }

    /// The row's number, or else the slot that it would take.
    #[inline]
    fn probe(&self, hash: u128) -> Result<usize, usize> {
        let mask = self.slot_count - 1;
        let mut at = hash as u32 as usize & mask;
        loop {
            let slot = self.slots.get(at);
            let number = slot.row.get().ok_or(at)?;
            if slot.tag == hash as u32 && self.hash_of(number) == hash {
                return Ok(number);
            }
            at = (at + 1) & mask;
        }
    }

    #[cold]
    fn double(&mut self) -> Result<()> {
        let slot_count = 2 * self.slot_count;
        let mut slots = self.slots.another();
        slots.reserve(slot_count)?;
        for slot in (0..self.slot_count).map(|at| self.slots.get(at)).filter(|slot| slot.row.get().is_some()) {
            let mut at = slot.tag as usize & (slot_count - 1);
            while slots.get(at).row.get().is_some() {
                at = (at + 1) & (slot_count - 1);
            }
            slots.replace(at, slot);
        }
        self.slots = slots;
        self.slot_count = slot_count;
        Ok(())
    }
}
