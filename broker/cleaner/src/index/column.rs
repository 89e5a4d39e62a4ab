//! A list of rows that may be larger than memory.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use weir_log::Result;

use crate::room::{Block, Room};

/// The first block doubles until it has this many rows. So a small list is small, and a large one is never copied.
const BLOCK_ROWS: usize = 1 << 17;
const FIRST_ROWS: usize = 16;

/// Rows that have not been set are zeros, and take no room beyond the last that has.
pub struct Column<Row> {
    blocks: Vec<Block>,
    capacity: usize,
    room: Room,
    rows: PhantomData<Row>,
}

impl<Row: Pod> Column<Row> {
    pub fn new(room: Room) -> Self {
        Self { blocks: Vec::new(), capacity: 0, room, rows: PhantomData }
    }

    /// An empty one that is kept as this one is.
    pub fn another(&self) -> Self {
        Self::new(self.room.clone())
    }

    /// Whether no row has been set.
    pub fn is_empty(&self) -> bool {
        self.capacity == 0
    }

    #[inline]
    pub fn get(&self, at: usize) -> Row {
        if at >= self.capacity {
            return Row::zeroed();
        }
        let block = &self.blocks[at / BLOCK_ROWS];
        bytemuck::pod_read_unaligned(&block[at % BLOCK_ROWS * size_of::<Row>()..][..size_of::<Row>()])
    }

    #[inline]
    pub fn set(&mut self, at: usize, row: Row) -> Result<()> {
        if at >= self.capacity {
            self.reserve(at + 1)?;
        }
        self.replace(at, row);
        Ok(())
    }

    /// Sets a row that there is room for.
    #[inline]
    pub fn replace(&mut self, at: usize, row: Row) {
        let block = &mut self.blocks[at / BLOCK_ROWS];
        block[at % BLOCK_ROWS * size_of::<Row>()..][..size_of::<Row>()].copy_from_slice(bytemuck::bytes_of(&row));
    }

    /// Changes a row that there is room for.
    #[inline]
    pub fn update(&mut self, at: usize, change: impl FnOnce(&mut Row)) {
        let mut row = self.get(at);
        change(&mut row);
        self.replace(at, row);
    }

    #[cold]
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        if self.capacity < rows.min(BLOCK_ROWS) {
            let capacity = rows.next_power_of_two().clamp(FIRST_ROWS, BLOCK_ROWS);
            let mut first = self.room.block(capacity * size_of::<Row>())?;
            if let Some(old) = self.blocks.pop() {
                first[..old.len()].copy_from_slice(&old);
            }
            self.blocks.push(first);
            self.capacity = capacity;
        }
        while self.capacity < rows {
            self.blocks.push(self.room.block(BLOCK_ROWS * size_of::<Row>())?);
            self.capacity += BLOCK_ROWS;
        }
        Ok(())
    }
}

/// The number of a row, or none. Zeros are none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Link(u32);

impl Link {
    /// How many rows can be told apart.
    pub const MAX_ROWS: usize = i32::MAX as usize;

    #[inline]
    pub fn to(number: usize) -> Self {
        Self(number as u32 + 1)
    }

    #[inline]
    pub fn get(self) -> Option<usize> {
        self.0.checked_sub(1).map(|number| number as usize)
    }
}
