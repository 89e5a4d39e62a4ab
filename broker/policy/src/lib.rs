//! Kinds of [`Policy`](weir_cleaner::Policy). None knows anything of the log's files.

mod printable;
pub mod stock;
mod wasm;

pub use printable::printable;
pub use wasm::{Code, Limits, MAX_PLUGIN_SIZE, Plugin, Sandbox};
