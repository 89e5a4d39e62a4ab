//! The `[cluster]` table.

use std::collections::BTreeMap;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::time::Duration;

use weir_base::NodeId;
use weir_base::name::{self, quoted};
use weir_log::Disk;

use crate::advertised::Advertised;
use crate::broker_table;
use crate::limits::MAX_REPLICAS;
use crate::named_file::NamedFile;
use crate::value::{Kind, Value};

/// How many coordinators a cluster has for groups and transactions. Names are hashed by it, so it is part of the format.
pub const GROUPS_PARTITIONS: u32 = 6;

const NODE: &str = "cluster.node.id";
const LISTEN: &str = "cluster.listen";
const ADVERTISE: &str = "cluster.advertise";
const SECRET: &str = "cluster.secret.file";
const CA: &str = "cluster.tls.ca";
const ENDPOINTS: &str = "cluster.etcd.endpoints";
const PREFIX: &str = "cluster.etcd.prefix";
const ETCD_CA: &str = "cluster.etcd.tls.ca";
const ETCD_CERTIFICATE: &str = "cluster.etcd.tls.certificate";
const ETCD_KEY: &str = "cluster.etcd.tls.key";
const ETCD_USER: &str = "cluster.etcd.user";
const ETCD_PASSWORD: &str = "cluster.etcd.password.file";
const FACTOR: &str = "cluster.default.replication.factor";
const LAG: &str = "cluster.replica.lag.time.max.ms";
const SESSION: &str = "cluster.session.timeout.ms";

const FILES: [&str; 6] = [SECRET, CA, ETCD_CA, ETCD_CERTIFICATE, ETCD_KEY, ETCD_PASSWORD];
const NUMBERS: [(&str, Kind); 4] = [
    (NODE, Kind::Count { min: 0, max: i32::MAX as i64 }),
    (FACTOR, Kind::Count { min: 1, max: MAX_REPLICAS as i64 }),
    (LAG, Kind::millis(500)),
    // etcd grants no shorter lease.
    (SESSION, Kind::millis(2000)),
];

const SHORTEST_SECRET: usize = 16;

/// How a broker takes part in a cluster. Each field names the setting that it comes from.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterSettings {
    /// `node.id`
    pub node: NodeId,
    /// `listen`
    pub listen: SocketAddr,
    /// `advertise`, or else `listen`.
    pub advertised: Advertised,
    /// `secret.file`
    pub secret: NamedFile,
    /// `tls.ca`
    pub ca: Option<NamedFile>,
    /// `etcd.*`
    pub etcd: EtcdSettings,
    /// `default.replication.factor`
    pub(super) default_factor: u32,
    /// `replica.lag.time.max.ms`
    pub max_lag: Duration,
    /// `session.timeout.ms`
    pub session_timeout: Duration,
}

/// How to reach etcd.
#[derive(Clone, Debug, PartialEq)]
pub struct EtcdSettings {
    /// `etcd.endpoints`: URLs, without a slash at the end.
    pub endpoints: Vec<String>,
    /// `etcd.prefix`: what every key starts with.
    pub prefix: String,
    /// `etcd.tls.ca`: who signed etcd's certificate.
    pub ca: Option<NamedFile>,
    /// `etcd.tls.certificate` and `etcd.tls.key`, by which the broker identifies itself.
    pub identity: Option<(NamedFile, NamedFile)>,
    /// `etcd.user` and `etcd.password.file`
    pub login: Option<(String, NamedFile)>,
}

impl ClusterSettings {
    pub(super) fn load(&mut self, disk: &dyn Disk) -> Result<(), String> {
        let EtcdSettings { ca, identity, login, .. } = &mut self.etcd;
        let identity = identity.iter_mut().flat_map(|(certificate, key)| [certificate, key]);
        let others = self.ca.iter_mut().chain(ca).chain(identity).chain(login.iter_mut().map(|(_, file)| file));
        for file in others.chain([&mut self.secret]) {
            file.load(disk)?;
        }
        let secret = &self.secret;
        if secret.contents.len() < SHORTEST_SECRET || !secret.contents.iter().all(|byte| (b' '..=b'~').contains(byte)) {
            return Err(format!(
                "{secret:?} must be one line of at least {SHORTEST_SECRET} ASCII characters, saved as UTF-8; make one \
                 with `openssl rand -hex 32`, and give every broker the same"
            ));
        }
        Ok(())
    }
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    [LISTEN, ADVERTISE, ENDPOINTS, PREFIX, ETCD_USER].into_iter().chain(FILES).chain(NUMBERS.map(|(name, _)| name))
}

/// Gathers the table's settings one by one.
#[derive(Default)]
pub(super) struct ClusterBuilder {
    is_wanted: bool,
    listen: Option<SocketAddr>,
    advertised: Option<Advertised>,
    endpoints: Vec<String>,
    prefix: Option<String>,
    user: Option<String>,
    files: BTreeMap<&'static str, NamedFile>,
    numbers: BTreeMap<&'static str, Value>,
}

