//! Reads all of a replica's checksums, before another copy is given up on the strength of this one.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use weir_base::{Result, blocking};
use weir_log::{Offset, Scrub, Size};

use crate::state::MoveCheck;
use crate::{Partition, PartitionError};

/// How much is read in one turn on a disk thread.
const STEP: Size = Size::mib(8);

/// How soon a check that has failed begins again.
const RETRY: Duration = Duration::from_secs(5);

/// Fails unless `partition` can be read from `offset` to its end, and has lost no record there.
pub async fn check_from(partition: &Arc<Partition>, offset: Offset) -> Result<()> {
    if let Some(lost) = partition.log().losses().into_iter().find(|lost| lost.end > offset) {
        return Err(PartitionError::HasLosses { partition: partition.name().into(), from: lost.start }.into());
    }
    let mut scrub = Scrub::starting_at(partition.log(), offset);
    while !scrub.is_done() {
        if !partition.is_open() {
            return Err(partition.not_leader());
        }
        let partition = partition.clone();
        scrub = blocking(move || partition.log().scrub(&mut scrub, STEP).map(|_| scrub)).await?;
    }
    Ok(())
}

/// Checks a replica in the background while that `is_wanted`, because a move is about to leave others out.
pub fn check_for_move(partition: &Arc<Partition>, is_wanted: bool) {
    let mut state = partition.state.lock();
    if !is_wanted {
        state.move_check = MoveCheck::Unwanted;
    } else if state.move_check == MoveCheck::Unwanted {
        state.move_check = MoveCheck::Running;
        tokio::spawn(run_until_passed(partition.clone()));
    }
}

async fn run_until_passed(partition: Arc<Partition>) {
    let check = async {
        while check_from(&partition, Offset(0)).await.is_err() {
            sleep(RETRY).await;
        }
    };
    tokio::select! {
        biased;
        () = partition.state.wait_until(|state| state.move_check != MoveCheck::Running || !partition.is_open()) => {}
        () = check => partition.state.update(|state| state.move_check = MoveCheck::Passed),
    }
}
