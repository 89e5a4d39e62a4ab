//! WASI preview 1, for languages whose runtimes cannot do without it. It gives a plugin nothing of the outside.
//!
//! | A plugin asks for           | It gets                           |
//! |-----------------------------|-----------------------------------|
//! | The time                    | Always the same instant           |
//! | Random bytes                | Always the same bytes             |
//! | Arguments, the environment  | None                              |
//! | Standard output and error   | The broker's log                  |
//! | Files, sockets and the rest | An error                          |

use wasmtime::{Caller, ExternType, Linker, Module, Val, ValType};

use super::abi;
use super::guest_log::memory_and_host;
use super::instance::Host;

pub const MODULE: &str = "wasi_snapshot_preview1";
/// A library's constructors, and a program's `main`.
pub const INITIALIZE: &str = "_initialize";
pub const START: &str = "_start";

const SUCCESS: i32 = 0;
const BAD_DESCRIPTOR: i32 = 8;
const NOT_SUPPORTED: i32 = 52;

/// Go's runtime takes a time of 0, or random bytes that are all 0, for a broken system.
const INSTANT_NANOS: u64 = 1;
const RANDOM_BYTE: u8 = 0x5a;

const STDOUT: u32 = 1;
const STDERR: u32 = 2;
/// A writer goes on with what was not taken, so no one call can hold up the host.
const MAX_PIECES: u32 = 64;

type Guest<'a> = Caller<'a, Host>;

/// Defines each WASI function that `module` imports.
pub fn define(linker: &mut Linker<Host>, module: &Module) -> wasmtime::Result<()> {
    linker.allow_shadowing(true);
    for import in module.imports().filter(|import| import.module() == MODULE) {
        let ExternType::Func(signature) = import.ty() else { continue };
        let name = import.name();
        // That there is no such descriptor is how a runtime learns that it was given no folders.
        let errno = if name.starts_with("fd_") { BAD_DESCRIPTOR } else { NOT_SUPPORTED };
        if matches!(*Vec::from_iter(signature.results()), [ValType::I32]) {
            linker.func_new(MODULE, name, signature, move |_, _, results| {
                results[0] = Val::I32(errno);
                Ok(())
            })?;
        }
    }
    for list in ["args", "environ"] {
        linker.func_wrap(MODULE, &format!("{list}_get"), |_: u32, _: u32| SUCCESS)?;
        linker.func_wrap(MODULE, &format!("{list}_sizes_get"), |mut guest: Guest<'_>, count: u32, size: u32| {
            store(&mut guest, count, &[0; 4])?;
            store(&mut guest, size, &[0; 4])
        })?;
    }
    linker.func_wrap(MODULE, "clock_time_get", |mut guest: Guest<'_>, _: u32, _: u64, time: u32| {
        store(&mut guest, time, &INSTANT_NANOS.to_le_bytes())
    })?;
    linker.func_wrap(MODULE, "random_get", |mut guest: Guest<'_>, address: u32, len: u32| {
        region(memory_and_host(&mut guest)?.0, address, len)?.fill(RANDOM_BYTE);
        Ok(SUCCESS)
    })?;
    // Nothing ever happens, so a plugin that sleeps runs out of time.
    linker.func_wrap(MODULE, "poll_oneoff", |mut guest: Guest<'_>, _: u32, _: u32, _: u32, events: u32| {
        store(&mut guest, events, &[0; 4])
    })?;
    linker.func_wrap(MODULE, "sched_yield", || SUCCESS)?;
    linker.func_wrap(MODULE, "proc_exit", |status: u32| -> wasmtime::Result<()> {
        wasmtime::bail!("it exited with status {status}")
    })?;
    linker.func_wrap(MODULE, "fd_write", write)?;
    Ok(())
}

fn write(mut guest: Guest<'_>, descriptor: u32, list: u32, count: u32, written: u32) -> wasmtime::Result<i32> {
    if ![STDOUT, STDERR].contains(&descriptor) {
        return Ok(BAD_DESCRIPTOR);
    }
    let (memory, host) = memory_and_host(&mut guest)?;
    let pieces = region(memory, list, 8 * count.min(MAX_PIECES))?.to_vec();
    let mut total = 0u32;
    for piece in pieces.as_chunks().0 {
        let piece = u64::from_le_bytes(*piece);
        let (address, len) = (piece as u32, (piece >> 32) as u32);
        host.print(region(memory, address, len)?);
        total = total.saturating_add(len);
    }
    store(&mut guest, written, &total.to_le_bytes())
}

fn store(guest: &mut Guest<'_>, address: u32, bytes: &[u8]) -> wasmtime::Result<i32> {
    region(memory_and_host(guest)?.0, address, bytes.len() as u32)?.copy_from_slice(bytes);
    Ok(SUCCESS)
}

fn region(memory: &mut [u8], address: u32, len: u32) -> wasmtime::Result<&mut [u8]> {
    memory
        .get_mut(abi::span(address, len))
        .ok_or_else(|| wasmtime::format_err!("it gave WASI an address outside its memory"))
}
