//! `weir.log`, and a plugin's share of the broker's log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wasmtime::{Caller, Extern};

use super::abi;
use super::instance::Host;
use crate::printable;

const LINES_PER_SECOND: u32 = 10;
pub const INFO_LEVEL: u32 = 3;

/// One policy's share of the broker's log, over all its instances.
pub struct GuestLog {
    policy: String,
    /// When the current second began, and the lines tried in it.
    window: Mutex<(Instant, u32)>,
}

impl GuestLog {
    pub fn new(policy: &str) -> Self {
        Self { policy: policy.into(), window: Mutex::new((Instant::now(), 0)) }
    }

    pub fn write(&self, level: u32, message: &[u8]) {
        if !self.admits_a_line() {
            return;
        }
        let (policy, message) = (&self.policy, printable(message));
        match level {
            1 => tracing::error!("policy {policy}: {message}"),
            2 => tracing::warn!("policy {policy}: {message}"),
            INFO_LEVEL => tracing::info!("policy {policy}: {message}"),
            _ => tracing::debug!("policy {policy}: {message}"),
        }
    }

    fn admits_a_line(&self) -> bool {
        let (began, lines) = &mut *self.window.lock();
        if began.elapsed() >= Duration::from_secs(1) {
            (*began, *lines) = (Instant::now(), 0);
        }
        *lines = lines.saturating_add(1);
        *lines <= LINES_PER_SECOND
    }
}

pub fn memory_and_host<'a>(caller: &'a mut Caller<'_, Host>) -> wasmtime::Result<(&'a mut [u8], &'a mut Host)> {
    let memory = caller.get_export(abi::MEMORY).and_then(Extern::into_memory);
    Ok(memory.ok_or_else(|| wasmtime::format_err!("it exports no memory"))?.data_and_store_mut(caller))
}

pub fn log(mut caller: Caller<'_, Host>, level: u32, address: u32, len: u32) -> wasmtime::Result<()> {
    let (memory, host) = memory_and_host(&mut caller)?;
    let message = memory
        .get(abi::span(address, len))
        .ok_or_else(|| wasmtime::format_err!("it logged bytes outside its memory"))?;

    if level == abi::PANIC_LEVEL {
        host.panic = Some(printable(message));
    } else {
        host.log.write(level, message);
    }
    Ok(())
}
