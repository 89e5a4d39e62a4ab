//! The cleaner against real files, a clock that is moved by hand, and a policy written in Rust.

mod mirror;
mod model;
mod properties;
mod rig;
mod scenarios;
