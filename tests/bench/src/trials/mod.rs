//! Each trial starts its own brokers, and adds its rows to the report.

pub mod cleaning;
pub mod growth;
pub mod latency;
pub mod replication;
pub mod starting;
pub mod traffic;
