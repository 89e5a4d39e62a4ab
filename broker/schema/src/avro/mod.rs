//! Avro. `apache-avro` parses a schema, and the rest works on a compact graph of its types.

mod decode;
mod encode;
mod parse;
mod resolution;
mod types;

pub use types::AvroSchema;
