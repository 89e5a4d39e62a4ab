//! Commands that talk to a running broker over HTTP.

pub mod clean;
pub mod cluster;
pub mod consume;
pub mod erase;
pub mod explain;
pub mod get;
pub mod group;
pub mod hold;
pub mod plugin;
pub mod policy;
pub mod produce;
mod records;
pub mod schema;
pub mod subject;
pub mod table;
pub mod topic;
pub mod undo;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::header::{AUTHORIZATION, IF_MATCH};
use ureq::http::{Method, Request, Response};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, Body};
use weir_broker::settings::{NamedFile, RegistrySettings};

use crate::output;

pub const DEFAULT_URL: &str = "http://127.0.0.1:8082";

/// How long one of several brokers has to say that it is ready.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// The flags that every client command takes.
#[derive(Clone, clap::Args)]
pub struct Options {
    /// The broker's address, or several brokers' with commas between them
    #[arg(long, global = true, env = "WEIR_URL", default_value = DEFAULT_URL)]
    url: String,
    /// The user to log in as, whose secret is in WEIR_SECRET
    #[arg(long, global = true, env = "WEIR_USER", value_name = "NAME")]
    user: Option<String>,
    /// A PEM file with the certificate that signed the broker's [default: the public authorities]
    #[arg(long, global = true, env = "WEIR_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

impl Options {
    fn client(&self) -> Result<Client> {
        self.client_under("/v1", "WEIR_SECRET")
    }

    /// One whose paths are under `root`, and whose user's secret is in this variable.
    fn client_under(&self, root: &'static str, secret: &str) -> Result<Client> {
        // Errors show the address, and other users of the machine can see the flags.
        ensure!(!self.url.contains('@'), "the address has a user in it; give that with --user and WEIR_SECRET");
        let roots = self.ca.as_deref().map_or(Ok(RootCerts::WebPki), read_roots)?;
        // A proxy that is meant for the internet would not find the broker.
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .tls_config(TlsConfig::builder().root_certs(roots).build())
            .timeout_connect(Some(Duration::from_secs(10)));
        let with_scheme = |url: &str| {
            let scheme = if url.contains("://") { "" } else { "http://" };
            format!("{scheme}{}", url.trim_end_matches('/'))
        };
        let urls: Arc<[String]> = self.url.split(',').map(str::trim).map(with_scheme).collect();
        let authorization = self.user.as_deref().map(|user| authorization(user, secret)).transpose()?;
        Ok(Client { agent: config.build().into(), urls, root, chosen: Arc::default(), authorization, if_match: None })
    }

    /// The schema registry at `url`, or else the broker's, as this user would reach it.
    fn registry(&self, url: Option<&str>) -> Result<RegistrySettings> {
        let own = format!("{}/registry", self.client()?.choose());
        let mut registry = RegistrySettings::at(url.unwrap_or(&own)).map_err(|cause| anyhow!(cause))?;
        if let Some(user) = &self.user {
            registry.login =
                Some((user.clone(), NamedFile::given("WEIR_SECRET", secret_of(user, "WEIR_SECRET")?.into())));
        }
        registry.ca = self.ca.as_ref().map(std::fs::read).transpose()?.map(|pem| NamedFile::given("--ca", pem));
        Ok(registry)
    }

    /// Prints a reply as it is with `--json`, and otherwise as `render` has it.
    fn show<T: DeserializeOwned>(&self, reply: Value, render: impl FnOnce(T) -> String) -> Result<()> {
        if self.json {
            output::print(format_args!("{reply:#}"))
        } else {
            output::print(render(serde_json::from_value(reply)?))
        }
    }
}

fn read_roots(path: &Path) -> Result<RootCerts> {
    let pem = std::fs::read(path).with_context(|| format!("cannot read {} (--ca)", path.display()))?;
    let certificate = |item| if let Ok(PemItem::Certificate(it)) = item { Some(it) } else { None };
    let roots: Vec<_> =
        parse_pem(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem)).filter_map(certificate).collect();
    ensure!(!roots.is_empty(), "{} (--ca) has no certificate; give one as PEM, in UTF-8", path.display());
    Ok(RootCerts::new_with_certs(&roots))
}

fn secret_of(user: &str, variable: &str) -> Result<String> {
    ensure!(!user.contains(':'), "--user takes only the name; put the secret in {variable}");
    std::env::var(variable).ok().with_context(|| format!("--user needs its secret in {variable}"))
}

fn authorization(user: &str, variable: &str) -> Result<String> {
    let secret = secret_of(user, variable)?;
    Ok(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{secret}"))))
}

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    urls: Arc<[String]>,
    root: &'static str,
    /// The one that last answered.
    chosen: Arc<Mutex<Option<String>>>,
    authorization: Option<String>,
    /// The revision that what it changes has to be at.
    if_match: Option<u64>,
}

/// The broker's answer to a request that it did not carry out.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{message}{}", error.as_ref().map_or(String::new(), |error| format!(" ({error})")))]
struct Refusal {
    /// Other schema registries give none.
    error: Option<String>,
    message: String,
}

