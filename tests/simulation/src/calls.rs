//! Requests and their answers over the network, on connections that have a heartbeat.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::sleep;
use weir_base::Watched;
use weir_broker::cluster::LinkError;

use crate::network::Endpoint;
use crate::process::Job;
use crate::world::Shared;

const HEARTBEAT: Duration = Duration::from_secs(1);

/// A connection is given up after this many missed heartbeats at most. Fewer stand for a reset.
const MOST_MISSED: u8 = 5;

/// One request, as both ends see it.
pub struct Call<T> {
    shared: Arc<Shared>,
    caller: Endpoint,
    callee: Endpoint,
    patience: u8,
    /// A message was lost or held up, so no heartbeat gets past it.
    is_stalled: AtomicBool,
    has_failed: AtomicBool,
    /// Not a channel, since dropping its sender would tell the caller of a kill without the network.
    answer: Watched<Option<T>>,
}

/// Sends a request, which has `serve` run at the `callee`, and waits for the answer.
pub async fn call<T: Send + 'static>(
    shared: &Arc<Shared>,
    caller: Endpoint,
    callee: Endpoint,
    serve: impl FnOnce(Arc<Call<T>>) + Send + 'static,
) -> Result<T, LinkError> {
    let host = callee.host();
    let patience = shared.network.lock().rng.u8(1..=MOST_MISSED);
    // Without a connection nothing is sent. Half the time there is still one from before the fault.
    let is_connected = shared.network.lock().connects(&caller, &callee);
    if !is_connected && shared.network.lock().rng.bool() {
        sleep(HEARTBEAT / 4 * patience.into()).await;
        return Err(LinkError::Unreachable(format!("cannot connect to {host}")));
    }

    let (is_stalled, has_failed, answer) = Default::default();
    let call = Arc::new(Call { shared: shared.clone(), caller, callee, patience, is_stalled, has_failed, answer });
    let served = call.clone();
    call.send(&call.caller, &call.callee, Box::new(move || serve(served)));
    tokio::select! {
        biased;
        answer = call.answer.wait_for(Option::take) => Ok(answer),
        () = call.broken() => {
            call.has_failed.store(true, Ordering::Relaxed);
            Err(LinkError::InDoubt(format!("the connection to {host} broke")))
        }
    }
}

impl<T: Send + 'static> Call<T> {
    pub fn reply(self: &Arc<Self>, answer: T) {
        let call = self.clone();
        self.send(&self.callee, &self.caller, Box::new(move || call.answer.set(Some(answer))));
    }

    /// Whether the caller has given up.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    pub fn is_stalled(&self) -> bool {
        self.is_stalled.load(Ordering::Relaxed)
    }

    /// Waits until this end gives the connection up.
    pub async fn broken(&self) {
        let mut missed = 0;
        while missed < self.patience {
            sleep(HEARTBEAT).await;
            let is_heard = !self.is_stalled() && self.shared.network.lock().connects(&self.caller, &self.callee);
            missed = if is_heard { 0 } else { missed + 1 };
        }
        // The other end must not wait for ever, if the network heals before it has noticed too.
        self.is_stalled.store(true, Ordering::Relaxed);
    }

    fn send(&self, from: &Endpoint, to: &Endpoint, arrive: Job) {
        let mut network = self.shared.network.lock();
        self.shared.trace.hash((network.now, from.host(), to.host()));
        if !network.send(from, to, arrive) {
            self.is_stalled.store(true, Ordering::Relaxed);
        }
    }
}
