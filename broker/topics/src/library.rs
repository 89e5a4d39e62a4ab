//! Policies and plugins that are put, listed and removed by request.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use weir_base::{Result, blocking, name, sha256};
use weir_catalog::{Catalog, CleaningRules, PluginRecord, PolicyRecord, PolicyRevision};
use weir_log::Size;
use weir_policy::{LoadedPolicy, stock};
use weir_settings::PolicySpec;

use crate::{Leaders, PolicySlot, Topic, TopicAdmin, TopicError, Topics, Uploads};

/// A policy that the broker has.
#[derive(Clone, Debug)]
pub struct PolicyInfo {
    /// How it is made.
    pub spec: PolicySpec,
    /// Whether only the configuration file may change it.
    pub set_by_file: bool,
    /// Counts up with each change.
    pub revision: u64,
    /// The topics that name it.
    pub topics: Vec<String>,
}

/// What a policy has to be at for a change to be made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Expected {
    /// Anything.
    #[default]
    Anything,
    /// It does not exist.
    Absent,
    /// It does.
    Present,
    /// One of these revisions.
    Revisions(Vec<u64>),
}

impl Expected {
    fn check(&self, policy: &str, catalog: &Catalog) -> Result<()> {
        let revision = catalog.policies.get(policy).map(|record| record.stamp.revision);
        let holds = match self {
            Self::Anything => true,
            Self::Absent => revision.is_none(),
            Self::Present => revision.is_some(),
            Self::Revisions(expected) => revision.is_some_and(|it| expected.contains(&it)),
        };
        if holds { Ok(()) } else { Err(TopicError::OutdatedPolicy { policy: policy.into(), revision }.into()) }
    }
}

/// A plugin that the broker has.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PluginInfo {
    /// What policies call it.
    pub name: String,
    /// Whether it comes with weir.
    pub stock: bool,
    /// The size of its module.
    pub bytes: Size,
    /// The hash of its module, in hex.
    pub sha256: String,
}

/// The broker's policies and plugins.
#[derive(Clone)]
pub struct Library {
    topics: Arc<Topics>,
    leaders: Arc<Leaders>,
}

impl Library {
    /// The one that `topics` draw on.
    pub fn new(topics: &Arc<Topics>, leaders: &Arc<Leaders>) -> Self {
        Self { topics: topics.clone(), leaders: leaders.clone() }
    }

    /// What changes the settings of the same topics.
    pub fn admin(&self) -> TopicAdmin {
        TopicAdmin::new(&self.topics, &self.leaders)
    }

    /// Every policy, by name.
    pub async fn policies(&self) -> Result<BTreeMap<String, PolicyInfo>> {
        let catalog = self.topics.parts().store.latest().await?;
        let info = |(name, PolicyRecord { spec, set_by_file, stamp }): (String, PolicyRecord)| {
            (name, PolicyInfo { spec, set_by_file, revision: stamp.revision, topics: Vec::new() })
        };
        let mut policies: BTreeMap<String, PolicyInfo> = catalog.policies.clone().into_iter().map(info).collect();
        for topic in catalog.topics.keys() {
            if let Some(policy) = catalog.policy_of(topic).and_then(|name| policies.get_mut(name)) {
                policy.topics.push(topic.clone());
            }
        }
        Ok(policies)
    }

    /// One policy.
    pub async fn policy(&self, name: &str) -> Result<PolicyInfo> {
        let mut policies = self.policies().await?;
        policies.remove(name).ok_or_else(|| {
            let suggestion = name::unknown("policy", name, policies.keys().map(String::as_str));
            TopicError::UnknownPolicy { suggestion }.into()
        })
    }

    /// Every revision of a policy, oldest first. It may have been deleted.
    pub async fn history(&self, name: &str) -> Result<Vec<PolicyRevision>> {
        let history = self.topics.parts().store.latest().await?.policy_history(name);
        if history.is_empty() {
            self.policy(name).await?;
        }
        Ok(history)
    }

    /// Loads the policy that earlier `rules` had, if they had one and it still loads.
    pub async fn load_former(&self, rules: &CleaningRules) -> Option<Arc<dyn LoadedPolicy>> {
        let loaded = self.topics.loaded();
        let name = rules.policy()?.to_owned();
        let revision = loaded.catalog.policy_under(rules)?;
        if loaded.catalog.policies.get(&name) == Some(&revision.policy) {
            return loaded.policies.slots.get(&name)?.last_loaded().ok();
        }
        let PolicyRevision { policy: PolicyRecord { spec, .. }, plugin } = revision;
        let mut uploads = Uploads::new();
        if let Some((name, plugin)) = spec.plugin().zip(plugin) {
            uploads.insert(name.into(), self.topics.parts().store.blob(&plugin.sha256).await.ok()?);
        }
        let loader = self.topics.parts().loader.clone();
        blocking(move || loader.slot(&name, &spec, &uploads, &loaded.policies.schemas).ok()?.last_loaded().ok()).await
    }

    /// A policy that the broker has loaded, or has tried to.
    pub fn loaded_policy(&self, name: &str) -> Result<Arc<PolicySlot>, String> {
        let slots = &self.topics.loaded().policies.slots;
        slots.get(name).cloned().ok_or_else(|| name::unknown("policy", name, slots.keys().map(String::as_str)))
    }

