//! How a broker of a cluster reaches etcd and the other brokers. What they say is the core's business.

mod calling;
mod etcd;
mod frames;
mod handshake;
mod serving;
mod transport;

use std::sync::Arc;

use weir_broker::cluster::{LinkError, Links};
use weir_broker::settings::ClusterSettings;

pub use serving::serve;

/// The links that `settings` describe. Nothing is connected until it is needed.
pub fn links(settings: &ClusterSettings) -> Result<Links, LinkError> {
    Ok(Links { etcd: Arc::new(etcd::Client::new(&settings.etcd)?), peers: Arc::new(calling::Caller::new(settings)?) })
}
