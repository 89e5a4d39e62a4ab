//! Notices a client that is idle, or too slow in sending a request's head or taking a reply.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep_until};
use weir_broker::cluster::Stream;
use weir_net::Gate;

use crate::visit::too_slow;

pub struct Pace(Mutex<State>);

struct State {
    /// How many requests are being answered. The client owes nothing meanwhile.
    busy: usize,
    idle_since: Instant,
    receiving_since: Option<Instant>,
    sending_since: Option<Instant>,
}

/// A request that is being answered, until dropped.
pub struct Busy(Arc<Pace>);

impl Pace {
    pub fn new() -> Self {
        Self(Mutex::new(State { busy: 0, idle_since: Instant::now(), receiving_since: None, sending_since: None }))
    }

    pub fn begin_request(self: &Arc<Self>) -> Busy {
        let mut state = self.0.lock();
        state.busy += 1;
        state.receiving_since = None;
        Busy(self.clone())
    }

    /// Waits until the client has run out of time, and says why unless it was only idle.
    pub async fn lapse(&self, gate: &Gate) -> Option<String> {
        loop {
            let limits = gate.limits();
            let now = Instant::now();
            let State { busy, idle_since, receiving_since, sending_since } = *self.0.lock();
            let transfer_ends = receiving_since.into_iter().chain(sending_since).min().map(|at| at + limits.transfer);
            let deadline = transfer_ends.or((busy == 0).then(|| idle_since + limits.idle));
            if deadline.is_some_and(|deadline| deadline <= now) {
                return transfer_ends.map(|_| too_slow(gate));
            }
            // No deadline that is set meanwhile can come sooner than this.
            let next_look = now + limits.idle.min(limits.transfer);
            sleep_until(deadline.map_or(next_look, |deadline| deadline.min(next_look))).await;
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.busy -= 1;
        state.idle_since = Instant::now();
    }
}

/// A stream that tells its pace what moves.
pub struct Paced(pub Box<dyn Stream>, pub Arc<Pace>);

impl Paced {
    fn note_if_stuck<T>(&self, write: Poll<T>) -> Poll<T> {
        if write.is_pending() {
            self.1.0.lock().sending_since.get_or_insert_with(Instant::now);
        }
        write
    }
}

impl AsyncRead for Paced {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.0).poll_read(cx, buffer);
        let mut state = self.1.0.lock();
        if read.is_ready() && state.busy == 0 {
            state.receiving_since.get_or_insert_with(Instant::now);
        }
        read
    }
}

impl AsyncWrite for Paced {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.0).poll_write(cx, bytes);
        self.note_if_stuck(write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.0).poll_write_vectored(cx, parts);
        self.note_if_stuck(write)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flush = Pin::new(&mut self.0).poll_flush(cx);
        if flush.is_ready() {
            self.1.0.lock().sending_since = None;
        }
        self.note_if_stuck(flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
