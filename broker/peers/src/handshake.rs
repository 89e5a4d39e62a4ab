//! Two brokers show each other that they know the cluster's secret, without sending it.
//!
//! The listener greets with a challenge. The caller answers with its own and a proof over both, and only
//! then does the listener give its proof. So a stranger who connects learns nothing to guess against.

use std::io::{Error, Result};
use std::net::SocketAddr;

use aws_lc_rs::{hmac, rand};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use weir_broker::cluster::{Message, Stream};

use crate::frames;

/// The protocol's name, and then its version.
const GREETING: Greeting = *b"weirpp02";
const PROTOCOL: &[u8] = b"weirpp";

type Greeting = [u8; 8];
type Challenge = [u8; 16];
type Proof = [u8; 32];

/// What a connection is for.
#[derive(Serialize, Deserialize)]
pub enum Purpose {
    Calls,
    /// HTTP, on behalf of this client.
    Tunnel(SocketAddr),
}

pub struct Secret(hmac::Key);

impl Secret {
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    pub async fn call(&self, stream: &mut Box<dyn Stream>, purpose: &Purpose) -> Result<()> {
        // The caller speaks first, so that a listener of another kind says so, or hangs up.
        send(stream, &GREETING).await?;
        check_greeting(receive(stream).await.map_err(no_greeting)?)?;
        let theirs = receive(stream).await?;
        let own = challenge()?;
        send(stream, &[&own[..], hmac::sign(&self.0, &transcript("caller", theirs, own)).as_ref()].concat()).await?;
        let proof = receive(stream).await.map_err(|_| wrong_secret())?;
        self.verify(&transcript("listener", theirs, own), proof)?;
        frames::write(stream, 0, &Message { head: serde_json::to_vec(purpose)?, body: Vec::new() }).await?;
        stream.flush().await
    }

    pub async fn accept(&self, stream: &mut Box<dyn Stream>) -> Result<Purpose> {
        let greeting = receive(stream).await?;
        if is_broker(greeting) && greeting != GREETING {
            // The caller can then name both versions in its own log.
            send(stream, &GREETING).await?;
        }
        check_greeting(greeting)?;
        let own = challenge()?;
        send(stream, &[&GREETING[..], &own].concat()).await?;
        let theirs = receive(stream).await?;
        self.verify(&transcript("caller", own, theirs), receive(stream).await?)?;
        send(stream, hmac::sign(&self.0, &transcript("listener", own, theirs)).as_ref()).await?;
        Ok(serde_json::from_slice(&frames::read(stream).await?.1.head)?)
    }

    fn verify(&self, transcript: &[u8], proof: Proof) -> Result<()> {
        hmac::verify(&self.0, transcript, &proof).map_err(|_| wrong_secret())
    }
}

fn transcript(speaker: &str, listeners: Challenge, callers: Challenge) -> Vec<u8> {
    [speaker.as_bytes(), &listeners, &callers].concat()
}

fn challenge() -> Result<Challenge> {
    let mut challenge = Challenge::default();
    rand::fill(&mut challenge).map(|()| challenge).map_err(|_| Error::other("the system gave no random numbers"))
}

fn wrong_secret() -> Error {
    Error::other("it has another secret; give every broker the same cluster.secret.file")
}

fn is_broker(greeting: Greeting) -> bool {
    greeting.starts_with(PROTOCOL)
}

fn check_greeting(greeting: Greeting) -> Result<()> {
    if !is_broker(greeting) {
        return Err(Error::other(
            "it does not speak as a weir broker does; check cluster.advertise, and that all or none have [tls]",
        ));
    }
    if greeting != GREETING {
        return Err(Error::other(format!(
            "it speaks {} and this broker speaks {}; run the same version of weir on all brokers",
            greeting.escape_ascii(),
            GREETING.escape_ascii()
        )));
    }
    Ok(())
}

/// A listener of version 01 hangs up on a greeting of any other version.
fn no_greeting(error: Error) -> Error {
    Error::other(format!(
        "it hung up without a greeting ({error}); if it is up, run the same version of weir on all brokers, and \
         check cluster.advertise and that all or none have [tls]"
    ))
}

async fn send(stream: &mut Box<dyn Stream>, bytes: &[u8]) -> Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

async fn receive<const LEN: usize>(stream: &mut Box<dyn Stream>) -> Result<[u8; LEN]> {
    let mut bytes = [0; LEN];
    stream.read_exact(&mut bytes).await.map(|_| bytes)
}
