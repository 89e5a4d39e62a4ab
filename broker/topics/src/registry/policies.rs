//! Loads the catalog's policies, and keeps those that have not changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_base::Result;
use weir_catalog::{Catalog, CatalogStore, PolicyRecord};
use weir_policy::SchemaView;
use weir_settings::{ConfigFile, FilePolicy};

use crate::{Loader, PolicySlot, TopicError, Uploads};

#[derive(Default)]
pub struct Policies {
    pub slots: BTreeMap<String, Arc<PolicySlot>>,
    pub uploads: Uploads,
    pub schemas: SchemaView,
    /// The same modules, by their hashes.
    blobs: Uploads,
}

/// What happens to a change that has a policy which cannot load.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfBroken {
    Refuse,
    /// The policy may be mended while the broker runs, and until then blocks only its own topics.
    Keep,
}

impl Policies {
    /// The uploaded plugins of `catalog`, without any policies yet.
    pub async fn fetch_uploads(
        &self,
        catalog: &Catalog,
        store: &dyn CatalogStore,
        schemas: SchemaView,
    ) -> Result<Self> {
        let mut new = Self { schemas, ..Self::default() };
        for (name, record) in &catalog.plugins {
            let module = match self.blobs.get(&record.sha256) {
                Some(module) => module.clone(),
                None => store.blob(&record.sha256).await?,
            };
            new.blobs.insert(record.sha256.clone(), module.clone());
            new.uploads.insert(name.clone(), module);
        }
        Ok(new)
    }

    /// Adds the policies of `catalog`. This may read files and compile.
    pub fn load(
        &mut self,
        catalog: &Catalog,
        file: Option<&ConfigFile>,
        earlier: &Self,
        loader: &Arc<Loader>,
        if_broken: IfBroken,
    ) -> Result<()> {
        for (name, record) in &catalog.policies {
            let section = file.and_then(|file| file.policies.get(name));
            let known =
                earlier.slots.get(name).filter(|slot| slot.is_made_from(&record.spec, &self.uploads, &self.schemas));
            // A reload reads a plugin's file again.
            let slot = match known.filter(|_| section.is_none() || !record.spec.is_custom()) {
                Some(known) => known.clone(),
                None => {
                    let slot = self.load_one(name, record, section, loader, if_broken)?;
                    let is_same =
                        |known: &&Arc<PolicySlot>| slot.identity().is_ok() && known.identity() == slot.identity();
                    known.filter(is_same).cloned().unwrap_or(slot)
                }
            };
            self.slots.insert(name.clone(), slot);
        }
        Ok(())
    }

    fn load_one(
        &self,
        name: &str,
        record: &PolicyRecord,
        section: Option<&FilePolicy>,
        loader: &Arc<Loader>,
        if_broken: IfBroken,
    ) -> Result<Arc<PolicySlot>, TopicError> {
        let invalid = |cause: String| match section {
            Some(section) => TopicError::InvalidPolicy { cause: format!("{}: {cause}", section.place) },
            None => TopicError::InvalidPolicy { cause },
        };
        let slot = loader.slot(name, &record.spec, &self.uploads, &self.schemas).map_err(invalid)?;
        match slot.identity().map_err(invalid) {
            Err(error) if if_broken == IfBroken::Refuse => return Err(error),
            Err(error) => tracing::error!("{error}"),
            Ok(_) => {}
        }
        Ok(slot)
    }
}
