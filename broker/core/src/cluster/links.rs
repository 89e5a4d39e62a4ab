//! What a cluster needs of the network, which is passed in: etcd, and the other brokers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::Result;
use crate::metadata::Revision;
use crate::settings::Advertised;

/// A broker's ways to the rest of its cluster.
#[derive(Clone)]
pub struct Links {
    /// To etcd.
    pub etcd: Arc<dyn Etcd>,
    /// To the other brokers.
    pub peers: Arc<dyn Peers>,
}

/// Keeps keys in etcd for as long as it is renewed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease(pub i64);

/// A key in etcd.
#[derive(Clone, Debug)]
pub struct Stored {
    /// Its name.
    pub key: String,
    /// When it last changed.
    pub revision: Revision,
    /// What keeps it, unless it stays for good.
    pub lease: Option<Lease>,
    /// What it holds.
    pub value: Vec<u8>,
}

/// A key, and the revision at which it must last have changed. That of an absent key is 0.
pub type Condition = (String, Revision);

/// Part of a transaction.
#[derive(Clone, Debug)]
pub enum Step {
    /// Sets a key.
    Put(String, Vec<u8>, Option<Lease>),
    /// Removes a key.
    Delete(String),
    /// Removes all that start so.
    DeleteAll(String),
}

/// This cluster's part of etcd.
#[async_trait]
pub trait Etcd: Send + Sync {
    /// The latest revision, and the keys that start with `prefix` as of then.
    async fn read(&self, prefix: &str) -> Result<(Revision, Vec<Stored>)>;

    /// The names of those keys.
    async fn list(&self, prefix: &str) -> Result<Vec<String>>;

    /// Takes all the `steps` if all the `conditions` hold, and returns the new revision. Otherwise takes none.
    async fn transact(&self, conditions: Vec<Condition>, steps: Vec<Step>) -> Result<Option<Revision>>;

    /// Returns once a key that starts with `prefix` has changed `after` a revision, or in a few seconds anyway.
    async fn watch(&self, prefix: &str, after: Revision) -> Result<()>;

    /// Makes a lease that lasts this long from each renewal.
    async fn grant(&self, life: Duration) -> Result<Lease>;

    /// Returns false if it had run out.
    async fn renew(&self, lease: Lease) -> Result<bool>;

    /// Ends it now.
    async fn revoke(&self, lease: Lease) -> Result<()>;
}

/// A request or an answer between brokers.
#[derive(Debug, Default)]
pub struct Message {
    /// JSON.
    pub head: Vec<u8>,
    /// Batches, or whatever else is too large for that.
    pub body: Vec<u8>,
}

/// Bytes in both directions.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// The other brokers. A failure is [`Unreachable`](crate::Error::Unreachable) only if nothing was sent.
#[async_trait]
pub trait Peers: Send + Sync {
    /// Has the broker at `address` give its [`Broker::answer`](crate::Broker::answer).
    async fn call(&self, address: &Advertised, request: Message) -> Result<Message>;

    /// Opens a connection to its HTTP front end on behalf of `client`.
    async fn tunnel(&self, address: &Advertised, client: SocketAddr) -> Result<Box<dyn Stream>>;
}
