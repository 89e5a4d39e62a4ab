//! Kafka's protocol, request by request. `peers` has real clients.

pub mod admin;
mod fetching;
mod frames;
mod groups;
mod producing;
pub mod wire;
