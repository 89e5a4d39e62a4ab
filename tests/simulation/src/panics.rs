//! Notices every panic. Tokio and the cleaner catch them, so a failed check would otherwise only end its task.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};

/// Panics on threads that run no seed, which are the cleaners'. Each fails all the seeds that run at the time.
static ELSEWHERE: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static WATCH: RefCell<Option<Watch>> = const { RefCell::new(None) };
}

struct Watch {
    first_panic: Option<String>,
    elsewhere_before: u64,
}

/// Runs `work`, and fails with the message of the first panic meanwhile.
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(set_hook);
    WATCH.set(Some(Watch { first_panic: None, elsewhere_before: ELSEWHERE.load(Ordering::SeqCst) }));
    let result = catch_unwind(AssertUnwindSafe(work));
    let panic = first_panic();
    WATCH.set(None);
    match (panic, result) {
        (None, Ok(result)) => Ok(result),
        (panic, _) => Err(panic.unwrap_or_default()),
    }
}

/// Ends the work of [`catch`] if there has been a panic.
pub fn stop_if_any() {
    if first_panic().is_some() {
        resume_unwind(Box::new(()));
    }
}

fn first_panic() -> Option<String> {
    WATCH.with_borrow(|watch| {
        let watch = watch.as_ref()?;
        if ELSEWHERE.load(Ordering::SeqCst) > watch.elsewhere_before {
            return Some("another thread panicked, under this seed or one that ran beside it".into());
        }
        watch.first_panic.clone()
    })
}

fn set_hook() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        WATCH.with_borrow_mut(|watch| match watch {
            Some(watch) => _ = watch.first_panic.get_or_insert_with(|| panic.to_string()),
            None => _ = ELSEWHERE.fetch_add(1, Ordering::SeqCst),
        });
        print(panic);
    }));
}
