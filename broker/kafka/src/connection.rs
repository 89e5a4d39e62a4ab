//! One client's requests, answered in order.
//!
//! A Produce is appended as it is read, and committed when its turn to be answered comes. So those
//! that arrive during one sync share the next. Any other request has the connection to itself.

use std::net::SocketAddr;
use std::sync::Arc;

use kafka_protocol::messages::ApiKey;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, oneshot};

use crate::Server;
use crate::api::{self, Reply};
use crate::call::Call;
use crate::wire::{self, Hangup};

/// How many Produce requests may wait for their answers before the client is made to wait too.
const IN_FLIGHT: usize = 64;

const READ_BUFFER: usize = 64 << 10;

/// A reply, and what tells the reader that it has been sent.
type Turn = (Reply, oneshot::Sender<()>);

pub async fn serve(server: Arc<Server>, mut stream: TcpStream, peer: SocketAddr) {
    let Ok(local) = stream.set_nodelay(true).and(stream.local_addr()) else { return };
    let ((input, output), (turns, queue)) = (stream.split(), mpsc::channel(IN_FLIGHT));
    let (read, written) = tokio::join!(read(server, input, (local, peer), turns), write(output, queue));
    match written.and(read) {
        Ok(()) | Err(Hangup::Closed(_)) => {}
        Err(hangup) => tracing::warn!("hung up on the Kafka client at {peer}: {hangup}"),
    }
}

async fn read(
    server: Arc<Server>,
    input: ReadHalf<'_>,
    (local, peer): (SocketAddr, SocketAddr),
    turns: mpsc::Sender<Turn>,
) -> Result<(), Hangup> {
    let mut input = BufReader::with_capacity(READ_BUFFER, input);
    let mut stopped = std::pin::pin!(server.stopped());
    loop {
        let mut frame = tokio::select! {
            biased;
            () = &mut stopped => return Ok(()),
            () = turns.closed() => return Ok(()),
            frame = wire::read_frame(&mut input) => frame?,
        };
        let call = Call { server: server.clone(), local, peer, header: wire::Header::decode(&mut frame)? };
        let (is_pipelined, (sent, is_sent)) = (call.header.key == ApiKey::Produce, oneshot::channel());
        let reply = api::start(call, frame).await?;
        if let Err(mpsc::error::SendError((reply, _))) = turns.send((reply, sent)).await {
            return if is_pipelined { reply.await.map(drop) } else { Ok(()) };
        }
        if !is_pipelined {
            let _ = is_sent.await;
        }
    }
}

async fn write(mut output: WriteHalf<'_>, mut queue: mpsc::Receiver<Turn>) -> Result<(), Hangup> {
    let mut result = Ok(());
    // What was appended has to be committed even if nobody is left to hear of it.
    while let Some((reply, _sent)) = queue.recv().await {
        result = match (result, reply.await) {
            (Ok(()), Ok(frame)) => output.write_all(&frame).await.map_err(Hangup::from),
            (Err(hangup), _) | (_, Err(hangup)) => Err(hangup),
        };
        if result.is_err() {
            queue.close();
        }
    }
    result
}
