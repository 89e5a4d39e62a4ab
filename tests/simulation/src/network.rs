//! Carries messages. Each has a delay of its own, so they overtake each other.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use crate::process::{Job, Process};

/// A broker's `cluster.node.id`.
pub type Node = i32;

/// A message that takes this long holds up the heartbeats behind it, so its call may fail before it arrives.
const LATE: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    Etcd,
    Broker(Node),
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Etcd => f.write_str("etcd"),
            Self::Broker(node) => write!(f, "broker {node}"),
        }
    }
}

/// One end of a connection. What was sent to a process never reaches the next one on its host.
#[derive(Clone)]
pub enum Endpoint {
    Etcd,
    Process(Arc<Process>),
}

impl Endpoint {
    pub fn host(&self) -> Host {
        match self {
            Self::Etcd => Host::Etcd,
            Self::Process(process) => Host::Broker(process.node),
        }
    }

    pub fn is_dead(&self) -> bool {
        matches!(self, Self::Process(process) if process.is_dead())
    }

    fn is_running(&self) -> bool {
        !matches!(self, Self::Process(process) if !process.is_running())
    }
}

/// What is wrong with the way from one host to another. The way back is not affected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Cut,
    /// Some messages are lost.
    Lossy,
    /// Messages take up to half a second.
    Slow,
    /// Some messages take seconds, and may arrive after their sender has given up.
    Stalling,
    /// Half the transactions fail at once, and reach etcd later all the same. Other messages pass.
    LateTransactions,
}

pub struct Network {
    pub rng: Rng,
    /// The time since the seed began.
    pub now: Duration,
    /// Each with the sending host and the receiving one.
    pub troubles: Vec<(Host, Host, Trouble)>,
    /// The last process that was started on each host.
    pub processes: BTreeMap<Node, Arc<Process>>,
    /// By time of arrival, and then in the order of sending.
    in_flight: BTreeMap<(Duration, u64), (Endpoint, Job)>,
    sent: u64,
}

impl Network {
    pub fn new(rng: Rng) -> Self {
        let (troubles, processes, in_flight) = Default::default();
        Self { rng, now: Duration::ZERO, troubles, processes, in_flight, sent: 0 }
    }

    /// Has `arrive` run at the other end, unless the message is lost. Says whether it will arrive in time.
    pub fn send(&mut self, from: &Endpoint, to: &Endpoint, arrive: Job) -> bool {
        let Some(delay) = self.delay(from.host(), to.host()).filter(|_| !from.is_dead()) else { return false };
        self.arrive_after(delay, to.clone(), arrive);
        delay < LATE
    }

    pub fn arrive_after(&mut self, delay: Duration, to: Endpoint, arrive: Job) {
        self.sent += 1;
        self.in_flight.insert((self.now + delay, self.sent), (to, arrive));
    }

    /// How long after its failure the caller's next transaction is to reach etcd, if it is one of those.
    pub fn lateness_of_transaction(&mut self, caller: &Endpoint) -> Option<Duration> {
        let is_troubled = self.troubles.contains(&(caller.host(), Host::Etcd, Trouble::LateTransactions));
        let is_late = is_troubled && !caller.is_dead() && self.rng.bool();
        is_late.then(|| Duration::from_millis(1 << self.rng.u8(2..12)))
    }

    /// `None` if the message is lost.
    fn delay(&mut self, from: Host, to: Host) -> Option<Duration> {
        let mut delay = Duration::from_millis(self.rng.u64(1..=4));
        for &(_, _, trouble) in self.troubles.iter().filter(|way| way.0 == from && way.1 == to) {
            match trouble {
                Trouble::Cut => return None,
                Trouble::Lossy if self.rng.u8(..6) == 0 => return None,
                Trouble::Slow => delay += Duration::from_millis(self.rng.u64(..500)),
                Trouble::Stalling if self.rng.u8(..4) == 0 => {
                    delay += LATE + Duration::from_millis(self.rng.u64(..4000))
                }
                Trouble::Lossy | Trouble::Stalling | Trouble::LateTransactions => {}
            }
        }
        Some(delay)
    }

    /// Whether heartbeats pass in both directions.
    pub fn connects(&self, one: &Endpoint, other: &Endpoint) -> bool {
        let is_cut = |from: &Endpoint, to: &Endpoint| self.troubles.contains(&(from.host(), to.host(), Trouble::Cut));
        one.is_running() && other.is_running() && !is_cut(one, other) && !is_cut(other, one)
    }

    pub fn next_arrival(&self) -> Option<Duration> {
        self.in_flight.first_key_value().map(|(&(time, _), _)| time)
    }

    /// The next message that is due by now.
    pub fn take_arrival(&mut self) -> Option<(Endpoint, Job)> {
        let first = self.in_flight.first_entry()?;
        (first.key().0 <= self.now).then(|| first.remove())
    }
}
