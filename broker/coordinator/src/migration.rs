//! Spreads what one partition of the groups' topic held over all of them.
//!
//! Each of the others copies its share before it first serves, and then says so in its own log. The first lets go of a
//! share only after that, so a crash at any step is harmless.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_base::Result;

use weir_log::{LeaderEpoch, Offset};
use weir_topics::calls::{QUICK, Router};

use crate::groups::GroupRequest;
use crate::hand_over::Handed;
use crate::store::{Key, Room, Store, Stored};
use crate::{Coordinator, Groups};

/// How long the first partition's leader is given for a page.
const PAGE_LIMIT: Duration = Duration::from_secs(5);

pub fn has_yet_to_take_over(store: &Store, stored: &Stored) -> bool {
    store.index > 0 && !stored.values.contains_key(&Key::TakenOver)
}

/// Copies a partition's share into its `store`, which has `stored` so far.
pub async fn take_over(groups: &Groups, store: &Store, epoch: LeaderEpoch, stored: &Stored) -> Result<()> {
    // Then it may have taken over long ago, and lost the record that said so.
    let is_damaged = stored.doubtful_below > Offset(0);
    let mut doubtful_below = stored.doubtful_below;
    let mut from = Offset(0);
    loop {
        let mut page = groups.ask(&groups.coordinators[0], HandOver { index: store.index, from }, PAGE_LIMIT).await?;
        let Some(last) = page.last() else { break };
        from = last.at + 1;
        page.retain(|handed| !is_damaged || !stored.values.contains_key(&handed.key));
        if page.is_empty() {
            continue;
        }

        let doubtful = page.iter().filter(|handed| is_damaged || handed.is_doubtful).count();
        let records = page.into_iter().map(|Handed { key, value, .. }| (key, Some(value))).collect();
        let offsets = store.write_in(epoch, records, Room::Reserve).await?;
        if doubtful > 0 {
            doubtful_below = offsets.start + doubtful as i64;
        }
    }
    let last = vec![(Key::Repair, Some(doubtful_below.to_string())), (Key::TakenOver, Some(true.to_string()))];
    store.write_in(epoch, last, Room::Reserve).await.map(drop)
}

/// Removes from the first partition what the others have taken over, if this broker serves it.
pub async fn release_what_was_taken_over(groups: &Groups) -> Result<()> {
    let first = &groups.coordinators[0];
    let Ok(epoch) = first.store.check_is_replayed() else { return Ok(()) };
    let partitions = first.foreign.lock().partitions();
    for index in partitions {
        groups.ask(&groups.coordinators[index as usize], HasTakenOver, QUICK).await?;
        loop {
            let page = first.foreign.lock().page(index, Offset(0));
            if page.is_empty() {
                break;
            }
            let removals = page.iter().map(|handed| (handed.key.clone(), None)).collect();
            first.store.write_in(epoch, removals, Room::Free).await?;
            first.foreign.lock().remove(index, &page);
        }
    }
    Ok(())
}

pub fn serve(groups: &Arc<Groups>, router: &mut Router) {
    groups.serve_each::<HandOver>(router);
    groups.serve_each::<HasTakenOver>(router);
}

/// What do you have for this partition, from this offset of yours on?
#[derive(Serialize, Deserialize)]
struct HandOver {
    index: u32,
    from: Offset,
}

impl GroupRequest for HandOver {
    const NAME: &'static str = "hand_over_groups";
    type Answer = Vec<Handed>;

    async fn answer(self, coordinator: Arc<Coordinator>) -> Result<Vec<Handed>> {
        let epoch = coordinator.store.check_is_replayed()?;
        let page = coordinator.foreign.lock().page(self.index, self.from);
        coordinator.store.confirm_in(epoch).await?;
        Ok(page)
    }
}

/// Fail unless you have your share.
#[derive(Serialize, Deserialize)]
struct HasTakenOver;

impl GroupRequest for HasTakenOver {
    const NAME: &'static str = "has_taken_over_groups";
    type Answer = ();

    async fn answer(self, coordinator: Arc<Coordinator>) -> Result<()> {
        coordinator.check_is_served()
    }
}
