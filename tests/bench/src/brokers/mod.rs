//! The two brokers as processes, and the clients that drive either.

pub mod clients;
mod kafka;
mod process;
mod weir;

pub use kafka::Kafka;
pub use process::{Cost, Process};
pub use weir::{Weir, call, send};
