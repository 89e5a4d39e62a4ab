//! Frames, and the headers in them.

mod guard;
mod reply;

use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::StrBytes;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;
use weir_broker::settings::Limits;
use weir_log::Size;
use weir_net::Share;

pub use guard::decode;
pub use reply::{Frame, Reply, send};

/// The largest frame that a client may send before it has logged in.
const MAX_LOGIN_FRAME: Size = Size::kib(64);

/// The most that is set aside for a frame on the word of its sender.
const FIRST_READ: usize = 1 << 20;

/// Why a connection ends. The protocol has no answer to a request that cannot be understood.
#[derive(Debug, thiserror::Error)]
pub enum Hangup {
    #[error(transparent)]
    Closed(#[from] std::io::Error),
    /// A limit or access control, by its name among the metrics.
    #[error("{1}")]
    Refused(&'static str, String),
    #[error("its request is malformed: {0}")]
    Malformed(String),
    #[error("it sent {0}, which weir does not serve")]
    Unserved(String),
    #[error("it produced with acks=0, so this is the only way to tell it: {0}")]
    Unheard(String),
    #[error("the answer does not fit the version of its request: {0}")]
    Unanswerable(String),
}

impl Hangup {
    pub fn too_slow(limit: Duration) -> Self {
        Self::Refused(
            "slow",
            format!("a request or reply took longer to send than connections.max.transfer.ms ({limit:?})"),
        )
    }
}

/// Waits for a frame, and reads it into `share`. A client that has not logged in gets little time or room.
pub async fn read_frame(
    input: &mut (impl AsyncRead + Unpin),
    limits: Limits,
    is_logged_in: bool,
    share: &Share,
) -> Result<Bytes, Hangup> {
    let (idle, most, setting) = match is_logged_in {
        true => (limits.idle, limits.kafka_request, "socket.request.max.bytes"),
        false => (limits.idle.min(limits.transfer), MAX_LOGIN_FRAME, "the limit before a login"),
    };
    let first = timeout(idle, input.read_u8()).await.map_err(std::io::Error::from)??;
    let rest = async {
        let mut len = [first; 4];
        input.read_exact(&mut len[1..]).await?;
        let len = u32::from_be_bytes(len);
        if Size(len.into()) > most {
            let cause = format!(
                "it sent a frame of {len} bytes, and {setting} is {most}; is it speaking TLS or HTTP to listen.kafka?"
            );
            return Err(Hangup::Refused("size", cause));
        }
        share.reserve(Size(len.into())).await.map_err(|busy| Hangup::Refused("busy", busy.to_string()))?;
        read_body(input, len).await
    };
    timeout(limits.transfer, rest).await.map_err(|_| Hangup::too_slow(limits.transfer))?
}

async fn read_body(input: &mut (impl AsyncRead + Unpin), len: u32) -> Result<Bytes, Hangup> {
    let mut frame = Vec::with_capacity(FIRST_READ.min(len as usize));
    let mut rest = input.take(len.into());
    while rest.limit() > 0 {
        if rest.read_buf(&mut frame).await? == 0 {
            return Err(Hangup::Closed(std::io::ErrorKind::UnexpectedEof.into()));
        }
    }
    Ok(frame.into())
}

/// What comes before a request.
pub struct Header {
    pub key: ApiKey,
    pub version: i16,
    pub client_id: String,
    correlation_id: i32,
}

impl Header {
    pub fn decode(frame: &mut Bytes) -> Result<Self, Hangup> {
        let mut start = &frame[..];
        let (Ok(key), Ok(version)) = (start.try_get_i16(), start.try_get_i16()) else {
            return Err(Hangup::Malformed("it has no header".into()));
        };
        let key = ApiKey::try_from(key).map_err(|()| Hangup::Unserved(format!("a request with key {key}")))?;
        let RequestHeader { correlation_id, client_id, .. } = decode(frame, key.request_header_version(version))?;
        Ok(Self { key, version, client_id: client_id.as_deref().unwrap_or_default().into(), correlation_id })
    }
}

/// Text as one of the protocol's kinds of string.
pub fn text<T: From<StrBytes>>(text: impl Into<String>) -> T {
    StrBytes::from_string(text.into()).into()
}
