//! Survives a read through a memory map that the disk fails, which the kernel reports as `SIGBUS`.
//!
//! The handler puts zeros in the place of the rest of that map, and raises the map's [`ReadAlarm`]. So the reader goes
//! on, and whoever acts on what was read has to ask the alarm first.

#![expect(unsafe_code, reason = "memory maps, and the system calls that handle their signal")]

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::{io, mem, ptr};

use parking_lot::Mutex;

/// As many maps as Linux is commonly set to allow. Entries that were never used take no memory.
const MAX_MAPS: usize = 1 << 20;

static ENTRIES: [Entry; MAX_MAPS] = [const { Entry::unused() }; MAX_MAPS];

/// No entry from this one on has ever been used.
static USED: AtomicUsize = AtomicUsize::new(0);

/// The entries below [`USED`] that are free again.
static FREE: Mutex<Vec<usize>> = Mutex::new(Vec::new());

static INSTALLED: OnceLock<Installed> = OnceLock::new();

/// Says whether a read has failed through any of the maps that were made with it.
#[derive(Clone, Debug, Default)]
pub struct ReadAlarm(Arc<AtomicBool>);

impl ReadAlarm {
    pub(super) fn is_raised(&self) -> bool {
        self.0.load(SeqCst)
    }
}

struct Installed {
    page_size: usize,
    /// What takes the signals that are not about a guarded map.
    earlier: libc::sigaction,
}

/// One map. A signal handler may take no lock, so it reads `version` before and after the rest.
struct Entry {
    /// Odd while the entry describes a map.
    version: AtomicUsize,
    start: AtomicUsize,
    end: AtomicUsize,
    alarm: AtomicPtr<AtomicBool>,
}

impl Entry {
    const fn unused() -> Self {
        Self {
            version: AtomicUsize::new(0),
            start: AtomicUsize::new(0),
            end: AtomicUsize::new(0),
            alarm: AtomicPtr::new(ptr::null_mut()),
        }
    }

    /// The map's end and its alarm, if it has `address`.
    fn covering(&self, address: usize) -> Option<(usize, *const AtomicBool)> {
        let version = self.version.load(SeqCst);
        let addresses = self.start.load(SeqCst)..self.end.load(SeqCst);
        let alarm = self.alarm.load(SeqCst);
        let is_current = version % 2 == 1 && self.version.load(SeqCst) == version;
        (is_current && addresses.contains(&address)).then_some((addresses.end, alarm.cast_const()))
    }
}

/// Guards one map. It must be dropped before the map is.
pub struct Guard {
    index: usize,
    _alarm: ReadAlarm,
}

impl Guard {
    pub fn new(map: Range<*const u8>, alarm: &ReadAlarm) -> io::Result<Self> {
        INSTALLED.get_or_init(install);
        let mut free = FREE.lock();
        let index = free.pop().unwrap_or_else(|| USED.load(SeqCst));
        let entry = ENTRIES.get(index).ok_or(io::ErrorKind::OutOfMemory)?;
        USED.fetch_max(index + 1, SeqCst);
        drop(free);
        entry.start.store(map.start.addr(), SeqCst);
        entry.end.store(map.end.addr(), SeqCst);
        entry.alarm.store(Arc::as_ptr(&alarm.0).cast_mut(), SeqCst);
        entry.version.fetch_add(1, SeqCst);
        Ok(Self { index, _alarm: alarm.clone() })
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        ENTRIES[self.index].version.fetch_add(1, SeqCst);
        FREE.lock().push(self.index);
    }
}

fn install() -> Installed {
    // SAFETY: zeros are a valid `sigaction`, both pointers are to live ones, and the handler has the signature that
    // `SA_SIGINFO` calls for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        let mut earlier: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        assert_eq!(libc::sigaction(libc::SIGBUS, &action, &mut earlier), 0, "SIGBUS can be handled");
        Installed { page_size: libc::sysconf(libc::_SC_PAGESIZE) as usize, earlier }
    }
}

/// When this returns, the instruction that failed is tried again.
extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let Some(installed) = INSTALLED.get() else { return };
    // SAFETY: the kernel passes a valid `siginfo_t`.
    let address = unsafe { (*info).si_addr() };
    let found = ENTRIES[..USED.load(SeqCst)].iter().find_map(|entry| entry.covering(address.addr()));
    if let Some((end, alarm)) = found {
        let page = address.map_addr(|address| address - address % installed.page_size);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
        // SAFETY: this thread is reading the map, so the map and its guard's alarm live. Only its own pages are replaced.
        let zeros = unsafe {
            (*alarm).store(true, SeqCst);
            libc::mmap(page, end - page.addr(), libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)
        };
        if zeros != libc::MAP_FAILED {
            return;
        }
    }
    // SAFETY: it puts back an action that the kernel gave out.
    unsafe { libc::sigaction(signal, &installed.earlier, ptr::null_mut()) };
}
