//! Finds the schemas that records were written with.
//!
//! A policy's facts are cached, so they may rest only on what the catalog has. A schema from another registry is stored
//! before it is used. So is the id of one that nobody has, and when that turns up, the registry's generation moves on.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use weir_base::{Error, Result, blocking};
use weir_catalog::{Catalog, IdRecord, Schemas};
use weir_schema::{Schema, SchemaId, SchemaSource, Undecoded};

use crate::error::RegistryError;
use crate::remote::{Fetched, Remote};
use crate::store::SchemaStore;
use crate::{ids, texts};

/// After another registry has failed, it is left alone for this long. Each thread would otherwise wait it out in turn.
const REST: Duration = Duration::from_secs(2);
/// How many unknown ids one page of records asks another registry for. Any binary value may look as if it had one.
const MISSES_PER_PAGE: usize = 8;

/// Finds schemas by their ids.
pub struct Writers {
    store: Arc<SchemaStore>,
    remote: Option<Remote>,
    /// Held while the other registry is asked. It has that one's last failure.
    asking: Mutex<Option<(Instant, Error)>>,
    /// Ids that did not come from the other registry, and that it has been found to agree on.
    agreed: Mutex<HashSet<SchemaId>>,
    /// The missing ids that have been asked for again, since all of them last had been.
    asked_again: Mutex<HashSet<SchemaId>>,
}

impl Writers {
    pub(crate) fn new(store: Arc<SchemaStore>, remote: Option<Remote>) -> Arc<Self> {
        Arc::new(Self {
            store,
            remote,
            asking: Mutex::default(),
            agreed: Mutex::default(),
            asked_again: Mutex::default(),
        })
    }

    pub(crate) fn remote(&self) -> Option<&Remote> {
        self.remote.as_ref()
    }

    /// For the policies of `catalog`. What it says of an id holds for as long as the registry's generation does.
    pub fn for_policies(self: &Arc<Self>, catalog: &Catalog) -> Arc<dyn SchemaSource> {
        self.store.note(catalog.revision, &catalog.schemas);
        Arc::new(ForPolicies(self.clone()))
    }

    /// For one request or page, of which nothing is cached.
    pub fn for_request(self: &Arc<Self>) -> Arc<dyn SchemaSource> {
        // The catalog is read afresh only once.
        let most_misses = if self.remote.is_some() { MISSES_PER_PAGE } else { 1 };
        Arc::new(ForRequest { writers: self.clone(), most_misses, missed: Mutex::default() })
    }

    /// Asks the other registry for up to `most` of the missing ids, taking them in turn.
    pub async fn ask_again(self: &Arc<Self>, catalog: &Catalog, most: usize) -> Result<()> {
        if self.remote.is_none() {
            return Ok(());
        }
        self.store.note(catalog.revision, &catalog.schemas);
        let missing = self.store.last_seen().registry.missing.clone();
        let writers = self.clone();
        blocking(move || {
            *writers.asking.lock() = None;
            let mut due: Vec<SchemaId> = missing.iter().filter_map(|id| id.parse().ok()).collect();
            let mut asked = writers.asked_again.lock();
            if due.len() <= most || due.iter().all(|id| asked.contains(id)) {
                asked.clear();
            }
            due.retain(|id| !asked.contains(id));
            due.truncate(most);
            asked.extend(&due);
            drop(asked);
            due.into_iter().try_for_each(|id| writers.obtain(id).map(drop))
        })
        .await
    }

    /// Gets the schema into the catalog that was last seen, and says whether there is one.
    fn obtain(&self, id: SchemaId) -> Result<bool> {
        if ids::get(&self.store.wait(self.store.clone().latest())?, id).is_some() {
            return Ok(true);
        }
        let Some(remote) = &self.remote else { return Ok(false) };
        let Some(Fetched { texts, digest }) = self.fetch(remote, id)? else { return Ok(false) };
        // A commit takes only one text, so that it fits a request to etcd.
        for (digest, record) in texts {
            self.change(move |schemas| texts::keep(schemas, &digest, &record))?;
        }
        let number = if let SchemaId::Id(number) = id { Some(number) } else { None };
        let guid = number.is_none().then(|| id.to_string());
        let identity = IdRecord { digest, id: number, guid, origin: Some(remote.url().into()) };
        self.change(move |schemas| ids::bind(schemas, id, &identity))?;
        tracing::info!("kept schema {id} from {}", remote.url());
        Ok(true)
    }

