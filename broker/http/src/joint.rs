//! Routes for erasures, holds and searches across topics. A subject is always in the body, where no proxy logs it.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_broker::access::{Need, Right};
use weir_broker::{Broker, Error, ErrorKind, HoldRow, JointReceipt, ReceiptRow, SubjectRow, Topic, quoted};

use crate::error::{Failure, Result};
use crate::orders::{ErasureBody, Subject};
use crate::request::{Body, By, Path};

type Shared = State<Arc<Broker>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JointErasureBody {
    subject: Option<Subject>,
    /// In the place of `subject`.
    subjects: Option<Vec<Subject>>,
    /// Names, with * for any text.
    topics: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HoldBody {
    subject: Subject,
    /// Names, with * for any text.
    topics: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchBody {
    subject: Subject,
    /// Names, with * for any text. By default, all that the user may read.
    topics: Option<Vec<String>>,
    /// List the records' offsets too.
    #[serde(default)]
    offsets: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct JointErasures {
    erasures: Vec<JointReceipt>,
}

#[derive(Serialize, JsonSchema)]
pub struct SubjectErasures {
    /// Those across topics.
    erasures: Vec<JointReceipt>,
    /// Those that were ordered in one topic.
    topics: Vec<ReceiptRow>,
}

#[derive(Serialize, JsonSchema)]
pub struct JointHold {
    topics: Vec<HoldRow>,
}

#[derive(Serialize, JsonSchema)]
pub struct SubjectRecords {
    topics: Vec<SubjectRow>,
}

/// The topics that match, all of which the caller has this `right` on. The refusal does not say which is another's.
async fn matching(broker: &Broker, caller: &By, right: Right, patterns: &[String]) -> Result<Vec<Arc<Topic>>> {
    let topics = broker.cleaning().joint.matching(patterns).await?;
    if topics.iter().all(|topic| caller.may(Need::Topic(right, topic.name()))) {
        return Ok(topics);
    }
    Err(forbidden(caller, "matches; narrow the patterns"))
}

fn forbidden(caller: &By, what: &str) -> Failure {
    Error::new(
        ErrorKind::Forbidden,
        format!("user {} lacks the right to do that on a topic that it {what}", caller.name()),
    )
    .into()
}

fn may_see(caller: &By, rows: &[ReceiptRow]) -> bool {
    rows.iter().all(|row| caller.may(Need::Topic(Right::Admin, &row.topic)))
}

fn shown(patterns: &[String]) -> String {
    quoted(&patterns.join(","))
}

pub async fn erase(State(broker): Shared, caller: By, body: Body<JointErasureBody>) -> Result<Json<JointReceipt>> {
    let JointErasureBody { subject, subjects, topics: patterns } = body.json().map_err(Failure::invalid_request)?;
    let subjects = match (subject, subjects) {
        (Some(subject), None) => vec![subject],
        (None, Some(subjects)) => subjects,
        _ => return Err(Failure::invalid_request("give either subject or subjects")),
    };
    let subjects = subjects.into_iter().map(Subject::into_text).collect::<Result<Vec<_>>>()?;
    let topics = matching(&broker, &caller, Right::Admin, &patterns).await?;
    // A subject who is to be forgotten must not live on in the log.
    caller.audit(format_args!("erase {} subjects in topics {}", subjects.len(), shown(&patterns)));
    Ok(Json(broker.cleaning().joint.erase(&subjects, patterns, &topics, caller.name()).await?))
}

pub async fn erasures(State(broker): Shared, caller: By) -> Result<Json<JointErasures>> {
    let mut erasures = broker.cleaning().joint.receipts().await?;
    erasures.retain(|receipt| may_see(&caller, &receipt.topics));
    Ok(Json(JointErasures { erasures }))
}

pub async fn erasure(State(broker): Shared, caller: By, Path(id): Path<String>) -> Result<Json<JointReceipt>> {
    let receipt = broker.cleaning().joint.receipt(&id).await?;
    if may_see(&caller, &receipt.topics) { Ok(Json(receipt)) } else { Err(forbidden(&caller, "is about")) }
}

pub async fn erasures_of(State(broker): Shared, caller: By, body: Body<ErasureBody>) -> Result<Json<SubjectErasures>> {
    let subject = body.json().map_err(Failure::invalid_request)?.subject.into_text()?;
    let (mut erasures, mut topics) = broker.cleaning().joint.receipts_of(&subject).await?;
    erasures.retain(|receipt| may_see(&caller, &receipt.topics));
    topics.retain(|row| may_see(&caller, std::slice::from_ref(row)));
    Ok(Json(SubjectErasures { erasures, topics }))
}

pub async fn hold(State(broker): Shared, caller: By, body: Body<HoldBody>) -> Result<Json<JointHold>> {
    let (subject, topics) = read_hold(&broker, &caller, "hold", &body).await?;
    Ok(Json(JointHold { topics: broker.cleaning().joint.hold(subject, &topics).await? }))
}

pub async fn release(State(broker): Shared, caller: By, body: Body<HoldBody>) -> Result<Json<JointHold>> {
    let (subject, topics) = read_hold(&broker, &caller, "release", &body).await?;
    Ok(Json(JointHold { topics: broker.cleaning().joint.release(subject, &topics).await? }))
}

async fn read_hold(
    broker: &Broker,
    caller: &By,
    act: &str,
    body: &Body<HoldBody>,
) -> Result<(String, Vec<Arc<Topic>>)> {
    let HoldBody { subject, topics: patterns } = body.json().map_err(Failure::invalid_request)?;
    let subject = subject.into_text()?;
    let topics = matching(broker, caller, Right::Admin, &patterns).await?;
    caller.audit(format_args!("{act} {} in topics {}", quoted(&subject), shown(&patterns)));
    Ok((subject, topics))
}

pub async fn records_of(State(broker): Shared, caller: By, body: Body<SearchBody>) -> Result<Json<SubjectRecords>> {
    let SearchBody { subject, topics, offsets } = body.json().map_err(Failure::invalid_request)?;
    let topics = match topics {
        Some(patterns) => matching(&broker, &caller, Right::Read, &patterns).await?,
        None => {
            let mut all = broker.cleaning().joint.matching(&["*".into()]).await?;
            all.retain(|topic| caller.may(Need::Topic(Right::Read, topic.name())));
            all
        }
    };
    Ok(Json(SubjectRecords { topics: broker.cleaning().joint.find(&subject.into_text()?, &topics, offsets).await? }))
}
