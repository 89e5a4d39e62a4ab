//! One client's requests, answered in order.
//!
//! A Produce goes down the [`Lane`] while the next is read, so those that arrive during one sync
//! share the next. Any other request has the connection to itself.

use std::net::SocketAddr;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::ready;
use kafka_protocol::messages::ApiKey;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::timeout;
use weir_log::Size;
use weir_net::{Connection, Gate, Share};

use crate::api;
use crate::call::Call;
use crate::login::Login;
use crate::records::lane::Lane;
use crate::records::session::SessionSlot;
use crate::wire::{self, Frame, Hangup, Header, Reply};

/// This front end's label in the metrics of connections and requests.
pub const PROTOCOL: &str = "kafka";

/// How many Produce requests may wait for their answers before the client is made to wait too.
const IN_FLIGHT: usize = 64;

const READ_BUFFER: usize = 64 << 10;

/// A request that waits for its answer to be sent.
struct Turn {
    reply: Reply,
    key: ApiKey,
    started: Instant,
    share: Arc<Share>,
    /// Dropped once the answer is sent, which lets the reader go on.
    _sent: oneshot::Sender<()>,
}

struct Reader {
    gate: Arc<Gate>,
    local: SocketAddr,
    peer: SocketAddr,
    login: Login,
    lane: Arc<Lane>,
    session: SessionSlot,
}

/// What all connections share.
pub struct Server {
    gate: Arc<Gate>,
    /// Bounds the memory of batches that are being expanded to check them.
    appending: Arc<Semaphore>,
}

impl Server {
    /// A server of the gate's broker.
    pub fn new(gate: Arc<Gate>) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Arc::new(Self { gate, appending: Arc::new(Semaphore::new(2 * cores)) })
    }

    /// Serves one client until it hangs up.
    pub async fn serve(self: Arc<Self>, Connection { stream, local, peer, refusal }: Connection) {
        // The protocol has no way to tell a client why it is refused, so the connection is just closed.
        if refusal.is_some() {
            return;
        }
        let (input, output) = tokio::io::split(stream);
        let (turns, queue) = mpsc::channel(IN_FLIGHT);
        let login = Login::new(self.gate.broker(), peer);
        let reader = Reader {
            gate: self.gate.clone(),
            local,
            peer,
            login,
            lane: Lane::new(self.appending.clone()),
            session: SessionSlot::default(),
        };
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
        let mut unready = None;
        // What was appended has to be committed even if nobody is left to hear of it.
        while let Some(mut first) = if unready.is_some() { unready.take() } else { queue.recv().await } {
            let mut answered = vec![((&mut first.reply).await, first)];
            // Requests that shared a sync are answered in one packet.
            while let Ok(mut next) = queue.try_recv() {
                let Some(frame) = (next.key == ApiKey::Produce).then(|| (&mut next.reply).now_or_never()).flatten()
                else {
                    unready = Some(next);
                    break;
                };
                answered.push((frame, next));
            }
            let (frames, turns): (Vec<_>, Vec<Turn>) = answered.into_iter().inspect(|it| self.note(it)).unzip();
            if result.is_ok() {
                result = self.send(&mut output, frames).await.inspect_err(|_| queue.close());
            }
            drop(turns);
        }
        result
    }

    fn note(&self, (frame, turn): &(Result<Frame, Hangup>, Turn)) {
        self.gate.broker().metrics().count_request(PROTOCOL, api::name(turn.key), turn.started.elapsed());
        turn.share.settle(frame.iter().flatten().map(|piece| Size::of(piece)).sum());
    }

    /// Sends the frames up to the first that is a reason to hang up.
    async fn send(
        &self,
        output: &mut (impl AsyncWrite + Unpin),
        frames: Vec<Result<Frame, Hangup>>,
    ) -> Result<(), Hangup> {
        let mut pieces = Frame::new();
        let limit = self.gate.limits().transfer;
        let result = frames.into_iter().try_for_each(|frame| frame.map(|frame| pieces.extend(frame)));
        timeout(limit, wire::send(output, &pieces)).await.map_err(|_| Hangup::too_slow(limit))??;
        result
    }
}

impl Reader {
    async fn run(mut self, input: impl AsyncRead + Unpin, turns: mpsc::Sender<Turn>) -> Result<(), Hangup> {
        let gate = self.gate.clone();
        let mut input = BufReader::with_capacity(READ_BUFFER, input);
        let mut stopped = std::pin::pin!(gate.stopped());
        while !self.login.has_failed() {
            let share = Arc::new(gate.share());
            let frame = tokio::select! {
                biased;
                () = &mut stopped => break,
                () = turns.closed() => break,
                frame = wire::read_frame(&mut input, gate.limits(), self.login.is_done(), &share) => frame?,
            };
            let started = Instant::now();
            let (_sent, is_sent) = oneshot::channel();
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
        let login = &mut self.login;
        let broker = self.gate.broker();
        if login.expects_bare_token() {
            let token =
                login.exchange(broker, &frame).await.map_err(|fault| Hangup::Refused("login", fault.message))?;
            let framed = [&(token.len() as u32).to_be_bytes()[..], &token].concat();
            return Ok((ApiKey::SaslAuthenticate, ready(Ok(vec![framed.into()])).boxed()));
        }
        let header = Header::decode(&mut frame)?;
        let key = header.key;
        let share = share.clone();
        let answer = match key {
            ApiKey::ApiVersions => api::versions(header, frame),
            ApiKey::SaslHandshake => header.answer(&login.handshake(header.version, &api::decode(&header, frame)?)),
            ApiKey::SaslAuthenticate => header.answer(&login.authenticate(broker, &api::decode(&header, frame)?).await),
            _ => {
                let caller = login.caller(broker, &header)?;
                let call = Call { gate: self.gate.clone(), caller, local: self.local, peer: self.peer, header, share };
                return Ok((key, api::start(call, frame, &self.lane, &self.session).await?));
            }
        };
        Ok((key, ready(answer).boxed()))
    }
}
