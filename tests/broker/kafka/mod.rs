//! Kafka's protocol, request by request. `peers` has real clients.

pub mod admin;
mod fetching;
pub mod frames;
pub mod gaps;
pub mod groups;
mod producing;
mod sessions;
pub mod settings;
mod transactions;
pub mod transactor;
pub mod wire;
