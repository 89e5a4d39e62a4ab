//! A parsed schema of any of the three types.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::{Deserialize, Serialize};
use weir_log::Size;

use crate::avro::AvroSchema;
use crate::error::{Incompatible, InvalidSchema, Unencodable};
use crate::framing::SchemaId;
use crate::json_schema::JsonSchema;
use crate::protobuf::ProtobufSchema;

/// A schema's language, as Confluent's registry names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum SchemaType {
    /// Apache Avro.
    #[default]
    Avro,
    /// Protocol Buffers.
    Protobuf,
    /// JSON Schema.
    Json,
}

impl fmt::Display for SchemaType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["AVRO", "PROTOBUF", "JSON"][*self as usize])
    }
}

/// A schema, with all that it refers to.
pub struct Schema(pub(crate) Parsed);

pub(crate) enum Parsed {
    Avro(AvroSchema),
    Protobuf(ProtobufSchema),
    Json(JsonSchema),
}

impl Schema {
    /// The most text that a schema may have, once it is escaped as a JSON string.
    pub const MAX_SIZE: Size = Size::kib(512);

    /// `imports` are the name and text of each schema that it refers to, directly or not, and none before those that
    /// it refers to itself. This asks no more of a schema than decoding needs.
    pub fn parse(schema_type: SchemaType, text: &str, imports: &[(&str, &str)]) -> Result<Self, InvalidSchema> {
        if serde_json::Value::from(text).to_string().len() > Self::MAX_SIZE.as_usize() {
            let most = Self::MAX_SIZE;
            return Err(InvalidSchema::new(format!("it is longer than {most} bytes; split it, and use references")));
        }
        let text = without_mark(text);
        let imports = Vec::from_iter(imports.iter().map(|&(name, text)| (name, without_mark(text))));
        let parse = || match schema_type {
            SchemaType::Avro => AvroSchema::parse(text, &imports).map(Parsed::Avro),
            SchemaType::Protobuf => ProtobufSchema::parse(text, &imports).map(Parsed::Protobuf),
            SchemaType::Json => JsonSchema::parse(text, &imports).map(Parsed::Json),
        };
        contained(parse).map(Self)
    }

    /// Holds it to what is asked of a new schema: defaults that fit their types, and references that lead somewhere.
    pub fn check_is_sound(&self) -> Result<(), InvalidSchema> {
        contained(|| match &self.0 {
            Parsed::Avro(schema) => schema.check_defaults(),
            Parsed::Protobuf(_) => Ok(()),
            Parsed::Json(schema) => schema.check_is_sound(),
        })
    }

    /// Its language.
    pub fn schema_type(&self) -> SchemaType {
        match self.0 {
            Parsed::Avro(_) => SchemaType::Avro,
            Parsed::Protobuf(_) => SchemaType::Protobuf,
            Parsed::Json(_) => SchemaType::Json,
        }
    }

    /// Its text in one spelling, so that schemas which differ only in that are equal. For Protobuf it is a `.proto` file.
    pub fn normal_form(&self) -> &str {
        match &self.0 {
            Parsed::Avro(schema) => &schema.normal_form,
            Parsed::Protobuf(schema) => &schema.normal_form,
            Parsed::Json(schema) => &schema.normal_form,
        }
    }

    /// A Protobuf schema's `FileDescriptorProto` in base64, which is how clients other than Java's take it.
    pub fn serialized(&self) -> Option<String> {
        if let Parsed::Protobuf(schema) = &self.0 { Some(schema.serialized()) } else { None }
    }

    /// Whether `text` is a Protobuf schema in that form.
    pub fn is_serialized(text: &str) -> bool {
        crate::protobuf::descriptor_in(text).is_some()
    }

    /// Fails unless a reader with this schema can read whatever was written with `writer`.
    pub fn check_reads(&self, writer: &Self) -> Result<(), Incompatible> {
        match (&self.0, &writer.0) {
            (Parsed::Avro(reader), Parsed::Avro(writer)) => reader.check_reads(writer),
            (Parsed::Protobuf(reader), Parsed::Protobuf(writer)) => reader.check_reads(writer),
            (Parsed::Json(reader), Parsed::Json(writer)) => reader.check_reads(writer),
            _ => {
                Err(Incompatible::new(format!("one is {}, and the other {}", self.schema_type(), writer.schema_type())))
            }
        }
    }

    /// `json` as a serializer would write it, given that this schema has this `id`. A Protobuf schema takes the name of
    /// a `message`, which by default is its first.
    pub fn encode(&self, id: SchemaId, message: Option<&str>, json: &str) -> Result<Vec<u8>, Unencodable> {
        let mut out = id.prefix();
        match (&self.0, message) {
            (Parsed::Protobuf(schema), _) => schema.encode(message, json, &mut out)?,
            (_, Some(_)) => return Err(Unencodable::new("only a Protobuf schema has messages to choose from")),
            (Parsed::Avro(schema), None) => schema.encode(json, &mut out)?,
            (Parsed::Json(schema), None) => schema.encode(json, &mut out)?,
        }
        Ok(out)
    }
}

fn without_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// The parsers are other people's, and their input is anyone's.
fn contained<T>(parse: impl FnOnce() -> Result<T, InvalidSchema>) -> Result<T, InvalidSchema> {
    catch_unwind(AssertUnwindSafe(parse)).unwrap_or_else(|_| Err(InvalidSchema::new("the parser failed on it")))
}
