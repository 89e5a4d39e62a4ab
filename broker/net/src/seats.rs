//! Counts connections against `max.connections` and `max.connections.per.ip`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_broker::Broker;

/// The connections that a broker has, over all its listeners.
pub struct Seats {
    broker: Arc<Broker>,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    all: u64,
    by_address: BTreeMap<IpAddr, u64>,
}

/// One connection's place, until dropped.
pub struct Seat {
    seats: Arc<Seats>,
    protocol: &'static str,
    address: IpAddr,
}

impl Seats {
    pub fn new(broker: Arc<Broker>) -> Arc<Self> {
        Arc::new(Self { broker, taken: Mutex::default() })
    }

    /// Seats a client from `address`, or says which limit it would exceed.
    pub fn take(self: &Arc<Self>, protocol: &'static str, address: IpAddr) -> Result<Seat, String> {
        let limits = self.broker.settings().limits;
        let mut taken = self.taken.lock();
        let from_there = taken.by_address.get(&address).copied().unwrap_or(0);
        for (count, most, setting) in [
            (taken.all, limits.connections, "max.connections"),
            (from_there, limits.connections_per_address, "max.connections.per.ip"),
        ] {
            if count >= most {
                return Err(format!("there are {count} connections, and {setting} is {most}; try again, or raise it"));
            }
        }
        taken.all += 1;
        taken.by_address.insert(address, from_there + 1);
        self.broker.metrics().add_connections(protocol, 1);
        Ok(Seat { seats: self.clone(), protocol, address })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.seats.taken.lock();
        taken.all -= 1;
        let left = taken.by_address.remove(&self.address).filter(|&count| count > 1);
        taken.by_address.extend(left.map(|count| (self.address, count - 1)));
        self.seats.broker.metrics().add_connections(self.protocol, -1);
    }
}
