//! The cleaner against real files, a clock that is moved by hand, and a policy written in Rust.

mod decisions;
mod indexing;
mod mirror;
mod model;
mod properties;
mod reading;
mod rig;
mod scenarios;
