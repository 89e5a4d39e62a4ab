//! Writing batches, reading them, and finding offsets.

pub mod admission;
pub mod fetch;
mod gaps;
pub mod lane;
pub mod offsets;
pub mod produce;
pub mod session;

use kafka_protocol::ResponseError;
use weir_broker::Isolation;
use weir_log::{Batch, Codec};

use crate::fault::{Fault, Result};

fn isolation_of(level: i8) -> Isolation {
    if level == 0 { Isolation::ReadUncommitted } else { Isolation::ReadCommitted }
}

/// For a client whose version of the request is from before zstd.
fn check_has_no_zstd(batches: &[u8]) -> Result<()> {
    if Batch::frames(batches).any(|batch| batch.codec() == Codec::Zstd) {
        return Err(Fault::new(ResponseError::UnsupportedCompressionType, "zstd needs a newer client"));
    }
    Ok(())
}
