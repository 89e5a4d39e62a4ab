//! Sends a request to whichever of etcd's members answers, as the user that the settings name.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use weir_broker::cluster::LinkError;
use weir_broker::settings::EtcdSettings;

use super::failure::{Failure, Kind};
use super::grpc::{self, Answers, Call};
use super::member::{Channel, Member};
use super::messages::{AuthenticateRequest, AuthenticateResponse};
use super::methods::Method;
use crate::transport;

/// A request that failed for good. `kind` is for the callers that expect some refusals.
pub struct CallError {
    pub kind: Kind,
    error: LinkError,
}

impl From<CallError> for LinkError {
    fn from(failed: CallError) -> Self {
        failed.error
    }
}

/// A member's first answer, and the stream of any others.
pub struct Reply<'a, M: Method> {
    pub response: M::Response,
    pub rest: Answers,
    pub url: &'a str,
}

pub struct Members {
    members: Vec<Member>,
    /// The member that is tried first.
    preferred: AtomicUsize,
    /// The request that logs in, if there is a user.
    login: Option<Bytes>,
    /// Every member takes a token that one has given.
    token: Mutex<Option<HeaderValue>>,
}

impl Members {
    pub fn new(settings: &EtcdSettings) -> Result<Self, LinkError> {
        let mut config = transport::config(settings.ca.as_ref(), settings.identity.as_ref())?;
        config.alpn_protocols = vec![b"h2".into()];
        let tls = TlsConnector::from(Arc::new(config));
        let members = settings.endpoints.iter().map(|url| Member::new(url, &tls)).collect::<Result<_, _>>()?;
        let login = settings.login.as_ref().map(|(name, file)| {
            let password = String::from_utf8_lossy(&file.contents).into();
            grpc::frame(&AuthenticateRequest { name: name.clone(), password })
        });
        Ok(Self { members, preferred: AtomicUsize::new(0), login, token: Mutex::default() })
    }

    pub async fn call<M: Method>(&self, request: &M) -> Result<M::Response, CallError> {
        Ok(self.open(request).await?.response)
    }

    /// Tries each member once. A transaction that may have been made is not sent again.
    pub async fn open<M: Method>(&self, request: &M) -> Result<Reply<'_, M>, CallError> {
        let call = request.to_call();
        let first = self.preferred.load(Ordering::Relaxed);
        let mut causes = Vec::new();
        for index in (first..self.members.len()).chain(0..first) {
            let member = &self.members[index];
            let url = &member.url;
            let Failure { kind, cause } = match self.call_as_user::<M>(member.channel(M::TRAFFIC), &call).await {
                Ok((response, rest)) => return Ok(Reply { response, rest, url }),
                Err(failure) => failure,
            };
            match kind {
                Kind::Unauthorized => {
                    let error = LinkError::Refused(format!(
                        "etcd at {url} refused a request: {cause}; cluster.etcd.user must name a user who may read \
                         and write under cluster.etcd.prefix"
                    ));
                    return Err(CallError { kind, error });
                }
                Kind::Refused | Kind::NotFound | Kind::Compacted => {
                    let error = LinkError::Refused(format!("etcd at {url} refused a request: {cause}"));
                    return Err(CallError { kind, error });
                }
                Kind::Silent | Kind::Failed if !M::IS_REPEATABLE => {
                    self.pass_over(index);
                    let error =
                        LinkError::InDoubt(format!("etcd at {url} may or may not have stored a change: {cause}"));
                    return Err(CallError { kind, error });
                }
                Kind::Silent | Kind::Failed | Kind::Unavailable => {
                    self.pass_over(index);
                    causes.push(format!("{url}: {cause}"));
                }
            }
        }
        // Callers log an outage when its text changes, so the text must not depend on which member came first.
        causes.sort();
        let error = LinkError::Unreachable(format!("cannot reach etcd ({})", causes.join("; ")));
        Err(CallError { kind: Kind::Unavailable, error })
    }

    /// A call that fails late must not undo the choice that other calls have made since.
    fn pass_over(&self, index: usize) {
        let next = (index + 1) % self.members.len();
        let _ = self.preferred.compare_exchange(index, next, Ordering::Relaxed, Ordering::Relaxed);
    }

    /// Logs in if there is no token or the member turns it down. A member does that before it acts.
    async fn call_as_user<M: Method>(&self, channel: &Channel, call: &Call) -> Result<(M::Response, Answers), Failure> {
        let Some(login) = &self.login else { return call_once::<M>(channel, call, None).await };
        let known = self.token.lock().clone();
        if let Some(token) = &known {
            match call_once::<M>(channel, call, Some(token)).await {
                Err(failure) if failure.kind == Kind::Unauthorized => {}
                outcome => return outcome,
            }
        }
        let token = self.log_in(channel, login, known, call.patience).await?;
        call_once::<M>(channel, call, Some(&token)).await
    }

    /// A token other than `stale`.
    async fn log_in(
        &self,
        channel: &Channel,
        login: &Bytes,
        stale: Option<HeaderValue>,
        patience: Duration,
    ) -> Result<HeaderValue, Failure> {
        let too_slow = |_| Failure::unavailable(format!("no login within {patience:?}"));
        let _logging_in = timeout(patience, channel.logging_in.lock()).await.map_err(too_slow)?;
        let known = self.token.lock().clone();
        if let Some(token) = known.filter(|token| Some(token) != stale.as_ref()) {
            return Ok(token);
        }
        let call = Call { path: "Auth/Authenticate", message: login.clone(), is_endless: false, patience };
        let (response, _) = channel.call::<AuthenticateResponse>(&call, None).await.map_err(login_failure)?;
        let mut token =
            HeaderValue::try_from(response.token).map_err(|_| Failure::unavailable("its token is unreadable"))?;
        token.set_sensitive(true);
        *self.token.lock() = Some(token.clone());
        Ok(token)
    }
}

async fn call_once<M: Method>(
    channel: &Channel,
    call: &Call,
    token: Option<&HeaderValue>,
) -> Result<(M::Response, Answers), Failure> {
    let (response, rest) = channel.call(call, token).await?;
    M::check(&response)?;
    Ok((response, rest))
}

fn login_failure(Failure { kind, cause }: Failure) -> Failure {
    match kind {
        // Whatever became of the login, the request that needed it has not been acted on.
        Kind::Silent | Kind::Failed | Kind::Unavailable => Failure::unavailable(cause),
        _ => Failure {
            kind: Kind::Refused,
            cause: format!("{cause}; check cluster.etcd.user and cluster.etcd.password.file"),
        },
    }
}
