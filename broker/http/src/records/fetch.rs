//! Fetching: a page, perhaps after a wait, or a live stream of server-sent events.

use std::convert::Infallible;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Bytes;
use axum::http::{HeaderMap, HeaderName, header};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, timeout_at};
use weir_broker::access::{Caller, Need, Right};
use weir_broker::settings::View;
use weir_broker::{INDEX_PATIENCE, Isolation, Page, Position, ReadLimits, await_index_until, blocking};
use weir_log::{Offset, Record, Size};
use weir_net::Gate;

use super::chunk::Chunk;
use super::encode::{self, Format, FormatQuery, RecordWriter};
use super::page::Fetched;
use crate::error::{Failure, Result};
use crate::reply::Encoded;
use crate::request::{By, Query, TopicPartition, text};
use crate::visit::Visit;

const DEFAULT_LIMITS: ReadLimits = ReadLimits { records: 500, size: Size::mib(1) };
/// The most that a page holds, whatever the request asks for.
const MAX_LIMITS: ReadLimits = ReadLimits { records: 200_000, size: Size::mib(64) };
const MAX_WAIT: Duration = Duration::from_mins(10);
/// An idle stream sends a comment this often, so that proxies keep it open.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const EVENT_STREAM: &str = "text/event-stream";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FetchQuery {
    /// A number, `earliest` or `latest`. By default, `earliest`.
    offset: Option<String>,
    /// By default, 500.
    max_records: Option<NonZero<usize>>,
    /// Of records as stored, before compression. By default, 1 MiB.
    max_bytes: Option<Size>,
    /// How long to wait for a first record.
    #[serde(default)]
    wait_ms: u64,
    #[serde(default)]
    format: Format,
    /// Show what has a schema id as JSON. By default, only under `format=json`.
    decode: Option<bool>,
    /// By default, the topic's `weir.read.view`.
    view: Option<View>,
}

