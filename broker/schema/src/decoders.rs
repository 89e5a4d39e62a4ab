//! Decodes records of any schemas, each with its writer's.

use std::collections::HashMap;
use std::sync::Arc;

use weir_log::Record;

use crate::decoder::Decoder;
use crate::framing::{Frame, Part, SchemaId};
use crate::json::Style;
use crate::scalars::Scalars;
use crate::schema::Schema;
use crate::wanted::Wanted;

/// How many schemas' decoders are kept at once.
const MAX_DECODERS: usize = 256;

/// Why a record was not decoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undecoded {
    /// It names no schema, or none that can be used.
    #[error("{0}")]
    NoSchema(String),
    /// It does not fit its schema.
    #[error("{0}")]
    Malformed(String),
    /// The registry cannot say what its schema is just now. This tells nothing about the record.
    #[error("{0}")]
    Unavailable(String),
}

/// Where writers' schemas come from.
pub trait SchemaSource: Send + Sync {
    /// This may block on the network.
    fn find(&self, id: SchemaId) -> Result<Arc<Schema>, Undecoded>;
}

/// What a record was written with.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    frame: Frame<'a>,
    decoder: &'a Decoder,
}

impl<'a> Writer<'a> {
    /// Its schema.
    pub fn id(&self) -> SchemaId {
        self.frame.id
    }

    /// The name of its Protobuf message, unless that is the schema's first.
    pub fn message(&self) -> Option<&'a str> {
        self.decoder.message_name(self.frame)
    }
}

/// One thread's decoders.
pub struct Decoders {
    source: Arc<dyn SchemaSource>,
    wanted: Arc<Wanted>,
    style: Style,
    all: Vec<Decoder>,
    positions: HashMap<SchemaId, usize>,
    /// Most records have the schema of the one before.
    last: Option<(SchemaId, usize)>,
}

impl Decoders {
    /// They give what is `wanted` of each record.
    pub fn new(source: Arc<dyn SchemaSource>, wanted: Arc<Wanted>, style: Style) -> Self {
        Self { source, wanted, style, all: Vec::new(), positions: HashMap::new(), last: None }
    }

    /// Appends a part of `record` as JSON. If that is null, or this fails, it appends nothing.
    #[inline]
    pub fn decode<'a>(
        &'a mut self,
        record: &Record<'a>,
        part: Part,
        out: &mut Vec<u8>,
    ) -> Result<Option<Writer<'a>>, Undecoded> {
        let frame = Frame::of(record, part);
        let frame = frame.map_err(|cause| Undecoded::NoSchema(format!("the {part} cannot be decoded: {cause}")))?;
        let Some(frame) = frame else { return Ok(None) };
        let decoder = self.decoder_of(frame.id)?;
        let id = frame.id;
        let malformed = |cause| Undecoded::Malformed(format!("the {part} cannot be decoded with schema {id}: {cause}"));
        decoder.decode(frame, out).map_err(malformed)?;
        Ok(Some(Writer { frame, decoder }))
    }

    /// Finds the wanted scalars of the record's value, and says whether that has one which can be decoded.
    #[inline]
    pub fn scalars<'r, 's>(&'s mut self, record: &Record<'r>, found: &mut Scalars<'r, 's>) -> Result<bool, Undecoded> {
        let Ok(Some(frame)) = Frame::of(record, Part::Value) else { return Ok(false) };
        Ok(self.decoder_of(frame.id)?.scalars(frame, found).is_ok())
    }

    #[inline]
    fn decoder_of(&mut self, id: SchemaId) -> Result<&mut Decoder, Undecoded> {
        let position = match self.last {
            Some((last, position)) if last == id => position,
            _ => self.switch_to(id)?,
        };
        Ok(&mut self.all[position])
    }

    fn switch_to(&mut self, id: SchemaId) -> Result<usize, Undecoded> {
        if !self.positions.contains_key(&id) {
            let schema = self.source.find(id)?;
            if self.all.len() == MAX_DECODERS {
                self.all.clear();
                self.positions.clear();
            }
            self.positions.insert(id, self.all.len());
            self.all.push(Decoder::new(schema, self.wanted.clone(), self.style));
        }
        let position = self.positions[&id];
        self.last = Some((id, position));
        Ok(position)
    }
}
