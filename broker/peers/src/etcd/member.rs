//! The connections to one of etcd's members.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Uri};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use weir_broker::cluster::LinkError;
use weir_broker::settings::Advertised;

use super::failure::{Failure, Kind};
use super::grpc::{Answers, Call, Connection};
use crate::transport;

/// A member that is slower than this to connect to is passed over.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(700);

/// Each kind of traffic has a connection of its own, so that neither a renewal nor an event waits behind a large
/// request or its answer.
#[derive(Clone, Copy)]
pub enum Traffic {
    Keys,
    Leases,
    Watches,
}

pub struct Member {
    pub url: String,
    channels: [Channel; 3],
}

impl Member {
    pub fn new(url: &str, tls: &TlsConnector) -> Result<Self, LinkError> {
        let invalid = || LinkError::Refused(format!("{url} is no URL with a port; correct cluster.etcd.endpoints"));
        let parsed: Uri = url.parse().map_err(|_| invalid())?;
        let (host, port) = parsed.host().zip(parsed.port_u16()).ok_or_else(invalid)?;
        let channel = |_| Channel {
            url: url.into(),
            address: Advertised { host: host.trim_matches(['[', ']']).into(), port },
            tls: url.starts_with("https://").then(|| tls.clone()),
            connection: Mutex::default(),
            connecting: Default::default(),
            logging_in: Default::default(),
        };
        Ok(Self { url: url.into(), channels: std::array::from_fn(channel) })
    }

    pub fn channel(&self, traffic: Traffic) -> &Channel {
        &self.channels[traffic as usize]
    }
}

/// A connection that is made when it is needed, and again after it fails.
pub struct Channel {
    url: String,
    address: Advertised,
    tls: Option<TlsConnector>,
    connection: Mutex<Option<Arc<Connection>>>,
    /// Held while connecting, so that calls which come together share one connection.
    connecting: tokio::sync::Mutex<()>,
    /// Held during a login, so that etcd hashes the password once for calls which come together.
    pub logging_in: tokio::sync::Mutex<()>,
}

impl Channel {
    /// The first answer to a call, and the stream of any others.
    pub async fn call<M: Message + Default>(
        &self,
        call: &Call,
        token: Option<&HeaderValue>,
    ) -> Result<(M, Answers), Failure> {
        let too_slow = |_| Failure::unavailable(format!("no connection within {CONNECT_TIMEOUT:?}"));
        let connection = timeout(CONNECT_TIMEOUT, self.connect()).await.map_err(too_slow)??;
        let outcome: Result<_, Failure> = async {
            let mut answers = connection.call(&self.url, call, token).await?;
            let first = answers.next(Some(call.patience)).await?;
            if !call.is_endless {
                answers.finish(call.patience).await;
            }
            Ok((first, answers))
        }
        .await;
        if outcome.as_ref().is_err_and(|failure| failure.kind == Kind::Silent) {
            // TCP can take minutes to notice a dead connection, so the next call makes another.
            self.connection.lock().take_if(|current| Arc::ptr_eq(current, &connection));
        }
        outcome
    }

    async fn connect(&self) -> Result<Arc<Connection>, Failure> {
        let _connecting = self.connecting.lock().await;
        let known = self.connection.lock().clone();
        if let Some(connection) = known
            && connection.takes_calls().await
        {
            return Ok(connection);
        }
        let stream = transport::connect(&self.address, self.tls.as_ref()).await.map_err(Failure::unavailable)?;
        let connection = Connection::open(stream).await.map_err(|error| {
            Failure::unavailable(format!(
                "it did not take up gRPC ({error}); check the scheme and port in cluster.etcd.endpoints, and \
                 cluster.etcd.tls"
            ))
        })?;
        let connection = Arc::new(connection);
        *self.connection.lock() = Some(connection.clone());
        Ok(connection)
    }
}
