//! `/registry/schemas`, and a version's bare text.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use weir_broker::access::Caller;
use weir_broker::registry::{IdRecord, RegistryError, Subjects, Version};
use weir_broker::schema::SchemaType;
use weir_broker::{Broker, Result};

use super::reply::{Options, Reply, refused, schema_json, version_json};
use super::rights::{identify, need_to_read};
use super::subjects::ask_about;
use crate::request::{By, Path, Query};

type Shared = State<Arc<Broker>>;

/// As in Confluent's registry, a client pages through more than this.
const MAX_LISTED: usize = 1000;

/// Answers a question about the schema with this id or GUID, for someone who may read it.
pub async fn ask_by_id<T: Send + 'static>(
    broker: &Broker,
    caller: Caller,
    id: String,
    ask: impl FnOnce(&Subjects, &IdRecord, &Caller) -> Result<T> + Send + 'static,
) -> Result<T> {
    let id = id.parse().map_err(RegistryError::NoSuchId)?;
    broker.registry().read(move |subjects| ask(subjects, identify(subjects, id, &caller)?, &caller)).await
}

/// A browser is kept from taking it for a page.
pub fn as_text(text: Result<String>) -> Response {
    let headers = [(header::CONTENT_TYPE, "text/plain; charset=utf-8"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    text.map_or_else(refused, |text| (headers, text).into_response())
}

pub async fn types() -> Reply {
    Reply(Ok(json!([SchemaType::Avro, SchemaType::Json, SchemaType::Protobuf])))
}

/// There is only the default one.
pub async fn contexts() -> Reply {
    Reply(Ok(json!(["."])))
}

pub async fn list(State(broker): Shared, Extension(caller): By, Query(options): Query<Options>) -> Reply {
    let list = move |subjects: &Subjects| {
        let mut all = Vec::new();
        for name in subjects.names(options.deleted()) {
            if name.starts_with(&options.subject_prefix) && caller.may(need_to_read(name)) {
                let mut versions = subjects.versions(name, options.deleted())?;
                all.extend(versions.drain(if options.latest_only.0 { versions.len() - 1 } else { 0 }..));
            }
        }
        options.within_page(all).take(MAX_LISTED).map(|version| version_json(subjects, &version, &options)).collect()
    };
    Reply(broker.registry().read(list).await)
}

pub async fn get(
    State(broker): Shared,
    Extension(caller): By,
    Path(id): Path<String>,
    Query(options): Query<Options>,
) -> Reply {
    Reply(ask_by_id(&broker, caller, id, move |subjects, identity, _| schema_json(subjects, identity, &options)).await)
}

pub async fn text(
    State(broker): Shared,
    Extension(caller): By,
    Path(id): Path<String>,
    Query(options): Query<Options>,
) -> Response {
    let text = move |subjects: &Subjects, identity: &IdRecord, _: &Caller| {
        Ok(subjects.text(identity, options.is_serialized())?)
    };
    as_text(ask_by_id(&broker, caller, id, text).await)
}

pub async fn text_of_version(
    State(broker): Shared,
    caller: By,
    Path((subject, version)): Path<(String, String)>,
    Query(options): Query<Options>,
) -> Response {
    let text = move |subjects: &Subjects, subject: &str| {
        let version = subjects.version(subject, version.parse()?, options.deleted())?;
        Ok(subjects.text(subjects.identity_of(&version), options.is_serialized())?)
    };
    as_text(ask_about(&broker, &caller, subject, text).await)
}

pub async fn subjects(
    State(broker): Shared,
    Extension(caller): By,
    Path(id): Path<String>,
    Query(options): Query<Options>,
) -> Reply {
    Reply(uses(&broker, caller, id, options, |version| version.subject.into()).await)
}

pub async fn versions(
    State(broker): Shared,
    Extension(caller): By,
    Path(id): Path<String>,
    Query(options): Query<Options>,
) -> Reply {
    Reply(uses(&broker, caller, id, options, |it| json!({"subject": it.subject, "version": it.number})).await)
}

async fn uses(
    broker: &Broker,
    caller: Caller,
    id: String,
    options: Options,
    show: fn(Version) -> Value,
) -> Result<Value> {
    let list = move |subjects: &Subjects, identity: &IdRecord, caller: &Caller| {
        let uses = subjects.uses_of(identity.id, options.deleted());
        let mut shown = Vec::from_iter(uses.filter(|it| caller.may(need_to_read(&it.subject))).map(show));
        shown.dedup();
        Ok(options.page(shown))
    };
    ask_by_id(broker, caller, id, list).await
}
