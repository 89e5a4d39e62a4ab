//! What etcd holds: keys, their history, leases and watches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use weir_broker::Revision;
use weir_broker::cluster::{Condition, Event, Lease, LinkError, Step, Stored};

use crate::network::Host;
use crate::trace::Trace;

/// Takes a watch's next events, or `None` if they have been compacted away.
type Deliver = Box<dyn FnOnce(Option<Vec<Event>>) + Send>;

#[derive(Default)]
pub struct Store {
    trace: Arc<Trace>,
    now: Duration,
    revision: u64,
    keys: BTreeMap<String, Stored>,
    /// The events after the revision `compacted`.
    history: Vec<Event>,
    compacted: Revision,
    leases: BTreeMap<i64, Grant>,
    leases_granted: i64,
    /// For each watch that was ever opened, whose it is. `None` once it has fallen silent.
    watches: Vec<Option<Host>>,
    /// The watches that have had all events so far, with the revision that each goes on from.
    waiting: BTreeMap<usize, (Revision, Deliver)>,
}

struct Grant {
    holder: Host,
    life: Duration,
    ends_at: Duration,
}

pub fn revision_of(event: &Event) -> Revision {
    match *event {
        Event::Put(Stored { revision, .. }) | Event::Delete { revision, .. } => revision,
    }
}

fn key_of(event: &Event) -> &str {
    match event {
        Event::Put(Stored { key, .. }) | Event::Delete { key, .. } => key,
    }
}

impl Store {
    pub fn new(trace: Arc<Trace>) -> Self {
        Self { trace, revision: 1, ..Self::default() }
    }

    pub fn revision(&self) -> Revision {
        Revision(self.revision)
    }

    pub fn get(&self, key: &str) -> Option<&Stored> {
        self.keys.get(key)
    }

    pub fn starting_with(&self, prefix: &str) -> impl Iterator<Item = &Stored> {
        let from_there = self.keys.range(prefix.to_owned()..).map(|(_, stored)| stored);
        from_there.take_while(move |stored| stored.key.starts_with(prefix))
    }

    pub fn transact(&mut self, conditions: &[Condition], steps: Vec<Step>) -> Result<Option<Revision>, LinkError> {
        if !self.all_hold(conditions) {
            return Ok(None);
        }
        let mut events = Vec::new();
        self.plan(steps, &mut events)?;
        let keys = BTreeSet::from_iter(events.iter().map(key_of));
        assert_eq!(keys.len(), events.len(), "a transaction writes a key twice: {keys:?}");
        self.commit(events);
        Ok(Some(self.revision()))
    }

    fn all_hold(&self, conditions: &[Condition]) -> bool {
        conditions.iter().all(|(key, revision)| self.get(key).map_or(Revision(0), |it| it.revision) == *revision)
    }

    /// Works out what `steps` would change, without changing it.
    fn plan(&self, steps: Vec<Step>, events: &mut Vec<Event>) -> Result<(), LinkError> {
        for step in steps {
            match step {
                Step::Put(_, _, Some(lease)) if !self.leases.contains_key(&lease.0) => {
                    return Err(LinkError::Refused("etcdserver: requested lease not found".into()));
                }
                Step::Put(key, value, lease) => {
                    events.push(Event::Put(Stored { key, revision: Revision(self.revision + 1), lease, value }));
                }
                Step::Delete(key) => events.extend(self.get(&key).map(|stored| self.deletion_of(stored))),
                Step::DeleteAll(prefix) => events.extend(self.starting_with(&prefix).map(|it| self.deletion_of(it))),
                Step::If(conditions, steps) if self.all_hold(&conditions) => self.plan(steps, events)?,
                Step::If(..) => {}
            }
        }
        Ok(())
    }

    fn deletion_of(&self, stored: &Stored) -> Event {
        Event::Delete { key: stored.key.clone(), revision: Revision(self.revision + 1) }
    }

    /// As in etcd, what changes no key takes no revision.
    fn commit(&mut self, events: Vec<Event>) {
        if events.is_empty() {
            return;
        }
        self.revision += 1;
        for event in &events {
            match event {
                Event::Put(stored) => {
                    let Stored { key, value, .. } = stored;
                    tracing::debug!("revision {}: {key} = {:.600}", self.revision, String::from_utf8_lossy(value));
                    self.trace.hash((key, value));
                    self.keys.insert(key.clone(), stored.clone());
                }
                Event::Delete { key, .. } => {
                    tracing::debug!("revision {}: {key} is deleted", self.revision);
                    self.keys.remove(key);
                }
            }
        }
        self.history.extend(events);
        for (id, (after, deliver)) in std::mem::take(&mut self.waiting) {
            self.serve_watch(id, after, deliver);
        }
    }

    pub fn grant(&mut self, holder: Host, life: Duration) -> Lease {
        self.leases_granted += 1;
        self.leases.insert(self.leases_granted, Grant { holder, life, ends_at: self.now + life });
        Lease(self.leases_granted)
    }

    pub fn renew(&mut self, lease: Lease) -> bool {
        let Some(grant) = self.leases.get_mut(&lease.0) else { return false };
        grant.ends_at = grant.ends_at.max(self.now + grant.life);
        true
    }

    pub fn revoke(&mut self, lease: Lease) {
        self.leases.remove(&lease.0);
        let leased = self.keys.values().filter(|stored| stored.lease == Some(lease));
        self.commit(leased.map(|stored| self.deletion_of(stored)).collect());
    }

    /// Ends the leases that have run out by `now`.
    pub fn advance_to(&mut self, now: Duration) {
        self.now = now;
        self.revoke_where(|grant| grant.ends_at <= now);
    }

    fn revoke_where(&mut self, is_over: impl Fn(&Grant) -> bool) {
        while let Some((&id, _)) = self.leases.iter().find(|(_, grant)| is_over(grant)) {
            self.revoke(Lease(id));
        }
    }

    pub fn open_watch(&mut self, host: Host) -> usize {
        self.watches.push(Some(host));
        self.watches.len() - 1
    }

    /// Delivers the events `after` a revision, as soon as there are any.
    pub fn await_events(&mut self, id: usize, after: Revision, deliver: Deliver) {
        if after < self.compacted && self.watches[id].is_some() {
            self.trace.count("watches that compaction overtook");
            return deliver(None);
        }
        self.serve_watch(id, after, deliver);
    }

    fn serve_watch(&mut self, id: usize, after: Revision, deliver: Deliver) {
        if self.watches[id].is_none() {
            return;
        }
        match &self.history[self.history.partition_point(|event| revision_of(event) <= after)..] {
            [] => _ = self.waiting.insert(id, (after, deliver)),
            events => deliver(Some(events.to_vec())),
        }
    }
}

/// Faults.
impl Store {
    pub fn expire_leases_of(&mut self, host: Host) {
        self.revoke_where(|grant| grant.holder == host);
    }

    /// An etcd that is down expires nothing, and gives each lease its whole life again when it is back.
    pub fn extend_leases(&mut self, outage: Duration) {
        self.leases.values_mut().for_each(|grant| grant.ends_at = self.now + outage + grant.life);
    }

    pub fn compact(&mut self) {
        self.history.clear();
        self.compacted = self.revision();
    }

    /// The host's present watches deliver nothing more, and do not fail.
    pub fn silence_watches_of(&mut self, host: Host) {
        self.watches.iter_mut().filter(|owner| **owner == Some(host)).for_each(|owner| *owner = None);
    }

    /// A write under another prefix takes a revision that no watch of this cluster sees.
    pub fn write_elsewhere(&mut self) {
        self.revision += 1;
    }
}