impl ClusterBuilder {
    pub fn set(&mut self, name: &str, items: &[String], folder: &Path) -> Result<(), String> {
        self.is_wanted = true;
        let text = items.join(",");
        let bad = || format!("{name} is {}, and must be a host and port such as \"10.0.0.1:9093\"", quoted(&text));
        if let Some((name, kind)) = NUMBERS.into_iter().find(|&(known, _)| known == name) {
            self.numbers.insert(name, kind.parse(name, &text)?);
        } else if let Some(name) = FILES.into_iter().find(|&known| known == name) {
            self.files.insert(name, NamedFile::new(name, folder, &text)?);
        } else {
            match name {
                LISTEN => {
                    self.listen = Some(text.to_socket_addrs().ok().and_then(|mut all| all.next()).ok_or_else(bad)?)
                }
                ADVERTISE => self.advertised = Some(Advertised::parse(&text).ok_or_else(bad)?),
                ENDPOINTS => self.endpoints = text.split(',').map(endpoint).collect::<Result<_, _>>()?,
                PREFIX => self.prefix = Some(format!("{}/", text.trim_end_matches('/'))),
                ETCD_USER => self.user = Some(text),
                _ => {
                    let remedy = broker_table::misplaced(name);
                    return Err(remedy.unwrap_or_else(|| name::unknown("setting", name, names())));
                }
            }
        }
        Ok(())
    }

    /// Checks the settings together. `None` if the file has no `[cluster]` table.
    pub fn finish(&self, has_tls: bool) -> Result<Option<ClusterSettings>, String> {
        if !self.is_wanted {
            return Ok(None);
        }
        let needs = |setting: &str, example: &str| format!("a broker in a cluster needs {setting}, such as {example}");
        let file = |setting: &str| self.files.get(setting).cloned();
        let is_set = |setting: &str| self.files.contains_key(setting);
        for (one, other, are_alike) in [
            (ETCD_CERTIFICATE, ETCD_KEY, is_set(ETCD_CERTIFICATE) == is_set(ETCD_KEY)),
            (ETCD_USER, ETCD_PASSWORD, self.user.is_some() == is_set(ETCD_PASSWORD)),
            ("[tls]", CA, has_tls == is_set(CA)),
        ] {
            if !are_alike {
                return Err(format!("in a cluster {one} and {other} go together; set both, or neither"));
            }
        }
        let is_plain = |endpoint: &String| endpoint.starts_with("http://");
        if (is_set(ETCD_CA) || is_set(ETCD_KEY)) && self.endpoints.iter().any(is_plain) {
            return Err(format!("there are settings for TLS to etcd, so each of {ENDPOINTS} must start with https://"));
        }

        let node = NodeId(self.numbers.get(NODE).ok_or_else(|| needs(NODE, "1"))?.number() as i32);
        let listen = self.listen.ok_or_else(|| needs(LISTEN, "\"10.0.0.1:9093\""))?;
        let advertised = self.advertised.clone().or_else(|| Advertised::parse(&listen.to_string()));
        let endpoints = Some(self.endpoints.clone()).filter(|endpoints| !endpoints.is_empty());
        // The cap is longer than any outage, and short enough to multiply and add to an instant without overflow.
        let time = |setting: &str, default: u64| {
            self.numbers
                .get(setting)
                .map_or(Duration::from_secs(default), Value::time)
                .min(Duration::from_hours(10_000))
        };
        Ok(Some(ClusterSettings {
            node,
            listen,
            advertised: advertised.ok_or_else(|| format!("others cannot connect to {listen}; set {ADVERTISE}"))?,
            secret: file(SECRET).ok_or_else(|| needs(SECRET, "\"cluster.secret\""))?,
            ca: file(CA),
            etcd: EtcdSettings {
                endpoints: endpoints.ok_or_else(|| needs(ENDPOINTS, "[\"http://10.0.0.1:2379\"]"))?,
                prefix: self.prefix.clone().unwrap_or("/weir/".into()),
                ca: file(ETCD_CA),
                identity: file(ETCD_CERTIFICATE).zip(file(ETCD_KEY)),
                login: self.user.clone().zip(file(ETCD_PASSWORD)),
            },
            default_factor: self.numbers.get(FACTOR).map_or(3, |factor| factor.number() as u32),
            max_lag: time(LAG, 10),
            session_timeout: time(SESSION, 3),
        }))
    }
}

/// Checks one of etcd's URLs. The error does not quote the URL, which may have a password in it.
fn endpoint(text: &str) -> Result<String, String> {
    let text = text.trim().trim_end_matches('/');
    let address = text.strip_prefix("http://").or(text.strip_prefix("https://")).and_then(Advertised::parse);
    address.map(|_| text.into()).ok_or_else(|| {
        format!("{ENDPOINTS} takes a scheme, a host and a port for each, as in [\"https://etcd-1.example:2379\"]")
    })
}