#[derive(Debug, thiserror::Error)]
#[error("no answer from {url} ({cause}); start a broker, or check --url or WEIR_URL")]
struct NoAnswer {
    url: String,
    cause: String,
    /// Whether the broker may have had the request.
    was_sent: bool,
}

fn is_before_connecting(error: &ureq::Error) -> bool {
    match error {
        ureq::Error::Io(error) => error.kind() == std::io::ErrorKind::ConnectionRefused,
        ureq::Error::HostNotFound | ureq::Error::ConnectionFailed | ureq::Error::Timeout(ureq::Timeout::Connect) => {
            true
        }
        _ => false,
    }
}

impl Client {
    /// For a broker that has neither users nor TLS.
    pub fn plain(url: String) -> Result<Self> {
        Options { url, user: None, ca: None, json: false }.client()
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(Method::GET, path, "")
    }

    /// `path` is under its root, and `body` is JSON or empty.
    pub fn send<T: DeserializeOwned>(&self, method: Method, path: &str, body: impl ToString) -> Result<T> {
        self.send_bytes(method, path, body.to_string().into_bytes())
    }

    /// Does `work`, with a bar for the topic's passes if it takes long.
    fn with_progress<T>(&self, topic: &str, work: impl FnOnce() -> T) -> T {
        let poll = || {
            let topic: Value = self.get(&topic_path(topic)).ok()?;
            let sum = |part: &str| {
                topic["partition_states"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|it| it["progress"][part].as_u64())
                    .sum()
            };
            Some((sum("done"), sum("total"))).filter(|&(_, total)| total > 0)
        };
        output::Bar::new().during(poll, work)
    }

    /// The broker to ask: the last that answered, or else the first that is ready, or else the first.
    fn choose(&self) -> String {
        let is_ready = |url: &&String| {
            let probe = self.agent.get(format!("{url}/readyz")).config().timeout_global(Some(PROBE_TIMEOUT)).build();
            probe.call().is_ok_and(|response| response.status().is_success())
        };
        let find = || self.urls.iter().filter(|_| self.urls.len() > 1).find(is_ready).unwrap_or(&self.urls[0]).clone();
        self.chosen.lock().expect("nothing panics under this lock").get_or_insert_with(find).clone()
    }

    fn send_bytes<T: DeserializeOwned>(&self, method: Method, path: &str, body: Vec<u8>) -> Result<T> {
        self.ask_any(&method, |url| read_json(url, self.send_to(url, &method, path, &body)?))
    }

    /// The body of a reply that may be too long to hold.
    fn stream(&self, path: &str) -> Result<impl Read + use<>> {
        let response = self.ask_any(&Method::GET, |url| self.send_to(url, &Method::GET, path, &[]))?;
        Ok(response.into_body().into_reader())
    }

    /// Has `ask` try one broker after another, until one answers.
    fn ask_any<T>(&self, method: &Method, ask: impl Fn(&str) -> Result<T>) -> Result<T> {
        let mut tries_left = self.urls.len();
        loop {
            tries_left -= 1;
            let outcome = ask(&self.choose());
            let Some(NoAnswer { was_sent, .. }) = outcome.as_ref().err().and_then(anyhow::Error::downcast_ref) else {
                return outcome;
            };
            *self.chosen.lock().expect("nothing panics under this lock") = None;
            // A change that may have been made is not asked for twice.
            if tries_left == 0 || *was_sent && method != Method::GET {
                return outcome;
            }
        }
    }

    /// Fails unless the broker has carried out the request.
    fn send_to(&self, url: &str, method: &Method, path: &str, body: &[u8]) -> Result<Response<Body>> {
        let request = Request::builder().method(method).uri(format!("{url}{}{path}", self.root));
        let request = self.authorization.iter().fold(request, |request, it| request.header(AUTHORIZATION, it));
        let request = self.if_match.iter().fold(request, |request, it| request.header(IF_MATCH, format!("\"{it}\"")));
        let request = request.body(body).with_context(|| format!("{url} is not a URL; check --url or WEIR_URL"))?;
        let response = self.agent.run(request).map_err(|error| unreachable(url, &error))?;
        if !response.status().is_success() {
            bail!(read_json::<Refusal>(url, response)?);
        }
        Ok(response)
    }
}

fn read_json<T: DeserializeOwned>(url: &str, mut response: Response<Body>) -> Result<T> {
    let body = response.body_mut().with_config().read_to_vec().map_err(|error| unreachable(url, &error))?;
    let status = response.status();
    serde_json::from_slice(&body)
        .with_context(|| format!("{url} answered {status}, but not as weir does; check --url or WEIR_URL"))
}

fn unreachable(url: &str, error: &ureq::Error) -> anyhow::Error {
    match error.to_string() {
        cause if cause.contains("certificate") => anyhow!(
            "cannot trust {url} ({cause}); give --ca the broker's authority, and see that its own certificate has CA:FALSE and names that host"
        ),
        cause => anyhow!(NoAnswer { url: url.into(), cause, was_sent: !is_before_connecting(error) }),
    }
}

fn topic_path(topic: &str) -> String {
    format!("/topics/{}", segment(topic))
}

/// Any text, as one segment of a path.
fn segment(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
