//! A client for etcd's version 3 API over gRPC. Its messages are declared in Rust, so the build needs no `protoc`.
//!
//! Each module uses only those above it.
//!
//! | Module                 | Its job                                              |
//! |------------------------|------------------------------------------------------|
//! | `protobuf`, `messages` | What is sent and received                            |
//! | `failure`              | Whether a member that failed may have acted          |
//! | `grpc`                 | Calls on one connection                              |
//! | `member`               | The connections to one member                        |
//! | `methods`              | Each method's path, timeout and connection           |
//! | `failover`             | Finds a member that answers, and logs in             |
//! | `keys`, `watch`        | The core's keys, transactions and events             |

mod failover;
mod failure;
mod grpc;
mod keys;
mod member;
mod messages;
mod methods;
mod protobuf;
mod watch;

use std::time::Duration;

use async_trait::async_trait;
use weir_broker::Revision;
use weir_broker::cluster::{Condition, Etcd, Lease, LinkError, Step, Stored, Watch};
use weir_broker::settings::EtcdSettings;

use failover::{CallError, Members};
use failure::Kind;
use keys::Prefix;
use messages::{LeaseGrantRequest, LeaseKeepAliveRequest, LeaseRevokeRequest, RangeRequest, revision_of};
use watch::PrefixWatch;

/// The fewest keys that a page is asked to have.
const PAGE_KEYS: u64 = 10_000;

/// For each page etcd counts all the keys that are left, so pages of a fixed size would take quadratic time.
/// Instead they grow with the range, and at most this many follow the first.
const MAX_PAGES: u64 = 32;

/// How often a read starts, if etcd compacts its revision away before its last page.
const READ_ATTEMPTS: usize = 3;

pub struct Client {
    members: Members,
    prefix: Prefix,
}

impl Client {
    pub fn new(settings: &EtcdSettings) -> Result<Self, LinkError> {
        Ok(Self { members: Members::new(settings)?, prefix: Prefix(settings.prefix.clone()) })
    }

    async fn read_range(&self, start: &str, keys_only: bool) -> Result<(Revision, Vec<Stored>), LinkError> {
        for _ in 0..READ_ATTEMPTS {
            match self.read_pages(start, keys_only).await {
                Err(error) if error.kind == Kind::Compacted => {}
                outcome => return Ok(outcome?),
            }
        }
        Err(LinkError::Unreachable(
            "etcd compacts its history faster than its keys can be read; raise its --auto-compaction-retention".into(),
        ))
    }

    async fn read_pages(&self, start: &str, keys_only: bool) -> Result<(Revision, Vec<Stored>), CallError> {
        let mut request = RangeRequest {
            key: self.prefix.key(start),
            range_end: self.prefix.range_end(start),
            limit: PAGE_KEYS,
            revision: 0,
            keys_only,
        };
        let mut found = Vec::new();
        loop {
            let page = self.members.call(&request).await?;
            if request.revision == 0 {
                request.revision = revision_of(&page.header).0;
                request.limit = PAGE_KEYS.max(page.count.div_ceil(MAX_PAGES));
            }
            // No key sorts between a key and itself with a zero byte added.
            let next_key = page.kvs.last().filter(|_| page.more).map(|last| [&last.key[..], &[0]].concat());
            found.extend(page.kvs.into_iter().map(|pair| self.prefix.stored(pair)));
            match next_key {
                Some(key) => request.key = key,
                None => return Ok((Revision(request.revision), found)),
            }
        }
    }
}

#[async_trait]
impl Etcd for Client {
    async fn get(&self, key: &str) -> Result<(Revision, Option<Stored>), LinkError> {
        let request = RangeRequest { key: self.prefix.key(key), ..RangeRequest::default() };
        let mut response = self.members.call(&request).await?;
        Ok((revision_of(&response.header), response.kvs.pop().map(|pair| self.prefix.stored(pair))))
    }

    async fn read(&self, prefix: &str) -> Result<(Revision, Vec<Stored>), LinkError> {
        self.read_range(prefix, false).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>, LinkError> {
        let (_, found) = self.read_range(prefix, true).await?;
        Ok(found.into_iter().map(|stored| stored.key).collect())
    }

    async fn transact(&self, conditions: Vec<Condition>, steps: Vec<Step>) -> Result<Option<Revision>, LinkError> {
        let response = self.members.call(&self.prefix.transaction(conditions, steps)).await?;
        Ok(response.succeeded.then(|| revision_of(&response.header)))
    }

    async fn watch(&self, after: Revision) -> Result<Box<dyn Watch>, LinkError> {
        Ok(Box::new(PrefixWatch::open(&self.members, &self.prefix, after).await?))
    }

    async fn grant(&self, life: Duration) -> Result<Lease, LinkError> {
        let request = LeaseGrantRequest { ttl: life.as_secs_f64().ceil() as u64 };
        Ok(Lease(self.members.call(&request).await?.id))
    }

    async fn renew(&self, lease: Lease) -> Result<bool, LinkError> {
        Ok(self.members.call(&LeaseKeepAliveRequest { id: lease.0 }).await?.ttl > 0)
    }

    async fn revoke(&self, lease: Lease) -> Result<(), LinkError> {
        match self.members.call(&LeaseRevokeRequest { id: lease.0 }).await {
            Err(error) if error.kind != Kind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}
