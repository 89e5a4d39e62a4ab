//! The registry's part of the catalog. It commits by itself, so a policy can wait for it in the middle of another change.

use std::sync::{Arc, mpsc};

use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use weir_base::{Result, Revision, blocking};
use weir_catalog::{Catalog, CatalogStore, Schemas};

use crate::error::RegistryError;
use crate::texts::ParsedCache;

/// How often a change is worked out again because another has come first.
const ATTEMPTS: usize = 50;

pub struct SchemaStore {
    catalog: Arc<dyn CatalogStore>,
    runtime: Handle,
    /// Keeps this broker's own changes from getting in each other's way.
    changing: Mutex<()>,
    last_seen: RwLock<(Revision, Schemas)>,
    pub cache: Arc<ParsedCache>,
}

impl SchemaStore {
    pub fn new(catalog: Arc<dyn CatalogStore>) -> Arc<Self> {
        Arc::new(Self {
            catalog,
            runtime: Handle::current(),
            changing: Mutex::default(),
            last_seen: RwLock::new((Revision(0), Schemas::default())),
            cache: Arc::default(),
        })
    }

    /// The schemas of the newest catalog that it has been shown.
    pub fn last_seen(&self) -> Schemas {
        self.last_seen.read().1.clone()
    }

    pub fn note(&self, revision: Revision, schemas: &Schemas) {
        let mut last_seen = self.last_seen.write();
        if revision > last_seen.0 {
            *last_seen = (revision, schemas.clone());
        }
    }

    /// The schemas, with every change that was made before now.
    pub async fn latest(self: Arc<Self>) -> Result<Schemas> {
        let catalog = self.catalog.latest().await?;
        self.note(catalog.revision, &catalog.schemas);
        Ok(catalog.schemas)
    }

    /// Commits the schemas that `edit` makes of the latest. It runs off the async runtime, and perhaps more than once.
    pub async fn change<T: Clone + Send + 'static>(
        self: Arc<Self>,
        edit: impl Fn(Schemas) -> Result<(Schemas, T), RegistryError> + Send + Sync + 'static,
    ) -> Result<T> {
        let edit = Arc::new(edit);
        let mut turn = None;
        let mut last: Option<(Schemas, (Schemas, T))> = None;
        for _ in 0..ATTEMPTS {
            let old = self.catalog.latest().await?;
            self.note(old.revision, &old.schemas);
            let (schemas, answer) = match last.take().filter(|(before, _)| are_same(before, &old.schemas)) {
                Some((_, outcome)) => outcome,
                None => {
                    let edit = edit.clone();
                    let schemas = old.schemas.clone();
                    blocking(move || edit(schemas)).await?
                }
            };
            let new = Catalog { schemas, ..old.clone() };
            if let Some(revision) = self.catalog.commit(&old, &new).await? {
                self.note(revision, &new.schemas);
                return Ok(answer);
            }
            last = Some((old.schemas, (new.schemas, answer)));
            // Most requests change nothing, so they take turns only once they have collided.
            if turn.is_none() {
                turn = Some(self.changing.lock().await);
            }
        }
        Err(RegistryError::Contended.into())
    }

    /// Does async work for a thread that may block.
    pub fn wait<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        let (reply, outcome) = mpsc::channel();
        self.runtime.spawn(async move { reply.send(work.await).ok() });
        outcome.recv().map_err(|_| RegistryError::Stopping)?
    }
}

fn are_same(one: &Schemas, other: &Schemas) -> bool {
    one.ids.ptr_eq(&other.ids) && one.subjects.ptr_eq(&other.subjects) && one.registry == other.registry
}
