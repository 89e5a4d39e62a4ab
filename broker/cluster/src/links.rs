//! What a cluster needs of the network, which is passed in: etcd, and the other brokers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};
use weir_base::{Cause, ErrorKind, Revision};
use weir_settings::Advertised;
use weir_topics::calls::Message;

/// A broker's ways to the rest of its cluster.
#[derive(Clone)]
pub struct Links {
    /// To etcd.
    pub etcd: Arc<dyn Etcd>,
    /// To the other brokers.
    pub peers: Arc<dyn Peers>,
}

/// Why etcd or another broker gave no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    /// The request was not acted on.
    #[error("{0}")]
    Unreachable(String),
    /// It may have been, or may yet be.
    #[error("{0}")]
    InDoubt(String),
    /// It was understood and turned down, or a setting is wrong.
    #[error("{0}")]
    Refused(String),
}

impl Cause for LinkError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Unreachable(_) => ErrorKind::Unreachable,
            Self::InDoubt(_) => ErrorKind::InDoubt,
            Self::Refused(_) => ErrorKind::InvalidConfig,
        }
    }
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

/// Part of a transaction. No two steps of one transaction may write the same key.
#[derive(Clone, Debug)]
pub enum Step {
    /// Sets a key.
    Put(String, Vec<u8>, Option<Lease>),
    /// Removes a key.
    Delete(String),
    /// Removes all that start so.
    DeleteAll(String),
    /// Takes these steps if these conditions held when the transaction began. The other steps are taken either way.
    If(Vec<Condition>, Vec<Step>),
}

/// A change to one key.
#[derive(Clone, Debug)]
pub enum Event {
    /// It was set.
    Put(Stored),
    /// It was removed, or its lease ended.
    Delete {
        /// Its name.
        key: String,
        /// When.
        revision: Revision,
    },
}

/// This cluster's part of etcd. Reads are linearizable.
#[async_trait]
pub trait Etcd: Send + Sync {
    /// The latest revision, and one key as of then.
    async fn get(&self, key: &str) -> Result<(Revision, Option<Stored>), LinkError>;

    /// A revision that is no older than the call, and the keys that start with `prefix` as of then, in order.
    async fn read(&self, prefix: &str) -> Result<(Revision, Vec<Stored>), LinkError>;

    /// The names of those keys.
    async fn list(&self, prefix: &str) -> Result<Vec<String>, LinkError>;

    /// Takes all the `steps` if all the `conditions` hold, and returns the new revision. Otherwise takes none.
    async fn transact(&self, conditions: Vec<Condition>, steps: Vec<Step>) -> Result<Option<Revision>, LinkError>;

    /// Watches every key, for the changes `after` a revision.
    async fn watch(&self, after: Revision) -> Result<Box<dyn Watch>, LinkError>;

    /// Makes a lease that lasts this long from each renewal.
    async fn grant(&self, life: Duration) -> Result<Lease, LinkError>;

    /// Returns false if it had run out.
    async fn renew(&self, lease: Lease) -> Result<bool, LinkError>;

    /// Ends it now.
    async fn revoke(&self, lease: Lease) -> Result<(), LinkError>;
}

/// Changes in order, with none left out. It may fall silent without failing, so its user opens another now and then.
#[async_trait]
pub trait Watch: Send {
    /// Waits for all the changes of one revision or more. `None` if etcd has compacted the next ones away.
    async fn next(&mut self) -> Result<Option<Vec<Event>>, LinkError>;
}

/// Bytes in both directions.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// The other brokers.
#[async_trait]
pub trait Peers: Send + Sync {
    /// Has the broker at `address` answer a request.
    async fn call(&self, address: &Advertised, request: Message) -> Result<Message, LinkError>;

    /// Opens a connection to its HTTP front end on behalf of `client`.
    async fn tunnel(&self, address: &Advertised, client: SocketAddr) -> Result<Box<dyn Stream>, LinkError>;
}
