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
mod transactions;
mod units;

pub use batch::{
    Batch, BatchBuilder, Codec, Compression, Header, NewRecord, Outcome, ProducerIdAndEpoch, Record, TransactionMarker,
};
pub use clock::{CheckedClock, Clock, Initiative, ManualClock, Reading, SystemClock};
pub use disk::{Disk, Folder, Map, OsDisk};
pub use error::{Damage, Error, Misorder, Result};
pub use partition::{
    Appended, Audit, Decided, FileRange, Finding, ForeignLog, Layout, Log, LogConfig, Loss, Repair, Reserve, Scrub,
    SetAside, StallWatch, Stamp, TimestampType, UndoId,
};
pub use producers::ProducerState;
pub use segment::Segment;
pub use transactions::{Abort, Aborts, OpenTransaction};
pub use units::{LeaderEpoch, Offset, Size, Timestamp, TransactionNumber};
