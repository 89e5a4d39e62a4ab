//! The registry as requests see it.

use std::sync::Arc;

use weir_base::{Result, blocking, detached};
use weir_catalog::CatalogStore;
use weir_schema::SchemaId;
use weir_settings::RegistrySettings;

use crate::edit::Edit;
use crate::error::RegistryError;
use crate::remote::Remote;
use crate::store::SchemaStore;
use crate::subjects::{Deleted, Subjects, VersionChoice};
use crate::writers::Writers;

/// weir's own registry, or its way to another.
pub struct Registry {
    store: Arc<SchemaStore>,
    writers: Arc<Writers>,
}

impl Registry {
    /// One that keeps its schemas in `catalog`, and takes them from the `other` registry if there is one.
    pub fn new(catalog: Arc<dyn CatalogStore>, other: Option<RegistrySettings>) -> Self {
        let store = SchemaStore::new(catalog);
        Self { writers: Writers::new(store.clone(), other.map(Remote::new)), store }
    }

    /// What finds schemas by their ids.
    pub fn writers(&self) -> &Arc<Writers> {
        &self.writers
    }

    /// The generation of the newest catalog that it has seen.
    pub fn generation(&self) -> u64 {
        self.store.last_seen().registry.generation
    }

    /// Answers a question about the subjects as they are now, off the async runtime.
    pub async fn read<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&Subjects) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.check_is_own()?;
        let subjects = Subjects { schemas: self.store.clone().latest().await?, cache: self.store.cache.clone() };
        blocking(move || ask(&subjects)).await
    }

    /// Changes the subjects durably. `change` is made again if another comes first.
    pub async fn change<T: Clone + Send + 'static>(
        &self,
        change: impl Fn(&mut Edit) -> Result<T, RegistryError> + Send + Sync + 'static,
    ) -> Result<T> {
        self.check_is_own()?;
        let cache = self.store.cache.clone();
        detached(self.store.clone().change(move |schemas| {
            let mut edit = Edit(Subjects { schemas, cache: cache.clone() });
            change(&mut edit).map(|answer| (edit.0.schemas, answer))
        }))
        .await
    }

    /// The id of a subject's latest version, in whichever registry is in use.
    pub async fn latest_id(&self, subject: String) -> Result<SchemaId> {
        if self.writers.remote().is_none() {
            let latest =
                move |subjects: &Subjects| Ok(subjects.version(&subject, VersionChoice::Latest, Deleted::Hidden)?.id);
            return self.read(latest).await.map(SchemaId::Id);
        }
        let writers = self.writers.clone();
        let latest = move || writers.remote().expect("there is one").latest_id(&subject);
        Ok(SchemaId::Id(blocking(latest).await?))
    }

    fn check_is_own(&self) -> Result<(), RegistryError> {
        self.writers.remote().map_or(Ok(()), |remote| Err(RegistryError::NotOwn(remote.url().into())))
    }
}
