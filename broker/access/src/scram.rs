//! The server's side of SCRAM (RFC 5802), in which a user proves a secret without sending it.

use std::sync::Arc;

use aws_lc_rs::digest;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use subtle::ConstantTimeEq;
use weir_base::unique_name;

use crate::{AccessError, Mechanism, User};

/// A client's first message.
pub struct Greeting<'a> {
    /// How it begins, which the client's last message must repeat.
    header: &'a str,
    /// The rest of it.
    bare: &'a str,
    pub name: &'a str,
    nonce: &'a str,
}

impl<'a> Greeting<'a> {
    /// Users' names need no unescaping.
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(message).ok()?;
        let ["n" | "y", acting_as, bare] = Vec::from_iter(text.splitn(3, ','))[..] else { return None };
        let mut fields = bare.split(',');
        let name = fields.next()?.strip_prefix("n=")?;
        let nonce = fields.next()?.strip_prefix("r=")?;
        let is_themselves = acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(name);
        is_themselves.then_some(Self { header: text.strip_suffix(bare)?, bare, name, nonce })
    }
}

/// An exchange that waits for the client's proof.
pub struct Challenge {
    /// What to send the client.
    pub message: String,
    pub(crate) user: Arc<User>,
    mechanism: Mechanism,
    header: String,
    bare_greeting: String,
    nonce: String,
}

impl Challenge {
    pub(crate) fn new(mechanism: Mechanism, greeting: &Greeting<'_>, user: Arc<User>) -> Self {
        let nonce = format!("{}{}", greeting.nonce, unique_name());
        let message = format!("r={nonce},s={},i={}", BASE64_STANDARD.encode(&user.secret.salt), user.secret.iterations);
        Self { message, user, mechanism, header: greeting.header.into(), bare_greeting: greeting.bare.into(), nonce }
    }

    /// The broker's own proof, if the client's `last` message proves the secret.
    pub(crate) fn verify(&self, last: &[u8]) -> Result<Option<String>, AccessError> {
        let parts = str::from_utf8(last).ok().and_then(|last| last.rsplit_once(",p="));
        let (claim, proof) = parts.ok_or(AccessError::MalformedScram)?;
        let proof = BASE64_STANDARD.decode(proof).map_err(|_| AccessError::MalformedScram)?;
        let mut fields = claim.split(',');
        // librdkafka before 2.6.1 sends its own nonce twice.
        let is_this_exchange = fields.next() == Some(&format!("c={}", BASE64_STANDARD.encode(&self.header)))
            && fields.next().is_some_and(|field| field.starts_with("r=") && field.ends_with(&self.nonce));

        let (stored_key, server_key) = self.user.secret.keys(self.mechanism);
        let transcript = format!("{},{},{claim}", self.bare_greeting, self.message);
        let signature = self.mechanism.sign(stored_key, transcript.as_bytes());
        let client_key: Vec<u8> = proof.iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        let hashed = digest::digest(self.mechanism.hmac().digest_algorithm(), &client_key);
        if !(is_this_exchange && bool::from(hashed.as_ref().ct_eq(stored_key))) {
            return Ok(None);
        }
        Ok(Some(format!("v={}", BASE64_STANDARD.encode(self.mechanism.sign(server_key, transcript.as_bytes())))))
    }
}
