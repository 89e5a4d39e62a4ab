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

use super::produce::Written;
use crate::api::Reply;
use crate::call::Call;
use crate::wire::Hangup;

/// How many bytes of requests may wait for the thread. One that is larger waits alone.
const ROOM: u32 = 256 << 10;

pub struct Lane {
    /// `None` while no thread is at work.
    waiting: Mutex<Option<Vec<Waiting>>>,
    room: Arc<Semaphore>,
}

struct Waiting {
    call: Call,
    request: ProduceRequest,
    room: OwnedSemaphorePermit,
    done: oneshot::Sender<Written>,
}

impl Lane {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { waiting: Mutex::default(), room: Arc::new(Semaphore::new(ROOM as usize)) })
    }

    /// Queues a request of `size` bytes, and returns the reply, which waits until it is committed.
    pub async fn send(self: &Arc<Self>, call: Call, request: ProduceRequest, size: Size) -> Reply {
        let room = self.room.clone().acquire_many_owned(size.0.min(ROOM.into()) as u32).await;
        let (room, (done, written)) = (room.expect("the semaphore is never closed"), oneshot::channel());
        let start_thread = || {
            let lane = self.clone();
            tokio::task::spawn_blocking(move || lane.work());
            Vec::new()
        };
        self.waiting.lock().get_or_insert_with(start_thread).push(Waiting { call, request, room, done });
        async { written.await.map_err(|_| Hangup::Closed(std::io::ErrorKind::Interrupted.into()))?.answer().await }
            .boxed()
    }

    fn work(&self) {
        while let Some(burst) = self.take_burst() {
            let is_crowded = burst.iter().map(|it| it.room.num_permits()).sum::<usize>() > ROOM as usize / 2;
            let append = |Waiting { call, request, room: _room, done }: Waiting| {
                let server = call.server.clone();
                let _turn = Handle::current().block_on(server.appending.acquire());
                (Written::append(call, request), done)
            };
            let written = Vec::from_iter(burst.into_iter().map(append));
            // Otherwise the replies have it done on other threads, while this one goes on appending.
            if !is_crowded {
                Written::commit_if_one_partition(written.iter().map(|(written, _)| written));
            }
            written.into_iter().for_each(|(written, done)| drop(done.send(written)));
        }
    }

    fn take_burst(&self) -> Option<Vec<Waiting>> {
        let mut waiting = self.waiting.lock();
        waiting.take().filter(|burst| !burst.is_empty()).inspect(|_| *waiting = Some(Vec::new()))
    }
}
