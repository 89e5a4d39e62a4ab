//! Hashes the parts of a policy into its fingerprint.

use sha2::{Digest, Sha256};
use weir_cleaner::Fingerprint;

/// The facts by which records compete.
pub const RANKING_FACTS: [&str; 2] = ["key", "version"];

/// Each part's length is hashed too, so that bytes cannot move from one part to the next unnoticed.
pub fn hash(parts: &[&[u8]]) -> Fingerprint {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    let digest = hasher.finalize();
    Fingerprint(std::array::from_fn(|at| digest[at]))
}
