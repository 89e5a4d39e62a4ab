//! What Apicurio's serializers call, in versions 2 and 3 of its API.
//!
//! An artifact is a subject, and its content id is the schema's id.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use weir_broker::access::Caller;
use weir_broker::registry::{self, Deleted, Edit, IdRecord, Reference, RegistryError, Subjects, Submitted, Version};
use weir_broker::schema::SchemaType;
use weir_broker::{Broker, ErrorKind, Result};

use super::reply::refused;
use super::rights::{check_may_refer, check_may_register};
use super::schemas::{as_text, ask_by_id};
use super::subjects::ask_about;
use crate::request::{Body, By, Path, Query, text};

type Shared = State<Arc<Broker>>;

const DEFAULT_GROUP: &str = "default";

/// An artifact, and perhaps one of its versions: in a path, a query or a reference.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Artifact {
    #[serde(alias = "group_id")]
    group_id: Option<String>,
    #[serde(alias = "artifact_id")]
    artifact_id: String,
    version: Option<String>,
    name: String,
}

impl Artifact {
    fn subject(&self) -> String {
        match self.group_id.as_deref() {
            None | Some(DEFAULT_GROUP) => self.artifact_id.clone(),
            Some(group) => format!("{group}:{}", self.artifact_id),
        }
    }

    fn find(&self, subjects: &Subjects) -> Result<Version> {
        let version = self.version.as_deref().unwrap_or("latest").trim_start_matches("branch=");
        Ok(subjects.version(&self.subject(), version.parse()?, Deleted::Hidden)?)
    }

    fn as_reference(&self) -> Result<Reference> {
        let text = self.version.as_deref().unwrap_or("-1");
        let version = text.parse().map_err(|_| RegistryError::BadVersion(text.into()))?;
        Ok(Reference { name: self.name.clone(), subject: self.subject(), version })
    }

    /// It has the names of both versions of the API, whose clients pass over what they do not know.
    fn metadata(&self, subjects: &Subjects, version: &Version) -> Value {
        let schema_type = subjects.record(subjects.identity_of(version)).schema_type;
        json!({
            "groupId": self.group_id.as_ref().filter(|group| *group != DEFAULT_GROUP),
            "artifactId": self.artifact_id,
            "id": self.artifact_id,
            "version": version.number.to_string(),
            "globalId": registry::global_id_of(version.id),
            "contentId": version.id,
            "artifactType": schema_type,
            "type": schema_type,
            "state": "ENABLED",
        })
    }
}

