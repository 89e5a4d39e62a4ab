//! Connections to the other brokers: one to each for all calls, and one for each tunnel.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;
use weir_broker::cluster::{LinkError, Message, Peers, Stream};
use weir_broker::settings::{Advertised, ClusterSettings};

use crate::handshake::{Purpose, Secret};
use crate::{frames, transport};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// A failure to connect is the answer for this long, so that a thousand followers do not each try.
const RECONNECT_BACKOFF: Duration = Duration::from_millis(100);

pub struct Caller {
    secret: Secret,
    tls: Option<TlsConnector>,
    connections: Mutex<BTreeMap<Advertised, Arc<tokio::sync::Mutex<ConnectionState>>>>,
    /// Starts at 1, since 0 is the number of a heartbeat.
    next_call: AtomicU64,
}

#[derive(Default)]
enum ConnectionState {
    #[default]
    Unused,
    Open(Connection),
    Failed {
        at: Instant,
        cause: String,
    },
}

#[derive(Clone)]
struct Connection {
    outgoing: mpsc::UnboundedSender<(u64, Message)>,
    waiting: Arc<Waiting>,
}

/// Where the answer to each call goes, by the call's number.
type Waiting = Mutex<BTreeMap<u64, oneshot::Sender<Message>>>;

/// A call's entry in [`Waiting`]. It is removed when the call ends or is given up, since an answer may never come.
struct PendingCall<'a> {
    waiting: &'a Waiting,
    number: u64,
    answer: oneshot::Receiver<Message>,
}

impl<'a> PendingCall<'a> {
    fn new(waiting: &'a Waiting, number: u64) -> Self {
        let (sender, answer) = oneshot::channel();
        waiting.lock().insert(number, sender);
        Self { waiting, number, answer }
    }
}

impl Drop for PendingCall<'_> {
    fn drop(&mut self) {
        self.waiting.lock().remove(&self.number);
    }
}

impl Caller {
    pub fn new(settings: &ClusterSettings) -> Result<Self, LinkError> {
        let tls = settings.ca.as_ref().map(|ca| transport::config(Some(ca), None)).transpose()?;
        Ok(Self {
            secret: Secret::new(&settings.secret.contents),
            tls: tls.map(|config| Arc::new(config).into()),
            connections: Mutex::default(),
            next_call: AtomicU64::new(1),
        })
    }

    async fn connect(&self, address: &Advertised, purpose: &Purpose) -> Result<Box<dyn Stream>, String> {
        let connecting = async {
            let mut stream = transport::connect(address, self.tls.as_ref()).await?;
            self.secret.call(&mut stream, purpose).await?;
            io::Result::Ok(stream)
        };
        let connected = timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        connected.map_err(|error| format!("cannot reach the broker at {address}: {error}"))
    }

    async fn connection(&self, address: &Advertised) -> Result<Connection, LinkError> {
        let state = self.connections.lock().entry(address.clone()).or_default().clone();
        let mut state = state.lock().await;
        match &*state {
            ConnectionState::Open(connection) if !connection.outgoing.is_closed() => return Ok(connection.clone()),
            ConnectionState::Failed { at, cause } if at.elapsed() < RECONNECT_BACKOFF => {
                return Err(LinkError::Unreachable(cause.clone()));
            }
            _ => {}
        }
        match self.connect(address, &Purpose::Calls).await.map(Connection::over) {
            Ok(connection) => {
                *state = ConnectionState::Open(connection.clone());
                Ok(connection)
            }
            Err(cause) => {
                if !matches!(&*state, ConnectionState::Failed { cause: last, .. } if *last == cause) {
                    tracing::warn!("{cause}");
                }
                *state = ConnectionState::Failed { at: Instant::now(), cause: cause.clone() };
                Err(LinkError::Unreachable(cause))
            }
        }
    }
}

impl Connection {
    fn over(stream: Box<dyn Stream>) -> Self {
        let (outgoing, queue) = mpsc::unbounded_channel();
        let connection = Self { outgoing, waiting: Arc::default() };
        let waiting = connection.waiting.clone();
        let receive = move |number: u64, answer: Message| {
            if let Some(caller) = waiting.lock().remove(&number) {
                // The caller may be giving up just now.
                let _ = caller.send(answer);
            }
        };
        tokio::spawn(frames::exchange(stream, queue, receive));
        connection
    }
}

#[async_trait]
impl Peers for Caller {
    async fn call(&self, address: &Advertised, request: Message) -> Result<Message, LinkError> {
        let Connection { outgoing, waiting } = self.connection(address).await?;
        let mut call = PendingCall::new(&waiting, self.next_call.fetch_add(1, Ordering::Relaxed));
        let lost = || format!("the connection to the broker at {address} was lost");
        outgoing.send((call.number, request)).map_err(|_| LinkError::Unreachable(lost()))?;
        tokio::select! {
            // An answer that arrived before the connection was lost still counts.
            biased;
            answer = &mut call.answer => answer.map_err(|_| LinkError::InDoubt(lost())),
            () = outgoing.closed() => Err(LinkError::InDoubt(lost())),
        }
    }

    async fn tunnel(&self, address: &Advertised, client: SocketAddr) -> Result<Box<dyn Stream>, LinkError> {
        self.connect(address, &Purpose::Tunnel(client)).await.map_err(LinkError::Unreachable)
    }
}
