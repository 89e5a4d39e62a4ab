//! One request to whichever of etcd's members answers. Everything here blocks.

use std::io::{BufRead, BufReader, ErrorKind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, Timeout};
use weir_core::settings::{EtcdSettings, NamedFile};
use weir_core::{Error, Result};

/// A member that is slower than this to connect to is passed over.
const CONNECTING: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Range,
    Transact,
    Watch,
    Grant,
    Renew,
    Revoke,
    LogIn,
}

impl Call {
    /// Its path, and how long it may take. A renewal must leave time to try another member.
    fn route(self) -> (&'static str, Duration) {
        let (path, millis) = match self {
            Self::Range => ("kv/range", 3000),
            Self::Transact => ("kv/txn", 5000),
            Self::Watch => ("watch", 3000),
            Self::Grant => ("lease/grant", 3000),
            Self::Renew => ("lease/keepalive", 1000),
            Self::Revoke => ("lease/revoke", 3000),
            Self::LogIn => ("auth/authenticate", 3000),
        };
        (path, Duration::from_millis(millis))
    }
}

/// How a member failed to answer.
enum Failure {
    /// It never got the request.
    Absent(String),
    /// It may have acted on it.
    Silent(String),
    /// It understood, and said no.
    Refused(String),
}

pub struct Gateway {
    agent: Agent,
    endpoints: Vec<String>,
    /// The endpoint that answered last.
    current: AtomicUsize,
    login: Option<Value>,
    token: Mutex<Option<String>>,
}

