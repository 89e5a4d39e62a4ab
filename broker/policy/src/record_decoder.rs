//! Gives records the keys and values that a policy with a `key_format` or a `value_format` sees.

use std::ops::Range;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use weir_cleaner::Failure;
use weir_log::{Record, Size};
use weir_schema::{Decoders, Frame, Malformed, Part, SchemaSource, Style, Undecoded, Wanted};
use weir_values::canonical::bare;

use crate::formats::{Format, Formats};
use crate::printable;

/// Stands in for a value that cannot be decoded. It is not JSON, which the value's own bytes might happen to be.
const UNDECODABLE: &[u8] = b"?";

/// Where a decoded part is in the buffer. `None` if the part is null, or is not decoded.
type Span = Option<Range<usize>>;

/// One thread's decoder.
pub struct RecordDecoder {
    keys: Option<Decoders>,
    values: Option<Decoders>,
    limit: Size,
    /// The decoded parts of the last records, back to back.
    buffer: Vec<u8>,
    /// Whether a record whose value cannot be decoded is still among those that are.
    pub(crate) shows_undecodable_values: bool,
}

/// Some records, decoded.
pub struct Decoded<'a> {
    /// Those that could be.
    pub records: Vec<Record<'a>>,
    pub(crate) errors: Vec<DecodeError>,
}

pub(crate) struct DecodeError {
    /// The record's, among all.
    pub position: usize,
    pub cause: String,
    /// Whether the record is among the decoded ones, with a stand-in for its value.
    pub is_shown: bool,
}

impl RecordDecoder {
    pub(crate) fn new(
        formats: Formats,
        source: &Arc<dyn SchemaSource>,
        wanted: &Arc<Wanted>,
        of_values: Style,
    ) -> Self {
        let decoders = |format: Format, wanted: Arc<Wanted>, style: Style| {
            (format == Format::Registry).then(|| Decoders::new(source.clone(), wanted, style))
        };
        let of_keys = Style { marks_types: false, keeps_keys_apart: true, ..of_values };
        Self {
            keys: decoders(formats.key, Arc::new(Wanted::all().clone()), of_keys),
            values: decoders(formats.value, wanted.clone(), of_values),
            limit: of_values.limit,
            buffer: Vec::new(),
            shows_undecodable_values: false,
        }
    }

    /// This may block on the registry.
    pub fn decode<'a>(&'a mut self, records: &[Record<'a>]) -> Result<Decoded<'a>, Failure> {
        self.buffer.clear();
        let mut spans = Vec::with_capacity(records.len());
        let mut errors = Vec::new();
        for (position, record) in records.iter().enumerate() {
            // A pass then shows them one at a time.
            if Size::of(&self.buffer) > self.limit {
                return Err(Failure::Trap("the records are too large together, once they are decoded".into()));
            }
            let (key, value) = match self.key(record) {
                Ok(key) => (Some(key), self.value(record)),
                Err(error) => (None, Err(error)),
            };
            let value = match value {
                Ok(value) => Some(value),
                Err(error) => {
                    let is_shown = key.is_some() && self.shows_undecodable_values;
                    errors.push(DecodeError { position, cause: fault_of_record(error)?, is_shown });
                    is_shown.then(|| self.push(UNDECODABLE))
                }
            };
            spans.extend(key.zip(value).map(|(key, value)| (record, key, value)));
        }
        let buffer = &self.buffer;
        let decoded = |(record, key, value): (&Record<'a>, Span, Span)| {
            let mut decoded = *record;
            decoded.key = key.map(|span| &buffer[span]).or(record.key);
            decoded.value = value.map(|span| &buffer[span]).or(record.value);
            decoded
        };
        Ok(Decoded { records: spans.into_iter().map(decoded).collect(), errors })
    }

    pub(crate) fn key_of(&mut self, record: &Record<'_>) -> Result<Option<Vec<u8>>, Failure> {
        self.buffer.clear();
        match self.key(record) {
            Ok(span) => Ok(span.map(|span| self.buffer[span].to_vec())),
            Err(error) => fault_of_record(error).map(|_| None),
        }
    }

    /// A key is spelt as one that a policy derives, so the order of its schema's fields does not matter.
    #[inline]
    fn key(&mut self, record: &Record<'_>) -> Result<Span, Undecoded> {
        let Some(decoders) = &mut self.keys else { return Ok(None) };
        let mut json = Vec::new();
        if decoders.decode(record, Part::Key, &mut json)?.is_none() {
            return Ok(None);
        }
        let json = str::from_utf8(&json).expect("JSON is UTF-8");
        if json == "null" {
            return Err(Undecoded::Malformed("the key decodes to null, which would pass for the string null".into()));
        }
        let key = bare(json).map_err(|cause| Undecoded::Malformed(format!("the key cannot be compared: {cause}")))?;
        Ok(self.push(&key))
    }

    fn push(&mut self, part: &[u8]) -> Span {
        let start = self.buffer.len();
        self.buffer.extend_from_slice(part);
        Some(start..self.buffer.len())
    }

    #[inline]
    fn value(&mut self, record: &Record<'_>) -> Result<Span, Undecoded> {
        let Some(decoders) = &mut self.values else { return Ok(None) };
        let start = self.buffer.len();
        match decoders.decode(record, Part::Value, &mut self.buffer) {
            Ok(writer) => Ok(writer.map(|_| start..self.buffer.len())),
            Err(_) if is_plain_json_object(record) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// A topic may have had JSON before it had schemas. Shorter JSON, such as `2`, may be Avro that has lost its header.
fn is_plain_json_object(record: &Record<'_>) -> bool {
    let value = record.value.unwrap_or_default();
    Frame::of(record, Part::Value).is_err_and(|cause| cause == Malformed::Unframed)
        && value.trim_ascii_start().starts_with(b"{")
        && serde_json::from_slice::<IgnoredAny>(value).is_ok()
}

/// A key as a reader is shown it or types it, spelt as decoded keys are compared. `None` if it is not JSON.
pub fn as_decoded_key(shown: &[u8]) -> Option<Vec<u8>> {
    let json: &RawValue = serde_json::from_slice(shown).ok()?;
    bare(json.get()).ok().map(Vec::from)
}

/// Fails if the fault is not the record's, but the registry's.
fn fault_of_record(error: Undecoded) -> Result<String, Failure> {
    let cause = printable(error.to_string().as_bytes());
    if let Undecoded::Unavailable(_) = error { Err(Failure::Unavailable(cause)) } else { Ok(cause) }
}
