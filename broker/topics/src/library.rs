//! Policies and plugins that are put, listed and removed by request.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use weir_base::{Result, blocking, name, sha256};
use weir_catalog::{Catalog, PluginRecord, PolicyRecord};
use weir_log::Size;
use weir_policy::stock;
use weir_settings::PolicySpec;

use crate::{Leaders, PolicySlot, Topic, TopicError, Topics};

/// A policy that the broker has.
#[derive(Clone, Debug)]
pub struct PolicyInfo {
    /// How it is made.
    pub spec: PolicySpec,
    /// Whether only the configuration file may change it.
    pub set_by_file: bool,
    /// The topics that name it.
    pub topics: Vec<String>,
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

    /// Every policy, by name.
    pub async fn policies(&self) -> Result<BTreeMap<String, PolicyInfo>> {
        let catalog = self.topics.parts().store.latest().await?;
        let info = |(name, PolicyRecord { spec, set_by_file }): (String, PolicyRecord)| {
            (name, PolicyInfo { spec, set_by_file, topics: Vec::new() })
        };
        let mut policies: BTreeMap<String, PolicyInfo> = catalog.policies.into_iter().map(info).collect();
        for (topic, record) in &catalog.topics {
            if let Some(policy) = record.policy().and_then(|name| policies.get_mut(name)) {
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

    /// Adds or replaces a policy, if it loads. Its topics that have records then wait for approval.
    pub async fn put_policy(&self, name: &str, spec: PolicySpec) -> Result<()> {
        name::check("policy", name)?;
        let name = name.to_owned();
        let put = move |catalog: &mut Catalog| {
            check_is_not_set_by_file(&name, catalog)?;
            catalog.policies.insert(name.clone(), PolicyRecord { spec, set_by_file: false });
            Ok(catalog.topics_naming(&name))
        };
        let naming = self.topics.change(put).await?;
        self.leaders.fence(&Vec::from_iter(naming.iter().flat_map(|name| self.topics.get(name)))).await
    }

    /// Removes a policy that no topic names.
    pub async fn delete_policy(&self, name: &str) -> Result<()> {
        self.policy(name).await?;
        let policy = name.to_owned();
        let delete = move |catalog: &mut Catalog| {
            check_is_not_set_by_file(&policy, catalog)?;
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
    pub async fn put_plugin(&self, name: &str, wasm: Arc<[u8]>) -> Result<PluginInfo> {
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
        self.topics.change_plugins(Some((info.sha256.clone(), wasm)), put).await?;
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
        self.topics.change_plugins(None, delete).await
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
