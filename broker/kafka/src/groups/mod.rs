//! Consumer groups, on the classic protocol and on that of KIP-848.

pub mod admin;
pub mod consumers;
pub mod members;
pub mod offsets;
