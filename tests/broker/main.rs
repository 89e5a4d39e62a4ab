//! The real `weir` binary, used as its users use it.
//!
//! Tests that need something from outside are ignored here, and `tests/run` runs them if it can.

#![allow(clippy::unwrap_used, reason = "these are all tests")]

mod access;
mod changes;
mod cleaning;
mod cluster;
mod commands;
mod damage;
mod debezium;
mod demo;
mod docs;
mod explaining;
mod formats;
mod harness;
mod history;
mod http;
mod importing;
mod joint;
mod kafka;
mod layers;
mod lifecycle;
mod limits;
mod monitoring;
mod orders;
mod peers;
mod plugins;
mod policies;
mod recipes;
mod schemas;
mod soak;
mod undo;
mod views;
mod wasi;
