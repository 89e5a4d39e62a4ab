//! Keeps the open topics in step with the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use weir_log::Clock;

use crate::cleaning::Policies;
use crate::metadata::{Catalog, MetadataStore, TopicRecord};
use crate::settings::{BrokerSettings, CleanerMode, TopicConfig, TopicSettings};
use crate::topic::{DataFolders, Rules};
use crate::{CleanerState, CleanerStatus, Error, Partition, Result, Topic, blocking, name};

pub struct Registry {
    settings: BrokerSettings,
    folders: DataFolders,
    policies: Arc<Policies>,
    clock: Arc<dyn Clock>,
    topics: RwLock<BTreeMap<String, Arc<Topic>>>,
}

impl Registry {
    pub fn new(settings: BrokerSettings, folders: DataFolders, policies: Arc<Policies>, clock: Arc<dyn Clock>) -> Self {
        Self { settings, folders, policies, clock, topics: RwLock::default() }
    }

    pub fn get(&self, name: &str) -> Option<Arc<Topic>> {
        self.topics.read().get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Topic>> {
        self.topics.read().values().cloned().collect()
    }

    /// Edits the catalog, and brings folders and topics into line with it.
    ///
    /// Folders are made before the commit and removed after it. So a partition in the catalog
    /// always had a folder, and one that is missing is never made again empty.
    pub async fn change(
        self: &Arc<Self>,
        store: &dyn MetadataStore,
        edit: impl FnOnce(&mut Catalog) -> Result<()> + Send + 'static,
    ) -> Result<Catalog> {
        let (registry, old) = (self.clone(), Catalog::read(store).await?);
        let (catalog, opened) = blocking(move || {
            let mut new = old.clone();
            edit(&mut new)?;
            let opened = registry.prepare(&old, &mut new).inspect_err(|_| drop(registry.folders.sweep(&old)))?;
            Ok::<_, Error>((new, opened))
        })
        .await?;
        catalog.commit(store).await?;

        let registry = self.clone();
        let catalog = blocking(move || registry.publish(&catalog, opened).map(|()| catalog)).await?;
        if !catalog.deleted.is_empty() {
            let mut swept = Catalog::read(store).await?;
            swept.deleted.retain(|id, _| !catalog.deleted.contains_key(id));
            swept.commit(store).await?;
        }
        Ok(catalog)
    }

    /// Brings the topics into line with the catalog as it stands.
    pub async fn follow(self: &Arc<Self>, store: &dyn MetadataStore) -> Result<()> {
        let (registry, catalog) = (self.clone(), Catalog::read(store).await?);
        blocking(move || registry.publish(&catalog, registry.prepare(&catalog, &mut catalog.clone())?)).await
    }

    /// Does all that can fail, and nothing that others can see. Returns the partitions that it opened.
    fn prepare(&self, old: &Catalog, new: &mut Catalog) -> Result<BTreeMap<String, Vec<Partition>>> {
        let rules =
            new.topics.iter().map(|(name, record)| self.rules(name, record, new)).collect::<Result<Vec<_>>>()?;
        if self.topics.read().is_empty() {
            for stray in self.folders.sweep(old)? {
                tracing::warn!("{} belongs to no topic, and is left alone", stray.path().display());
            }
        }

        let mut opened = BTreeMap::new();
        for ((name, record), rules) in new.topics.iter_mut().zip(rules) {
            let existing = old.topics.get(name).map_or(0, |old| old.partitions);
            (existing..record.partitions).try_for_each(|index| self.folders.create(name, index, &record.id))?;

            let serving = self
                .get(name)
                .filter(|topic| topic.id == record.id)
                .map(|topic| topic.partitions())
                .unwrap_or_default();
            let open = |index: u32| {
                Partition::open(
                    index,
                    self.folders.find(name, index, &record.id)?,
                    self.clock.clone(),
                    rules.settings.log,
                )
            };
            let partitions: Vec<Partition> =
                (serving.len() as u32..record.partitions).map(open).collect::<Result<_>>()?;

            // Without records there is nothing for a wrong policy to destroy.
            let is_empty = || serving.iter().map(Arc::as_ref).chain(&partitions).all(Partition::is_empty);
            if let Ok(identity) = rules.policy.map(|slot| slot.identity()).transpose()
                && identity != record.approved()
                && (rules.settings.mode == CleanerMode::Auto || is_empty())
            {
                record.approve(identity);
            }
            opened.insert(name.clone(), partitions);
        }
        Ok(opened)
    }

    fn publish(&self, catalog: &Catalog, opened: BTreeMap<String, Vec<Partition>>) -> Result<()> {
        let is_gone =
            |name: &String, topic: &mut Arc<Topic>| catalog.topics.get(name).is_none_or(|record| record.id != topic.id);
        let gone: Vec<_> = self.topics.write().extract_if(.., is_gone).collect();
        for (name, partitions) in opened {
            let record = &catalog.topics[&name];
            let (rules, known) = (self.rules(&name, record, catalog)?, self.get(&name));
            let is_news =
                !partitions.is_empty() || known.as_ref().is_none_or(|topic| topic.settings() != rules.settings);
            let topic = known.unwrap_or_else(|| Arc::new(Topic::new(name.clone(), record.id.clone(), rules.clone())));
            partitions.into_iter().for_each(|partition| topic.add_partition(partition));
            topic.set_rules(rules);
            if is_news {
                warn_of_surprises(&topic);
            }
            self.topics.write().insert(name, topic);
        }

        for (_, topic) in &gone {
            topic.mark_deleted();
            // What could not be synced is about to go anyway.
            let _ = topic.close();
        }
        if catalog.deleted.is_empty() { Ok(()) } else { self.folders.sweep(catalog).map(drop) }
    }

    fn rules(&self, topic: &str, record: &TopicRecord, catalog: &Catalog) -> Result<Rules> {
        let invalid = |cause: String| Error::InvalidConfig(format!("topic {topic}: {cause}"));
        let config = TopicConfig::from_text(&record.config).map_err(invalid)?;
        let slot = |name: String| match catalog.policies.get(&name) {
            Some(spec) => Ok(self.policies.slot(&name, spec)),
            None => Err(invalid(name::unknown("policy", &name, catalog.policies.keys().map(String::as_str)))),
        };
        Ok(Rules {
            policy: config.policy().map(slot).transpose()?,
            settings: Arc::new(TopicSettings::resolve(config, &self.settings).map_err(invalid)?),
            approved: record.approved(),
            permit: Arc::default(),
        })
    }
}

fn warn_of_surprises(topic: &Topic) {
    if let Some(CleanerStatus { state: CleanerState::Waiting, cause: Some(cause) }) = topic.rules().obstacle() {
        tracing::warn!("topic {} is not being cleaned: {cause}", topic.name());
    }
    for warning in topic.warnings() {
        tracing::warn!("{warning}");
    }
}
