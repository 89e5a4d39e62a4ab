//! Gives records the keys and values that a policy with a `key_format` or a `value_format` sees.

use std::ops::Range;
use std::sync::Arc;

use weir_cleaner::Failure;
use weir_log::{Record, Size};
use weir_schema::{Decoders, Part, SchemaSource, Style, Undecoded, Wanted};
use weir_values::canonical::bare;

use crate::formats::{Format, Formats};
use crate::printable;

/// Where a decoded part is in the buffer. `None` if the part is null, or is not decoded.
type Span = Option<Range<usize>>;

/// One thread's decoder.
pub struct RecordDecoder {
    keys: Option<Decoders>,
    values: Option<Decoders>,
    limit: Size,
    /// The decoded parts of the last records, back to back.
    buffer: Vec<u8>,
}

/// Some records, decoded.
pub struct Decoded<'a> {
    /// Those that could be.
    pub records: Vec<Record<'a>>,
    /// The others' positions among all, and why each could not.
    pub errors: Vec<(usize, String)>,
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
        let of_keys = Style { marks_times: false, refuses_unknown_fields: true, ..of_values };
        Self {
            keys: decoders(formats.key, Arc::new(Wanted::all().clone()), of_keys),
            values: decoders(formats.value, wanted.clone(), of_values),
            limit: of_values.limit,
            buffer: Vec::new(),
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
            match self.key(record).and_then(|key| Ok((record, key, self.value(record)?))) {
                Ok(found) => spans.push(found),
                Err(error) => errors.push((position, fault_of_record(error)?)),
            }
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
        let start = self.buffer.len();
        self.buffer.extend_from_slice(&key);
        Ok(Some(start..self.buffer.len()))
    }

    #[inline]
    fn value(&mut self, record: &Record<'_>) -> Result<Span, Undecoded> {
        let Some(decoders) = &mut self.values else { return Ok(None) };
        let start = self.buffer.len();
        Ok(decoders.decode(record, Part::Value, &mut self.buffer)?.map(|_| start..self.buffer.len()))
    }
}

/// Fails if the fault is not the record's, but the registry's.
fn fault_of_record(error: Undecoded) -> Result<String, Failure> {
    let cause = printable(error.to_string().as_bytes());
    if let Undecoded::Unavailable(_) = error { Err(Failure::Unavailable(cause)) } else { Ok(cause) }
}
