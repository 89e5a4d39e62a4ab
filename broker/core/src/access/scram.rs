//! The server's side of SCRAM (RFC 5802), in which a user proves a secret without sending it.

use std::net::SocketAddr;
use std::sync::Arc;

use aws_lc_rs::{digest, hmac};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use subtle::ConstantTimeEq;

use super::{Caller, User};
use crate::metadata::unique_name;
use crate::{Broker, Error, Result};

/// The hash that an exchange goes by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the hashes'")]
pub enum Mechanism {
    Sha256,
    Sha512,
}

impl Mechanism {
    pub(super) const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub(super) fn hmac(self) -> hmac::Algorithm {
        if self == Self::Sha256 { hmac::HMAC_SHA256 } else { hmac::HMAC_SHA512 }
    }

    pub(super) fn sign(self, key: &[u8], message: &[u8]) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(self.hmac(), key), message)
    }
}

/// An exchange that waits for the client's proof.
pub struct Challenge {
    /// What to send the client.
    pub message: String,
    mechanism: Mechanism,
    user: Arc<User>,
    /// How the client's first message began, which its last must repeat.
    header: String,
    /// The rest of that message.
    greeting: String,
    nonce: String,
}

impl Broker {
    /// Answers a client's first message.
    pub fn challenge(&self, mechanism: Mechanism, first: &[u8]) -> Result<Challenge> {
        let (header, greeting, name, nonce) = read_first(first).ok_or_else(malformed)?;
        let (user, nonce) = (self.user_or_decoy(name), format!("{nonce}{}", unique_name()?));
        let message = format!("r={nonce},s={},i={}", BASE64_STANDARD.encode(&user.secret.salt), user.secret.iterations);
        Ok(Challenge { message, mechanism, user, header: header.into(), greeting: greeting.into(), nonce })
    }

    /// Checks a client's last message, and gives the broker's own proof in return.
    pub fn accept_proof(&self, challenge: Challenge, last: &[u8], peer: SocketAddr) -> Result<(Caller, String)> {
        let Challenge { message, mechanism, user, header, greeting, nonce } = challenge;
        let (claim, proof) =
            str::from_utf8(last).ok().and_then(|last| last.rsplit_once(",p=")).ok_or_else(malformed)?;
        let (mut fields, proof) = (claim.split(','), BASE64_STANDARD.decode(proof).map_err(|_| malformed())?);
        // librdkafka before 2.6.1 sends its own nonce twice.
        let is_this_exchange = fields.next() == Some(&format!("c={}", BASE64_STANDARD.encode(header)))
            && fields.next().is_some_and(|field| field.starts_with("r=") && field.ends_with(&nonce));

        let ((stored_key, server_key), said) = (user.secret.keys(mechanism), format!("{greeting},{message},{claim}"));
        let signature = mechanism.sign(stored_key, said.as_bytes());
        let client_key: Vec<u8> = proof.iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        let is_proven = digest::digest(mechanism.hmac().digest_algorithm(), &client_key).as_ref().ct_eq(stored_key);
        if !(is_this_exchange && bool::from(is_proven)) {
            return Err(self.refuse_login(&user.name, peer));
        }
        let answer = format!("v={}", BASE64_STANDARD.encode(mechanism.sign(server_key, said.as_bytes())));
        Ok((Caller { user: Some(user), peer }, answer))
    }
}

/// The header and the rest, and from that the name and the nonce. Users' names need no unescaping.
fn read_first(message: &[u8]) -> Option<(&str, &str, &str, &str)> {
    let text = str::from_utf8(message).ok()?;
    let ["n" | "y", acting_as, greeting] = Vec::from_iter(text.splitn(3, ','))[..] else { return None };
    let mut fields = greeting.split(',');
    let (name, nonce) = (fields.next()?.strip_prefix("n=")?, fields.next()?.strip_prefix("r=")?);
    let is_themselves = acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(name);
    is_themselves.then_some((text.strip_suffix(greeting)?, greeting, name, nonce))
}

fn malformed() -> Error {
    Error::Unauthenticated("the SCRAM message is malformed, or asks for channel binding or another's name".into())
}
