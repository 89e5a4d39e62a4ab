//! Loads the catalog's policies, and keeps those that have not changed.

use super::{Loaded, Purpose, Registry};
use crate::metadata::Catalog;
use crate::settings::ConfigFile;
use crate::{Error, Result};

impl Registry {
    pub(super) fn load_policies(
        &self,
        catalog: &Catalog,
        file: Option<&ConfigFile>,
        loaded: &mut Loaded,
        purpose: Purpose,
    ) -> Result<()> {
        let current = self.loaded();
        for (name, record) in &catalog.policies {
            let section = file.and_then(|file| file.policies.get(name));
            let placed = |cause: String| section.map_or(cause.clone(), |section| format!("{}: {cause}", section.place));
            let load = || {
                self.loader
                    .slot(name, &record.spec, &loaded.uploads)
                    .map_err(|cause| Error::InvalidPolicy(placed(cause)))
            };
            let slot = match current.policies.get(name).filter(|slot| slot.is_made_from(&record.spec, &loaded.uploads))
            {
                // A reload reads a plugin's file again.
                Some(known) if section.is_none() || !record.spec.is_custom() => known.clone(),
                known => match load().map(|slot| (slot.identity(), slot))? {
                    (Ok(identity), slot) => {
                        known.filter(|known| known.identity() == Ok(identity)).cloned().unwrap_or(slot)
                    }
                    // It may be mended while the broker runs, and until then blocks only its own topics.
                    (Err(cause), slot) if self.is_starting() || purpose == Purpose::Following => {
                        tracing::error!("{}", placed(cause));
                        slot
                    }
                    (Err(cause), _) => return Err(Error::InvalidPolicy(placed(cause))),
                },
            };
            loaded.policies.insert(name.clone(), slot);
        }
        Ok(())
    }
}
