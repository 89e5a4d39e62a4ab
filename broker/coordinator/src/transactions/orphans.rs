//! Aborts what no coordinator would ever end, so that no transaction hangs.
//!
//! A partition or a group takes part in a transaction only on its coordinator's word, so this takes lost data: a folder
//! that was restored or repaired, or a coordinator that has lost its records.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_base::Result;
use weir_log::{Offset, OpenTransaction, Outcome};
use weir_topics::{PartitionId, Topics, abort_orphan};

use super::calls::{Line, Question};
use super::term::Term;
use crate::pending::StagedId;

/// What was open at the last look, on this broker.
#[derive(Default)]
pub struct Suspects {
    in_partitions: Mutex<BTreeSet<(PartitionId, Offset)>>,
    in_groups: Mutex<BTreeSet<StagedId>>,
}

impl Suspects {
    /// Asks about the transactions that have stayed open since the last call.
    pub async fn sweep(&self, line: &Line) -> Result<()> {
        let mut open = self.still_open(&line.topics);
        let mut staged = self.still_staged(line);
        if open.is_empty() && staged.is_empty() {
            return Ok(());
        }
        let asked = Vec::from_iter(line.partitions().map(|index| line.ask(index, ListUnfinished)));
        for known in try_join_all(asked).await? {
            open.retain(|(id, transaction)| !known.partitions.contains(&(id.clone(), transaction.producer.id)));
            staged.retain(|id| !known.groups.contains(id));
        }
        for (id, orphan) in open {
            let topic = line.topics.known_to_leader(&id.topic)?;
            let partition = topic.partition(id.index.into())?;
            // This fails for one that has simply ended meanwhile.
            if abort_orphan(&topic, &partition, orphan).await.is_ok() {
                let name = partition.name();
                tracing::warn!(
                    "aborted the transaction at offset {} of {name}, which no coordinator knows",
                    orphan.first
                );
            }
        }
        for id in staged {
            line.groups.end_staged(id, Outcome::Abort).await?;
        }
        Ok(())
    }

    fn still_open(&self, topics: &Topics) -> Vec<(PartitionId, OpenTransaction)> {
        let mut open = Vec::new();
        for topic in topics.list() {
            for partition in topic.open_partitions() {
                let found = partition.log().open_transactions().into_iter().filter(|_| partition.serves());
                open.extend(found.map(|transaction| (PartitionId::of(&topic, partition.index()), transaction)));
            }
        }
        let seen = open.iter().map(|(id, transaction)| (id.clone(), transaction.first)).collect();
        let earlier = std::mem::replace(&mut *self.in_partitions.lock(), seen);
        open.retain(|(id, transaction)| earlier.contains(&(id.clone(), transaction.first)));
        open
    }

    fn still_staged(&self, line: &Line) -> BTreeSet<StagedId> {
        let seen = BTreeSet::from_iter(line.groups.coordinators.iter().flat_map(|it| it.offsets.staged()));
        let earlier = std::mem::replace(&mut *self.in_groups.lock(), seen.clone());
        &seen & &earlier
    }
}

/// Which partitions and groups will you tell how a transaction ends?
#[derive(Serialize, Deserialize)]
pub struct ListUnfinished;

#[derive(Default, Serialize, Deserialize)]
pub struct Unfinished {
    /// Each with a producer id.
    partitions: BTreeSet<(PartitionId, i64)>,
    groups: BTreeSet<StagedId>,
}

impl Question for ListUnfinished {
    const NAME: &'static str = "list_unfinished_transactions";
    type Answer = Unfinished;

    async fn answer(self, term: Arc<Term>) -> Result<Unfinished> {
        let mut all = Unfinished::default();
        for (_, entry) in term.table.lock().unsettled() {
            let Some(unfinished) = entry.transaction.unfinished() else { continue };
            let producer_id = unfinished.producer.id;
            let staged = |group: &String| StagedId { group: group.clone(), producer_id, number: unfinished.number };
            let participants = &entry.transaction.participants;
            all.partitions.extend(participants.partitions.iter().map(|id| (id.clone(), producer_id)));
            all.groups.extend(participants.groups.iter().map(staged));
        }
        // A successor may have begun others.
        term.store.confirm_in(term.epoch).await?;
        Ok(all)
    }
}
