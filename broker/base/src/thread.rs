//! Blocking work that has to wait for async work, as a cleaner's pass waits for its followers.
//!
//! The thread hands each future to the task that started it, and sleeps until that has the result. So the two
//! take turns, and a simulation can run them in a fixed order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, mpsc};

use tokio::sync::Notify;

use crate::simulation;

type Wait = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The task that started the work has been dropped, so nothing more can be waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abandoned;

/// Lets blocking work wait for futures.
pub struct Waiter {
    waits: mpsc::Sender<Wait>,
    sent: Arc<Notify>,
}

impl Waiter {
    /// Blocks until `future` is done.
    pub fn wait<T: Send + 'static>(&self, future: impl Future<Output = T> + Send + 'static) -> Result<T, Abandoned> {
        let (reply, result) = mpsc::channel();
        let wait = async move {
            let _ = reply.send(future.await);
        };
        self.waits.send(Box::pin(wait)).map_err(|_| Abandoned)?;
        self.sent.notify_one();
        result.recv().map_err(|_| Abandoned)
    }
}

/// Runs `work` on the thread that `spawn` gives it. Returns `None` if it panicked.
pub async fn on_thread<T: Send + 'static>(
    spawn: impl FnOnce(Box<dyn FnOnce() + Send>),
    work: impl FnOnce(&Waiter) -> T + Send + 'static,
) -> Option<T> {
    let delay = simulation::thread_delay();
    simulation::pause(delay.unwrap_or_default()).await;

    let (sender, waits) = mpsc::channel();
    let (finish, result) = mpsc::channel();
    let sent = Arc::new(Notify::new());
    let mut driver = Driver { waits, sent: sent.clone(), is_simulated: delay.is_some() };
    spawn(Box::new(move || {
        let waiter = Waiter { waits: sender, sent: sent.clone() };
        if let Ok(result) = catch_unwind(AssertUnwindSafe(|| work(&waiter))) {
            let _ = finish.send(result);
        }
        drop(waiter);
        sent.notify_one();
    }));
    while let Some(wait) = driver.next().await {
        wait.await;
    }
    result.try_recv().ok()
}

/// The task's end of a [`Waiter`].
struct Driver {
    waits: mpsc::Receiver<Wait>,
    sent: Arc<Notify>,
    is_simulated: bool,
}

impl Driver {
    /// `None` once the work has ended.
    async fn next(&mut self) -> Option<Wait> {
        if self.is_simulated {
            return self.waits.recv().ok();
        }
        loop {
            match self.waits.try_recv() {
                Ok(wait) => return Some(wait),
                Err(mpsc::TryRecvError::Disconnected) => return None,
                Err(mpsc::TryRecvError::Empty) => self.sent.notified().await,
            }
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // Abandoned work must end before the simulation goes on, or the two would race.
        while self.is_simulated && self.waits.recv().is_ok() {}
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::simulation::Simulation;

    fn spawn(work: Box<dyn FnOnce() + Send>) {
        std::thread::spawn(work);
    }

    #[tokio::test]
    async fn work_gets_the_results_of_its_waits_and_a_panic_is_contained() {
        let sum = on_thread(spawn, |waiter| waiter.wait(async { 1 }).unwrap() + waiter.wait(async { 2 }).unwrap());
        assert_eq!(sum.await, Some(3));
        assert_eq!(on_thread(spawn, |_| panic!("on purpose")).await, None::<()>);
    }

    #[tokio::test]
    async fn in_a_simulation_abandoned_work_has_ended_by_the_time_that_its_task_is_dropped() {
        let _simulation = Simulation::begin(1);
        let (report, outcome) = mpsc::channel();
        let started = Arc::new(Notify::new());
        let waiting = started.clone().notified_owned();
        let for_ever = async move { started.notify_one() }.then(|()| std::future::pending::<()>());
        tokio::select! {
            biased;
            _ = on_thread(spawn, move |waiter| report.send(waiter.wait(for_ever))) => unreachable!(),
            () = waiting => {}
        }
        assert_eq!(outcome.try_recv(), Ok(Err(Abandoned)));
    }
}
