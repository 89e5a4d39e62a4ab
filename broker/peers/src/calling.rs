//! Connections to the other brokers: one to each for all calls, and one for each tunnel.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;
use weir_core::cluster::{Message, Peers, Stream};
use weir_core::settings::{Advertised, ClusterSettings, NamedFile};
use weir_core::{Error, Result};

use crate::frames;
use crate::handshake::{Purpose, Secret};

const CONNECTING: Duration = Duration::from_secs(2);

/// A failure to connect is the answer for this long, so that a thousand followers do not each try.
const SULK: Duration = Duration::from_millis(100);

pub struct Caller {
    secret: Secret,
    tls: Option<TlsConnector>,
    lines: Mutex<BTreeMap<Advertised, Arc<tokio::sync::Mutex<Line>>>>,
    calls: AtomicU64,
}

#[derive(Default)]
enum Line {
    #[default]
    Unused,
    Open(Connection),
    Failed(Instant, String),
}

#[derive(Clone)]
struct Connection {
    outgoing: mpsc::UnboundedSender<(u64, Message)>,
    waiting: Arc<Mutex<BTreeMap<u64, oneshot::Sender<Message>>>>,
}

impl Caller {
    pub fn new(settings: &ClusterSettings) -> Result<Self> {
        let (secret, tls) = (Secret::new(&settings.secret.contents), settings.ca.as_ref().map(connector).transpose()?);
        Ok(Self { secret, tls, lines: Mutex::default(), calls: AtomicU64::new(1) })
    }

    async fn dial(&self, address: &Advertised, purpose: &Purpose) -> Result<Box<dyn Stream>, String> {
        let dialled = async {
            let plain = TcpStream::connect((address.host.as_str(), address.port)).await?;
            plain.set_nodelay(true)?;
            let mut stream: Box<dyn Stream> = match &self.tls {
                Some(tls) => Box::new(
                    tls.connect(ServerName::try_from(address.host.clone()).map_err(io::Error::other)?, plain).await?,
                ),
                None => Box::new(plain),
            };
            self.secret.call(&mut stream, purpose).await.map(|()| stream)
        };
        let dialled = timeout(CONNECTING, dialled).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        dialled.map_err(|error| format!("cannot reach the broker at {address}: {error}"))
    }

    async fn connection(&self, address: &Advertised) -> Result<Connection> {
        let line = self.lines.lock().entry(address.clone()).or_default().clone();
        let mut line = line.lock().await;
        match &*line {
            Line::Open(connection) if !connection.outgoing.is_closed() => return Ok(connection.clone()),
            Line::Failed(at, cause) if at.elapsed() < SULK => return Err(Error::Unreachable(cause.clone())),
            _ => {}
        }
        match self.dial(address, &Purpose::Calls).await.map(Connection::over) {
            Ok(connection) => {
                *line = Line::Open(connection.clone());
                Ok(connection)
            }
            Err(cause) => {
                if !matches!(&*line, Line::Failed(_, last) if *last == cause) {
                    tracing::warn!("{cause}");
                }
                *line = Line::Failed(Instant::now(), cause.clone());
                Err(Error::Unreachable(cause))
            }
        }
    }
}

impl Connection {
    fn over(stream: Box<dyn Stream>) -> Self {
        let (outgoing, queue) = mpsc::unbounded_channel();
        let connection = Self { outgoing, waiting: Arc::default() };
        let waiting = connection.waiting.clone();
        let receive =
            move |number: u64, answer: Message| drop(waiting.lock().remove(&number).map(|waiter| waiter.send(answer)));
        tokio::spawn(frames::exchange(stream, queue, receive));
        connection
    }
}

#[async_trait]
impl Peers for Caller {
    async fn call(&self, address: &Advertised, request: Message) -> Result<Message> {
        let (Connection { outgoing, waiting }, (waiter, answer)) =
            (self.connection(address).await?, oneshot::channel());
        let number = self.calls.fetch_add(1, Ordering::Relaxed);
        waiting.lock().insert(number, waiter);
        let lost = || format!("the connection to the broker at {address} was lost");
        outgoing.send((number, request)).map_err(|_| Error::Unreachable(lost()))?;
        tokio::select! {
            biased;
            answer = answer => answer.map_err(|_| Error::InDoubt(lost())),
            () = outgoing.closed() => Err(Error::InDoubt(lost())),
        }
    }

    async fn tunnel(&self, address: &Advertised, client: SocketAddr) -> Result<Box<dyn Stream>> {
        self.dial(address, &Purpose::Tunnel(client)).await.map_err(Error::Unreachable)
    }
}

fn connector(ca: &NamedFile) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&ca.contents).flatten());
    let config = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .ok()
        .filter(|_| !roots.is_empty())
        .ok_or_else(|| Error::InvalidConfig(format!("{ca:?} has no certificate; give one as PEM, in UTF-8")))?;
    Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
}
