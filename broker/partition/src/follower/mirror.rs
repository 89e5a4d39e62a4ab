//! Keeps the same records for an undo as the leader does.
//!
//! A follower sets its own segments aside as it applies decisions, so it mostly has nothing to copy. It has if it missed
//! some, or its segments lie differently. It copies a piece at a time, so that no decision waits for long.

use std::time::Duration;

use tokio::time::Instant;
use weir_base::simulation::reach;
use weir_base::{ErrorKind, Result};
use weir_log::{Segment, SetAside, Size, UndoId};

use super::replica::{Replica, is_leader_away};
use crate::journal::DecisionId;
use crate::messages::LeaderState;
use crate::{Partition, SetAsideRequest};

/// How long it goes without them, after its disk or the leader's files have failed it.
const REST: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Mirror {
    copying: Option<Copying>,
    rests_until: Option<Instant>,
}

struct Copying {
    as_of: DecisionId,
    list: SetAside,
    lacking: Vec<Segment>,
    /// How much it has of the last of those.
    position: Size,
}

impl Mirror {
    pub fn is_resting(&self) -> bool {
        self.rests_until.is_some_and(|until| Instant::now() < until)
    }

    /// Gets nearer to what the leader has after the decision `as_of`. Returns true once it has that, or has given up.
    pub async fn step(&mut self, replica: &Replica, as_of: DecisionId) -> Result<bool> {
        match self.try_step(replica, as_of).await {
            Err(error) if !is_leader_away(&error) && error.kind() != ErrorKind::Interrupted => {
                self.rests_until = Some(Instant::now() + REST);
                tracing::debug!("{} cannot copy what is set aside: {error}", replica.partition.name());
                // What it has may hold records that the leader has erased.
                let give_up = |it: &Partition| Ok(it.log().give_up_set_aside("its leader's files cannot be copied")?);
                replica.rewrite(give_up).await.map(|()| true)
            }
            outcome => outcome,
        }
    }

    async fn try_step(&mut self, replica: &Replica, as_of: DecisionId) -> Result<bool> {
        let Some(mut copying) = self.copying.take().filter(|copying| copying.as_of == as_of) else {
            return self.begin(replica, as_of).await;
        };
        let Some(&segment) = copying.lacking.last() else {
            return replica.rewrite(move |partition| Ok(partition.log().adopt_set_aside(copying.list)?)).await;
        };
        let position = copying.position;
        let bytes = replica.link.set_aside(SetAsideRequest { as_of, piece: Some((segment, position)) }).await?.bytes;
        copying.position += Size::of(&bytes);
        if replica.rewrite(move |partition| Ok(partition.log().copy_set_aside(&segment, position, &bytes)?)).await? {
            reach("files copied for an undo");
            copying.lacking.pop();
            copying.position = Size(0);
        }
        self.copying = Some(copying);
        Ok(false)
    }

    async fn begin(&mut self, replica: &Replica, as_of: DecisionId) -> Result<bool> {
        let list = replica.link.set_aside(SetAsideRequest { as_of, piece: None }).await?.list;
        let digest = list.as_ref().map(SetAside::digest);
        // The next fetch would say so too, and until then it would keep asking.
        replica.heard.update(|heard| {
            let is_current = |leader: &&mut LeaderState| leader.decisions.done == as_of;
            heard.leader.iter_mut().filter(is_current).for_each(|leader| leader.set_aside = digest);
        });
        if digest == replica.partition.log().set_aside_digest() {
            return Ok(true);
        }
        let Some(list) = list else {
            return replica
                .rewrite(|partition| Ok(partition.log().discard_set_aside(UndoId(u64::MAX))?))
                .await
                .map(|()| true);
        };
        let wanted = list.clone();
        let find_lacking = move |partition: &Partition| {
            let lacking = partition.log().lacking_of(&wanted)?;
            if !lacking.is_empty() {
                partition.log().check_room_to_set_aside(lacking.iter().map(|segment| segment.size).sum())?;
            }
            Ok(lacking)
        };
        let lacking = replica.rewrite(find_lacking).await?;
        self.copying = Some(Copying { as_of, list, lacking, position: Size(0) });
        Ok(false)
    }
}
