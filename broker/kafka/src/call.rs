//! A request's surroundings, and the ways in which it names topics and partitions.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use uuid::Uuid;
use weir_broker::access::{Caller, Need, Right};
use weir_broker::settings::Advertised;
use weir_broker::{Broker, NodeId, Partition, Topic, TopicId};
use weir_net::{Gate, Share};

use crate::fault::{Fault, Result};
use crate::wire::Header;

/// What the protocol has in place of a null epoch, offset or timestamp.
pub const NONE: i8 = -1;

pub struct Call {
    pub gate: Arc<Gate>,
    pub caller: Caller,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub header: Header,
    /// The room that the request takes, and then its answer.
    pub share: Arc<Share>,
}

/// A partition, and the topic that it is of.
#[derive(Clone)]
pub struct Place {
    pub topic: Arc<Topic>,
    pub partition: Arc<Partition>,
}

impl Call {
    pub fn broker(&self) -> &Arc<Broker> {
        self.gate.broker()
    }

    pub fn version(&self) -> i16 {
        self.header.version
    }

    /// Where the client is to connect from now on. By default, wherever it found the broker.
    pub fn advertised(&self) -> Advertised {
        let as_found = || Advertised { host: self.local.ip().to_canonical().to_string(), port: self.local.port() };
        self.broker().settings().advertised_kafka.clone().unwrap_or_else(as_found)
    }

    /// Every broker that is up, and where the client is to connect to it.
    pub fn brokers(&self) -> BTreeMap<NodeId, Advertised> {
        self.broker()
            .cluster()
            .other_brokers()
            .into_iter()
            .chain([(self.broker().cluster().node(), self.advertised())])
            .collect()
    }

    /// Refuses a caller who lacks what the request takes, with Kafka's code for that kind of thing.
    pub fn check(&self, need: Need<'_>) -> Result<()> {
        let code = match need {
            Need::Describe(_) | Need::Topic(..) => ResponseError::TopicAuthorizationFailed,
            Need::Group(_) | Need::DecidingGroup { .. } => ResponseError::GroupAuthorizationFailed,
            Need::TransactionalId(_) => ResponseError::TransactionalIdAuthorizationFailed,
            _ => ResponseError::ClusterAuthorizationFailed,
        };
        self.caller.check(need).map_err(|refusal| {
            self.gate.note_refusal("rights", self.peer, &refusal);
            Fault::new(code, refusal)
        })
    }

    /// Lets a request about a group go ahead.
    pub fn check_group(&self, name: &str) -> Result<()> {
        self.check(Need::Group(name))?;
        self.broker()
            .groups()
            .of(name)
            .check_is_served()
            .map_err(|error| Fault::of_group(error, ResponseError::NonEmptyGroup))
    }

    /// A topic by its id, or by its name in a version that has no ids, if the caller has `right` on
    /// it; `None` asks for any. The name is checked first, so that a refusal does not tell what exists.
    pub fn topic(&self, name: &str, id: Uuid, right: impl Into<Option<Right>>) -> Result<Arc<Topic>> {
        let right = right.into();
        let check = |name: &str| self.check(right.map_or(Need::Describe(name), |right| Need::Topic(right, name)));
        if id.is_nil() {
            check(name)?;
            return Ok(self.broker().topics().get(name)?);
        }
        let id = TopicId::from_bytes(id.into_bytes());
        let unknown = || Fault::new(ResponseError::UnknownTopicId, format!("no topic has the id {id}"));
        self.broker().topics().with_id(&id).ok_or_else(unknown).and_then(|topic| check(topic.name()).map(|()| topic))
    }

    pub fn place(&self, topic: &str, index: i32, right: Right) -> Result<Place> {
        Place::of(&self.topic(topic, Uuid::nil(), right), index)
    }
}

impl Place {
    pub fn of(topic: &Result<Arc<Topic>>, index: i32) -> Result<Self> {
        let topic = topic.clone()?;
        Ok(Self { partition: topic.partition(index.into())?, topic })
    }

    /// Turns away a client that believes in another term than the leader's.
    pub fn in_epoch(self, believed: i32) -> Result<Self> {
        let current = self.partition.leader_epoch().0;
        let code = match believed.cmp(&current) {
            Ordering::Less if believed >= 0 => ResponseError::FencedLeaderEpoch,
            Ordering::Greater => ResponseError::UnknownLeaderEpoch,
            _ => return Ok(self),
        };
        Err(Fault::new(code, format!("the leader's epoch is {current}")))
    }
}

pub fn id_of(topic: &Topic) -> Uuid {
    Uuid::from_bytes(topic.id().to_bytes())
}
