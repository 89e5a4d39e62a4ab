//! Policies and plugins that are put, listed and removed by request.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use weir_log::Size;
use weir_policy::stock;

use super::Broker;
use crate::metadata::{Catalog, PluginRecord, PolicyRecord, blob_hash};
use crate::settings::PolicySpec;
use crate::{Error, Result, Topic, blocking, joined, name};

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

impl Broker {
    /// Every policy, by name.
    pub async fn policies(&self) -> Result<BTreeMap<String, PolicyInfo>> {
        let catalog = Catalog::read(&*self.store).await?;
        let info = |(name, record): (&String, &PolicyRecord)| {
            (
                name.clone(),
                PolicyInfo {
                    spec: record.spec.clone(),
                    set_by_file: record.set_by_file,
                    topics: catalog.topics_naming(name),
                },
            )
        };
        Ok(catalog.policies.iter().map(info).collect())
    }

    /// One policy.
    pub async fn policy(&self, name: &str) -> Result<PolicyInfo> {
        let mut policies = self.policies().await?;
        policies
            .remove(name)
            .ok_or_else(|| Error::UnknownPolicy(name::unknown("policy", name, policies.keys().map(String::as_str))))
    }

    /// Adds or replaces a policy, if it loads. Its topics that have records then wait for approval.
    pub async fn put_policy(self: &Arc<Self>, name: &str, spec: PolicySpec) -> Result<()> {
        name::check("policy", name).map_err(Error::InvalidName)?;
        let name = name.to_owned();
        let put = move |catalog: &mut Catalog| match catalog
            .policies
            .insert(name.clone(), PolicyRecord { spec, set_by_file: false })
        {
            Some(PolicyRecord { set_by_file: true, .. }) => Err(Error::SetByFile(format!("policy {name}"))),
            _ => Ok(catalog.topics_naming(&name)),
        };
        let topics = self.change(put).await?;
        self.bind(&Vec::from_iter(topics.iter().flat_map(|name| self.topic(name))), false).await
    }

    /// Removes a policy that no topic names.
    pub async fn delete_policy(self: &Arc<Self>, name: &str) -> Result<()> {
        self.policy(name).await?;
        let name = name.to_owned();
        self.change(move |catalog| match (catalog.policies.remove(&name), catalog.topics_naming(&name).first()) {
            (Some(PolicyRecord { set_by_file: true, .. }), _) => Err(Error::SetByFile(format!("policy {name}"))),
            (_, Some(topic)) => {
                Err(Error::InUse(format!("topic {topic} names policy {name}; change its weir.policy first")))
            }
            _ => Ok(()),
        })
        .await
    }

    /// Every plugin: the stock ones, and then the uploaded.
    pub fn plugins(&self) -> Vec<PluginInfo> {
        let uploads = &self.registry.loaded().uploads;
        let stock = stock::ALL.into_iter().map(|(name, wasm)| info(name, true, wasm));
        stock.chain(uploads.iter().map(|(name, wasm)| info(name, false, wasm))).collect()
    }

    /// A plugin's module.
    pub fn plugin(&self, name: &str) -> Result<Arc<[u8]>> {
        let stock = || stock::ALL.into_iter().find(|&(stock, _)| stock == name).map(|(_, wasm)| wasm.into());
        self.registry.loaded().uploads.get(name).cloned().or_else(stock).ok_or_else(|| {
            Error::UnknownPlugin(name::unknown(
                "plugin",
                name,
                self.plugins().iter().map(|plugin| plugin.name.as_str()),
            ))
        })
    }

    /// Adds or replaces a plugin, if it loads with the config of every policy that names it.
    pub async fn put_plugin(self: &Arc<Self>, name: &str, wasm: Arc<[u8]>) -> Result<PluginInfo> {
        name::check("plugin", name).map_err(Error::InvalidName)?;
        if stock::find(name).is_some() || name.ends_with(".wasm") {
            return Err(Error::InvalidName(format!(
                "{name} would be taken for a stock plugin or a path; choose another name"
            )));
        }
        let (loader, module) = (self.registry.loader.clone(), wasm.clone());
        blocking(move || loader.validate(&module)).await.map_err(Error::InvalidPolicy)?;
        let info = info(name, false, &wasm);
        let (name, record) = (info.name.clone(), PluginRecord { sha256: info.sha256.clone() });
        self.change_plugins(Some((record.sha256.clone(), wasm)), move |catalog| {
            catalog.plugins.insert(name, record);
            Ok(())
        })
        .await?;
        let uses_it =
            |topic: &Arc<Topic>| topic.rules().policy.is_some_and(|slot| slot.spec().plugin() == Some(&info.name));
        self.bind(&Vec::from_iter(self.topics().into_iter().filter(uses_it)), false).await.map(|()| info)
    }

    /// Removes an uploaded plugin that no policy names.
    pub async fn delete_plugin(self: &Arc<Self>, name: &str) -> Result<()> {
        self.plugin(name)?;
        let name = name.to_owned();
        self.change_plugins(None, move |catalog| {
            match (
                catalog.plugins.remove(&name),
                catalog.policies.iter().find(|(_, policy)| policy.spec.plugin() == Some(&name)),
            ) {
                (None, _) => Err(Error::InUse(format!("{name} is a stock plugin, which is part of weir"))),
                (_, Some((policy, _))) => {
                    Err(Error::InUse(format!("policy {policy} names plugin {name}; remove that first")))
                }
                _ => Ok(()),
            }
        })
        .await
    }

    /// Stores a module before the catalog names it, and afterwards drops those that it does not.
    async fn change_plugins(
        self: &Arc<Self>,
        module: Option<(String, Arc<[u8]>)>,
        edit: impl FnOnce(&mut Catalog) -> Result<()> + Clone + Send + 'static,
    ) -> Result<()> {
        let broker = self.clone();
        joined(tokio::spawn(async move {
            let (changing, store) = (broker.changing.lock().await, &*broker.store);
            if let Some((hash, wasm)) = module {
                store.put_blob(&hash, wasm).await?;
            }
            let changed = broker.registry.change(store, None, edit).await;
            let catalog = Catalog::read(store).await?;
            store
                .retain_blobs(catalog.revision, catalog.plugins.into_values().map(|record| record.sha256).collect())
                .await?;
            drop(changing);
            broker.spread_news().await;
            changed.map(drop)
        }))
        .await
    }
}

fn info(name: &str, stock: bool, wasm: &[u8]) -> PluginInfo {
    PluginInfo { name: name.into(), stock, bytes: Size::of(wasm), sha256: blob_hash(wasm) }
}
