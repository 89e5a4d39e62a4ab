//! The one thing that a plugin can do besides answering.

/// How much a log line matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Something is wrong.
    Error = 1,
    /// Something may be wrong.
    Warn,
    /// Worth knowing.
    Info,
    /// Of use to the plugin's author.
    Debug,
}

/// Writes a line to the broker's log, which takes ten a second of up to 1 KiB each. In a native
/// build it goes to standard error.
pub fn log(level: Level, message: &str) {
    send(level as u32, message);
}

/// Hands a panic's message to the broker, which shows it as the cause of the trap that follows.
pub(crate) fn report_panics() {
    const PANIC: u32 = 0;
    if cfg!(target_family = "wasm") {
        std::panic::set_hook(Box::new(|panic| send(PANIC, &panic.to_string())));
    }
}

#[cfg(target_family = "wasm")]
#[expect(unsafe_code, reason = "the ABI")]
fn send(level: u32, message: &str) {
    #[link(wasm_import_module = "weir")]
    // SAFETY: the host only reads the bytes that it is pointed to, and checks their bounds.
    unsafe extern "C" {
        #[link_name = "log"]
        safe fn host_log(level: u32, message: *const u8, len: usize);
    }
    host_log(level, message.as_ptr(), message.len());
}

#[cfg(not(target_family = "wasm"))]
fn send(_level: u32, message: &str) {
    eprintln!("{message}");
}
