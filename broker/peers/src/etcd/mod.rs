//! etcd's version 3 API by way of its JSON gateway, which takes no `protoc` to build.

mod gateway;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use weir_core::cluster::{Condition, Etcd, Lease, Step, Stored};
use weir_core::metadata::Revision;
use weir_core::settings::EtcdSettings;
use weir_core::{Result, blocking};

use gateway::{Call, Gateway};

/// etcd takes 128 steps in a transaction, or half as many transactions of half as many steps.
const NESTED: usize = 64;

pub struct Client {
    gateway: Arc<Gateway>,
    prefix: String,
}

impl Client {
    pub fn new(settings: &EtcdSettings) -> Result<Self> {
        Ok(Self { gateway: Arc::new(Gateway::new(settings)?), prefix: settings.prefix.clone() })
    }

    async fn call(&self, call: Call, request: Value) -> Result<Value> {
        let gateway = self.gateway.clone();
        blocking(move || gateway.call(call, &request)).await
    }

    fn key(&self, key: &str) -> String {
        BASE64_STANDARD.encode(format!("{}{key}", self.prefix))
    }

    /// The keys that start with `prefix`, which end before it with its last byte raised.
    fn range(&self, prefix: &str) -> Value {
        let mut end = format!("{}{prefix}", self.prefix).into_bytes();
        end.last_mut().into_iter().for_each(|last| *last += 1);
        json!({"key": self.key(prefix), "range_end": BASE64_STANDARD.encode(end)})
    }

    async fn read_range(&self, request: Value) -> Result<(Revision, Vec<Stored>)> {
        let answer = self.call(Call::Range, request).await?;
        let stored = |pair: &Value| Stored {
            key: String::from_utf8_lossy(bytes(&pair["key"]).get(self.prefix.len()..).unwrap_or_default()).into(),
            revision: revision(&pair["mod_revision"]),
            lease: Some(number(&pair["lease"])).filter(|&id| id != 0).map(Lease),
            value: bytes(&pair["value"]),
        };
        Ok((
            revision(&answer["header"]["revision"]),
            answer["kvs"].as_array().into_iter().flatten().map(stored).collect(),
        ))
    }
}

#[async_trait]
impl Etcd for Client {
    async fn read(&self, prefix: &str) -> Result<(Revision, Vec<Stored>)> {
        self.read_range(self.range(prefix)).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let mut request = self.range(prefix);
        request["keys_only"] = true.into();
        Ok(self.read_range(request).await?.1.into_iter().map(|stored| stored.key).collect())
    }

    async fn transact(&self, conditions: Vec<Condition>, steps: Vec<Step>) -> Result<Option<Revision>> {
        let compare = |(key, revision): Condition| json!({"key": self.key(&key), "target": "MOD", "result": "EQUAL", "mod_revision": revision.0.to_string()});
        let operation = |step: Step| match step {
            Step::Put(key, value, lease) => {
                let lease = lease.map_or(0, |lease| lease.0).to_string();
                json!({"request_put": {"key": self.key(&key), "value": BASE64_STANDARD.encode(value), "lease": lease}})
            }
            Step::Delete(key) => json!({"request_delete_range": {"key": self.key(&key)}}),
            Step::DeleteAll(prefix) => json!({"request_delete_range": self.range(&prefix)}),
        };
        let mut operations = Vec::from_iter(steps.into_iter().map(operation));
        if operations.len() > NESTED {
            operations = operations.chunks(NESTED).map(|some| json!({"request_txn": {"success": some}})).collect();
        }
        let request = json!({"compare": Vec::from_iter(conditions.into_iter().map(compare)), "success": operations});
        let answer = self.call(Call::Transact, request).await?;
        Ok((answer["succeeded"] == true).then(|| revision(&answer["header"]["revision"])))
    }

    async fn watch(&self, prefix: &str, after: Revision) -> Result<()> {
        let mut request = self.range(prefix);
        request["start_revision"] = (after.0 + 1).to_string().into();
        self.call(Call::Watch, json!({"create_request": request})).await.map(drop)
    }

    async fn grant(&self, life: Duration) -> Result<Lease> {
        Ok(Lease(number(&self.call(Call::Grant, json!({"TTL": life.as_secs_f64().ceil() as u64})).await?["ID"])))
    }

    async fn renew(&self, lease: Lease) -> Result<bool> {
        Ok(number(&self.call(Call::Renew, json!({"ID": lease.0.to_string()})).await?["TTL"]) > 0)
    }

    async fn revoke(&self, lease: Lease) -> Result<()> {
        self.call(Call::Revoke, json!({"ID": lease.0.to_string()})).await.map(drop)
    }
}

/// The gateway writes a number as text, and leaves out one that is 0.
fn number(value: &Value) -> i64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn revision(value: &Value) -> Revision {
    Revision(number(value).unsigned_abs())
}

fn bytes(value: &Value) -> Vec<u8> {
    value.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok()).unwrap_or_default()
}
