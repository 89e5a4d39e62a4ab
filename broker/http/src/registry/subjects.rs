//! `/registry/subjects` and `/registry/compatibility`.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};
use weir_broker::access::{Caller, Need};
use weir_broker::registry::{
    self, Deleted, Edit, Import, Reference, RegistryError, Subjects, Submitted, VersionChoice,
};
use weir_broker::schema::SchemaType;
use weir_broker::{Broker, Result, quoted};

use super::reply::{Options, Reply, version_json};
use super::rights::{check_may_refer, check_may_register, need_to_manage, need_to_read};
use crate::request::{Body, By, Path, Query};

type Shared = State<Arc<Broker>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SchemaBody {
    schema: String,
    schema_type: Option<SchemaType>,
    references: Option<Vec<Reference>>,
    id: Option<i64>,
    guid: Option<String>,
    version: Option<i32>,
    metadata: Option<Value>,
    rule_set: Option<Value>,
}

/// The schema in a request, and the names that it brings from another registry.
fn read(body: &Body<SchemaBody>, caller: &Caller) -> Result<(Submitted, Option<Import>)> {
    let body = body.json().map_err(RegistryError::BadRequest)?;
    // A client would take its rules for stored, and those may be what encrypts a field.
    if [&body.metadata, &body.rule_set].into_iter().flatten().any(|given| *given != json!({})) {
        return Err(RegistryError::BadRequest("weir keeps neither metadata nor rules with a schema".into()).into());
    }
    let guid = body.guid.map(|guid| guid.parse().map_err(|_| RegistryError::BadRequest("guid is not a GUID".into())));
    let guid = guid.transpose()?.map(weir_broker::schema::SchemaId::Guid);
    // Java writes -1 and 0 for none.
    let version = body.version.filter(|&version| version > 0);
    let import = body.id.filter(|&id| id > 0).map(|id| Import { id: id.try_into().unwrap_or(u32::MAX), guid, version });
    let references = body.references.unwrap_or_default();
    check_may_refer(caller, &references)?;
    Ok((Submitted { schema_type: body.schema_type.unwrap_or_default(), text: body.schema, references }, import))
}

/// Answers a question about `subject`, for someone who may read it.
pub async fn ask_about<T: Send + 'static>(
    broker: &Broker,
    caller: &Caller,
    subject: String,
    ask: impl FnOnce(&Subjects, &str) -> Result<T> + Send + 'static,
) -> Result<T> {
    caller.check(need_to_read(&subject))?;
    broker.registry().read(move |subjects| ask(subjects, &subject)).await
}

pub async fn list(State(broker): Shared, Extension(caller): By, Query(options): Query<Options>) -> Reply {
    let list = move |subjects: &Subjects| {
        let names = subjects.names(options.deleted()).filter(|name| name.starts_with(&options.subject_prefix));
        Ok(options.page(names.filter(|name| caller.may(need_to_read(name)))))
    };
    Reply(broker.registry().read(list).await)
}

pub async fn versions(
    State(broker): Shared,
    caller: By,
    Path(subject): Path<String>,
    Query(options): Query<Options>,
) -> Reply {
    let list = move |subjects: &Subjects, subject: &str| {
        Ok(options.page(subjects.versions(subject, options.deleted())?.iter().map(|version| version.number)))
    };
    Reply(ask_about(&broker, &caller, subject, list).await)
}

pub async fn version(
    State(broker): Shared,
    caller: By,
    Path((subject, version)): Path<(String, String)>,
    Query(options): Query<Options>,
) -> Reply {
    let get = move |subjects: &Subjects, subject: &str| {
        version_json(subjects, &subjects.version(subject, version.parse()?, options.deleted())?, &options)
    };
    Reply(ask_about(&broker, &caller, subject, get).await)
}

pub async fn referrers(State(broker): Shared, caller: By, Path((subject, version)): Path<(String, String)>) -> Reply {
    let list = move |subjects: &Subjects, subject: &str| {
        let number = subjects.version(subject, version.parse()?, Deleted::Shown)?.number;
        Ok(subjects
            .referrers(subject)
            .into_iter()
            .filter(|&(version, _)| version == number)
            .map(|(_, id)| id)
            .collect())
    };
    Reply(ask_about(&broker, &caller, subject, list).await)
}

pub async fn look_up(
    State(broker): Shared,
    Extension(caller): By,
    Path(subject): Path<String>,
    Query(options): Query<Options>,
    body: Body<SchemaBody>,
) -> Reply {
    let asker = caller.clone();
    let find = move |subjects: &Subjects, subject: &str| {
        version_json(subjects, &subjects.look_up(subject, &read(&body, &asker)?.0, options.deleted())?, &options)
    };
    Reply(ask_about(&broker, &caller, subject, find).await)
}

pub async fn register(State(broker): Shared, caller: By, Path(subject): Path<String>, body: Body<SchemaBody>) -> Reply {
    let registered = async {
        check_may_register(&caller, &subject)?;
        let (schema, import) = read(&body, &caller)?;
        if let Some(Import { id, .. }) = import {
            // An id decides how records are read in any topic.
            caller.check(Need::Broker)?;
            caller.audit(format_args!("import schema {id} into subject {}", quoted(&subject)));
        }
        let register = move |edit: &mut Edit| {
            let version = match import {
                Some(import) => edit.import(&subject, &schema, import)?,
                None => edit.register(&subject, &schema)?,
            };
            Ok(version_json(edit.subjects(), &version, &Options::default()))
        };
        broker.change_subjects(register).await?
    };
    Reply(registered.await)
}

/// The path has a subject, and perhaps a version.
#[derive(Deserialize)]
pub struct Target {
    subject: String,
    version: Option<String>,
}

impl Target {
    fn choice(&self) -> Result<Option<VersionChoice>, RegistryError> {
        self.version.as_deref().map(str::parse).transpose()
    }
}

pub async fn check(
    State(broker): Shared,
    Extension(caller): By,
    Path(target): Path<Target>,
    body: Body<SchemaBody>,
) -> Reply {
    let asker = caller.clone();
    let choice = target.choice();
    let check = move |subjects: &Subjects, subject: &str| {
        let objections = registry::check(subjects, subject, &read(&body, &asker)?.0, choice?)?;
        Ok(json!({"is_compatible": objections.is_empty(), "messages": objections}))
    };
    Reply(ask_about(&broker, &caller, target.subject, check).await)
}

pub async fn delete(
    State(broker): Shared,
    caller: By,
    Path(target): Path<Target>,
    Query(options): Query<Options>,
) -> Reply {
    let deleted = async {
        caller.check(need_to_manage(Some(&target.subject)))?;
        let choice = target.choice()?;
        let which = target.version.as_ref().map_or("all versions".into(), |version| format!("version {version}"));
        caller.audit(format_args!("delete {which} of subject {}", quoted(&target.subject)));
        let permanently = options.permanent.0;
        let delete = move |edit: &mut Edit| match choice {
            Some(choice) => edit.delete_version(&target.subject, choice, permanently).map(Value::from),
            None => edit.delete_subject(&target.subject, permanently).map(Value::from),
        };
        broker.change_subjects(delete).await
    };
    Reply(deleted.await)
}

/// weir ties no subject to a topic but by its name. Serializers ask first, and then go by that.
pub async fn associations(Path(names): Path<(String, String)>) -> Reply {
    Reply(Err(RegistryError::NoAssociations(names.1).into()))
}
