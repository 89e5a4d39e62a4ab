//! Accepts connections, seats them, and wraps them in TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use weir_broker::cluster::Stream;

use crate::gate::Gate;

/// How long to wait after a failed `accept`, which mostly means that too many files are open.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Of the connections over a limit, this many at a time get this long to be told so. The rest are just closed.
const APOLOGIES: (usize, Duration) = (64, Duration::from_secs(2));

/// A client.
pub struct Connection {
    /// Its bytes, decrypted.
    pub stream: Box<dyn Stream>,
    /// The address that it connected to.
    pub local: SocketAddr,
    /// The address that it connected from.
    pub peer: SocketAddr,
    /// Why it must not be served, if so.
    pub refusal: Option<String>,
}

/// Has `serve` see to each client of `socket`, until the gate is stopped and they have all finished.
pub async fn listen<Served: Future<Output = ()> + Send>(
    gate: Arc<Gate>,
    socket: TcpListener,
    protocol: &'static str,
    serve: impl Fn(Connection) -> Served + Clone + Send + 'static,
) {
    let mut connections = JoinSet::new();
    let apologies = Arc::new(Semaphore::new(APOLOGIES.0));
    let mut stopped = std::pin::pin!(gate.stopped());
    loop {
        let (stream, peer) = tokio::select! {
            () = &mut stopped => break,
            Some(_) = connections.join_next() => continue,
            accepted = accept(&gate, &socket) => accepted,
        };
        let seat = gate.seats.take(protocol, peer.ip());
        let refusal = seat.as_ref().err().cloned();
        let shared = gate.clone();
        let serve = serve.clone();
        let session = async move {
            match greet(&shared, stream).await {
                Ok((stream, local)) => serve(Connection { stream, local, peer, refusal }).await,
                // Port scans and health checks hang up without a word.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                Err(error) => {
                    shared.note_refusal("tls", peer, format_args!("no TLS handshake ({error}); is it set to use TLS?"))
                }
            }
        };
        match seat {
            Ok(seat) => drop(connections.spawn(async move { drop((session.await, seat)) })),
            Err(cause) => {
                gate.note_refusal("connections", peer, cause);
                if let Ok(turn) = apologies.clone().try_acquire_owned() {
                    connections.spawn(async move { drop((timeout(APOLOGIES.1, session).await, turn)) });
                }
            }
        }
    }
    drop(socket);
    while connections.join_next().await.is_some() {}
}

/// The next connection to `socket`, and where it is from.
pub async fn accept(gate: &Gate, socket: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match socket.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => gate.note_refusal("accept", "a client", error),
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}

/// Wraps a new connection in TLS if the broker has that, and says which address it is to.
pub async fn greet(gate: &Gate, stream: TcpStream) -> io::Result<(Box<dyn Stream>, SocketAddr)> {
    let settings = gate.broker().settings();
    let local = stream.set_nodelay(true).and(stream.local_addr())?;
    let Some(tls) = &settings.tls else { return Ok((Box::new(stream), local)) };
    let config = tls.loaded.clone().ok_or_else(|| io::Error::other("the certificate has not been read"))?;
    let stream = timeout(settings.limits.transfer, TlsAcceptor::from(config).accept(stream)).await??;
    Ok((Box::new(stream), local))
}
