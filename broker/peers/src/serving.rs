//! The listener for the other brokers. No limit on clients applies to it, so that they cannot crowd those out.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::timeout;
use weir_broker::cluster::{Message, Stream};
use weir_broker::settings::ClusterSettings;
use weir_net::{Connection, Gate};

use crate::frames;
use crate::handshake::{Purpose, Secret};

/// How long a caller has to show that it is a broker.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Answers the other brokers until dropped. `serve_http` sees to the clients that they send through.
pub async fn serve<Served: Future<Output = ()> + Send>(
    socket: TcpListener,
    gate: Arc<Gate>,
    settings: ClusterSettings,
    serve_http: impl Fn(Connection) -> Served + Clone + Send + 'static,
) {
    let secret = Arc::new(Secret::new(&settings.secret.contents));
    loop {
        let (stream, from) = weir_net::accept(&gate, &socket).await;
        let gate = gate.clone();
        let secret = secret.clone();
        let serve_http = serve_http.clone();
        tokio::spawn(async move {
            let admitted = timeout(HANDSHAKE_TIMEOUT, admit(&gate, &secret, stream)).await;
            match admitted.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok((stream, _, Purpose::Calls)) => answer(&gate, stream).await,
                Ok((stream, local, Purpose::Tunnel(peer))) => {
                    serve_http(Connection { stream, local, peer, refusal: None }).await
                }
                // Port scans and health checks hang up without a word.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                Err(error) => gate.note_refusal("peer", format_args!("{from} on cluster.listen"), error),
            }
        });
    }
}

async fn admit(gate: &Gate, secret: &Secret, stream: TcpStream) -> io::Result<(Box<dyn Stream>, SocketAddr, Purpose)> {
    let (mut stream, local) = weir_net::greet(gate, stream).await?;
    secret.accept(&mut stream).await.map(|purpose| (stream, local, purpose))
}

/// Each request has a task of its own, which runs to its end even if the caller goes away.
async fn answer(gate: &Gate, stream: Box<dyn Stream>) {
    let (answers, queue) = mpsc::unbounded_channel();
    let start = |number: u64, request: Message| {
        let broker = gate.broker().clone();
        let answers = answers.clone();
        tokio::spawn(async move {
            let answer = broker.answer(request).await;
            // If the connection is lost, the caller takes its call to be in doubt.
            let _ = answers.send((number, answer));
        });
    };
    // A lost connection is reported by the broker that made it.
    let _ = frames::exchange(stream, queue, start).await;
}
