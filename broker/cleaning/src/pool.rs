//! The cleaner's threads: off the async runtime, and behind it in the queue for a core.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use weir_base::{Result, Waiter, on_thread};
use weir_log::Size;

use crate::CleaningError;

/// Room for a plugin's stack on top of passes that stole each other's work.
const STACK: Size = Size::mib(16);

pub struct Pool {
    threads: rayon::ThreadPool,
    /// One pass for each thread, which bounds the memory that passes hold.
    turns: Arc<Semaphore>,
}

impl Pool {
    pub fn new(count: usize) -> Result<Self> {
        let threads = rayon::ThreadPoolBuilder::new()
            .num_threads(count)
            .thread_name(|index| format!("cleaner-{index}"))
            .stack_size(STACK.as_usize())
            .start_handler(|_| lower_priority())
            .build()
            .map_err(|cause| CleaningError::NoThreads { count, cause })?;
        Ok(Self { threads, turns: Arc::new(Semaphore::new(count)) })
    }

    /// Waits for a turn to run a pass.
    pub async fn turn(&self) -> Turn<'_> {
        Turn { pool: self, permit: self.turns.clone().acquire_owned().await.expect("the semaphore is never closed") }
    }
}

pub struct Turn<'a> {
    pool: &'a Pool,
    permit: OwnedSemaphorePermit,
}

impl Turn<'_> {
    /// `None` if the pass panicked.
    pub async fn run<T: Send + 'static>(self, pass: impl FnOnce(&Waiter) -> T + Send + 'static) -> Option<T> {
        let Self { pool, permit } = self;
        let with_turn = move |waiter: &Waiter| {
            let _turn = permit;
            pass(waiter)
        };
        on_thread(|work| pool.threads.spawn(work), with_turn).await
    }
}

fn lower_priority() {
    // Elsewhere this would lower the whole process.
    if cfg!(target_os = "linux")
        && let Err(error) = rustix::process::nice(10)
    {
        tracing::debug!("the cleaner keeps its normal priority: {error}");
    }
}
