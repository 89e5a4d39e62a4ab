//! Messages on a connection, each with a number that its answer repeats. So one that waits holds up no other.

use std::io::{Error, ErrorKind, Result};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;
use weir_broker::cluster::{Message, Stream};

/// A side that has nothing to say for this long sends an empty message, numbered 0.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// A connection on which nothing arrives for this long is given up.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// Sends what is queued in `outgoing` and shows `receive` what arrives, until the connection fails.
pub async fn exchange(
    stream: Box<dyn Stream>,
    mut outgoing: UnboundedReceiver<(u64, Message)>,
    mut receive: impl FnMut(u64, Message),
) -> Result<()> {
    let (input, output) = tokio::io::split(stream);
    let mut input = BufReader::new(input);
    let mut output = BufWriter::new(output);
    let reading = async {
        loop {
            if let (number @ 1.., message) = read(&mut input).await? {
                receive(number, message);
            }
        }
    };
    let writing = async {
        while let Some((number, message)) =
            timeout(HEARTBEAT_INTERVAL, outgoing.recv()).await.unwrap_or(Some(Default::default()))
        {
            write(&mut output, number, &message).await?;
            if outgoing.is_empty() {
                output.flush().await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        result = reading => result,
        result = writing => result,
    }
}

pub async fn write(
    output: &mut (impl AsyncWrite + Unpin),
    number: u64,
    Message { head, body }: &Message,
) -> Result<()> {
    let lengths = [number, head.len() as u64, body.len() as u64].map(u64::to_be_bytes);
    output.write_all(&[lengths.as_flattened(), head].concat()).await?;
    output.write_all(body).await
}

pub async fn read(input: &mut (impl AsyncRead + Unpin)) -> Result<(u64, Message)> {
    let start = read_bytes(input, 24).await?;
    let field = |nth: usize| u64::from_be_bytes(start.as_chunks().0[nth]);
    Ok((field(0), Message { head: read_bytes(input, field(1)).await?, body: read_bytes(input, field(2)).await? }))
}

/// A large message may take any time, as long as it keeps coming. Memory is taken as it does.
async fn read_bytes(input: &mut (impl AsyncRead + Unpin), len: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len.min(8 << 20) as usize);
    let mut rest = input.take(len);
    while rest.limit() > 0 {
        if timeout(IDLE_TIMEOUT, rest.read_buf(&mut bytes)).await?? == 0 {
            return Err(Error::from(ErrorKind::UnexpectedEof));
        }
    }
    Ok(bytes)
}
