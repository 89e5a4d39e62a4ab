//! Protobuf. `protox` compiles a schema, and records are decoded by a compact layout of its messages.

mod compatibility;
mod compile;
mod decode;
mod indexes;
mod known;
mod layout;
mod print;
pub mod scalars;
mod wire;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost_reflect::prost::Message;
use prost_reflect::{DynamicMessage, FileDescriptor};

pub use compile::descriptor_in;
pub use decode::Scratch;

use crate::comparison::Check;
use crate::error::{InvalidSchema, Malformed, Unencodable};
use crate::framing::Frame;
use indexes::Declarations;
use layout::Layout;

pub struct ProtobufSchema {
    file: FileDescriptor,
    declarations: Declarations,
    pub layout: Layout,
    pub normal_form: String,
}

impl ProtobufSchema {
    pub fn parse(text: &str, imports: &[(&str, &str)]) -> Result<Self, InvalidSchema> {
        let file = compile::compile(text, imports)?;
        let layout = Layout::of(file.parent_pool());
        Ok(Self { declarations: Declarations::of(&file, &layout), normal_form: print::print(&file), layout, file })
    }

    pub fn serialized(&self) -> String {
        BASE64_STANDARD.encode(compile::without_positions(&self.file))
    }

    pub fn check_reads(&self, writer: &Self) -> Check {
        compatibility::check_reads(&self.file, &writer.file)
    }

    /// The position in the layout of the message that a record is, and the message's bytes.
    #[inline]
    pub fn message_of<'a>(&self, frame: Frame<'a>) -> Result<(usize, &'a [u8]), Malformed> {
        self.declarations.message_of(frame)
    }

    pub fn name_unless_first(&self, message: usize) -> Option<&str> {
        (Some(message) != self.declarations.first()).then(|| self.layout.messages[message].descriptor.full_name())
    }

    /// `json` is in Protobuf's own JSON mapping.
    pub fn encode(&self, name: Option<&str>, json: &str, out: &mut Vec<u8>) -> Result<(), Unencodable> {
        let message = name.map_or(self.declarations.first(), |name| self.declarations.named(name));
        let unknown = || Unencodable::new(format!("the schema has no message {}", name.unwrap_or("at all")));
        let message = message.ok_or_else(unknown)?;
        let descriptor = self.layout.messages[message].descriptor.clone();
        let mut parser = serde_json::Deserializer::from_str(json);
        let misfit =
            |cause: serde_json::Error| Unencodable::new(format!("as the message {}: {cause}", descriptor.full_name()));
        let parsed = DynamicMessage::deserialize(descriptor.clone(), &mut parser).map_err(misfit)?;
        parser.end().map_err(Unencodable::new)?;
        indexes::write(&descriptor, out);
        out.extend(parsed.encode_to_vec());
        Ok(())
    }
}
