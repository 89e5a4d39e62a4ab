//! The wasmtime engine: what a module may contain and import, and the clock that stops it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use wasmtime::{Config, Engine, ImportType, InstancePre, Linker, Module};
use weir_cleaner::Fingerprint;
use weir_log::Size;

use super::instance::Host;
use super::{abi, guest_log, wasi};
use crate::{Code, printable};

/// How often running plugins are checked against their deadlines.
pub const TICK: Duration = Duration::from_millis(20);

/// Threads that call plugins need this much stack to spare.
const GUEST_STACK: Size = Size::kib(512);

/// How many compiled modules are kept, besides those that policies are using.
const CACHED_MODULES: usize = 32;

/// Compiling cannot be stopped, so this many that ran out of time may be left to finish by themselves.
const MAX_STRAGGLERS: usize = 2;

type Compiled = Result<InstancePre<Host>, String>;

/// What the operator's plugins are held to as they are compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompileLimits {
    /// `plugin.max.bytes`
    pub size: Size,
    /// `plugin.compile.timeout.ms`
    pub time: Duration,
}

impl CompileLimits {
    /// For the plugins that come with weir.
    pub const NONE: Self = Self { size: Size(u64::MAX), time: Duration::MAX };
}

/// Compiles plugins. It costs nothing until the first.
pub struct Sandbox {
    limits: CompileLimits,
    started: Mutex<Option<Started>>,
}

struct Started {
    linker: Linker<Host>,
    /// The most recently wanted is last.
    modules: Vec<(Fingerprint, InstancePre<Host>)>,
    stragglers: Vec<(Fingerprint, JoinHandle<()>)>,
}

impl Sandbox {
    /// A sandbox that has compiled nothing yet.
    pub fn new(limits: CompileLimits) -> Self {
        Self { limits, started: Mutex::default() }
    }

    /// Its limits.
    pub fn limits(&self) -> CompileLimits {
        self.limits
    }

    pub(super) fn compile(&self, code: Code<'_>) -> Compiled {
        let (wasm, CompileLimits { size, time }) = match code {
            Code::Stock { wasm, .. } => (wasm, CompileLimits::NONE),
            Code::Custom(wasm) => (wasm, self.limits),
        };
        if Size::of(wasm) > size {
            return Err(format!("the plugin is larger than plugin.max.bytes ({size}); build it with --release"));
        }
        let mut started = self.started.lock();
        let started = match &mut *started {
            Some(started) => started,
            none => none.insert(start().map_err(|error| format!("cannot start the plugin sandbox: {error:#}"))?),
        };
        let hash = crate::fingerprint::hash(&[wasm]);
        let cached = started.modules.extract_if(.., |(known, _)| *known == hash).next();
        let module = match cached {
            Some((_, module)) => module,
            None => started.compile(hash, wasm, time)?,
        };
        if started.modules.len() == CACHED_MODULES {
            started.modules.remove(0);
        }
        started.modules.push((hash, module.clone()));
        Ok(module)
    }
}

impl Started {
    fn compile(&mut self, hash: Fingerprint, wasm: &[u8], time: Duration) -> Compiled {
        let too_slow = || format!("the plugin takes longer to compile than plugin.compile.timeout.ms ({time:?})");
        self.stragglers.retain(|(_, thread)| !thread.is_finished());
        if self.stragglers.iter().any(|(slow, _)| *slow == hash) {
            return Err(too_slow());
        }
        if self.stragglers.len() >= MAX_STRAGGLERS && time != Duration::MAX {
            return Err("other plugins ran out of time and are still compiling; try again later".into());
        }
        let (linker, wasm, (done, result)) = (self.linker.clone(), wasm.to_vec(), mpsc::channel());
        let thread = (std::thread::Builder::new().name("plugin-compiler".into()))
            .spawn(move || drop(done.send(link(&linker, &wasm))))
            .map_err(|error| format!("cannot start the plugin compiler: {error}"))?;
        match result.recv_timeout(time) {
            Ok(linked) => linked.map_err(|cause| printable(cause.as_bytes())),
            Err(RecvTimeoutError::Disconnected) => Err("the compiler failed on the plugin".into()),
            Err(RecvTimeoutError::Timeout) => {
                self.stragglers.push((hash, thread));
                Err(too_slow())
            }
        }
    }
}

fn start() -> wasmtime::Result<Started> {
    let mut config = Config::new();
    config.epoch_interruption(true).max_wasm_stack(GUEST_STACK.as_usize()).wasm_backtrace_max_frames(None);
    // Facts are cached and, in time, shared between machines, so they must not depend on the processor.
    config.cranelift_nan_canonicalization(true).relaxed_simd_deterministic(true);
    config.wasm_multi_memory(false).wasm_memory64(false);
    let engine = Engine::new(&config)?;

    let ticking = engine.weak();
    std::thread::Builder::new().name("plugin-clock".into()).spawn(move || {
        while ticking.upgrade().inspect(Engine::increment_epoch).is_some() {
            std::thread::sleep(TICK);
        }
    })?;

    let mut linker = Linker::new(&engine);
    linker.func_wrap(abi::IMPORT_MODULE, abi::LOG, guest_log::log)?;
    Ok(Started { linker, modules: Vec::new(), stragglers: Vec::new() })
}

fn link(linker: &Linker<Host>, wasm: &[u8]) -> Compiled {
    if !wasm.starts_with(b"\0asm") {
        return Err("the plugin is not a WebAssembly module; give the .wasm file that was built".into());
    }
    let module =
        Module::from_binary(linker.engine(), wasm).map_err(|error| format!("the plugin is not valid: {error:#}"))?;
    let is_of_wasi = |import: &ImportType<'_>| import.module() == wasi::MODULE;
    let is_known = |import: &ImportType<'_>| {
        is_of_wasi(import) || (import.module(), import.name()) == (abi::IMPORT_MODULE, abi::LOG)
    };
    if let Some(import) = module.imports().find(|import| !is_known(import)) {
        let (module, name) = (import.module(), import.name());
        return Err(format!(
            "the plugin imports {module}.{name}, and only weir.log and WASI preview 1 exist; build it for \
             wasm32-unknown-unknown or wasip1"
        ));
    }
    if module.imports().any(|import| is_of_wasi(&import)) && module.get_export(wasi::START).is_some() {
        return Err(
            "the plugin is a WASI program, and has to be a library; in Go, build it with -buildmode=c-shared".into()
        );
    }
    if module.get_export(abi::VERSION).is_none() {
        return Err(match module.exports().find(|export| export.name().starts_with(abi::VERSION_PREFIX)) {
            Some(other) => {
                format!("the plugin is for {}, and this weir has {}; run a newer weir", other.name(), abi::VERSION)
            }
            None => format!("the plugin does not export {}; add weir_sdk::export! to it", abi::VERSION),
        });
    }
    let mut linker = linker.clone();
    let linked = wasi::define(&mut linker, &module).and_then(|()| linker.instantiate_pre(&module));
    linked.map_err(|error| format!("the plugin cannot be linked: {error:#}"))
}
