//! SASL, which comes before any other request if the broker has users.

use std::net::SocketAddr;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use weir_broker::access::{Caller, Challenge, Mechanism};
use weir_broker::{Broker, Error, ErrorKind};

use crate::fault::{Fault, Outcome};
use crate::wire::{Hangup, Header, text};

const MECHANISMS: [(&str, Option<Mechanism>); 3] =
    [("PLAIN", None), ("SCRAM-SHA-256", Some(Mechanism::Sha256)), ("SCRAM-SHA-512", Some(Mechanism::Sha512))];

/// How far a connection has come in saying who is on it.
pub struct Login {
    step: Step,
    peer: SocketAddr,
    /// After version 0 of the handshake, tokens come in frames of their own, with no header.
    is_bare: bool,
}

enum Step {
    Handshake,
    /// With the kind of SCRAM, unless it is PLAIN.
    FirstToken(Option<Mechanism>),
    Proof(Challenge),
    Done(Caller),
    Failed,
}

impl Login {
    pub fn new(broker: &Broker, peer: SocketAddr) -> Self {
        Self { step: broker.access().admit_anonymous(peer).map_or(Step::Handshake, Step::Done), peer, is_bare: false }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.step, Step::Done(_))
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.step, Step::Failed)
    }

    pub fn expects_bare_token(&self) -> bool {
        self.is_bare && !self.is_done()
    }

    /// Who it is, with the rights that they have now.
    pub fn caller(&self, broker: &Broker, header: &Header) -> Result<Caller, Hangup> {
        let Step::Done(caller) = &self.step else {
            return Err(Hangup::Refused(
                "login",
                format!("it sent {:?} without logging in; set it to use SASL", header.key),
            ));
        };
        broker.access().renew(caller).map_err(|error| Hangup::Refused("login", error.to_string()))
    }

    pub fn handshake(&mut self, version: i16, request: &SaslHandshakeRequest) -> SaslHandshakeResponse {
        let response = SaslHandshakeResponse::default().with_mechanisms(MECHANISMS.map(|(name, _)| text(name)).into());
        match (&self.step, MECHANISMS.iter().find(|(name, _)| request.mechanism == **name)) {
            (Step::Handshake, Some(&(_, scram))) => {
                (self.step, self.is_bare) = (Step::FirstToken(scram), version == 0);
                response
            }
            (Step::Handshake, None) => response.with_error_code(ResponseError::UnsupportedSaslMechanism.code()),
            _ => response.with_error_code(ResponseError::IllegalSaslState.code()),
        }
    }

    pub async fn authenticate(
        &mut self,
        broker: &Broker,
        request: &SaslAuthenticateRequest,
    ) -> SaslAuthenticateResponse {
        let answer = self.exchange(broker, &request.auth_bytes).await;
        let response = SaslAuthenticateResponse::default().with_error_code(answer.code());
        response.with_error_message(answer.message()).with_auth_bytes(answer.unwrap_or_default())
    }

    /// Takes one of the client's tokens, and gives the broker's.
    pub async fn exchange(&mut self, broker: &Broker, token: &[u8]) -> Result<Bytes, Fault> {
        let answer;
        (self.step, answer) = match std::mem::replace(&mut self.step, Step::Failed) {
            Step::FirstToken(None) => {
                let (name, secret) = plain(token)?;
                (Step::Done(broker.access().log_in(name, secret, self.peer).await?), String::new())
            }
            Step::FirstToken(Some(mechanism)) => {
                let challenge = broker.access().challenge(mechanism, token)?;
                let message = challenge.message.clone();
                (Step::Proof(challenge), message)
            }
            Step::Proof(challenge) => broker
                .access()
                .accept_proof(challenge, token, self.peer)
                .map(|(caller, proof)| (Step::Done(caller), proof))?,
            _ => return Err(Fault::new(ResponseError::IllegalSaslState, "no SaslHandshake is under way")),
        };
        Ok(answer.into())
    }
}

/// RFC 4616: whom to act as, the name and the secret.
fn plain(token: &[u8]) -> Result<(&str, &[u8]), Error> {
    match Vec::from_iter(token.split(|&byte| byte == 0))[..] {
        [acting_as, name, secret] if acting_as.is_empty() || acting_as == name => {
            Ok((str::from_utf8(name).unwrap_or_default(), secret))
        }
        _ => Err(Error::new(ErrorKind::Unauthenticated, "the PLAIN message is malformed, or asks for another's name")),
    }
}
