//! Keys and subjects are compared by a keyed hash, so no producer can craft two that collide.

use siphasher::sip128::SipHasher13;
use weir_log::Offset;

use crate::{Facts, Fingerprint};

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

    /// Stands for a timeline, or is 0 if there is none. A version with a cross-check is not comparable to one without.
    pub(crate) fn timeline_of(&self, facts: &Facts<'_>) -> u64 {
        if facts.timeline.is_none() && facts.cross_check.is_none() {
            return 0;
        }
        (self.hash(facts.timeline.unwrap_or_default()) as u64) << 2 | u64::from(facts.cross_check.is_some()) << 1 | 1
    }

    /// A fingerprint that changes with the seed too, as cached hashes do.
    pub(crate) fn bind(&self, policy: Fingerprint) -> Fingerprint {
        Fingerprint(self.hash(&policy.0).rotate_left(64).to_le_bytes())
    }
}
