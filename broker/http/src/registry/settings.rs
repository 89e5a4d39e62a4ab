//! `/registry/config` and `/registry/mode`, for one subject or for all.

use std::sync::Arc;

use axum::extract::State;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use weir_broker::access::{Caller, Need};
use weir_broker::registry::{Edit, RegistryError, SubjectSettings, Subjects};
use weir_broker::{Broker, Result, quoted};

use super::reply::{Options, Reply};
use super::rights::{need_to_manage, need_to_read};
use crate::request::{Body, By, Path, Query};

type Shared = State<Arc<Broker>>;
type Table = Body<Map<String, Value>>;

#[derive(Deserialize)]
pub struct Scope {
    subject: Option<String>,
}

pub async fn compatibility(
    State(broker): Shared,
    caller: By,
    Path(scope): Path<Scope>,
    Query(options): Query<Options>,
) -> Reply {
    let show = move |subjects: &Subjects, subject: Option<&str>| match subject {
        Some(name) if subjects.own_settings(subject).compatibility.is_none() && !options.default_to_global.0 => {
            Err(RegistryError::NoOwnCompatibility(name.into()))
        }
        _ => Ok(json!({"compatibilityLevel": subjects.compatibility(subject)})),
    };
    Reply(read(&broker, &caller, scope, show).await)
}

pub async fn mode(
    State(broker): Shared,
    caller: By,
    Path(scope): Path<Scope>,
    Query(options): Query<Options>,
) -> Reply {
    let show = move |subjects: &Subjects, subject: Option<&str>| match subject {
        Some(name) if subjects.own_settings(subject).mode.is_none() && !options.default_to_global.0 => {
            Err(RegistryError::NoOwnMode(name.into()))
        }
        _ => Ok(json!({"mode": subjects.mode(subject)})),
    };
    Reply(read(&broker, &caller, scope, show).await)
}

pub async fn set_compatibility(State(broker): Shared, caller: By, Path(scope): Path<Scope>, body: Table) -> Reply {
    let set = async {
        caller.check(need_to_manage(scope.subject.as_deref()))?;
        let level = only_setting(&body, "compatibility").map_err(RegistryError::BadCompatibility)?;
        let shown = json!({"compatibility": level});
        change(&broker, &caller, scope, format!("set {shown}"), move |it| it.compatibility = Some(level)).await?;
        Ok(shown)
    };
    Reply(set.await)
}

pub async fn set_mode(State(broker): Shared, caller: By, Path(scope): Path<Scope>, body: Table) -> Reply {
    let set = async {
        caller.check(need_to_manage(scope.subject.as_deref()))?;
        let mode = only_setting(&body, "mode").map_err(RegistryError::BadMode)?;
        let shown = json!({"mode": mode});
        change(&broker, &caller, scope, format!("set {shown}"), move |it| it.mode = Some(mode)).await?;
        Ok(shown)
    };
    Reply(set.await)
}

pub async fn reset_compatibility(State(broker): Shared, caller: By, Path(scope): Path<Scope>) -> Reply {
    let before = change(&broker, &caller, scope, "reset the compatibility".into(), |it| it.compatibility = None).await;
    Reply(before.map(|before| json!({"compatibilityLevel": before.compatibility})))
}

pub async fn reset_mode(State(broker): Shared, caller: By, Path(scope): Path<Scope>) -> Reply {
    let before = change(&broker, &caller, scope, "reset the mode".into(), |it| it.mode = None).await;
    Reply(before.map(|before| json!({"mode": before.mode})))
}

async fn read(
    broker: &Broker,
    caller: &Caller,
    Scope { subject }: Scope,
    show: impl FnOnce(&Subjects, Option<&str>) -> Result<Value, RegistryError> + Send + 'static,
) -> Result<Value> {
    caller.check(subject.as_deref().map_or(Need::Any, need_to_read))?;
    broker.registry().read(move |subjects| Ok(show(subjects, subject.as_deref())?)).await
}

/// Returns the settings that held before.
async fn change(
    broker: &Broker,
    caller: &Caller,
    Scope { subject }: Scope,
    act: String,
    change: impl Fn(&mut SubjectSettings) + Send + Sync + 'static,
) -> Result<SubjectSettings> {
    caller.check(need_to_manage(subject.as_deref()))?;
    let whose = subject.as_ref().map_or("the registry".into(), |subject| format!("subject {}", quoted(subject)));
    caller.audit(format_args!("{act} for {whose}"));
    let edit = move |edit: &mut Edit| {
        let subject = subject.as_deref();
        let compatibility = Some(edit.subjects().compatibility(subject));
        let mode = Some(edit.subjects().mode(subject));
        edit.set(subject, &change).map(|()| SubjectSettings { compatibility, mode })
    };
    broker.change_subjects(edit).await
}

/// Schemas are always compared in their normal form, so `normalize` changes nothing. Any other setting would be lost.
fn only_setting<T: DeserializeOwned>(body: &Table, name: &str) -> Result<T, String> {
    let mut table = body.json()?;
    let value = table.remove(name).and_then(|value| Some(value.as_str()?.to_ascii_uppercase()));
    if let Some((other, _)) = table.iter().find(|(other, value)| *other != "normalize" && !value.is_null()) {
        return Err(format!("weir has no setting {}; send only {name}", quoted(other)));
    }
    let value = value.ok_or_else(|| format!("{name} is missing, or is not a string"))?;
    serde_json::from_value(value.into()).map_err(|error| format!("{name}: {error}"))
}
