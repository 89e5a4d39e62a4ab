//! A topic's live records, as a stream of JSON lines.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::http::header;
use futures_util::{StreamExt, stream};
use serde_json::json;
use weir_broker::access::{Caller, Need, Right};
use weir_broker::{Table, TablePage, blocking};
use weir_log::Size;
use weir_net::Gate;

use super::chunk::Chunk;
use super::encode::{self, FormatQuery, RecordWriter};
use super::page::TableLines;
use crate::error::Result;
use crate::reply::Encoded;
use crate::request::{By, Path, Query};
use crate::visit::Visit;

struct Reader {
    gate: Arc<Gate>,
    caller: Caller,
    topic: String,
    table: Table,
    format: FormatQuery,
}

pub async fn table(
    Path(topic): Path<String>,
    Query(query): Query<FormatQuery>,
    Extension(Visit { gate, .. }): Extension<Visit>,
    Extension(caller): By,
) -> Result<Encoded<TableLines>> {
    let table = Table::new(gate.broker().topics().get(&topic)?)?;
    // The first lines are read before the status is sent, so that a topic that cannot answer gets a plain error.
    let (first, reader) = Reader { gate, caller, topic, table, format: query }.next().await?;
    let rest = stream::unfold(reader, |reader| async {
        let next = reader?.next().await;
        Some(next.unwrap_or_else(|failure| (format!("{}\n", json!(failure)).into(), None)))
    });
    let body = Body::from_stream(stream::iter([first]).chain(rest).map(Ok::<_, Infallible>));
    Ok(Encoded::new(([(header::CONTENT_TYPE, "application/x-ndjson")], body)))
}

impl Reader {
    /// Some more lines, and itself unless they are the last.
    async fn next(mut self) -> Result<(Bytes, Option<Self>)> {
        loop {
            // A stream may outlast its reader's rights.
            self.gate.broker().access().renew(&self.caller)?.check(Need::Topic(Right::Read, &self.topic))?;
            let Some(page) = self.table.next_page().await? else { return Ok((self.last_line(), None)) };
            let writer = RecordWriter::new(self.gate.broker(), self.format);
            let bytes = blocking(move || lines(&page, writer)).await;
            if !bytes.is_empty() {
                let share = self.gate.share();
                share.settle(Size::of(&bytes));
                return Ok((Bytes::from_owner(Chunk { bytes, _share: share }), Some(self)));
            }
        }
    }

    fn last_line(&self) -> Bytes {
        let offsets = self.table.next_offsets().iter().enumerate();
        let offsets = offsets.map(|(partition, offset)| json!({"partition": partition, "offset": offset}));
        let mut line = json!({"next_offsets": Vec::from_iter(offsets)});
        if self.table.unjudged() > 0 {
            line["unjudged"] = self.table.unjudged().into();
        }
        format!("{line}\n").into()
    }
}

fn lines(page: &TablePage, mut writer: RecordWriter) -> Vec<u8> {
    let mut out = Vec::new();
    for record in page.records() {
        let start = out.len();
        writer.write(Some(page.partition), &record, &mut out);
        encode::join_lines(&mut out[start..]);
        out.push(b'\n');
    }
    out
}
