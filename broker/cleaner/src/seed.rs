//! Keys and subjects are compared by a keyed hash, so no producer can craft two that collide.

use siphasher::sip128::SipHasher13;
use weir_log::Offset;

use crate::Fingerprint;

/// The broker's secret for hashing keys and subjects.
#[derive(Clone, Copy)]
pub struct Seed(pub [u8; 16]);

impl Seed {
    #[inline]
    pub(crate) fn hash(&self, bytes: &[u8]) -> u128 {
        SipHasher13::new_with_key(&self.0).hash(bytes).as_u128()
    }

    /// A key for a record that competes with nothing.
    pub(crate) fn hash_alone(&self, offset: Offset) -> u128 {
        !self.hash(&offset.0.to_le_bytes())
    }

    /// Stands for a timeline. A version with a cross-check is not comparable to one without.
    pub(crate) fn hash_timeline(&self, timeline: &[u8], has_cross_check: bool) -> u64 {
        (self.hash(timeline) as u64) << 2 | u64::from(has_cross_check) << 1 | 1
    }

    /// A fingerprint that changes with the seed too, as cached hashes do.
    pub(crate) fn bind(&self, policy: Fingerprint) -> Fingerprint {
        Fingerprint(self.hash(&policy.0).rotate_left(64).to_le_bytes())
    }
}
