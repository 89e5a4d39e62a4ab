//! What each of a handler's arguments, and its result, says about its route.

use axum::extract::State;
use axum::http::HeaderMap;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde_json::{Value, json};

use super::{Operation, Schemas};
use crate::error::Result;
use crate::reply::Encoded;
use crate::request::{Body, IdempotencyHeader, Path, Precondition, Query, TopicPartition};
use crate::unread::Reads;

/// What a body looks like.
pub trait Form {
    /// Each media type, with its schema.
    fn content(schemas: &mut Schemas) -> Value;
}

impl<T: JsonSchema> Form for T {
    fn content(schemas: &mut Schemas) -> Value {
        json!({"application/json": {"schema": schemas.subschema_for::<T>()}})
    }
}

/// A function that takes `Arguments`, all of which can be described, as can its result.
pub trait Signature<Arguments> {
    const READS: Reads;

    fn describe(operation: &mut Operation<'_>);
}

macro_rules! signatures {
    ($(($($argument:ident),*))*) => {$(
        impl<Function, Reply, $($argument: Part),*> Signature<($($argument,)*)> for Function
        where
            Function: FnOnce($($argument),*) -> Reply,
            Reply: Future<Output: Part>,
        {
            const READS: Reads = Reads {
                query: false $(|| $argument::IS_QUERY)*,
                body: false $(|| $argument::IS_BODY)*,
            };

            fn describe(operation: &mut Operation<'_>) {
                $($argument::describe(operation);)*
                Reply::Output::describe(operation);
            }
        }
    )*};
}

signatures! { () (A) (A, B) (A, B, C) (A, B, C, D) (A, B, C, D, E) (A, B, C, D, E, F) (A, B, C, D, E, F, G) }

pub trait Part {
    const IS_QUERY: bool = false;
    const IS_BODY: bool = false;

    fn describe(_: &mut Operation<'_>) {}
}

impl<T> Part for State<T> {}
impl<T> Part for Extension<T> {}
impl Part for HeaderMap {}

// The route's name has the path's parameters.
impl<T> Part for Path<T> {}
impl Part for TopicPartition {}

impl Part for IdempotencyHeader {
    fn describe(operation: &mut Operation<'_>) {
        let schema = json!({"type": "string", "minLength": 1, "maxLength": Self::LONGEST});
        operation.parameters.push(json!({"name": Self::NAME, "in": "header", "required": false, "schema": schema}));
    }
}

impl Part for Precondition {
    fn describe(operation: &mut Operation<'_>) {
        for name in ["If-Match", "If-None-Match"] {
            operation
                .parameters
                .push(json!({"name": name, "in": "header", "required": false, "schema": {"type": "string"}}));
        }
    }
}

impl<T: JsonSchema> Part for Query<T> {
    const IS_QUERY: bool = true;

    fn describe(operation: &mut Operation<'_>) {
        let query = operation.requests.subschema_for::<T>().to_value();
        for (name, schema) in query["properties"].as_object().into_iter().flatten() {
            let required = query["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            operation.parameters.push(json!({"name": name, "in": "query", "required": required, "schema": schema}));
        }
    }
}

impl<T: Form> Part for Body<T> {
    const IS_BODY: bool = true;

    fn describe(operation: &mut Operation<'_>) {
        operation.fields.insert("requestBody".into(), json!({"content": T::content(operation.requests)}));
    }
}

impl<T: Form> Part for Encoded<T> {
    fn describe(operation: &mut Operation<'_>) {
        let success = json!({"description": "Success", "content": T::content(operation.replies)});
        operation.fields.insert("responses".into(), json!({"200": success}));
    }
}

impl<T: JsonSchema> Part for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        Encoded::<T>::describe(operation);
    }
}

impl<T: Part> Part for Result<T> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}