#[derive(Deserialize)]
struct Content {
    content: String,
    references: Option<Vec<Artifact>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewArtifact {
    artifact_id: String,
    artifact_type: SchemaType,
    first_version: NewVersion,
}

#[derive(Deserialize)]
struct NewVersion {
    content: Content,
}

fn as_json(outcome: Result<Value>) -> Response {
    outcome.map_or_else(refused, |json| axum::Json(json).into_response())
}

fn references_of(subjects: &Subjects, identity: &IdRecord) -> Value {
    let references = subjects.record(identity).references.iter();
    references
        .map(|(it, _)| json!({"artifactId": it.subject, "version": it.version.to_string(), "name": it.name}))
        .collect()
}

/// Version 2 sends either the bare schema, or that and its references as JSON.
fn content_in(body: &Body<()>, headers: &HeaderMap) -> Result<Content, RegistryError> {
    let bad = |cause: String| RegistryError::BadRequest(format!("the body is not as expected: {cause}"));
    if text(headers, header::CONTENT_TYPE).contains(".extended+json") {
        return serde_json::from_slice(&body.bytes).map_err(|error| bad(error.to_string()));
    }
    Ok(Content {
        content: String::from_utf8(body.bytes.to_vec()).map_err(|error| bad(error.to_string()))?,
        references: None,
    })
}

async fn register(
    broker: &Broker,
    caller: &Caller,
    artifact: Artifact,
    schema_type: SchemaType,
    content: Content,
) -> Result<Value> {
    let subject = artifact.subject();
    check_may_register(caller, &subject)?;
    let references: Vec<Reference> =
        content.references.iter().flatten().map(Artifact::as_reference).collect::<Result<_>>()?;
    check_may_refer(caller, &references)?;
    let schema = Submitted { schema_type, text: content.content, references };
    let register = move |edit: &mut Edit| {
        let version = edit.register(&subject, &schema)?;
        Ok(artifact.metadata(edit.subjects(), &version))
    };
    broker.change_subjects(register).await
}

pub async fn create_v3(
    State(broker): Shared,
    caller: By,
    Path(group): Path<Artifact>,
    body: Body<NewArtifact>,
) -> Response {
    let created = async {
        let NewArtifact { artifact_id, artifact_type, first_version } =
            body.json().map_err(RegistryError::BadRequest)?;
        let version =
            register(&broker, &caller, Artifact { artifact_id, ..group }, artifact_type, first_version.content).await?;
        Ok(json!({"artifact": version, "version": version}))
    };
    as_json(created.await)
}

pub async fn create_v2(
    State(broker): Shared,
    caller: By,
    Path(group): Path<Artifact>,
    headers: HeaderMap,
    body: Body<()>,
) -> Response {
    let created = async {
        let artifact_id = text(&headers, HeaderName::from_static("x-registry-artifactid")).into();
        let schema_type =
            serde_json::from_value(text(&headers, HeaderName::from_static("x-registry-artifacttype")).into());
        let schema_type =
            schema_type.map_err(|error| RegistryError::BadRequest(format!("X-Registry-ArtifactType: {error}")))?;
        register(&broker, &caller, Artifact { artifact_id, ..group }, schema_type, content_in(&body, &headers)?).await
    };
    as_json(created.await)
}

async fn by_content(
    broker: &Broker,
    caller: &Caller,
    artifact: Artifact,
    headers: &HeaderMap,
    body: &Body<()>,
) -> Result<Value> {
    let text = content_in(body, headers)?.content;
    let subject = artifact.subject();
    let find = move |subjects: &Subjects, subject: &str| {
        Ok(artifact.metadata(subjects, &subjects.look_up_text(subject, &text)?))
    };
    ask_about(broker, caller, subject, find).await
}

pub async fn search_v3(
    State(broker): Shared,
    caller: By,
    Query(artifact): Query<Artifact>,
    headers: HeaderMap,
    body: Body<()>,
) -> Response {
    as_json(match by_content(&broker, &caller, artifact, &headers, &body).await {
        Err(error) if error.kind() == ErrorKind::UnknownSchema => Ok(json!({"count": 0, "versions": []})),
        found => found.map(|version| json!({"count": 1, "versions": [version]})),
    })
}

pub async fn search_v2(
    State(broker): Shared,
    caller: By,
    Path(artifact): Path<Artifact>,
    headers: HeaderMap,
    body: Body<()>,
) -> Response {
    as_json(by_content(&broker, &caller, artifact, &headers, &body).await)
}

async fn about<T: Send + 'static>(
    broker: &Broker,
    caller: &Caller,
    artifact: Artifact,
    show: fn(&Subjects, &Artifact, &Version) -> Result<T>,
) -> Result<T> {
    let subject = artifact.subject();
    ask_about(broker, caller, subject, move |subjects, _| show(subjects, &artifact, &artifact.find(subjects)?)).await
}

pub async fn metadata(State(broker): Shared, caller: By, Path(artifact): Path<Artifact>) -> Response {
    as_json(
        about(&broker, &caller, artifact, |subjects, artifact, version| Ok(artifact.metadata(subjects, version))).await,
    )
}

pub async fn content(State(broker): Shared, caller: By, Path(artifact): Path<Artifact>) -> Response {
    as_text(
        about(&broker, &caller, artifact, |subjects, _, it| Ok(subjects.text(subjects.identity_of(it), false)?)).await,
    )
}

pub async fn references(State(broker): Shared, caller: By, Path(artifact): Path<Artifact>) -> Response {
    as_json(
        about(&broker, &caller, artifact, |subjects, _, it| Ok(references_of(subjects, subjects.identity_of(it))))
            .await,
    )
}

#[derive(Deserialize)]
pub struct ById {
    id: String,
}

impl ById {
    /// Content ids and global ids do not overlap, so one route takes both.
    fn schema_id(self) -> String {
        self.id.parse().ok().and_then(registry::id_of_global).map_or(self.id, |id| id.to_string())
    }
}

pub async fn content_by_id(State(broker): Shared, Extension(caller): By, Path(by): Path<ById>) -> Response {
    as_text(
        ask_by_id(&broker, caller, by.schema_id(), |subjects, identity, _| Ok(subjects.text(identity, false)?)).await,
    )
}

pub async fn references_by_id(State(broker): Shared, Extension(caller): By, Path(by): Path<ById>) -> Response {
    as_json(
        ask_by_id(&broker, caller, by.schema_id(), |subjects, identity, _| Ok(references_of(subjects, identity))).await,
    )
}
