//! One client's requests, answered in order.
//!
//! A Produce is appended as it is read, and committed when its turn to be answered comes. So those
//! that arrive during one sync share the next. Any other request has the connection to itself.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::ready;
use kafka_protocol::messages::ApiKey;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use weir_log::Size;
use weir_net::{Connection, Share};

use crate::Server;
use crate::api::{self, Reply};
use crate::call::Call;
use crate::login::Login;
use crate::wire::{self, Hangup, Header};

/// How many Produce requests may wait for their answers before the client is made to wait too.
const IN_FLIGHT: usize = 64;

const READ_BUFFER: usize = 64 << 10;

/// A request that waits for its answer to be sent.
struct Turn {
    reply: Reply,
    key: ApiKey,
    started: Instant,
    share: Arc<Share>,
    /// Tells the reader so, by being dropped.
    _sent: oneshot::Sender<()>,
}

struct Reader {
    server: Arc<Server>,
    local: SocketAddr,
    peer: SocketAddr,
    login: Login,
}

impl Server {
    /// Serves one client until it hangs up.
    pub async fn serve(self: Arc<Self>, Connection { stream, local, peer, refusal }: Connection) {
        // The protocol has no way to say so.
        if refusal.is_some() {
            return;
        }
        let ((input, output), (turns, queue)) = (tokio::io::split(stream), mpsc::channel(IN_FLIGHT));
        let reader = Reader { login: Login::new(self.gate.broker(), peer), server: self.clone(), local, peer };
        let (read, written) = tokio::join!(reader.run(input, turns), self.write(output, queue));
        match written.and(read) {
            Ok(()) | Err(Hangup::Closed(_)) => {}
            Err(Hangup::Refused(reason, cause)) => {
                self.gate.note_refusal(reason, format_args!("the Kafka client at {peer}"), cause);
            }
            Err(hangup) => tracing::warn!("hung up on the Kafka client at {peer}: {hangup}"),
        }
    }

    async fn write(&self, mut output: impl AsyncWrite + Unpin, mut queue: mpsc::Receiver<Turn>) -> Result<(), Hangup> {
        let mut result = Ok(());
        // What was appended has to be committed even if nobody is left to hear of it.
        while let Some(turn) = queue.recv().await {
            let frame = turn.reply.await;
            self.gate.broker().metrics().count_request(crate::PROTOCOL, api::name(turn.key), turn.started.elapsed());
            result = match (result, frame) {
                (Ok(()), Ok(frame)) => {
                    turn.share.settle(Size::of(&frame));
                    let (limit, send) = (self.gate.limits().transfer, async {
                        output.write_all(&frame).await.and(output.flush().await)
                    });
                    timeout(limit, send).await.map_or_else(|_| Err(Hangup::too_slow(limit)), |sent| Ok(sent?))
                }
                (Err(hangup), _) | (_, Err(hangup)) => Err(hangup),
            };
            if result.is_err() {
                queue.close();
            }
        }
        result
    }
}

impl Reader {
    async fn run(mut self, input: impl AsyncRead + Unpin, turns: mpsc::Sender<Turn>) -> Result<(), Hangup> {
        let (gate, mut input) = (self.server.gate.clone(), BufReader::with_capacity(READ_BUFFER, input));
        let mut stopped = std::pin::pin!(gate.stopped());
        while !self.login.has_failed() {
            let share = Arc::new(gate.share());
            let frame = tokio::select! {
                biased;
                () = &mut stopped => break,
                () = turns.closed() => break,
                frame = wire::read_frame(&mut input, gate.limits(), self.login.is_done(), &share) => frame?,
            };
            let (started, (_sent, is_sent)) = (Instant::now(), oneshot::channel());
            let (key, reply) = self.start(frame, &share).await?;
            let is_pipelined = key == ApiKey::Produce;
            if let Err(mpsc::error::SendError(turn)) = turns.send(Turn { reply, key, started, share, _sent }).await {
                return if is_pipelined { turn.reply.await.map(drop) } else { Ok(()) };
            }
            if !is_pipelined {
                let _ = is_sent.await;
            }
        }
        Ok(())
    }

    async fn start(&mut self, mut frame: Bytes, share: &Arc<Share>) -> Result<(ApiKey, Reply), Hangup> {
        let (login, broker) = (&mut self.login, self.server.gate.broker());
        if login.expects_bare_token() {
            let token =
                login.exchange(broker, &frame).await.map_err(|fault| Hangup::Refused("login", fault.message))?;
            let framed = [&(token.len() as u32).to_be_bytes()[..], &token].concat();
            return Ok((ApiKey::SaslAuthenticate, ready(Ok(framed)).boxed()));
        }
        let header = Header::decode(&mut frame)?;
        let (key, share) = (header.key, share.clone());
        let answer = match key {
            ApiKey::ApiVersions => api::versions(header, frame),
            ApiKey::SaslHandshake => header.answer(&login.handshake(header.version, &api::decode(&header, frame)?)),
            ApiKey::SaslAuthenticate => header.answer(&login.authenticate(broker, &api::decode(&header, frame)?).await),
            _ => {
                let (caller, server) = (login.caller(broker, &header)?, self.server.clone());
                let call = Call { server, caller, local: self.local, peer: self.peer, header, share };
                return Ok((key, api::start(call, frame).await?));
            }
        };
        Ok((key, ready(answer).boxed()))
    }
}
