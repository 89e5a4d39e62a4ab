//! Translates keys and transactions between the core's terms and etcd's, where each key has the cluster's prefix.

use weir_broker::Revision;
use weir_broker::cluster::{Condition, Lease, Step, Stored};

use super::messages::{Compare, DeleteRangeRequest, KeyValue, PutRequest, RequestOp, TARGET_MOD, TxnRequest};

/// etcd allows 128 operations along each path through nested transactions, and counts every level on the path by
/// its width. So a top level of 64 leaves room for two levels of 32, which is 65,536 steps.
const TOP_WIDTH: usize = 64;
const NESTED_WIDTH: usize = 32;

/// What all of a cluster's keys start with.
#[derive(Clone)]
pub struct Prefix(pub String);

impl Prefix {
    pub fn key(&self, key: &str) -> Vec<u8> {
        [self.0.as_bytes(), key.as_bytes()].concat()
    }

    /// The first key after all those that start with `start`.
    pub fn range_end(&self, start: &str) -> Vec<u8> {
        let mut end = self.key(start);
        if let Some(last) = end.last_mut() {
            // No byte of UTF-8 is 255.
            *last += 1;
        }
        end
    }

    pub fn stored(&self, pair: KeyValue) -> Stored {
        Stored {
            key: String::from_utf8_lossy(pair.key.get(self.0.len()..).unwrap_or_default()).into(),
            revision: Revision(pair.mod_revision),
            lease: (pair.lease != 0).then_some(Lease(pair.lease)),
            value: pair.value,
        }
    }

    pub fn transaction(&self, conditions: Vec<Condition>, steps: Vec<Step>) -> TxnRequest {
        let compare = |(key, revision): Condition| Compare {
            target: TARGET_MOD,
            key: self.key(&key),
            mod_revision: Some(revision.0),
        };
        let mut operations = Vec::from_iter(steps.into_iter().map(|step| self.operation(step)));
        while operations.len() > TOP_WIDTH {
            operations = nest(operations);
        }
        TxnRequest { compare: conditions.into_iter().map(compare).collect(), success: operations }
    }

    fn operation(&self, step: Step) -> RequestOp {
        let mut operation = RequestOp::default();
        match step {
            Step::Put(key, value, lease) => {
                let lease = lease.map_or(0, |lease| lease.0);
                operation.put = Some(PutRequest { key: self.key(&key), value, lease });
            }
            Step::Delete(key) => {
                operation.delete_range = Some(DeleteRangeRequest { key: self.key(&key), range_end: Vec::new() });
            }
            Step::DeleteAll(start) => {
                let range_end = self.range_end(&start);
                operation.delete_range = Some(DeleteRangeRequest { key: self.key(&start), range_end });
            }
            Step::If(conditions, steps) => operation.txn = Some(self.transaction(conditions, steps)),
        }
        operation
    }
}

/// Gathers operations, in order, into transactions that have no conditions.
fn nest(operations: Vec<RequestOp>) -> Vec<RequestOp> {
    let mut operations = operations.into_iter().peekable();
    let mut groups = Vec::new();
    while operations.peek().is_some() {
        let group = TxnRequest { compare: Vec::new(), success: operations.by_ref().take(NESTED_WIDTH).collect() };
        groups.push(RequestOp { txn: Some(group), ..RequestOp::default() });
    }
    groups
}
