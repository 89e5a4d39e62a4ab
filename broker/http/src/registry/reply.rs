//! The registry's replies, and its errors.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use weir_broker::registry::{Deleted, IdRecord, RegistryError, Subjects, Version};
use weir_broker::{Error, Result};

use crate::error::Failure;

const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";

/// A handler's result, as JSON.
pub struct Reply(pub Result<Value>);

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        match self.0 {
            Ok(json) => ([(header::CONTENT_TYPE, CONTENT_TYPE)], json.to_string()).into_response(),
            Err(error) => refused(error),
        }
    }
}

pub fn refused(error: Error) -> Response {
    let code = error.cause().map(RegistryError::code);
    refusal(Failure::from(error).with_code(code))
}

/// Any failure, with the code that Confluent's clients go by.
pub fn refusal(failure: Failure) -> Response {
    let code = failure.code().unwrap_or(u32::from(failure.status().as_u16()) * 100 + 1);
    let status = std::iter::successors(Some(code), |code| Some(code / 10)).find(|&start| start < 1000);
    let status = status.and_then(|status| StatusCode::from_u16(status as u16).ok()).unwrap_or(failure.status());
    let mut response = failure.with_code(Some(code)).into_response();
    *response.status_mut() = status;
    response
}

/// The query parameters of all routes. Clients send many more, which change nothing here.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Options {
    deleted: Flag,
    pub permanent: Flag,
    pub default_to_global: Flag,
    pub latest_only: Flag,
    pub subject_prefix: String,
    format: String,
    offset: usize,
    limit: Option<i64>,
}

/// Python writes `True`.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Flag(pub bool);

impl TryFrom<String> for Flag {
    type Error = std::str::ParseBoolError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.to_ascii_lowercase().parse().map(Self)
    }
}

impl Options {
    pub fn deleted(&self) -> Deleted {
        if self.deleted.0 { Deleted::Shown } else { Deleted::Hidden }
    }

    pub fn is_serialized(&self) -> bool {
        self.format.eq_ignore_ascii_case("serialized")
    }

    /// The part of a list that is asked for. A limit of -1 is none.
    pub fn within_page<T>(&self, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        let limit = self.limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
        items.into_iter().skip(self.offset).take(limit)
    }

    pub fn page(&self, items: impl IntoIterator<Item = impl Into<Value>>) -> Value {
        self.within_page(items).collect()
    }
}

pub fn schema_json(subjects: &Subjects, identity: &IdRecord, options: &Options) -> Result<Value> {
    let record = subjects.record(identity);
    let mut json = json!({
        "id": identity.id,
        "guid": identity.guid,
        "schemaType": record.schema_type,
        "schema": subjects.text(identity, options.is_serialized())?,
    });
    if !record.references.is_empty() {
        json["references"] = record.references.iter().map(|(reference, _)| json!(reference)).collect();
    }
    Ok(json)
}

pub fn version_json(subjects: &Subjects, version: &Version, options: &Options) -> Result<Value> {
    let mut json = schema_json(subjects, subjects.identity_of(version), options)?;
    json["subject"] = version.subject.as_str().into();
    json["version"] = version.number.into();
    json["deleted"] = version.is_deleted.into();
    Ok(json)
}
