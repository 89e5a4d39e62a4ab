//! A policy that is shown Avro, Protobuf and JSON Schema records as JSON.

use std::sync::Arc;

use weir_cleaner::{Failure, Fingerprint, Judge, OnError, PartitionName, Policy, SegmentView, Verdict};
use weir_log::Record;
use weir_schema::{Decoders, Schema, SchemaId, SchemaSource, Style, Undecoded, Wanted};

use crate::fingerprint::hash;
use crate::formats::{Format, Formats};
use crate::record_decoder::{Decoded, RecordDecoder};
use crate::{Groups, Limits, LoadedPolicy, NamedField, UpgradeCheck};

/// The registry as of one generation, within which no unknown id becomes known.
#[derive(Clone)]
pub struct SchemaView {
    /// Finds writers' schemas.
    pub source: Arc<dyn SchemaSource>,
    /// That generation.
    pub generation: u64,
}

/// For policies that are only loaded, and never shown a record.
impl Default for SchemaView {
    fn default() -> Self {
        Self { source: Arc::new(NoRegistry), generation: 0 }
    }
}

struct NoRegistry;

impl SchemaSource for NoRegistry {
    fn find(&self, _: SchemaId) -> Result<Arc<Schema>, Undecoded> {
        Err(Undecoded::Unavailable("the schema registry has not started".into()))
    }
}

/// Another policy, behind a decoder.
pub struct Decoding {
    inner: Arc<dyn LoadedPolicy>,
    formats: Formats,
    limits: Limits,
    schemas: SchemaView,
    wanted: Arc<Wanted>,
}

impl Decoding {
    /// `inner` itself, unless `formats` has something to decode.
    pub fn around(
        inner: Arc<dyn LoadedPolicy>,
        formats: Formats,
        limits: Limits,
        schemas: &SchemaView,
    ) -> Arc<dyn LoadedPolicy> {
        if formats.are_raw() {
            return inner;
        }
        Arc::new(Self { wanted: Arc::new(inner.wanted()), inner, formats, limits, schemas: schemas.clone() })
    }

    fn with_formats(&self, inner: Fingerprint) -> Fingerprint {
        hash(&[&inner.0, &[self.formats.key as u8, self.formats.value as u8]])
    }

    fn style(&self) -> Style {
        Style { limit: self.limits.memory, marks_types: self.inner.has_typed_values(), keeps_keys_apart: false }
    }

    fn record_decoder(&self) -> RecordDecoder {
        RecordDecoder::new(self.formats, &self.schemas.source, &self.wanted, self.style())
    }
}

impl Policy for Decoding {
    fn identity(&self) -> Fingerprint {
        self.with_formats(self.inner.identity())
    }

    /// Another release may decode differently.
    fn fingerprint(&self) -> Fingerprint {
        let own = self.with_formats(self.inner.fingerprint());
        hash(&[&own.0, env!("CARGO_PKG_VERSION").as_bytes(), &self.schemas.generation.to_le_bytes()])
    }

    fn ranking(&self) -> Fingerprint {
        self.with_formats(self.inner.ranking())
    }

    fn on_error(&self) -> OnError {
        self.inner.on_error()
    }

    fn decodes_keys(&self) -> bool {
        self.formats.key == Format::Registry
    }

    fn judge(&self, partition: PartitionName<'_>) -> Result<Box<dyn Judge>, String> {
        let mut decoder = self.record_decoder();
        decoder.shows_undecodable_values = self.inner.can_pass_over_values();
        let general = Box::new(DecodingJudge { inner: self.inner.judge(partition)?, decoder });
        if self.decodes_keys() {
            return Ok(general);
        }
        let values = Decoders::new(self.schemas.source.clone(), self.wanted.clone(), self.style());
        Ok(self.inner.reading_scalars(partition, values, general))
    }
}

impl LoadedPolicy for Decoding {
    fn meaning(&self) -> Fingerprint {
        self.with_formats(self.inner.meaning())
    }

    /// The first release had no such policies, so none can have been approved under it.
    fn upgrade_check(&self, _: PartitionName<'_>) -> Result<UpgradeCheck, String> {
        Ok(UpgradeCheck::new(|records| !records.is_empty()))
    }

    fn named_fields(&self) -> Vec<NamedField> {
        self.inner.named_fields()
    }

    fn deciding_groups(&self) -> Groups {
        self.inner.deciding_groups()
    }

    fn decoder(&self) -> Option<RecordDecoder> {
        Some(self.record_decoder())
    }
}

struct DecodingJudge {
    inner: Box<dyn Judge>,
    decoder: RecordDecoder,
}

impl Judge for DecodingJudge {
    fn describe<'a>(&'a mut self, records: &[Record<'a>]) -> Result<Vec<Verdict<'a>>, Failure> {
        let Decoded { records: decoded, errors } = self.decoder.decode(records)?;
        // A plugin is never called with no records.
        let verdicts = if decoded.is_empty() { Vec::new() } else { self.inner.describe(&decoded)? };
        if errors.is_empty() {
            return Ok(verdicts);
        }
        let mut verdicts = verdicts.into_iter();
        let mut errors = errors.into_iter().peekable();
        let verdict = |position: usize| match errors.next_if(|error| error.position == position) {
            Some(error) if error.is_shown => verdicts.next().map(|verdict| verdict.map_err(|_| error.cause)),
            Some(error) => Some(Err(error.cause)),
            None => verdicts.next(),
        };
        Ok((0..records.len()).map_while(verdict).collect())
    }

    fn delete_segment(&mut self, view: &SegmentView<'_>) -> Result<Result<bool, String>, Failure> {
        self.inner.delete_segment(view)
    }

    fn decoded_key(&mut self, record: &Record<'_>) -> Result<Option<Vec<u8>>, Failure> {
        self.decoder.key_of(record)
    }
}
