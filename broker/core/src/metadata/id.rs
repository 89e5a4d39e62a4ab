//! Random names, written as Kafka writes a UUID.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Tells a topic from an earlier one of the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TopicId(pub(crate) String);

impl TopicId {
    pub(crate) fn random() -> Result<Self> {
        unique_name().map(Self)
    }

    /// The id with these bytes.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }

    /// Its bytes.
    pub fn to_bytes(&self) -> [u8; 16] {
        BASE64_URL_SAFE_NO_PAD.decode(&self.0).ok().and_then(|bytes| bytes.try_into().ok()).unwrap_or_default()
    }
}

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// 128 random bits, as text.
pub fn unique_name() -> Result<String> {
    Ok(BASE64_URL_SAFE_NO_PAD.encode(random::<16>()?))
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::Interrupted(format!("the system gave no random numbers: {error}")))?;
    Ok(bytes)
}
