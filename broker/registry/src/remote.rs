//! Another registry, over Confluent's API. Only a clear "no such schema" counts as an answer when there is no schema.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::Agent;
use ureq::http::StatusCode;
use ureq::http::header::{ACCEPT, AUTHORIZATION};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};
use weir_base::quoted;
use weir_catalog::{Reference, SchemaRecord, Schemas};
use weir_log::Size;
use weir_schema::{SchemaId, SchemaType};
use weir_settings::{NamedFile, RegistrySettings};

use crate::error::{RegistryError, Result};
use crate::texts::{self, Candidate, MAX_REFERENCES};

const MAX_REPLY: Size = Size::mib(2);
const NO_SUBJECT: u32 = 40401;
const NO_SCHEMA: u32 = 40403;

pub struct Remote {
    settings: RegistrySettings,
    agent: Agent,
}

/// A schema, and all that it refers to.
pub struct Fetched {
    /// Each one's digest and record, after those that it refers to. The schema's own is the last.
    pub texts: Vec<(String, Arc<SchemaRecord>)>,
    pub digest: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    schema: String,
    schema_type: Option<SchemaType>,
    references: Option<Vec<Reference>>,
    id: Option<u32>,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

impl Remote {
    pub fn new(settings: RegistrySettings) -> Self {
        let certificates = |file: &NamedFile| -> Vec<Certificate<'static>> {
            let certificate = |item| if let Ok(PemItem::Certificate(it)) = item { Some(it) } else { None };
            parse_pem(&file.contents).filter_map(certificate).collect()
        };
        let roots = settings.ca.as_ref().map_or(RootCerts::WebPki, |ca| RootCerts::new_with_certs(&certificates(ca)));
        let identity = settings.identity.as_ref().and_then(|(chain, key)| {
            Some(ClientCert::new_with_certs(&certificates(chain), PrivateKey::from_pem(&key.contents).ok()?))
        });
        // The broker talks to the address in its file, and to no other.
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_global(Some(settings.timeout))
            .tls_config(TlsConfig::builder().root_certs(roots).client_cert(identity).build());
        Self { settings, agent: config.build().into() }
    }

    pub fn url(&self) -> &str {
        &self.settings.url
    }

    /// `None` if the registry says that it has no such schema. This blocks.
    pub fn fetch(&self, id: SchemaId) -> Result<Option<Fetched>> {
        let kind = if matches!(id, SchemaId::Guid(_)) { "guids" } else { "ids" };
        let Some(reply) = self.get(&format!("/schemas/{kind}/{id}"), NO_SCHEMA)? else { return Ok(None) };
        if matches!(id, SchemaId::Id(asked) if reply.id.is_some_and(|given| given != asked)) {
            return Err(self.failed(format!("it was asked for schema {id}, and gave another")));
        }
        let mut fetching =
            Fetching { remote: self, schemas: Schemas::default(), seen: BTreeMap::new(), texts: Vec::new() };
        match fetching.add(reply) {
            Ok(digest) => Ok(Some(Fetched { texts: fetching.texts, digest })),
            Err(error @ RegistryError::Remote { .. }) => Err(error),
            Err(error) => Err(self.failed(format!("as schema {id} it gave what weir cannot use: {error}"))),
        }
    }

    /// The id of a subject's latest version. This blocks.
    pub fn latest_id(&self, subject: &str) -> Result<u32> {
        let reply = self.get(&version_path(subject, "latest"), NO_SUBJECT)?;
        let reply = reply.ok_or_else(|| RegistryError::UnknownSubject(subject.into()))?;
        reply.id.ok_or_else(|| self.failed("it gave a version without an id"))
    }

    /// `None` if it is refused with the code for what is `absent`.
    fn get(&self, path: &str, absent: u32) -> Result<Option<Reply>> {
        let mut request = self.agent.get(format!("{}{path}", self.url()));
        request = request.header(ACCEPT, "application/vnd.schemaregistry.v1+json, application/json");
        if let Some((user, password)) = &self.settings.login {
            let login = [user.as_bytes(), b":", &password.contents].concat();
            request = request.header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(login)));
        }
        let failed = |error: ureq::Error| match error {
            ureq::Error::Timeout(_) => self.failed("it took longer than registry.timeout.ms"),
            other => self.failed(other),
        };
        let mut response = request.call().map_err(failed)?;
        let body = response.body_mut().with_config().limit(MAX_REPLY.0).read_to_vec().map_err(failed)?;
        let is_absent = || serde_json::from_slice(&body).is_ok_and(|Refusal { error_code }| error_code == absent);
        match response.status() {
            StatusCode::OK => serde_json::from_slice(&body)
                .map(Some)
                .map_err(|_| self.failed(format!("its answer to {path} is no schema"))),
            StatusCode::NOT_FOUND if is_absent() => Ok(None),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                Err(self.failed(format!("it answered {status}; check registry.user and registry.password.file")))
            }
            status => Err(self.failed(format!("it answered {status} to {path}"))),
        }
    }

    fn failed(&self, cause: impl ToString) -> RegistryError {
        RegistryError::Remote { url: self.url().into(), cause: cause.to_string().replace(char::is_control, " ") }
    }
}

fn version_path(subject: &str, version: impl std::fmt::Display) -> String {
    format!("/subjects/{}/versions/{version}", utf8_percent_encode(subject, NON_ALPHANUMERIC))
}

struct Fetching<'a> {
    remote: &'a Remote,
    /// Has the texts so far.
    schemas: Schemas,
    /// The digest of each subject's version. `None` while its own references are being fetched.
    seen: BTreeMap<(String, i32), Option<String>>,
    texts: Vec<(String, Arc<SchemaRecord>)>,
}

impl Fetching<'_> {
    /// Returns its digest.
    fn add(&mut self, reply: Reply) -> Result<String> {
        let mut references = Vec::new();
        for reference in reply.references.unwrap_or_default() {
            let digest = self.follow(&reference)?;
            references.push((reference, digest));
        }
        let record =
            SchemaRecord { schema_type: reply.schema_type.unwrap_or_default(), text: reply.schema, references };
        let Candidate { digest, record, .. } = Candidate::parse(record, &self.schemas)?;
        self.schemas.texts.insert(digest.clone(), record.clone());
        self.texts.push((digest.clone(), record));
        Ok(digest)
    }

    fn follow(&mut self, Reference { name, subject, version }: &Reference) -> Result<String> {
        let bad = |cause: String| RegistryError::BadReference { name: name.clone(), cause };
        let key = (subject.clone(), *version);
        if let Some(digest) = self.seen.get(&key) {
            return digest.clone().ok_or_else(|| bad("it refers to itself".into()));
        }
        if self.seen.len() >= MAX_REFERENCES {
            return Err(texts::too_many_references());
        }
        self.seen.insert(key.clone(), None);
        // A schema that is still in use may refer to a version that has been deleted since.
        let path = version_path(subject, format_args!("{version}?deleted=true"));
        let reply = self.remote.get(&path, NO_SUBJECT)?;
        let digest = self.add(reply.ok_or_else(|| bad(format!("there is no subject {}", quoted(subject))))?)?;
        self.seen.insert(key, Some(digest.clone()));
        Ok(digest)
    }
}
