//! Consumer groups, on the classic protocol.

pub mod admin;
pub mod members;
pub mod offsets;