    /// Loads a policy that is not stored.
    pub async fn try_policy(&self, name: &'static str, spec: PolicySpec) -> Result<Arc<PolicySlot>, String> {
        let loader = self.topics.parts().loader.clone();
        let policies = self.topics.loaded().policies.clone();
        blocking(move || loader.slot(name, &spec, &policies.uploads, &policies.schemas)).await
    }

    /// Adds or replaces a policy, if it loads, and returns its revision. Its topics that have records then wait for approval.
    pub async fn put_policy(&self, name: &str, spec: PolicySpec, user: &str, expected: Expected) -> Result<u64> {
        name::check("policy", name)?;
        let name = name.to_owned();
        let put = move |catalog: &mut Catalog| {
            check_is_not_set_by_file(&name, catalog)?;
            expected.check(&name, catalog)?;
            let revision = catalog.revision_for(&name, &spec);
            catalog.policies.insert(name.clone(), PolicyRecord::new(spec, false));
            Ok((revision, catalog.topics_naming(&name)))
        };
        let (revision, naming) = self.topics.change_as(user, put).await?;
        self.leaders.fence(&Vec::from_iter(naming.iter().flat_map(|name| self.topics.get(name)))).await?;
        Ok(revision)
    }

    /// Removes a policy that no topic names.
    pub async fn delete_policy(&self, name: &str, expected: Expected) -> Result<()> {
        self.policy(name).await?;
        let policy = name.to_owned();
        let delete = move |catalog: &mut Catalog| {
            check_is_not_set_by_file(&policy, catalog)?;
            expected.check(&policy, catalog)?;
            if let Some(topic) = catalog.topics_naming(&policy).into_iter().next() {
                return Err(TopicError::PolicyInUse { policy, topic }.into());
            }
            catalog.policies.remove(&policy);
            Ok(())
        };
        self.topics.change(delete).await
    }

    /// Every plugin: the stock ones, and then the uploaded.
    pub fn plugins(&self) -> Vec<PluginInfo> {
        let uploads = &self.topics.loaded().policies.uploads;
        let stock = stock::ALL.into_iter().map(|(name, wasm)| info(name, true, wasm));
        stock.chain(uploads.iter().map(|(name, wasm)| info(name, false, wasm))).collect()
    }

    /// A plugin's module.
    pub fn plugin(&self, name: &str) -> Result<Arc<[u8]>> {
        let stock = || stock::ALL.into_iter().find(|&(stock, _)| stock == name).map(|(_, wasm)| wasm.into());
        self.topics.loaded().policies.uploads.get(name).cloned().or_else(stock).ok_or_else(|| {
            let suggestion = name::unknown("plugin", name, self.plugins().iter().map(|plugin| plugin.name.as_str()));
            TopicError::UnknownPlugin { suggestion }.into()
        })
    }

    /// Adds or replaces a plugin, if it loads with the config of every policy that names it.
    pub async fn put_plugin(&self, name: &str, wasm: Arc<[u8]>, user: &str) -> Result<PluginInfo> {
        name::check("plugin", name)?;
        if stock::find(name).is_some() || name.ends_with(".wasm") {
            return Err(TopicError::ReservedPluginName { name: name.into() }.into());
        }
        let loader = self.topics.parts().loader.clone();
        let module = wasm.clone();
        blocking(move || loader.validate(&module)).await.map_err(|cause| TopicError::InvalidPolicy { cause })?;

        let info = info(name, false, &wasm);
        let PluginInfo { name, sha256, .. } = info.clone();
        let put = move |catalog: &mut Catalog| {
            catalog.plugins.insert(name, PluginRecord { sha256 });
            Ok(())
        };
        self.topics.change_plugins(Some(user), Some((info.sha256.clone(), wasm)), put).await?;
        let uses_it =
            |topic: &Arc<Topic>| topic.rules().policy.is_some_and(|slot| slot.spec().plugin() == Some(&info.name));
        self.leaders.fence(&Vec::from_iter(self.topics.list().into_iter().filter(uses_it))).await?;
        Ok(info)
    }

    /// Removes an uploaded plugin that no policy names.
    pub async fn delete_plugin(&self, name: &str) -> Result<()> {
        self.plugin(name)?;
        let plugin = name.to_owned();
        let delete = move |catalog: &mut Catalog| {
            if catalog.plugins.remove(&plugin).is_none() {
                return Err(TopicError::StockPlugin { plugin }.into());
            }
            match catalog.policies.iter().find(|(_, policy)| policy.spec.plugin() == Some(&plugin)) {
                Some((policy, _)) => Err(TopicError::PluginInUse { plugin, policy: policy.clone() }.into()),
                None => Ok(()),
            }
        };
        self.topics.change_plugins(None, None, delete).await
    }
}

fn check_is_not_set_by_file(policy: &str, catalog: &Catalog) -> Result<()> {
    if catalog.policies.get(policy).is_some_and(|record| record.set_by_file) {
        return Err(TopicError::SetByFile { what: format!("policy {policy}") }.into());
    }
    Ok(())
}

fn info(name: &str, stock: bool, wasm: &[u8]) -> PluginInfo {
    PluginInfo { name: name.into(), stock, bytes: Size::of(wasm), sha256: sha256(wasm) }
}
