//! Partition logs in Kafka's on-disk format.
//!
//! A [`Log`] is a folder of [`Segment`]s, each a file of record [`Batch`]es with two sparse
//! indexes. This crate knows nothing of async or of policies: it appends, reads, recovers, and
//! removes the offsets that it is told to. The [`Clock`] and the [`Disk`] are passed in.

pub mod batch;
mod clock;
pub mod crc;
pub mod disk;
mod error;
pub mod partition;
mod producers;
pub mod segment;
mod units;

pub use batch::{Batch, BatchBuilder, Codec, Compression, Header, NewRecord, Record};
pub use clock::{Clock, ManualClock, SystemClock};
pub use disk::{Disk, Folder, Map, OsDisk};
pub use error::{Damage, Error, Result};
pub use partition::{
    Appended, Audit, FileRange, Finding, ForeignLog, Layout, Log, LogConfig, Loss, Repair, Stamp, TimestampType,
};
pub use producers::Misorder;
pub use segment::Segment;
pub use units::{LeaderEpoch, Offset, Size, Timestamp};
