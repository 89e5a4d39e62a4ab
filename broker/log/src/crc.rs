//! CRC-32C, the checksum of batches and of every file that weir writes.

use crc_fast::{CrcAlgorithm, Digest};

/// The checksum of `bytes`.
#[inline]
pub fn of(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// What `crc` becomes once `bytes` follow. That of no bytes is 0.
pub fn extended(crc: u32, bytes: &[u8]) -> u32 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!crc).into());
    digest.update(bytes);
    digest.finalize() as u32
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_another_library_at_every_length_and_split() {
        let bytes = Vec::from_iter((0..3000u32).map(|at| (at * at / 7) as u8));
        for (start, rest) in (0..bytes.len()).map(|at| bytes.split_at(at)) {
            assert_eq!(super::of(start), crc32c::crc32c(start));
            assert_eq!(super::extended(super::of(start), rest), crc32c::crc32c(&bytes));
        }
    }
}
