//! Typed calls between brokers. Each part of the broker defines its own requests, and adds them to the [`Router`].

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use weir_base::{Error, NodeId, Result, quoted};

pub use crate::brokers::Message;
use crate::{Brokers, TopicError};

/// For what another broker can answer at once.
pub const QUICK: Duration = Duration::from_secs(2);

/// Something that one broker asks another.
pub trait Request: Serialize + DeserializeOwned + Send + 'static {
    /// What it is called on the wire.
    const NAME: &'static str;

    /// The answer.
    type Response: Serialize + DeserializeOwned + Send + 'static;

    /// Bytes of the request that travel beside its JSON.
    fn body(&mut self) -> Option<&mut Vec<u8>> {
        None
    }

    /// Bytes of the answer that travel beside its JSON.
    fn response_body(_: &mut Self::Response) -> Option<&mut Vec<u8>> {
        None
    }
}

/// Asks another broker.
pub async fn call<R: Request>(
    brokers: &dyn Brokers,
    node: NodeId,
    mut request: R,
    limit: Duration,
) -> Result<R::Response> {
    let body = request.body().map(std::mem::take).unwrap_or_default();
    let answer = brokers.send(node, Message { head: encode(&(R::NAME, request)), body }, limit).await?;
    let decoded: serde_json::Result<Result<R::Response>> = serde_json::from_slice(&answer.head);
    let mut response = decoded.map_err(|cause| TopicError::UnreadableResponse { cause })??;
    if let Some(body) = R::response_body(&mut response) {
        *body = answer.body;
    }
    Ok(response)
}

/// Asks all the other brokers at once.
pub async fn call_others<R: Request + Clone>(
    brokers: &dyn Brokers,
    request: R,
    limit: Duration,
) -> BTreeMap<NodeId, Result<R::Response>> {
    let others = brokers.others();
    let calls = Vec::from_iter(others.iter().map(|&node| call(brokers, node, request.clone(), limit)));
    others.iter().copied().zip(join_all(calls).await).collect()
}

type Handler = Box<dyn Fn(&RawValue, Vec<u8>) -> Result<BoxFuture<'static, Message>> + Send + Sync>;

/// Takes other brokers' requests to the parts that answer them.
#[derive(Default)]
pub struct Router {
    handlers: BTreeMap<&'static str, Handler>,
}

impl Router {
    /// Has `handle` answer each `R`, given a copy of `part`.
    pub fn serve<Part, R, Answer>(&mut self, part: &Part, handle: impl Fn(Part, R) -> Answer + Send + Sync + 'static)
    where
        Part: Clone + Send + Sync + 'static,
        R: Request,
        Answer: Future<Output = Result<R::Response>> + Send + 'static,
    {
        let part = part.clone();
        let handler = move |json: &RawValue, bytes: Vec<u8>| {
            let mut request: R = serde_json::from_str(json.get()).map_err(unreadable)?;
            if let Some(body) = request.body() {
                *body = bytes;
            }
            Ok(handle(part.clone(), request).map(encode_response::<R>).boxed())
        };
        let earlier = self.handlers.insert(R::NAME, Box::new(handler));
        assert!(earlier.is_none(), "two requests are called {}", R::NAME);
    }

    /// Answers a request of another broker's.
    pub async fn answer(&self, request: Message) -> Message {
        match self.start(request) {
            Ok(answer) => answer.await,
            Err(error) => Message { head: encode(&Err::<(), Error>(error)), body: Vec::new() },
        }
    }

    fn start(&self, Message { head, body }: Message) -> Result<BoxFuture<'static, Message>> {
        let (name, json): (&str, &RawValue) = serde_json::from_slice(&head).map_err(unreadable)?;
        let handler = self.handlers.get(name).ok_or_else(|| unreadable(format!("{} is unknown", quoted(name))))?;
        handler(json, body)
    }
}

fn encode_response<R: Request>(mut response: Result<R::Response>) -> Message {
    let body = response.as_mut().ok().and_then(R::response_body).map(std::mem::take).unwrap_or_default();
    Message { head: encode(&response), body }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("requests and answers have text or numbers for map keys")
}

fn unreadable(cause: impl ToString) -> TopicError {
    TopicError::UnreadableRequest { cause: cause.to_string() }
}
