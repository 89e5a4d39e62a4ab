//! One connection's Produce requests on their way to the disk, in order.
//!
//! To wake a thread costs more than a small append. So one thread takes all the requests that have
//! come, appends and syncs them, and stays for those that arrived meanwhile.

use std::sync::Arc;

use futures_util::FutureExt;
use kafka_protocol::messages::ProduceRequest;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use weir_log::Size;

use super::admission::{Admission, TurnedBack};
use super::produce::Written;
use crate::call::Call;
use crate::wire::{Hangup, Reply};

/// How many bytes of requests may wait for the thread. One that is larger waits alone.
const ROOM: u32 = 256 << 10;

pub struct Lane {
    pub turned_back: TurnedBack,
    /// `None` while no thread is at work.
    waiting: Mutex<Option<Vec<Waiting>>>,
    room: Arc<Semaphore>,
    /// Shared by all lanes. Each append takes a permit.
    appending: Arc<Semaphore>,
}

struct Waiting {
    call: Call,
    request: ProduceRequest,
    admission: Admission,
    room: OwnedSemaphorePermit,
    done: oneshot::Sender<Written>,
}

impl Lane {
    pub fn new(appending: Arc<Semaphore>) -> Arc<Self> {
        let room = Arc::new(Semaphore::new(ROOM as usize));
        Arc::new(Self { turned_back: TurnedBack::default(), waiting: Mutex::default(), room, appending })
    }

    /// Queues a request of `size` bytes, and returns the reply, which waits until it is committed.
    pub async fn send(
        self: &Arc<Self>,
        call: Call,
        request: ProduceRequest,
        admission: Admission,
        size: Size,
    ) -> Reply {
        let room = self.room.clone().acquire_many_owned(size.0.min(ROOM.into()) as u32).await;
        let room = room.expect("the semaphore is never closed");
        let (done, written) = oneshot::channel();
        let start_thread = || {
            let lane = self.clone();
            tokio::task::spawn_blocking(move || lane.work());
            Vec::new()
        };
        self.waiting.lock().get_or_insert_with(start_thread).push(Waiting { call, request, admission, room, done });
        async { written.await.map_err(|_| Hangup::Closed(std::io::ErrorKind::Interrupted.into()))?.answer().await }
            .boxed()
    }

    fn work(&self) {
        while let Some(burst) = self.take_burst() {
            let is_crowded = burst.iter().map(|it| it.room.num_permits()).sum::<usize>() > ROOM as usize / 2;
            let append = |Waiting { call, request, admission, room: _room, done }: Waiting| {
                let _turn = Handle::current().block_on(self.appending.acquire());
                (Written::append(call, request, &admission), done)
            };
            let written = Vec::from_iter(burst.into_iter().map(append));
            // A crowded lane leaves the sync to the replies, on other threads, so that this thread goes on appending.
            if !is_crowded {
                Written::flush_if_one_partition(written.iter().map(|(written, _)| written));
            }
            written.into_iter().for_each(|(written, done)| drop(done.send(written)));
        }
    }

    fn take_burst(&self) -> Option<Vec<Waiting>> {
        let mut waiting = self.waiting.lock();
        waiting.take().filter(|burst| !burst.is_empty()).inspect(|_| *waiting = Some(Vec::new()))
    }
}
