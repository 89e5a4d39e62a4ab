//! Stands in for etcd, which a broker reaches over the network. Values are opaque here.

mod store;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use weir_broker::Revision;
use weir_broker::cluster::{Condition, Etcd, Event, Lease, LinkError, Step, Stored, Watch};

pub use store::Store;

use crate::calls::{Call, call};
use crate::network::Endpoint;
use crate::world::Shared;

pub const LANDED_LATE: &str = "transactions applied after their caller gave up";

/// One process's connection to etcd.
#[derive(Clone)]
pub struct EtcdClient {
    pub shared: Arc<Shared>,
    pub caller: Endpoint,
}

impl EtcdClient {
    async fn call<T: Send + 'static>(
        &self,
        serve: impl FnOnce(&Shared, Arc<Call<T>>) + Send + 'static,
    ) -> Result<T, LinkError> {
        let shared = self.shared.clone();
        call(&self.shared, self.caller.clone(), Endpoint::Etcd, move |call| serve(&shared, call)).await
    }

    /// For a request that it does no harm to have acted on, and that is therefore never in doubt.
    async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Store) -> T + Send + 'static,
    ) -> Result<T, LinkError> {
        let answer = self.call(|shared, call| call.reply(work(&mut shared.etcd.lock()))).await;
        answer.map_err(|error| LinkError::Unreachable(error.to_string()))
    }
}

#[async_trait]
impl Etcd for EtcdClient {
    async fn get(&self, key: &str) -> Result<(Revision, Option<Stored>), LinkError> {
        let key = key.to_owned();
        self.ask(move |store| (store.revision(), store.get(&key).cloned())).await
    }

    async fn read(&self, prefix: &str) -> Result<(Revision, Vec<Stored>), LinkError> {
        let prefix = prefix.to_owned();
        self.ask(move |store| (store.revision(), store.starting_with(&prefix).cloned().collect())).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>, LinkError> {
        let prefix = prefix.to_owned();
        self.ask(move |store| store.starting_with(&prefix).map(|stored| stored.key.clone()).collect()).await
    }

    async fn transact(&self, conditions: Vec<Condition>, steps: Vec<Step>) -> Result<Option<Revision>, LinkError> {
        let lateness = self.shared.network.lock().lateness_of_transaction(&self.caller);
        if let Some(lateness) = lateness {
            let shared = self.shared.clone();
            let land = move || {
                if let Ok(Some(_)) = shared.etcd.lock().transact(&conditions, steps) {
                    shared.trace.count(LANDED_LATE);
                }
            };
            self.shared.network.lock().arrive_after(lateness, Endpoint::Etcd, Box::new(land));
            // Without this, a caller that tries again at once would keep time from moving on.
            tokio::time::sleep(Duration::from_millis(1)).await;
            return Err(LinkError::InDoubt("the connection to etcd was reset".into()));
        }
        self.call(move |shared, call| {
            let outcome = shared.etcd.lock().transact(&conditions, steps);
            let is_applied = matches!(outcome, Ok(Some(_)));
            call.reply(outcome);
            if is_applied && call.has_failed() {
                shared.trace.count(LANDED_LATE);
            } else if is_applied && call.is_stalled() {
                shared.trace.count("transactions applied, with the answer lost or late");
            }
        })
        .await?
    }

    async fn watch(&self, after: Revision) -> Result<Box<dyn Watch>, LinkError> {
        let host = self.caller.host();
        let id = self.ask(move |store| store.open_watch(host)).await?;
        Ok(Box::new(EtcdWatch { client: self.clone(), id, after }))
    }

    async fn grant(&self, life: Duration) -> Result<Lease, LinkError> {
        let host = self.caller.host();
        self.ask(move |store| store.grant(host, life)).await
    }

    async fn renew(&self, lease: Lease) -> Result<bool, LinkError> {
        self.ask(move |store| store.renew(lease)).await
    }

    async fn revoke(&self, lease: Lease) -> Result<(), LinkError> {
        self.call(move |shared, call| {
            shared.etcd.lock().revoke(lease);
            call.reply(());
        })
        .await
    }
}

/// It asks for each batch of events, which keeps them in order on a network that does not.
struct EtcdWatch {
    client: EtcdClient,
    id: usize,
    after: Revision,
}

#[async_trait]
impl Watch for EtcdWatch {
    async fn next(&mut self) -> Result<Option<Vec<Event>>, LinkError> {
        let Self { id, after, .. } = *self;
        let wait = move |shared: &Shared, call: Arc<Call<_>>| {
            shared.etcd.lock().await_events(id, after, Box::new(move |events| call.reply(events)));
        };
        let events = self.client.call(wait).await.map_err(|error| LinkError::Unreachable(error.to_string()))?;
        self.after = events.iter().flatten().last().map_or(after, store::revision_of);
        Ok(events)
    }
}