/// Adds a record to a reply.
type Append = fn(&Record<'_>, &mut RecordWriter, &mut Vec<u8>);

#[derive(Clone)]
struct Reader {
    gate: Arc<Gate>,
    caller: Caller,
    at: TopicPartition,
    from: Position,
    limits: ReadLimits,
    format: FormatQuery,
    view: Option<View>,
    append: Append,
}

pub async fn fetch(
    at: TopicPartition,
    Query(query): Query<FetchQuery>,
    Extension(Visit { gate, .. }): Extension<Visit>,
    Extension(caller): By,
    headers: HeaderMap,
) -> Result<Encoded<Fetched>> {
    let limits = ReadLimits {
        records: query.max_records.map_or(DEFAULT_LIMITS.records, NonZero::get).min(MAX_LIMITS.records),
        size: query.max_bytes.unwrap_or(DEFAULT_LIMITS.size).min(MAX_LIMITS.size),
    };
    let from = match query.offset.as_deref() {
        None | Some("earliest") => Position::Earliest,
        Some("latest") => Position::Latest,
        Some(number) => Position::At(Offset(number.parse().map_err(|_| {
            Failure::invalid_request(format!("offset is {number:?}; give a number, earliest or latest"))
        })?)),
    };
    let format = FormatQuery { format: query.format, decode: query.decode };
    let mut reader = Reader { gate, caller, at, from, limits, format, view: query.view, append: as_item };
    if !text(&headers, header::ACCEPT).contains(EVENT_STREAM) {
        return page(reader, Duration::from_millis(query.wait_ms).min(MAX_WAIT)).await;
    }
    match text(&headers, HeaderName::from_static("last-event-id")) {
        "" => {}
        last => {
            let bad = |_| {
                Failure::invalid_request(format!(
                    "Last-Event-ID is {last:?}; give the id of an event, which is an offset"
                ))
            };
            reader.from = Position::At(Offset(last.parse().map_err(bad)?) + 1);
        }
    }
    events(Reader { append: as_event, ..reader }).await
}

async fn page(mut reader: Reader, wait: Duration) -> Result<Encoded<Fetched>> {
    let (mut chunk, page) = reader.next(br#"{"records":["#.to_vec(), wait).await?;
    let body = &mut chunk.bytes;
    body.pop_if(|last| *last == b',');
    let next = page.next_offset;
    let start = reader.at.partition.start_offset();
    let stable = reader.at.partition.stable_offset();
    let end = reader.at.partition.high_watermark();
    body.extend(format!(r#"],"next_offset":{next},"log_start_offset":{start},"#).bytes());
    body.extend(format!(r#""high_watermark":{end},"last_stable_offset":{stable}}}"#).bytes());
    Ok(Encoded::new(([(header::CONTENT_TYPE, "application/json")], Bytes::from_owner(chunk))))
}

async fn events(mut reader: Reader) -> Result<Encoded<Fetched>> {
    const COMMENT: &[u8] = b":\n\n";
    let start = match reader.from {
        Position::Earliest => reader.at.partition.start_offset(),
        Position::Latest => reader.at.partition.stable_offset(),
        Position::At(offset) => offset,
    };
    if reader.from == Position::Latest {
        reader.from = Position::At(start);
    }
    // With this id, a client that is cut off before its first record resumes here, and misses nothing.
    let opening = format!("id: {}\n\n", start + -1);
    // The first page is read before the status is sent, so that a bad offset gets a plain error.
    let (first, ..) = reader.next(opening.into_bytes(), Duration::ZERO).await?;
    let rest = stream::unfold(Some(reader), |reader| async {
        let mut reader = reader.filter(|reader| reader.at.partition.is_open() && reader.at.partition.serves())?;
        Some(match reader.next(Vec::new(), KEEP_ALIVE).await {
            Ok((events, _)) => {
                (if events.bytes.is_empty() { COMMENT.into() } else { Bytes::from_owner(events) }, Some(reader))
            }
            Err(failure) => (format!("event: error\ndata: {}\n\n", json!(failure)).into(), None),
        })
    });
    let body =
        axum::body::Body::from_stream(stream::iter([Bytes::from_owner(first)]).chain(rest).map(Ok::<_, Infallible>));
    Ok(Encoded::new(([(header::CONTENT_TYPE, EVENT_STREAM), (header::CACHE_CONTROL, "no-cache")], body)))
}

impl Reader {
    /// Appends the next page to `out`, waiting up to `wait` for a first record.
    async fn next(&mut self, mut out: Vec<u8>, wait: Duration) -> Result<(Chunk, Page)> {
        let deadline = Instant::now() + wait;
        let patience = deadline.max(Instant::now() + INDEX_PATIENCE);
        let share = self.gate.share();
        loop {
            self.at.topic.await_readable(&self.at.partition, self.from).await;
            // A stream may outlast its reader's rights.
            self.gate.broker().access().renew(&self.caller)?.check(Need::Topic(Right::Read, self.at.topic.name()))?;
            let reader =
                Self { limits: ReadLimits { size: share.claim(self.limits.size), ..self.limits }, ..self.clone() };
            let page;
            (out, page) = match blocking(move || reader.read(out)).await {
                Ok(read) => read,
                Err(error) => return Err(self.at.topic.confirm(error).await.into()),
            };
            share.settle(Size::of(&out));
            self.from = Position::At(page.next_offset);
            let Self { at: TopicPartition { topic, partition }, .. } = &*self;
            // An empty page would look like the end of the log.
            if page.is_held_back && page.records == 0 {
                await_index_until(partition, patience).await?;
                continue;
            }
            let more = topic.wait_beyond(partition, page.next_offset, Isolation::ReadCommitted);
            if page.records > 0 || wait.is_zero() || !timeout_at(deadline, more).await.unwrap_or(Ok(false))? {
                return Ok((Chunk { bytes: out, _share: share }, page));
            }
        }
    }

    fn read(&self, mut out: Vec<u8>) -> weir_broker::Result<(Vec<u8>, Page)> {
        let mut writer = RecordWriter::new(self.gate.broker(), self.format);
        let append = |record: &Record<'_>| (self.append)(record, &mut writer, &mut out);
        let page = self.at.topic.read_in(self.view, &self.at.partition, self.from, self.limits, append)?;
        Ok((out, page))
    }
}

fn as_item(record: &Record<'_>, writer: &mut RecordWriter, out: &mut Vec<u8>) {
    writer.write(None, record, out);
    out.push(b',');
}

fn as_event(record: &Record<'_>, writer: &mut RecordWriter, out: &mut Vec<u8>) {
    out.extend(format!("id: {}\ndata: ", record.offset).bytes());
    let start = out.len();
    writer.write(None, record, out);
    encode::join_lines(&mut out[start..]);
    out.extend(b"\n\n");
}
