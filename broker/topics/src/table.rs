//! A topic's live records, a page at a time, each from its partition's leader.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use weir_base::{Result, TopicId, blocking};
use weir_cleaner::Wanted;
use weir_log::{Offset, Record, Size};

use crate::asking::{
    ANSWER_LIMIT, INDEX_PATIENCE, await_index_until, check_is_compacted, leader_of, outlasting_elections,
};
use crate::calls::{Request, Router, call};
use crate::leadership::confirm_leadership;
use crate::lookup::plain_records;
use crate::topic::{Indexed, Readiness, read_selected};
use crate::{Topic, TopicError, Topics};

/// A page is made from about this much of the log.
const READ_SIZE: Size = Size::kib(256);

/// Reads a topic's table. Each partition's part is as of the moment at which it is begun.
pub struct Table {
    topic: Arc<Topic>,
    /// Where each partition ended that has been read.
    ends: Vec<Offset>,
    /// Where the next one is at.
    next: Offset,
    end: Option<Offset>,
    /// The policy that the first page went by.
    policy: Option<PolicyId>,
    unjudged: usize,
}

type PolicyId = Option<[u8; 16]>;

/// Some live records of one partition.
#[derive(Serialize, Deserialize)]
pub struct TablePage {
    /// Its number.
    pub partition: u32,
    next: Offset,
    end: Offset,
    policy: PolicyId,
    unjudged: usize,
    #[serde(skip)]
    batches: Vec<u8>,
}

impl TablePage {
    /// The records, in order. There may be none.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        plain_records(&self.batches)
    }
}

impl Table {
    /// Starts at the first partition.
    pub fn new(topic: Arc<Topic>) -> Result<Self> {
        check_is_compacted(&topic)?;
        Ok(Self { topic, ends: Vec::new(), next: Offset(0), end: None, policy: None, unjudged: 0 })
    }

    /// `None` once all have been read.
    pub async fn next_page(&mut self) -> Result<Option<TablePage>> {
        let topic = &self.topic;
        if self.ends.len() >= topic.partition_count() {
            return Ok(None);
        }
        let request =
            ReadTable { topic: topic.id().clone(), index: self.ends.len() as u32, from: self.next, end: self.end };
        let page = outlasting_elections(topic, || ask_leader(topic, request.clone())).await?;
        if *self.policy.get_or_insert(page.policy) != page.policy {
            return Err(TopicError::PolicyChangedDuringTable { topic: topic.name().into() }.into());
        }
        topic.counts().bytes_out.add(Size::of(&page.batches).0);
        self.unjudged += page.unjudged;
        self.next = page.next;
        self.end = Some(page.end);
        if page.next >= page.end {
            self.ends.extend(self.end.take());
            self.next = Offset(0);
        }
        Ok(Some(page))
    }

    /// For each partition that has been read, the offset from which a consumer misses nothing.
    pub fn next_offsets(&self) -> &[Offset] {
        &self.ends
    }

    /// How many records have been left out because the policy failed on them.
    pub fn unjudged(&self) -> usize {
        self.unjudged
    }
}

async fn ask_leader(topic: &Topic, request: ReadTable) -> Result<TablePage> {
    match leader_of(topic, request.index) {
        leader if leader == topic.brokers.node() => read_here(topic, request).await,
        leader => call(&*topic.brokers, leader, request, ANSWER_LIMIT).await,
    }
}

async fn read_here(topic: &Topic, ReadTable { index, from, end, .. }: ReadTable) -> Result<TablePage> {
    let deadline = Instant::now() + INDEX_PATIENCE;
    let partition = topic.partition(index.into())?;
    if end.is_none() {
        confirm_leadership(topic, &[(index, partition.leader_epoch())]).await?;
    }
    let end = end.unwrap_or(partition.stable_offset());
    // Its successor has begun this table.
    if end > partition.stable_offset() {
        return Err(topic.no_leader(index));
    }
    loop {
        let indexed = topic.indexed(&partition)?;
        if let Some(page) = blocking(move || read_page(&indexed, from, end)).await? {
            topic.check_standing(false)?;
            return Ok(page);
        }
        await_index_until(&partition, deadline).await?;
    }
}

/// `None` if it has to wait. This blocks on the disk.
fn read_page(indexed: &Indexed, from: Offset, end: Offset) -> Result<Option<TablePage>> {
    indexed.partition.check_serves()?;
    indexed.partition.log().check_outcomes_are_known()?;
    match indexed.reach(end) {
        Readiness::Ready => {}
        Readiness::Behind => return Ok(None),
        Readiness::Blocked(cause) => return Err(indexed.blocked_by(cause)),
    }
    let from = from.max(indexed.partition.start_offset());
    let found = match read_selected(indexed, Wanted::Table, from, end, READ_SIZE) {
        // Retention has just moved the log's start.
        Err(error) if matches!(error.log(), Some(weir_log::Error::OutOfRange { .. })) => return Ok(None),
        found => found?,
    };
    if found.is_held_back {
        return Ok(None);
    }
    let mut page = TablePage {
        partition: indexed.partition.index(),
        next: found.skipped_to,
        end,
        policy: indexed.source().policy.map(|policy| policy.identity().0),
        unjudged: found.unjudged,
        batches: Vec::new(),
    };
    if let Some(selected) = found.batches {
        page.next = selected.range.offsets().end;
        page.batches = selected.extract()?;
        indexed.partition.log().folder().check_reads()?;
    }
    Ok(Some(page))
}

/// Give a page of this partition's table. If it has no `end` yet, that is your last stable offset.
#[derive(Clone, Serialize, Deserialize)]
struct ReadTable {
    topic: TopicId,
    index: u32,
    from: Offset,
    end: Option<Offset>,
}

impl Request for ReadTable {
    const NAME: &'static str = "read_table";
    type Response = TablePage;

    fn response_body(page: &mut TablePage) -> Option<&mut Vec<u8>> {
        Some(&mut page.batches)
    }
}

/// Answers for the tables that other brokers are streaming.
pub fn serve_tables(router: &mut Router, topics: &Arc<Topics>) {
    router.serve(topics, |topics, request: ReadTable| async move {
        read_here(&*topics.known_to_leader(&request.topic)?, request).await
    });
}
