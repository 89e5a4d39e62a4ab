//! Work that runs to its end even if its caller goes away, and work that is repeated.

use std::time::Duration;

use tokio::task::{JoinError, JoinHandle};

use crate::simulation;

/// Runs disk work off the async runtime. The work must not wait for any task.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let task = match simulation::thread_delay() {
        None => tokio::task::spawn_blocking(work),
        Some(delay) => tokio::spawn(async move {
            simulation::pause(delay).await;
            work()
        }),
    };
    join(task).await
}

/// Runs `work` in a task of its own, so that a client who hangs up cannot leave it half done.
pub async fn detached<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    join(tokio::spawn(work)).await
}

/// Does `work` now, and again each time that `interval` has passed since it ended.
pub async fn every<Work: Future<Output = ()>>(interval: Duration, work: impl Fn() -> Work) -> ! {
    loop {
        work().await;
        tokio::time::sleep(interval).await;
    }
}

async fn join<T>(task: JoinHandle<T>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Tasks are cancelled only when the runtime stops, which drops this one too.
        Err(Err(_)) => std::future::pending().await,
    }
}
