//! Writing batches, reading them, and finding offsets.

pub mod fetch;
mod gaps;
pub mod lane;
pub mod offsets;
pub mod produce;

use kafka_protocol::ResponseError;
use weir_log::{Batch, Codec};

use crate::fault::{Fault, Result};

/// For a client whose version of the request is from before zstd.
fn check_has_no_zstd(batches: &[u8]) -> Result<()> {
    if Batch::frames(batches).any(|batch| batch.codec() == Codec::Zstd) {
        return Err(Fault::new(ResponseError::UnsupportedCompressionType, "zstd needs a newer client"));
    }
    Ok(())
}