impl Gateway {
    pub fn new(EtcdSettings { endpoints, ca, identity, login, .. }: &EtcdSettings) -> Result<Self> {
        let roots =
            ca.as_ref().map(certificates).transpose()?.map_or(RootCerts::WebPki, |all| RootCerts::new_with_certs(&all));
        let identity = identity.as_ref().map(|(chain, key)| {
            let no_key =
                |_| Error::InvalidConfig(format!("{key:?} has no private key; give one as PEM, without a passphrase"));
            Ok::<_, Error>(ClientCert::new_with_certs(
                &certificates(chain)?,
                PrivateKey::from_pem(&key.contents).map_err(no_key)?,
            ))
        });
        let tls = TlsConfig::builder().root_certs(roots).client_cert(identity.transpose()?).build();
        // A proxy that is meant for the internet would not find etcd, and a redirect must not get the token.
        let config = Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0).tls_config(tls);
        let agent = config
            .timeout_connect(Some(CONNECTING))
            .max_idle_connections_per_host(16)
            .max_idle_connections(16)
            .build()
            .into();
        let login = login
            .as_ref()
            .map(|(name, file)| json!({"name": name, "password": String::from_utf8_lossy(&file.contents)}));
        Ok(Self { agent, endpoints: endpoints.clone(), current: AtomicUsize::new(0), login, token: Mutex::default() })
    }

    /// Tries each member once. A transaction that may have been made is not sent again.
    pub fn call(&self, call: Call, request: &Value) -> Result<Value> {
        let (first, mut causes) = (self.current.load(Ordering::Relaxed), Vec::new());
        for nth in (0..self.endpoints.len()).map(|step| (first + step) % self.endpoints.len()) {
            let endpoint = &self.endpoints[nth];
            let failure = match self.call_as_user(endpoint, call, request) {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            self.current.store((nth + 1) % self.endpoints.len(), Ordering::Relaxed);
            match failure {
                Failure::Refused(cause) => {
                    return Err(Error::InvalidConfig(format!("etcd at {endpoint} refused a request: {cause}")));
                }
                Failure::Silent(cause) if call == Call::Transact => {
                    return Err(Error::InDoubt(format!(
                        "etcd at {endpoint} may or may not have stored a change: {cause}"
                    )));
                }
                Failure::Absent(cause) | Failure::Silent(cause) => causes.push(format!("{endpoint}: {cause}")),
            }
        }
        causes.sort();
        Err(Error::Unreachable(format!("cannot reach etcd ({})", causes.join("; "))))
    }

    /// A token runs out when it is not used, and when etcd's users change.
    fn call_as_user(&self, endpoint: &str, call: Call, request: &Value) -> Result<Value, Failure> {
        let Some(login) = &self.login else { return self.post(endpoint, call, request, None) };
        let token = self.token.lock().clone();
        match token.map(|token| self.post(endpoint, call, request, Some(&token))) {
            None | Some(Err(Failure::Refused(_))) => {}
            Some(outcome) => return outcome,
        }
        let absent =
            |failure: Failure| if let Failure::Silent(cause) = failure { Failure::Absent(cause) } else { failure };
        let token = self.post(endpoint, Call::LogIn, login, None).map_err(absent)?["token"].as_str().map(String::from);
        self.token.lock().clone_from(&token);
        self.post(endpoint, call, request, token.as_deref())
    }

    fn post(&self, endpoint: &str, call: Call, request: &Value, token: Option<&str>) -> Result<Value, Failure> {
        let (path, limit) = call.route();
        let post = self.agent.post(format!("{endpoint}/v3/{path}")).config().timeout_global(Some(limit)).build();
        let post = token.into_iter().fold(post, |post, token| post.header("authorization", token));
        let response = post.send(request.to_string()).map_err(|error| match &error {
            ureq::Error::Io(cause) if cause.kind() != ErrorKind::ConnectionRefused => {
                Failure::Silent(error.to_string())
            }
            ureq::Error::Timeout(timeout) if *timeout != Timeout::Connect => Failure::Silent(error.to_string()),
            ureq::Error::Protocol(_) => Failure::Silent(error.to_string()),
            _ => Failure::Absent(error.to_string()),
        })?;
        let (status, mut lines) = (response.status(), BufReader::new(response.into_body().into_reader()).lines());
        let mut next = || {
            let line =
                lines.next().and_then(Result::ok).ok_or_else(|| Failure::Silent("its answer was cut short".into()))?;
            let strange = |_| Failure::Absent(format!("it answered {status}, and not as etcd 3.4 or later does"));
            serde_json::from_str::<Value>(&line).map_err(strange)
        };

        let mut answer = next()?;
        let error = if answer["error"].is_object() { &answer["error"] } else { &answer };
        if let Some(message) = error["message"].as_str() {
            return match error["code"].as_u64().or(error["grpc_code"].as_u64()) {
                Some(NOT_FOUND) if call == Call::Revoke => Ok(Value::Null),
                Some(code) if REFUSALS.contains(&code) => Err(Failure::Refused(message.into())),
                _ => Err(Failure::Silent(message.into())),
            };
        }
        match call {
            Call::Watch if answer["result"]["canceled"] == true => {
                Err(Failure::Refused(answer["result"]["cancel_reason"].to_string()))
            }
            // The first message only says that the watch has begun. To wait in vain for the next is no failure.
            Call::Watch => Ok(next().unwrap_or_default()),
            // Read to its end, the connection can be used again.
            Call::Renew => Ok((answer["result"].take(), next()).0),
            _ => Ok((answer, next()).0),
        }
    }
}

/// gRPC's codes.
const NOT_FOUND: u64 = 5;
/// An invalid argument, not found, no permission, no room, a failed precondition, and no login.
const REFUSALS: [u64; 6] = [3, NOT_FOUND, 7, 8, 9, 16];

fn certificates(file: &NamedFile) -> Result<Vec<Certificate<'static>>> {
    let certificate = |item| if let Ok(PemItem::Certificate(it)) = item { Some(it) } else { None };
    let found = Some(Vec::from_iter(parse_pem(&file.contents).filter_map(certificate))).filter(|all| !all.is_empty());
    found.ok_or_else(|| Error::InvalidConfig(format!("{file:?} has no certificate; give one as PEM, in UTF-8")))
}
