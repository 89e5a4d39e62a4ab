//! gRPC on one HTTP/2 connection: a call sends one message, and gets a stream of them back.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use h2::client::SendRequest;
use h2::{Ping, RecvStream, SendStream};
use http::{HeaderMap, HeaderValue, Request};
use percent_encoding::percent_decode;
use prost::Message;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use weir_broker::cluster::Stream;

use super::failure::Failure;

/// Before each message: a byte that says whether it is compressed, and four for its length.
const PREFIX_LEN: usize = 5;

/// How much of one answer etcd may send before it is read.
const STREAM_WINDOW: u32 = 4 << 20;

/// Far more than that, so that an answer which nobody is reading holds up no other.
const CONNECTION_WINDOW: u32 = 1 << 30;

/// Closes when it is dropped. Each call under way keeps it open.
pub struct Connection {
    sender: SendRequest<Bytes>,
    driver: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// What is sent for a call.
#[derive(Clone)]
pub struct Call {
    /// The service and the method.
    pub path: &'static str,
    /// From [`frame`].
    pub message: Bytes,
    /// Whether the answers go on until the caller drops them.
    pub is_endless: bool,
    /// How long etcd may be silent before its first answer is whole.
    pub patience: Duration,
}

pub fn frame(message: &impl Message) -> Bytes {
    let encoded = message.encode_to_vec();
    // etcd refuses a message by its length long before that overflows.
    let len = u32::try_from(encoded.len()).unwrap_or(u32::MAX);
    [&[0][..], &len.to_be_bytes(), &encoded].concat().into()
}

impl Connection {
    /// Returns once the other end has answered a ping. So no transaction is put in doubt by a member that hangs, that
    /// turns this broker's certificate down, or that is no etcd.
    pub async fn open(stream: Box<dyn Stream>) -> Result<Self, h2::Error> {
        let (sender, mut driver) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .enable_push(false)
            .handshake(stream)
            .await?;
        if let Some(mut pings) = driver.ping_pong() {
            tokio::select! {
                // The driver goes first, since its error names the cause.
                biased;
                ended = &mut driver => return Err(ended.err().unwrap_or(h2::Reason::REFUSED_STREAM.into())),
                pong = pings.ping(Ping::opaque()) => pong?,
            };
        }
        Ok(Self { sender, driver: tokio::spawn(driver).abort_handle() })
    }

    pub async fn takes_calls(&self) -> bool {
        !self.driver.is_finished() && self.sender.clone().ready().await.is_ok()
    }

    /// Sends a call to `url`, and waits for the start of its answers.
    pub async fn call(
        self: &Arc<Self>,
        url: &str,
        call: &Call,
        token: Option<&HeaderValue>,
    ) -> Result<Answers, Failure> {
        let mut request = Request::post(format!("{url}/etcdserverpb.{}", call.path))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            // A member without a leader then says so at once, and ends its watches instead of letting them go stale.
            .header("hasleader", "true");
        if let Some(token) = token {
            request = request.header("token", token);
        }
        let request = request.body(()).map_err(Failure::unavailable)?;
        let mut sender = self.sender.clone().ready().await.map_err(Failure::unavailable)?;
        let (response, mut requests) = sender.send_request(request, false).map_err(Failure::unavailable)?;
        // This fails only if the stream has ended already, and then the response says why.
        let _ = requests.send_data(call.message.clone(), !call.is_endless);

        let (head, body) = within(Some(call.patience), response).await?.map_err(Failure::silent)?.into_parts();
        check_status(&head.headers)?;
        let content_type = head.headers.get("content-type").map(HeaderValue::as_bytes).unwrap_or_default();
        if !head.status.is_success() || !content_type.starts_with(b"application/grpc") {
            let cause = format!("it answered {}, and not as etcd 3.4 or later does", head.status);
            // A load balancer may have passed the call on before it failed.
            let is_turned_away = head.status.is_redirection() || head.status.is_client_error();
            return Err(if is_turned_away { Failure::unavailable(cause) } else { Failure::silent(cause) });
        }
        Ok(Answers { body, received: BytesMut::new(), _requests: requests, _connection: self.clone() })
    }
}

/// The messages that answer a call. To drop them cancels it.
pub struct Answers {
    body: RecvStream,
    /// The start of the next message.
    received: BytesMut,
    _requests: SendStream<Bytes>,
    _connection: Arc<Connection>,
}

impl Answers {
    /// The next message, which may take any time as long as no pause is longer than `patience`.
    /// This is cancel-safe: what has arrived stays in `self`.
    pub async fn next<M: Message + Default>(&mut self, patience: Option<Duration>) -> Result<M, Failure> {
        loop {
            if let Some(message) = self.take_message() {
                return M::decode(message)
                    .map_err(|error| Failure::silent(format!("its answer is unreadable: {error}")));
            }
            let Some(chunk) = within(patience, self.body.data()).await? else {
                let trailers = within(patience, self.body.trailers()).await?.map_err(Failure::silent)?;
                check_status(&trailers.unwrap_or_default())?;
                return Err(Failure::silent("its answer was cut short"));
            };
            let chunk = chunk.map_err(Failure::silent)?;
            self.received.extend_from_slice(&chunk);
            self.body.flow_control().release_capacity(chunk.len()).map_err(Failure::silent)?;
        }
    }

    /// Waits for the end of a call that has been answered. To drop it sooner would reset its stream, and servers
    /// hang up on clients that reset many.
    pub async fn finish(&mut self, patience: Duration) {
        // The answer stands, whatever follows it.
        let _ = timeout(patience, self.body.data()).await;
    }

    fn take_message(&mut self) -> Option<Bytes> {
        let ([_, len @ ..], rest) = self.received.split_first_chunk::<PREFIX_LEN>()?;
        let len = u32::from_be_bytes(*len) as usize;
        if rest.len() < len {
            return None;
        }
        self.received.advance(PREFIX_LEN);
        Some(self.received.split_to(len).freeze())
    }
}

async fn within<T>(patience: Option<Duration>, work: impl Future<Output = T>) -> Result<T, Failure> {
    let Some(patience) = patience else { return Ok(work.await) };
    timeout(patience, work).await.map_err(|_| Failure::silent(format!("it was silent for {patience:?}")))
}

/// The status is in the trailers, or in the headers if nothing follows them.
fn check_status(headers: &HeaderMap) -> Result<(), Failure> {
    let code = headers.get("grpc-status").and_then(|code| code.to_str().ok()?.parse().ok());
    let Some(code @ 1..) = code else { return Ok(()) };
    let message = headers.get("grpc-message").map(HeaderValue::as_bytes).unwrap_or_default();
    Err(Failure::from_status(code, &percent_decode(message).decode_utf8_lossy()))
}
