//! Where partitions go. A single broker has a fixed placement. Several agree on theirs in etcd, and each acts on its
//! view of that. This is the only crate that knows which of the two a broker is.
//!
//! | Module       | Its job                                                                     |
//! |--------------|-----------------------------------------------------------------------------|
//! | `standalone` | Is the cluster of one                                                       |
//! | `etcd`       | Keeps this broker's view up to date, and stores changes to it               |
//! | `member`     | Keeps this broker's lease, and knows which disks it has run on              |
//! | `brokers`    | Shows the view to the topics, and carries their calls                       |
//! | `heartbeat`  | Asks the other brokers for their time, and how this one stands with them     |
//! | `controller` | On one broker: places replicas and elects leaders                           |
//! | `replicas`   | Opens and removes this broker's replicas, and has them lead or follow       |
//! | `joining`    | Starts a broker in a cluster, and brings in a single broker's data          |

mod brokers;
mod cluster;
mod controller;
mod error;
mod etcd;
mod heartbeat;
mod joining;
mod links;
mod member;
mod replicas;
mod standalone;
mod status;

pub use cluster::{Cluster, Owner};
pub use controller::Move;
pub use error::ClusterError;
pub use links::{Condition, Etcd, Event, Lease, LinkError, Links, Peers, Step, Stored, Stream, Watch};
pub use member::NODE_FILE;
pub use status::{BrokerState, BrokerStatus, ClusterStatus, PartitionStatus, Trouble};
pub use weir_topics::calls::Message;

#[cfg(test)]
mod tests;
