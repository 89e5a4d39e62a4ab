//! The two kinds of [`Policy`](weir_cleaner::Policy). Neither knows anything of the log's files.

mod code;
mod decoding;
mod fields;
mod fingerprint;
mod formats;
mod groups;
mod limits;
mod loaded;
mod printable;
mod record_decoder;
mod script;
pub mod stock;
mod upgrade;
mod wasm;

pub use code::Code;
pub use decoding::{Decoding, SchemaView};
pub use fields::NamedField;
pub use formats::{Format, Formats};
pub use groups::Groups;
pub use limits::Limits;
pub use loaded::LoadedPolicy;
pub use printable::printable;
pub use record_decoder::{Decoded, RecordDecoder, as_decoded_key};
pub use script::{EXPRESSIONS, Script, ScriptFault};
pub use upgrade::UpgradeCheck;
pub use wasm::{CompileLimits, Plugin, Sandbox};
