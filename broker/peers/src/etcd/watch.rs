//! A watch on all of a cluster's keys.
//!
//! It does not ask for fragments, so etcd never splits a revision between messages.

use async_trait::async_trait;
use weir_broker::Revision;
use weir_broker::cluster::{Event, LinkError, Watch};

use super::failover::Members;
use super::failure::Failure;
use super::grpc::Answers;
use super::keys::Prefix;
use super::messages::{self, EVENT_DELETE, WatchCreateRequest, WatchRequest, WatchResponse, revision_of};
use super::methods::Method;

pub struct PrefixWatch {
    prefix: Prefix,
    url: String,
    /// The changes up to this revision are not wanted.
    after: Revision,
    state: State,
}

enum State {
    Open(Answers),
    Compacted,
    Failed(LinkError),
}

impl PrefixWatch {
    pub async fn open(members: &Members, prefix: &Prefix, after: Revision) -> Result<Self, LinkError> {
        let starting_at = |start_revision: u64| WatchRequest {
            create: Some(WatchCreateRequest { key: prefix.key(""), range_end: prefix.range_end(""), start_revision }),
        };
        let mut reply = members.open(&starting_at(after.0.saturating_add(1))).await?;
        // Many releases of etcd let a watch start at the very revision that they compacted at, and then leave out
        // that revision's removals (https://github.com/etcd-io/etcd/issues/18089). So a watch that has to catch up
        // starts one revision early, where such a compaction is reported. One that need not is spared the replay.
        if after.0 > 0 && revision_of(&reply.response.header) > after {
            reply = members.open(&starting_at(after.0)).await?;
        }
        let state = if reply.response.compact_revision > 0 { State::Compacted } else { State::Open(reply.rest) };
        Ok(Self { prefix: prefix.clone(), url: reply.url.into(), after, state })
    }

    fn wanted(&self, event: messages::Event) -> Option<Event> {
        let stored = self.prefix.stored(event.kv?);
        if stored.revision <= self.after {
            return None;
        }
        Some(match event.kind {
            EVENT_DELETE => Event::Delete { key: stored.key, revision: stored.revision },
            _ => Event::Put(stored),
        })
    }
}

#[async_trait]
impl Watch for PrefixWatch {
    async fn next(&mut self) -> Result<Option<Vec<Event>>, LinkError> {
        loop {
            let answers = match &mut self.state {
                State::Open(answers) => answers,
                State::Compacted => return Ok(None),
                State::Failed(error) => return Err(error.clone()),
            };
            // Nothing else is awaited, so a caller that gives up loses no event.
            match receive(answers).await {
                Ok(response) if response.compact_revision > 0 => self.state = State::Compacted,
                Ok(response) => {
                    let events = Vec::from_iter(response.events.into_iter().filter_map(|event| self.wanted(event)));
                    if !events.is_empty() {
                        return Ok(Some(events));
                    }
                }
                Err(Failure { cause, .. }) => {
                    let error = LinkError::Unreachable(format!("lost the watch on etcd at {}: {cause}", self.url));
                    self.state = State::Failed(error);
                }
            }
        }
    }
}

async fn receive(answers: &mut Answers) -> Result<WatchResponse, Failure> {
    let response = answers.next(None).await?;
    WatchRequest::check(&response)?;
    Ok(response)
}
