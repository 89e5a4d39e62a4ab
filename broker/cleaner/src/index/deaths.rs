//! The records that may come to need a marker, soonest first. It is a binary heap that may be larger than memory.

use bytemuck::{Pod, Zeroable};
use weir_log::{Result, Timestamp};

use super::column::Column;
use crate::room::Room;

pub struct Deaths {
    heap: Column<Death>,
    len: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C, packed)]
struct Death {
    time: i64,
    record: u32,
}

impl Deaths {
    /// The time of a death that has nothing to do with the clock.
    pub const AT_ONCE: Timestamp = Timestamp(i64::MIN);

    pub fn new(room: &Room) -> Self {
        Self { heap: Column::new(room.clone()), len: 0 }
    }

    pub fn push(&mut self, time: Timestamp, record: usize) -> Result<()> {
        let death = Death { time: time.0, record: record as u32 };
        let mut at = self.len;
        self.heap.set(at, death)?;
        self.len += 1;
        while at > 0 && death < self.heap.get((at - 1) / 2) {
            self.heap.replace(at, self.heap.get((at - 1) / 2));
            at = (at - 1) / 2;
        }
        self.heap.replace(at, death);
        Ok(())
    }

    pub fn has_due(&self, now: Timestamp) -> bool {
        self.len > 0 && Timestamp(self.heap.get(0).time) <= now
    }

    /// The number of a record whose time has come.
    pub fn pop_due(&mut self, now: Timestamp) -> Option<usize> {
        let first = self.has_due(now).then(|| self.heap.get(0))?;
        self.len -= 1;
        let last = self.heap.get(self.len);
        let mut at = 0;
        loop {
            let children = (2 * at + 1..self.len.min(2 * at + 3)).map(|child| (self.heap.get(child), child));
            let Some((sooner, child)) = children.min().filter(|&(sooner, _)| sooner < last) else { break };
            self.heap.replace(at, sooner);
            at = child;
        }
        self.heap.replace(at, last);
        Some(first.record as usize)
    }
}
