//! Why a broker cannot join its cluster, or do its part in it.

use std::path::PathBuf;

use weir_base::{Cause, ErrorKind, NodeId, Revision};
use weir_catalog::FORMAT;
use weir_settings::{Advertised, NamedFile};

/// Why a broker cannot join its cluster, or do its part in it.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum ClusterError {
    #[error("this broker is in no cluster; give its file a [cluster] table")]
    Standalone,
    #[error(
        "only a single broker can do that; do it with a file that has no [cluster] table, and then start a new cluster from that broker"
    )]
    NotStandalone,
    #[error(
        "{} has the data of a broker in a cluster; give the file its [cluster] table, or choose other log.dirs", root.display()
    )]
    FolderOfCluster { root: PathBuf },
    #[error("{} has the data of broker {found}, and cluster.node.id is {node}; correct that or log.dirs", root.display())]
    FolderOfOtherBroker { root: PathBuf, found: NodeId, node: NodeId },
    #[error(
        "{} has data of the cluster {cluster}, and etcd does not; check cluster.etcd.endpoints and cluster.etcd.prefix, or restore etcd",
        root.display()
    )]
    FolderOfOtherCluster { root: PathBuf, cluster: String },
    #[error("{} and {} have the same weir-node; delete it from the one that is a copy", first.display(), second.display())]
    CopiedFolder { first: PathBuf, second: PathBuf },
    #[error("a single broker's data is being brought into this cluster; start that broker first")]
    BeingAdopted,
    #[error(
        "{} has a single broker's data, and etcd already has a cluster; only a new cluster's first broker can bring data, \
         so choose another cluster.etcd.prefix, or empty folders in log.dirs",
        root.display()
    )]
    TooLateToAdopt { root: PathBuf },
    #[error(
        "broker {node} has another secret than {secret:?}; give every broker the same, and to change it stop them all"
    )]
    OtherSecret { node: NodeId, secret: NamedFile },
    #[error("the broker at {address} has cluster.node.id {node} too; give each broker its own")]
    IdInUse { node: NodeId, address: Advertised },
    #[error("another broker has taken cluster.node.id {node}; give each broker its own")]
    Replaced { node: NodeId },
    #[error(
        "broker {node} runs an earlier weir, which cannot work with this one; stop every broker, and then start them upgraded"
    )]
    EarlierRelease { node: NodeId },

    #[error("the metadata in etcd has format version {found} and this weir reads up to {FORMAT}; run a newer weir")]
    NewerFormat { found: u32 },
    #[error("cannot read {key} in etcd ({cause}); run a newer weir")]
    UnreadableKey { key: String, cause: serde_json::Error },
    #[error(
        "etcd is at revision {}, and this broker has seen {}; if etcd was restored, stop every broker and restore their folders too",
        found.0, seen.0
    )]
    EtcdWentBack { found: Revision, seen: Revision },
    #[error(
        "etcd was found at revision {}, and this broker had seen {}; if etcd was restored, restore every broker's folders too; \
         if it has all its keys now, or they were only copied to another etcd, delete {}",
        found.0, seen.0, file.display()
    )]
    EtcdIsOlder { found: Revision, seen: Revision, file: PathBuf },
    #[error("etcd's watch has yet to bring this broker the latest changes")]
    WatchIsBehind,
    #[error("etcd has not all of the plugin with the hash {hash}; try again")]
    IncompletePlugin { hash: String },
    #[error("another broker has started the cluster meanwhile; try again")]
    AlreadyStarted,

    #[error("broker {node} is down")]
    Down { node: NodeId },
    #[error("broker {node} did not answer")]
    NoAnswer { node: NodeId },
    #[error("this broker is joining its cluster, leaving it, cut off from it, or waiting for its disk")]
    NotReady,
    #[error("the only broker is {node}")]
    OnlyBroker { node: NodeId },
    #[error("weir places replicas itself; give a replication factor instead")]
    OwnAssignment,
    #[error("broker {node} is up; drain it with `weir cluster reassign --drain {node}`, or stop it first")]
    StillUp { node: NodeId },
    #[error("there is no broker {node}; see `weir cluster status`")]
    UnknownBroker { node: NodeId },
    #[error(
        "topic {topic} has a replication_factor of {factor}, and too few brokers would be left; add one, or lower that"
    )]
    TooFewBrokers { topic: String, factor: usize },
    #[error("topic {topic} has a replication_factor of {factor}; name that many different brokers, or change it first")]
    WrongReplicaCount { topic: String, factor: u32 },
    #[error("broker {node} is down, drained or unknown, and gets no new replica; see `weir cluster status`")]
    NotAssignable { node: NodeId },
}

impl Cause for ClusterError {
    fn kind(&self) -> ErrorKind {
        use ClusterError::*;
        match self {
            Standalone | NotStandalone | FolderOfCluster { .. } | FolderOfOtherBroker { .. } => {
                ErrorKind::InvalidConfig
            }
            OtherSecret { .. } | IdInUse { .. } | Replaced { .. } | EarlierRelease { .. } => ErrorKind::InvalidConfig,
            StillUp { .. } => ErrorKind::InUse,
            WrongReplicaCount { .. } | NotAssignable { .. } => ErrorKind::InvalidConfig,
            UnknownBroker { .. } | TooFewBrokers { .. } | OnlyBroker { .. } | OwnAssignment => ErrorKind::InvalidConfig,
            FolderOfOtherCluster { .. } | CopiedFolder { .. } | BeingAdopted | TooLateToAdopt { .. } => {
                ErrorKind::Inconsistent
            }
            NewerFormat { .. } | UnreadableKey { .. } | EtcdWentBack { .. } | EtcdIsOlder { .. } => {
                ErrorKind::Inconsistent
            }
            IncompletePlugin { .. } | AlreadyStarted => ErrorKind::Interrupted,
            WatchIsBehind | Down { .. } | NotReady => ErrorKind::Unreachable,
            NoAnswer { .. } => ErrorKind::InDoubt,
        }
    }
}
