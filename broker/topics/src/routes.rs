//! Where each record of a request to produce is bound, and where it came to lie.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use weir_log::Offset;

/// Each record's partition, in order. `None` stands for whichever one the request's keyless records go to.
#[derive(Clone, Debug, Default)]
pub struct Routes(pub(crate) Vec<Option<u32>>);

/// Where a request's records were written. Its size does not grow with their number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landing {
    pub(crate) keyless_partition: u32,
    pub(crate) offsets: BTreeMap<u32, Range<Offset>>,
}

impl Routes {
    /// Each record's partition and offset, unless `landing` is of records that went to other partitions.
    pub fn place(&self, landing: Landing) -> Option<Vec<(u32, Offset)>> {
        let Landing { keyless_partition, mut offsets } = landing;
        let next_offset = |route: &Option<u32>| {
            let index = route.unwrap_or(keyless_partition);
            let range = offsets.get_mut(&index).filter(|range| range.start < range.end)?;
            let offset = range.start;
            range.start = offset + 1;
            Some((index, offset))
        };
        self.0.iter().map(next_offset).collect()
    }
}
