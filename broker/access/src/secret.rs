//! What the broker keeps of a secret: SCRAM's salted keys, which can check it but not give it away.
//!
//! As text it is `scram:ITERATIONS:SALT:KEYS`. The last two are base64, and the keys are the stored
//! key and the server key of RFC 5802, for SHA-256 and then for SHA-512.

use std::fmt;
use std::num::NonZero;
use std::sync::OnceLock;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use subtle::ConstantTimeEq;
use weir_base::random;

/// The most that Kafka allows, and so what its clients are known to cope with.
const ITERATIONS: NonZero<u32> = NonZero::new(16_384).expect("it is not zero");
const FEWEST_ITERATIONS: u32 = 4096;
const SALT_LEN: usize = 16;
const KEYS_LEN: usize = 2 * (digest::SHA256_OUTPUT_LEN + digest::SHA512_OUTPUT_LEN);

/// The hash that a SCRAM exchange goes by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the hashes'")]
pub enum Mechanism {
    Sha256,
    Sha512,
}

impl Mechanism {
    const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub(crate) fn hmac(self) -> hmac::Algorithm {
        if self == Self::Sha256 { hmac::HMAC_SHA256 } else { hmac::HMAC_SHA512 }
    }

    pub(crate) fn sign(self, key: &[u8], message: &[u8]) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(self.hmac(), key), message)
    }
}

/// A hashed secret.
#[derive(Clone)]
pub struct Secret {
    pub(crate) iterations: NonZero<u32>,
    pub(crate) salt: Vec<u8>,
    keys: [u8; KEYS_LEN],
    /// A quick hash of the secret once it has been seen, since HTTP sends it with every request.
    seen: OnceLock<hmac::Tag>,
}

impl Secret {
    /// Hashes `secret` with a new salt, as the configuration file takes it.
    pub fn hash(secret: &[u8]) -> String {
        let salt: [u8; SALT_LEN] = random();
        let keys = Mechanism::ALL.map(|mechanism| derive(mechanism, secret, &salt, ITERATIONS)).concat();
        format!("scram:{ITERATIONS}:{}:{}", BASE64_STANDARD.encode(salt), BASE64_STANDARD.encode(keys))
    }

    /// Reads what [`Secret::hash`] wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let ["scram", iterations, salt, keys] = Vec::from_iter(text.trim().split(':'))[..] else { return None };
        Some(Self {
            iterations: iterations.parse().ok().filter(|count: &NonZero<u32>| count.get() >= FEWEST_ITERATIONS)?,
            salt: BASE64_STANDARD.decode(salt).ok()?,
            keys: BASE64_STANDARD.decode(keys).ok()?.try_into().ok()?,
            seen: OnceLock::new(),
        })
    }

    /// One that nothing matches, with a salt that is always the same for `name`.
    pub(crate) fn decoy(name: &str, seed: &[u8]) -> Self {
        let salt = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, seed), name.as_bytes()).as_ref()[..SALT_LEN].to_vec();
        Self { iterations: ITERATIONS, salt, keys: [0; KEYS_LEN], seen: OnceLock::new() }
    }

    /// The stored key and the server key.
    pub(crate) fn keys(&self, mechanism: Mechanism) -> (&[u8], &[u8]) {
        let (sha256, sha512) = self.keys.split_at(2 * digest::SHA256_OUTPUT_LEN);
        let pair = if mechanism == Mechanism::Sha256 { sha256 } else { sha512 };
        pair.split_at(pair.len() / 2)
    }

    /// Slow, on purpose.
    pub(crate) fn is(&self, secret: &[u8]) -> bool {
        let derived = derive(Mechanism::Sha256, secret, &self.salt, self.iterations);
        let is_right: bool = derived.ct_eq(&self.keys[..derived.len()]).into();
        if is_right {
            self.seen.get_or_init(|| self.quick_hash(secret));
        }
        is_right
    }

    pub(crate) fn is_known_to_be(&self, secret: &[u8]) -> bool {
        self.seen.get().is_some_and(|seen| seen.as_ref().ct_eq(self.quick_hash(secret).as_ref()).into())
    }

    fn quick_hash(&self, secret: &[u8]) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.salt), secret)
    }
}

fn derive(mechanism: Mechanism, secret: &[u8], salt: &[u8], iterations: NonZero<u32>) -> Vec<u8> {
    let hash = mechanism.hmac().digest_algorithm();
    let stretch = if mechanism == Mechanism::Sha256 { pbkdf2::PBKDF2_HMAC_SHA256 } else { pbkdf2::PBKDF2_HMAC_SHA512 };
    let mut salted = vec![0; hash.output_len()];
    pbkdf2::derive(stretch, iterations, salt, secret, &mut salted);
    let stored_key = digest::digest(hash, mechanism.sign(&salted, b"Client Key").as_ref());
    [stored_key.as_ref(), mechanism.sign(&salted, b"Server Key").as_ref()].concat()
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.keys == other.keys
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}
