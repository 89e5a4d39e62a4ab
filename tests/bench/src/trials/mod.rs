//! Each trial starts its own brokers, and adds its rows to the report.

pub mod cleaning;
pub mod growth;
pub mod latency;
pub mod lookups;
pub mod replication;
pub mod starting;
pub mod topics;
pub mod traffic;
pub mod transactions;
pub mod undo;
pub mod views;
