//! The two kinds of [`Policy`](weir_cleaner::Policy). Neither knows anything of the log's files.

mod code;
mod fields;
mod fingerprint;
mod groups;
mod limits;
mod loaded;
mod printable;
mod script;
pub mod stock;
mod upgrade;
mod wasm;

pub use code::Code;
pub use fields::NamedField;
pub use groups::Groups;
pub use limits::Limits;
pub use loaded::LoadedPolicy;
pub use printable::printable;
pub use script::{EXPRESSIONS, Script, ScriptFault};
pub use upgrade::UpgradeCheck;
pub use wasm::{CompileLimits, Plugin, Sandbox};
