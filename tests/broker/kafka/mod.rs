//! Kafka's protocol, request by request. `peers` has real clients.

pub mod admin;
mod fetching;
pub mod frames;
pub mod groups;
mod producing;
pub mod wire;
