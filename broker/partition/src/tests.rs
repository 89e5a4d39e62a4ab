//! Replicas on disks in memory, joined by direct calls. `tests/simulation` adds the faults.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use weir_base::{ErrorKind, NodeId, Result, Revision};
use weir_log::disk::SimulatedDisk;
use weir_log::{BatchBuilder, Codec, Folder, LeaderEpoch, LogConfig, ManualClock, NewRecord, Offset, Size, Timestamp};

use crate::*;

const LIMIT: Duration = Duration::from_secs(60);

pub fn nodes<All: FromIterator<NodeId>>(ids: &[i32]) -> All {
    ids.iter().copied().map(NodeId).collect()
}

pub fn session(node: i32) -> Session {
    Session { node: NodeId(node), run: 1 }
}

pub fn placed(replicas: &[i32], in_sync: &[i32], leader: i32) -> Placement {
    Placement {
        replicas: nodes(replicas),
        in_sync: nodes(in_sync),
        leader: Some(session(leader)),
        ..Placement::default()
    }
}

pub struct Members(pub Vec<Session>);

pub fn members(ids: &[i32]) -> Members {
    Members(ids.iter().copied().map(session).collect())
}

impl Membership for Members {
    fn has(&self, session: Session) -> bool {
        self.0.contains(&session)
    }

    fn is_up(&self, node: NodeId) -> bool {
        self.0.iter().any(|session| session.node == node)
    }
}

struct Direct(Arc<Partition>);

#[async_trait]
impl LeaderLink for Direct {
    async fn fetch(&self, request: FetchRequest, _: Duration) -> Result<FetchResponse> {
        Leader::of(&self.0).serve_fetch(request, DiskEpoch::default, || ()).await
    }

    async fn compare(&self, request: CompareRequest) -> Result<CompareResponse> {
        Leader::of(&self.0).serve_compare(request)
    }

    async fn check(&self, request: CheckRequest) -> Result<()> {
        Leader::of(&self.0).serve_check(request).await
    }

    async fn clocks(&self, request: ClocksRequest) -> Result<ClocksResponse> {
        Leader::of(&self.0).serve_clocks(request)
    }

    async fn set_aside(&self, request: SetAsideRequest) -> Result<SetAsideResponse> {
        Leader::of(&self.0).serve_set_aside(request)
    }

    async fn is_out_of_sync(&self, _: LeaderEpoch) -> Result<bool> {
        Ok(true)
    }
}

fn replica(flush_records: Option<u64>) -> Arc<Partition> {
    let folder = Folder::new(Arc::new(SimulatedDisk::new(0)), "/");
    let config = LogConfig { is_committed_by_caller: true, flush_records, ..LogConfig::default() };
    let partition = Partition::open(0, folder, Arc::new(ManualClock::new(Timestamp(0))), config).unwrap();
    partition.state.lock().is_confirmed = true;
    Arc::new(partition)
}

fn assign(replica: &Partition, node: i32, placement: &Placement) {
    let revision = Revision(placement.epoch.0 as u64);
    replica.assume_role(&Assignment {
        session: session(node),
        placement,
        revision,
        catalog: Revision(0),
        min_in_sync: 2,
    });
}

fn start_following(follower: &Arc<Partition>, node: i32, leader: &Arc<Partition>) {
    let config = FollowerConfig::new(session(node), DiskEpoch(0), LIMIT, 1);
    tokio::spawn(follow(follower.clone(), Direct(leader.clone()), Arc::new(config)));
}

fn batch() -> Vec<u8> {
    let mut builder = BatchBuilder::new(Codec::None, Size::mib(1));
    builder.push(NewRecord::default());
    builder.finish()
}

#[tokio::test]
async fn a_replica_with_a_fixed_placement_commits_by_itself_with_or_without_a_sync() {
    for (flush_records, synced) in [(Some(1), Offset(1)), (None, Offset(0))] {
        let partition = replica(flush_records);
        assert_eq!(partition.append(&mut batch(), None).unwrap_err().kind(), ErrorKind::NotLeader);
        assign(&partition, 1, &Placement::fixed(session(1), LeaderEpoch(0)));
        let appended = partition.append(&mut batch(), None).unwrap();
        assert!(partition.read(Offset(0)..Offset(1), Size::mib(1)).unwrap().is_none());
        partition.commit(&appended, LIMIT).await.unwrap();
        assert!(partition.read(Offset(0)..Offset(1), Size::mib(1)).unwrap().is_some());
        assert_eq!(partition.log().synced_offset(), synced);
    }
}

#[tokio::test]
async fn a_record_is_committed_only_once_the_follower_has_it() {
    let [leader, follower] = [(); 2].map(|()| replica(Some(1)));
    assign(&leader, 1, &placed(&[1, 2], &[1, 2], 1));
    assign(&follower, 2, &placed(&[1, 2], &[1, 2], 1));
    let appended = leader.append(&mut batch(), None).unwrap();
    assert_eq!(leader.commit(&appended, Duration::ZERO).await.unwrap_err().kind(), ErrorKind::InDoubt);

    start_following(&follower, 2, &leader);
    leader.commit(&appended, LIMIT).await.unwrap();
    assert_eq!(follower.log().synced_offset(), Offset(1));
    assert_eq!(follower.read(Offset(0)..Offset(1), Size::mib(1)).err().unwrap().kind(), ErrorKind::NotLeader);
}

#[tokio::test]
async fn a_deposed_leader_acknowledges_nothing_that_its_successor_lacks() {
    let [old, new] = [(); 2].map(|()| replica(Some(1)));
    let mut placement = placed(&[1, 2], &[1, 2], 1);
    assign(&old, 1, &placement);
    let lost = old.append(&mut batch(), None).unwrap();

    placement.set_leader(Some(session(2)));
    assign(&old, 1, &placement);
    assign(&new, 2, &placement);
    let kept = new.append(&mut batch(), None).unwrap();
    start_following(&old, 1, &new);
    new.commit(&kept, LIMIT).await.unwrap();
    assert_eq!(old.commit(&lost, LIMIT).await.unwrap_err().kind(), ErrorKind::InDoubt);
    assert_eq!(old.epoch_at(Offset(0)), placement.epoch);
}

#[tokio::test]
async fn a_follower_that_begins_at_its_leaders_start_knows_who_wrote_the_offsets_before_that() {
    let [leader, follower] = [(); 2].map(|()| replica(Some(1)));
    for epoch in [1, 1, 3] {
        leader.log().append(&mut batch(), LeaderEpoch(epoch)).unwrap();
    }
    leader.log().sync_to(Offset(3)).unwrap();
    leader.log().raise_high_watermark(Offset(3));
    leader.log().trim(Offset(3)).unwrap();

    let placement = Placement { epoch: LeaderEpoch(4), ..placed(&[1, 2], &[1, 2], 1) };
    assign(&leader, 1, &placement);
    assign(&follower, 2, &placement);
    let appended = leader.append(&mut batch(), None).unwrap();
    start_following(&follower, 2, &leader);
    leader.commit(&appended, LIMIT).await.unwrap();
    assert_eq!(follower.log().start_offset(), Offset(3));
    assert_eq!([0, 1, 2, 3].map(|offset| follower.epoch_at(Offset(offset)).0), [1, 1, 3, 4]);
}
