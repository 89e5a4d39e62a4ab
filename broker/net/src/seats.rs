//! Counts connections against `max.connections` and `max.connections.per.ip`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use crate::Gate;

#[derive(Default)]
pub struct Taken {
    all: u64,
    by_address: BTreeMap<IpAddr, u64>,
}

/// One connection's place, until dropped.
pub struct Seat {
    gate: Arc<Gate>,
    protocol: &'static str,
    address: IpAddr,
}

impl Seat {
    pub fn take(gate: &Arc<Gate>, protocol: &'static str, address: IpAddr) -> Result<Self, String> {
        let (limits, mut taken) = (gate.limits(), gate.seats.lock());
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
        gate.broker.metrics().add_connections(protocol, 1);
        Ok(Self { gate: gate.clone(), protocol, address })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.gate.seats.lock();
        taken.all -= 1;
        let left = taken.by_address.remove(&self.address).filter(|&count| count > 1);
        taken.by_address.extend(left.map(|count| (self.address, count - 1)));
        self.gate.broker.metrics().add_connections(self.protocol, -1);
    }
}
