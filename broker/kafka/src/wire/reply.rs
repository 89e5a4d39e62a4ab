//! Replies, in pieces, so that fetched batches go from the page cache to the socket and nowhere between.

use std::io::{self, IoSlice};

use bytes::{BufMut, Bytes};
use futures_util::future::BoxFuture;
use kafka_protocol::messages::{FetchResponse, ResponseHeader};
use kafka_protocol::protocol::Encodable;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{Hangup, Header};

/// Fewer bytes of batches than this are copied, so that slow readers cannot hold many maps.
const WORTH_LENDING: usize = 64 << 10;

/// From this version on, lengths are varints and each part ends in a count of tagged fields.
const FIRST_FLEXIBLE_FETCH: i16 = 12;

/// The pieces of one or more replies, in order.
pub type Frame = Vec<Bytes>;

/// The frame that answers a request, which is empty if it gets no answer.
pub type Reply = BoxFuture<'static, Result<Frame, Hangup>>;

impl Header {
    /// The frame that answers this request.
    pub fn answer(&self, response: &impl Encodable) -> Result<Frame, Hangup> {
        framed(vec![self.encode(response)?])
    }

    /// The frame that answers a Fetch. The codec can only copy batches, so it is given nulls in place of large
    /// ones, which are spliced in afterwards.
    pub fn answer_fetch(&self, mut response: FetchResponse) -> Result<Frame, Hangup> {
        let partitions = response.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
        let mut lent = Vec::from_iter(partitions.map(|it| it.records.take_if(|bytes| bytes.len() >= WORTH_LENDING)));
        let is_flexible = self.version >= FIRST_FLEXIBLE_FETCH;
        let (null_len, tags_len) = if is_flexible { (1, 1) } else { (size_of::<i32>(), 0) };

        // Topics end the response, partitions each topic, and batches each partition.
        let mut rest = self.encode(&response)?;
        let mut pieces = Vec::new();
        let mut topic_end = rest.len() - tags_len;
        for topic in response.responses.iter().rev() {
            let mut end = topic_end - tags_len;
            for partition in topic.partitions.iter().rev() {
                if let Some(batches) = lent.pop().flatten() {
                    let length = length_of(&batches, is_flexible);
                    pieces.extend([rest.split_off(end - tags_len), batches, length]);
                    rest.truncate(rest.len() - null_len);
                }
                end -= partition.compute_size(self.version).map_err(unanswerable)?;
            }
            topic_end -= topic.compute_size(self.version).map_err(unanswerable)?;
        }
        framed(pieces.into_iter().chain([rest]).rev().collect())
    }

    fn encode(&self, response: &impl Encodable) -> Result<Bytes, Hangup> {
        let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
        let mut bytes = Vec::new();
        header.encode(&mut bytes, self.key.response_header_version(self.version)).map_err(unanswerable)?;
        bytes.reserve_exact(response.compute_size(self.version).map_err(unanswerable)?);
        response.encode(&mut bytes, self.version).map_err(unanswerable).map(|()| bytes.into())
    }
}

fn framed(mut pieces: Frame) -> Result<Frame, Hangup> {
    let len = i32::try_from(pieces.iter().map(Bytes::len).sum::<usize>()).map_err(unanswerable)?;
    pieces.insert(0, Bytes::copy_from_slice(&len.to_be_bytes()));
    Ok(pieces)
}

fn length_of(batches: &[u8], is_flexible: bool) -> Bytes {
    if !is_flexible {
        return Bytes::copy_from_slice(&(batches.len() as u32).to_be_bytes());
    }
    let mut varint = Vec::new();
    let mut rest = batches.len() + 1;
    while rest >= 0x80 {
        varint.put_u8(rest as u8 | 0x80);
        rest >>= 7;
    }
    varint.put_u8(rest as u8);
    varint.into()
}

fn unanswerable(error: impl ToString) -> Hangup {
    Hangup::Unanswerable(error.to_string())
}

/// Sends `frame` in as few calls as the socket allows.
pub async fn send(output: &mut (impl AsyncWrite + Unpin), frame: &[Bytes]) -> io::Result<()> {
    let mut pieces = Vec::from_iter(frame.iter().filter(|piece| !piece.is_empty()).map(|piece| IoSlice::new(piece)));
    let mut rest = pieces.as_mut_slice();
    while !rest.is_empty() {
        match output.write_vectored(rest).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            sent => IoSlice::advance_slices(&mut rest, sent),
        }
    }
    output.flush().await
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::ApiKey;
    use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
    use kafka_protocol::protocol::Message;

    use super::*;

    #[test]
    fn a_fetch_in_pieces_is_byte_for_byte_what_the_codec_writes_in_every_version() {
        let partition = |&len: &usize| PartitionData::default().with_records(Some(vec![len as u8; len].into()));
        let topic =
            |lens: &[usize]| FetchableTopicResponse::default().with_partitions(lens.iter().map(partition).collect());
        let topics = [&[WORTH_LENDING, 0, 70, (1 << 21) - 1][..], &[], &[100_001, 100_002], &[3], &[(1 << 21) - 2]];
        let response = FetchResponse::default().with_responses(topics.map(topic).into());
        for version in FetchResponse::VERSIONS.min..=FetchResponse::VERSIONS.max {
            let header = Header { key: ApiKey::Fetch, version, client_id: String::new(), correlation_id: 7 };
            let pieces = header.answer_fetch(response.clone()).unwrap();
            assert!(pieces.concat() == header.answer(&response).unwrap().concat(), "version {version}");
            assert_eq!(pieces.iter().filter(|piece| piece.len() >= WORTH_LENDING).count(), 5);
        }
    }
}
