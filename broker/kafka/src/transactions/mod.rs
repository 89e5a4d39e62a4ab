//! Transactions: what their producers ask, and what tools do.

pub mod admin;
pub mod producing;
