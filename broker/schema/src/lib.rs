//! Avro, Protobuf and JSON Schema: their schemas, their records as JSON, and their compatibility.
//!
//! Nothing here reads a file or the network. A schema comes with the text of all that it refers to.

mod avro;
mod comparison;
mod decoder;
mod decoders;
mod error;
mod framing;
mod json;
mod json_schema;
mod protobuf;
mod scalars;
mod schema;
mod wanted;

pub use decoder::Decoder;
pub use decoders::{Decoders, SchemaSource, Undecoded, Writer};
pub use error::{Incompatible, InvalidSchema, Malformed, Unencodable};
pub use framing::{Frame, Part, SchemaId};
pub use json::{Style, marked_bytes, marked_time};
pub use scalars::{Scalar, Scalars};
pub use schema::{Schema, SchemaType};
pub use wanted::Wanted;

/// In bytes, with its namespace. Parsers copy a type's name for each of its fields and references.
const LONGEST_NAME: usize = 512;

#[cfg(test)]
mod tests;
