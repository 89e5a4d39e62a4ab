//! Frames, and the headers in them.

mod guard;

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Encodable, StrBytes};
use tokio::io::{AsyncRead, AsyncReadExt};

pub use guard::decode;

/// Kafka's `socket.request.max.bytes`.
const MAX_FRAME: u32 = 100 << 20;

/// The most that is set aside for a frame on the word of its sender.
const FIRST_READ: usize = 1 << 20;

/// Why a connection ends. The protocol has no answer to a request that cannot be understood.
#[derive(Debug, thiserror::Error)]
pub enum Hangup {
    #[error(transparent)]
    Closed(#[from] std::io::Error),
    #[error("it sent a frame of {0} bytes, and the limit is {MAX_FRAME}; is it speaking TLS or HTTP to listen.kafka?")]
    TooLarge(u32),
    #[error("its request is malformed: {0}")]
    Malformed(String),
    #[error("it sent {0}, which weir does not serve")]
    Unserved(String),
    #[error("it produced with acks=0, so this is the only way to tell it: {0}")]
    Unheard(String),
    #[error("the answer does not fit the version of its request: {0}")]
    Unanswerable(String),
}

pub async fn read_frame(input: &mut (impl AsyncRead + Unpin)) -> Result<Bytes, Hangup> {
    let len = input.read_u32().await?;
    if len > MAX_FRAME {
        return Err(Hangup::TooLarge(len));
    }
    let (mut frame, mut rest) = (Vec::with_capacity(FIRST_READ.min(len as usize)), input.take(len.into()));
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

    /// The frame that answers this request.
    pub fn answer(&self, response: &impl Encodable) -> Result<Vec<u8>, Hangup> {
        let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
        let header_version = self.key.response_header_version(self.version);
        let frame = header.compute_size(header_version).and_then(|header_len| {
            let len = header_len + response.compute_size(self.version)?;
            let mut frame = Vec::with_capacity(size_of::<i32>() + len);
            frame.put_i32(len.try_into()?);
            header.encode(&mut frame, header_version)?;
            response.encode(&mut frame, self.version).map(|()| frame)
        });
        frame.map_err(|error| Hangup::Unanswerable(error.to_string()))
    }
}

/// Text as one of the protocol's kinds of string.
pub fn text<T: From<StrBytes>>(text: impl Into<String>) -> T {
    StrBytes::from_string(text.into()).into()
}
