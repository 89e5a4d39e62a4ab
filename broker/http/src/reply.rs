//! Replies that several routes share.

use std::marker::PhantomData;

use axum::Json;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;

/// A reply that its handler encodes itself, as `Form` describes it.
pub struct Encoded<Form>(Response, PhantomData<Form>);

impl<Form> Encoded<Form> {
    pub fn new(response: impl IntoResponse) -> Self {
        Self(response.into_response(), PhantomData)
    }
}

impl<Form> IntoResponse for Encoded<Form> {
    fn into_response(self) -> Response {
        self.0
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Deleted {
    name: String,
    deleted: bool,
}

pub fn deleted(name: String) -> Json<Deleted> {
    Json(Deleted { name, deleted: true })
}