    fn fetch(&self, remote: &Remote, id: SchemaId) -> Result<Option<Fetched>> {
        let mut last_failure = self.asking.lock();
        if let Some((_, error)) = last_failure.as_ref().filter(|(at, _)| at.elapsed() < REST) {
            return Err(error.clone());
        }
        remote.fetch(id).map_err(Error::from).inspect_err(|error| *last_failure = Some((Instant::now(), error.clone())))
    }

    fn change(&self, edit: impl Fn(&mut Schemas) -> Result<(), RegistryError> + Send + Sync + 'static) -> Result<()> {
        self.store.wait(self.store.clone().change(move |mut schemas| edit(&mut schemas).map(|()| (schemas, ()))))
    }

    /// The schema, if the catalog that was last seen has it.
    fn stored(&self, id: SchemaId, schemas: &Schemas) -> Result<Option<Arc<Schema>>, Undecoded> {
        let Some(identity) = ids::get(schemas, id) else { return Ok(None) };
        if let Some(remote) = self.remote.as_ref().filter(|remote| identity.origin.as_deref() != Some(remote.url())) {
            self.check_agrees(remote, id, identity)?;
        }
        let parsed = self.store.cache.get(&identity.digest, schemas);
        parsed.map(Some).map_err(|error| Undecoded::Unavailable(format!("schema {id}: {error}")))
    }

    fn check_agrees(&self, remote: &Remote, id: SchemaId, kept: &IdRecord) -> Result<(), Undecoded> {
        if self.agreed.lock().contains(&id) {
            return Ok(());
        }
        let difference = match self.fetch(remote, id).map_err(unavailable)? {
            Some(fetched) if fetched.digest != kept.digest => {
                format!("has another schema {id} than the one that weir has kept")
            }
            None if !ids::is_unique(id) => format!("lacks schema {id}, and may give that id to another"),
            _ => {
                self.agreed.lock().insert(id);
                return Ok(());
            }
        };
        Err(Undecoded::Unavailable(format!(
            "{} {difference}, so no record with that id can be trusted; go back to the earlier registry, or to one with its ids",
            remote.url()
        )))
    }

    /// The id under which the schema would be stored.
    fn own_name_of(&self, id: SchemaId) -> Result<SchemaId, Undecoded> {
        let SchemaId::Global(global_id) = id else { return Ok(id) };
        let foreign = || {
            Undecoded::NoSchema(
                "it has a global id from an Apicurio registry, which weir cannot look up; write content ids".into(),
            )
        };
        ids::id_of_global(global_id).map(SchemaId::Id).ok_or_else(foreign)
    }
}

fn unavailable(error: Error) -> Undecoded {
    Undecoded::Unavailable(error.to_string())
}

fn unknown(id: SchemaId) -> Undecoded {
    Undecoded::NoSchema(RegistryError::UnknownId(id).to_string())
}

struct ForPolicies(Arc<Writers>);

impl SchemaSource for ForPolicies {
    fn find(&self, id: SchemaId) -> Result<Arc<Schema>, Undecoded> {
        let writers = &self.0;
        let id = writers.own_name_of(id)?;
        let schemas = writers.store.last_seen();
        let is_settled = ids::get(&schemas, id).is_some() || schemas.registry.missing.contains(&id.to_string());
        if !is_settled && !writers.obtain(id).map_err(unavailable)? {
            let note = move |schemas: &mut Schemas| {
                ids::note_if_missing(schemas, id);
                Ok(())
            };
            writers.change(note).map_err(unavailable)?;
        }
        writers.stored(id, &writers.store.last_seen())?.ok_or_else(|| unknown(id))
    }
}

struct ForRequest {
    writers: Arc<Writers>,
    most_misses: usize,
    missed: Mutex<HashSet<SchemaId>>,
}

impl SchemaSource for ForRequest {
    fn find(&self, id: SchemaId) -> Result<Arc<Schema>, Undecoded> {
        let writers = &self.writers;
        let id = writers.own_name_of(id)?;
        let mut missed = self.missed.lock();
        if ids::get(&writers.store.last_seen(), id).is_none()
            && missed.len() < self.most_misses
            && !missed.contains(&id)
            && !writers.obtain(id).map_err(unavailable)?
        {
            missed.insert(id);
        }
        writers.stored(id, &writers.store.last_seen())?.ok_or_else(|| unknown(id))
    }
}
