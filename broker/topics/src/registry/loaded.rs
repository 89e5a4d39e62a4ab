//! A catalog, and all that has been made from it.

use std::sync::Arc;

use imbl::OrdMap;
use weir_base::{Result, TopicId, name};
use weir_catalog::{Catalog, TopicRecord};
use weir_log::Size;
use weir_settings::{BrokerSettings, TopicConfig, TopicSettings};

use super::policies::Policies;
use crate::{ActiveOrders, GROUPS_TOPIC, Rules, RulesVersion, Topic, TopicError, UndoState};

#[derive(Clone)]
pub struct Loaded {
    pub catalog: Catalog,
    /// How many partitions the catalog has over all topics.
    pub partition_count: u64,
    pub settings: Arc<BrokerSettings>,
    pub policies: Arc<Policies>,
    pub by_name: OrdMap<String, Arc<Topic>>,
    pub by_id: OrdMap<TopicId, Arc<Topic>>,
}

impl Loaded {
    pub fn empty(settings: BrokerSettings) -> Self {
        Self {
            catalog: Catalog::default(),
            partition_count: 0,
            settings: Arc::new(settings),
            policies: Arc::default(),
            by_name: OrdMap::new(),
            by_id: OrdMap::new(),
        }
    }

    /// Whether no catalog has been taken up yet. Every catalog has the groups' topic.
    pub fn is_starting(&self) -> bool {
        self.by_name.is_empty()
    }

    /// The rules that a topic would have. Refuses a policy that does not suit its settings.
    pub fn checked_rules_of(&self, topic: &str, record: &TopicRecord) -> Result<Rules> {
        let rules = self.rules_of(topic, record)?;
        if let Some(slot) = &rules.policy {
            let suits = slot.spec().check_suits(&rules.settings);
            let origin = rules.settings.patterns.get("weir.policy").map(|pattern| {
                format!("; its policy comes from [topics.\"{pattern}\"], and weir.policy = \"\" gives it none")
            });
            suits.map_err(|cause| TopicError::InvalidSettings {
                topic: topic.into(),
                cause: cause + &origin.unwrap_or_default(),
            })?;
        }
        Ok(rules)
    }

    pub fn rules_of(&self, topic: &str, record: &TopicRecord) -> Result<Rules> {
        let invalid = |cause: String| TopicError::InvalidSettings { topic: topic.into(), cause };
        let config = TopicConfig::from_text(&record.config).map_err(invalid)?;
        let slots = &self.policies.slots;
        let unknown = |name: &str| invalid(name::unknown("policy", name, slots.keys().map(String::as_str)));
        let name = self.settings.with_patterns(topic, &config).map_err(invalid)?.policy();
        let policy_revision =
            name.as_ref().and_then(|name| self.catalog.policies.get(name)).map(|it| it.stamp.revision);
        let policy = name.map(|name| slots.get(&name).cloned().ok_or_else(|| unknown(&name))).transpose()?;
        let mut settings = TopicSettings::of(topic, config, &self.settings).map_err(invalid)?;
        if topic == GROUPS_TOPIC {
            // Readers have to commit even near a full disk, all the more where that lets records go.
            settings.log.min_free = Some(Size(0));
            settings.max_decompressed = settings.log.max_batch_size;
            // A lost commit has to show, for it may have been a rewind.
            settings.log.keeps_torn_batch = true;
        }
        Ok(Rules {
            settings: Arc::new(settings),
            replication_factor: record.replication_factor,
            policy,
            policy_revision,
            approved: record.approved(),
            undo: UndoState::of(record),
            orders: Arc::new(ActiveOrders::of(&record.id, &self.catalog)),
            permit: Arc::default(),
            version: RulesVersion::default(),
        })
    }
}
