//! Encodes the keys and values of a produce request that name a schema.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;
use weir_broker::schema::{Part, SchemaId, SchemaSource, Undecoded};
use weir_broker::{Broker, Error, ErrorKind};

use crate::error::{Failure, Result};

/// One request's schemas. Encoding may block on the registry.
pub struct Encoders {
    source: Arc<dyn SchemaSource>,
    /// For keys and for values that name none themselves.
    defaults: [Option<SchemaId>; 2],
}

/// What a record says of one part's schema.
pub struct Named<'a> {
    pub id: Option<&'a Value>,
    pub message: Option<&'a str>,
}

impl Encoders {
    /// `key` and `value` are the schemas for records that name none.
    pub fn new(broker: &Broker, key: Option<SchemaId>, value: Option<SchemaId>) -> Self {
        Self { source: broker.registry().writers().for_request(), defaults: [key, value] }
    }

    /// The schema of a part, if it has one. Bytes that were given in base64 take no default.
    pub(super) fn schema_of(&self, part: Part, named: &Named<'_>, is_base64: bool) -> Result<Option<SchemaId>> {
        let Some(id) = named.id else {
            let default = self.defaults[part as usize].filter(|_| !is_base64);
            if default.is_none() && named.message.is_some() {
                return Err(Failure::invalid_record(format!("{part}_message needs a schema; add {part}_schema_id")));
            }
            return Ok(default);
        };
        let id = id.as_str().map_or_else(|| id.to_string(), String::from).parse();
        id.map(Some).map_err(|cause| Failure::invalid_record(format!("{part}_schema_id: {cause}")))
    }

    /// `bytes` are JSON, or else a string without its quotes.
    pub(super) fn encode(
        &self,
        part: Part,
        id: SchemaId,
        named: &Named<'_>,
        bytes: &[u8],
    ) -> Result<Cow<'static, [u8]>> {
        let schema = self.source.find(id).map_err(|error| match error {
            Undecoded::Unavailable(cause) => Error::new(ErrorKind::Unreachable, cause).into(),
            other => Failure::invalid_record(other),
        })?;
        let text = str::from_utf8(bytes).map_err(|_| Failure::invalid_record(format!("the {part} is not JSON")))?;
        let encode = |json: &str| schema.encode(id, named.message, json);
        let encoded = encode(text).or_else(|error| match text.trim_ascii_start().starts_with(['{', '[']) {
            true => Err(error),
            false => encode(&Value::from(text).to_string()).map_err(|_| error),
        });
        encoded
            .map(Cow::from)
            .map_err(|cause| Failure::invalid_record(format!("the {part} does not fit schema {id}: {cause}")))
    }
}
