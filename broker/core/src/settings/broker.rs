//! The settings of the broker as a whole.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZero;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_log::Size;

use super::cluster::{self, ClusterBuilder, ClusterSettings};
use super::topic::table::{MIN_IN_SYNC, SETTINGS, Setting};
use super::value::{Kind, UNLIMITED};
use super::{Limits, MAX_PARTITIONS, TopicConfig, Value, limits};
use crate::access::{TlsFiles, User};
use crate::name::{self, quoted};

pub(super) const LISTEN_HTTP: &str = "listen.http";
pub(super) const LISTEN_KAFKA: &str = "listen.kafka";
pub(super) const ADVERTISE_KAFKA: &str = "advertise.kafka";
pub(super) const LOG_DIRS: &str = "log.dirs";
const ALLOW_ANONYMOUS: &str = "allow.anonymous";
const ALLOWED_HOSTS: &str = "http.allowed.hosts";
pub(super) const CLEANER_RATE: &str = "log.cleaner.io.max.bytes.per.second";
const TLS_CERTIFICATE: &str = "tls.certificate";
const TLS_KEY: &str = "tls.key";

const HOUR: Duration = Duration::from_hours(1);

/// The broker's own settings, with the defaults that are constant. Those that give topics their
/// defaults are in [`SETTINGS`].
const OWN: [(&str, Kind, Option<&str>); 17] = [
    (ALLOW_ANONYMOUS, Kind::Switch, Some("false")),
    ("auto.create.topics.enable", Kind::Switch, Some("true")),
    ("group.initial.rebalance.delay.ms", Kind::millis(0), Some("0")),
    ("group.max.session.timeout.ms", Kind::millis(1), Some("30m")),
    ("group.min.session.timeout.ms", Kind::millis(0), Some("6s")),
    ("log.cleaner.backoff.ms", Kind::millis(0), Some("15s")),
    ("log.cleaner.dedupe.buffer.size", Kind::Bytes { min: 64 << 10, max: i64::MAX }, Some("128MiB")),
    ("log.cleaner.enable", Kind::Switch, Some("true")),
    (CLEANER_RATE, Kind::Bytes { min: UNLIMITED, max: i64::MAX }, Some("-1")),
    ("log.cleaner.threads", Kind::Count { min: 1, max: 256 }, None),
    ("log.retention.check.interval.ms", Kind::millis(1), Some("5m")),
    ("log.retention.hours", Kind::Time { min: UNLIMITED, unit: HOUR }, None),
    ("log.retention.minutes", Kind::Time { min: UNLIMITED, unit: Duration::from_mins(1) }, None),
    ("log.roll.hours", Kind::Time { min: 1, unit: HOUR }, None),
    ("log.roll.jitter.hours", Kind::Time { min: 0, unit: HOUR }, None),
    ("num.partitions", Kind::Count { min: 1, max: MAX_PARTITIONS as i64 }, Some("1")),
    ("producer.id.expiration.ms", Kind::millis(1), Some("1d")),
];

pub(super) fn own() -> impl Iterator<Item = (&'static str, Kind, Option<&'static str>)> {
    OWN.into_iter().chain(limits::SETTINGS)
}

/// Coarser spellings of a topic default. The first that is set counts, unless the one in milliseconds is.
const COARSER: [(&str, &str); 4] = [
    ("retention.ms", "log.retention.minutes"),
    ("retention.ms", "log.retention.hours"),
    ("segment.jitter.ms", "log.roll.jitter.hours"),
    ("segment.ms", "log.roll.hours"),
];

/// An address as clients are told it, whose host may be a name that only they can resolve.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Advertised {
    /// A name, or an IP address without brackets.
    pub host: String,
    /// The port.
    pub port: u16,
}

impl fmt::Display for Advertised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl Advertised {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let is_host = match host.parse::<std::net::IpAddr>() {
            Ok(address) => !address.is_unspecified(),
            Err(_) => name::check("host", host).is_ok(),
        };
        Some(Self { host: host.into(), port: port.parse().ok().filter(|&port| is_host && port > 0)? })
    }
}

/// The broker's settings.
#[derive(Clone, Debug)]
pub struct BrokerSettings {
    /// `listen.http`
    pub http: SocketAddr,
    /// `listen.kafka`
    pub kafka: Option<SocketAddr>,
    /// `advertise.kafka`
    pub advertised_kafka: Option<Advertised>,
    /// `auto.create.topics.enable`
    pub creates_topics: bool,
    /// `log.dirs`
    pub dirs: Vec<PathBuf>,
    /// `[tls]`
    pub tls: Option<TlsFiles>,
    /// `http.allowed.hosts`, in lower case.
    pub allowed_hosts: Vec<String>,
    /// `[cluster]`
    pub cluster: Option<ClusterSettings>,
    /// What one client may take.
    pub limits: Limits,
    pub(crate) users: BTreeMap<String, Arc<User>>,
    allows_anonymous: bool,
    pub(crate) default_partitions: u32,
    pub(crate) cleaner_enabled: bool,
    pub(crate) cleaner_threads: usize,
    /// How long the scheduler waits between looks at each partition.
    pub(crate) cleaner_interval: Duration,
    pub(crate) cleaner_memory: Size,
    /// In a second.
    pub(crate) cleaner_rate: Option<Size>,
    pub(crate) session_timeouts: RangeInclusive<Duration>,
    pub(crate) rebalance_delay: Duration,
    pub(crate) producer_expiry: Duration,
    pub(crate) topic_defaults: TopicConfig,
    /// Those of [`own`] that the file sets.
    pub(super) own: BTreeMap<&'static str, Value>,
}

impl BrokerSettings {
    /// A topic setting's value where neither the topic nor the file gives one.
    pub(super) fn built_in_default(&self, setting: &Setting) -> Option<Value> {
        if setting.name == MIN_IN_SYNC && self.cluster.is_some() {
            return Some(Value::Number(2));
        }
        setting.default_value()
    }

    /// How many replicas a topic gets unless it says.
    pub(crate) fn default_factor(&self) -> u32 {
        self.cluster.as_ref().map_or(1, |cluster| cluster.default_factor)
    }

    /// Where other brokers send Kafka clients for this one.
    pub(crate) fn kafka_address(&self) -> Option<Advertised> {
        let listening = self.kafka?;
        self.advertised_kafka.clone().or_else(|| Advertised::parse(&listening.to_string()))
    }

    /// Takes up the file's `[cluster]` table.
    pub(super) fn join(&mut self, table: &ClusterBuilder) -> Result<(), String> {
        self.cluster = table.finish(self.tls.is_some())?;
        let peers = self.cluster.as_ref().map(|cluster| cluster.listen);
        if let Some(shared) = peers.filter(|&peers| peers == self.http || Some(peers) == self.kafka) {
            return Err(format!("cluster.listen is {shared}, which is for clients; give it a port of its own"));
        }
        match self.kafka.filter(|_| self.cluster.is_some() && self.kafka_address().is_none()) {
            Some(address) => Err(format!("other brokers cannot send clients to {address}; set {ADVERTISE_KAFKA}")),
            None => Ok(()),
        }
    }

    /// The listeners that other machines can reach.
    fn exposed(&self) -> impl Iterator<Item = (&'static str, SocketAddr)> {
        let all = [(LISTEN_HTTP, self.http)].into_iter().chain(self.kafka.map(|kafka| (LISTEN_KAFKA, kafka)));
        all.filter(|(_, address)| !address.ip().to_canonical().is_loopback())
    }

    /// Refuses to open every topic to the network by an oversight.
    pub(super) fn check_exposure(&self) -> Result<(), String> {
        match (self.exposed().next(), self.users.is_empty(), self.allows_anonymous) {
            (Some((setting, address)), true, false) => Err(format!(
                "{setting} is {address} and there are no users, so anyone who can reach it could read and delete every \
                 topic; add a [users.NAME] section, or set {ALLOW_ANONYMOUS} = true"
            )),
            (_, false, true) => Err(format!("{ALLOW_ANONYMOUS} is for a broker without users; remove it, or them")),
            _ => Ok(()),
        }
    }

    /// What is allowed, but unsafe or without effect.
    pub fn warnings(&self) -> Vec<String> {
        let warning = |(_, address): (&str, SocketAddr)| match (self.users.is_empty(), &self.tls) {
            (true, _) => Some(format!("anyone who can reach {address} can read and delete every topic")),
            (false, None) => Some(format!("secrets and records reach {address} unencrypted; add a [tls] section")),
            (false, Some(_)) => None,
        };
        let peers = self.cluster.iter().map(|cluster| cluster.listen);
        let peers = peers.filter(|address| self.tls.is_none() && !address.ip().to_canonical().is_loopback());
        let plain =
            |address: SocketAddr| format!("other brokers' records reach {address} unencrypted; add a [tls] section");
        let without_effect = self.topic_defaults.0.iter().filter_map(|(name, value)| {
            let setting = Setting::named(name)?;
            setting.warning(setting.broker_name?, value)
        });
        self.exposed().filter_map(warning).chain(peers.map(plain)).chain(without_effect).collect()
    }

    /// Refuses to go over to settings that only a restart can apply.
    pub(crate) fn check_can_become(&self, new: &Self) -> Result<(), String> {
        let fixed = [
            (LISTEN_HTTP, self.http == new.http),
            (LISTEN_KAFKA, self.kafka == new.kafka),
            (LOG_DIRS, self.dirs == new.dirs),
            ("whether there is [tls]", self.tls.is_some() == new.tls.is_some()),
            ("[cluster], or a file that it names,", self.cluster == new.cluster),
            ("plugin.max.bytes", self.limits.plugins.size == new.limits.plugins.size),
            ("plugin.compile.timeout.ms", self.limits.plugins.time == new.limits.plugins.time),
            ("log.cleaner.threads", self.cleaner_threads == new.cleaner_threads),
        ];
        match fixed.into_iter().find(|&(_, is_same)| !is_same) {
            Some((name, _)) => Err(format!("{name} has changed, which takes a restart; nothing was reloaded")),
            None => Ok(()),
        }
    }
}

/// Gathers the broker's settings one by one.
pub(super) struct BrokerSettingsBuilder<'a> {
    /// Where relative paths start.
    folder: &'a Path,
    http: Option<SocketAddr>,
    kafka: Option<SocketAddr>,
    advertised_kafka: Option<Advertised>,
    dirs: Vec<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    allowed_hosts: Vec<String>,
    own: BTreeMap<&'static str, Value>,
    topic_defaults: TopicConfig,
}

impl<'a> BrokerSettingsBuilder<'a> {
    pub fn new(folder: &'a Path) -> Self {
        let (http, kafka, advertised_kafka, certificate, key, allowed_hosts, own, topic_defaults) = Default::default();
        let dirs = vec![folder.join("data")];
        Self { folder, http, kafka, advertised_kafka, dirs, certificate, key, allowed_hosts, own, topic_defaults }
    }

    /// A list comes as its items, and anything else as one.
    pub fn set(&mut self, name: &str, items: &[String]) -> Result<(), String> {
        let text = items.join(",");
        let bad =
            |example: &str| format!("{name} is {}, and must be a host and port such as {example:?}", quoted(&text));
        let address = || text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
        if name == LISTEN_HTTP {
            self.http = Some(address().ok_or_else(|| bad("127.0.0.1:8082"))?);
        } else if name == LISTEN_KAFKA {
            self.kafka = Some(address().ok_or_else(|| bad("127.0.0.1:9092"))?);
        } else if name == ADVERTISE_KAFKA {
            self.advertised_kafka = Some(Advertised::parse(&text).ok_or_else(|| bad("broker.example:9092"))?);
        } else if name == LOG_DIRS {
            self.set_dirs(items)?;
        } else if name == TLS_CERTIFICATE || name == TLS_KEY {
            // A key that was pasted here would be shown in the error about the missing file.
            if text.is_empty() || text.contains(['\n', '\r']) || text.contains("-----") {
                return Err(format!("{name} must be the path of a PEM file"));
            }
            *(if name == TLS_KEY { &mut self.key } else { &mut self.certificate }) = Some(self.folder.join(text));
        } else if name == ALLOWED_HOSTS {
            let bad = |_| format!("{name} takes host names, without scheme or port, as in [\"weir.example\"]");
            items.iter().try_for_each(|host| name::check("host", host)).map_err(bad)?;
            self.allowed_hosts = items.iter().map(|host| host.to_ascii_lowercase()).collect();
        } else if let Some((name, kind, _)) = own().find(|(known, ..)| *known == name) {
            let value = kind.parse(name, &text)?;
            if name == CLEANER_RATE && value.limit() == Some(0) {
                return Err(format!("{name} is 0, which would stop all cleaning; -1 is no limit"));
            }
            self.own.insert(name, value);
        } else if let Some(setting) = Setting::with_broker_name(name) {
            self.topic_defaults.0.insert(setting.name, setting.parse(name, &text)?);
        } else {
            return Err(unknown(name));
        }
        Ok(())
    }

    fn set_dirs(&mut self, items: &[String]) -> Result<(), String> {
        // One item may be Kafka's comma-separated list.
        let names: Vec<&str> = match items {
            [list] => list.split(',').map(str::trim).collect(),
            _ => items.iter().map(String::as_str).collect(),
        };
        if names.is_empty() || names.contains(&"") {
            return Err(format!("{LOG_DIRS} needs one or more folders, as in [\"data\"]"));
        }
        self.dirs.clear();
        for dir in names.iter().map(|name| self.folder.join(name)) {
            if self.dirs.contains(&dir) {
                return Err(format!("{LOG_DIRS} has {} twice; name each folder once", dir.display()));
            }
            self.dirs.push(dir);
        }
        Ok(())
    }

    pub fn check_is_whole(&self) -> Result<(), String> {
        if self.certificate.is_some() != self.key.is_some() {
            return Err(format!("TLS needs both {TLS_CERTIFICATE} and {TLS_KEY}; set the other"));
        }
        Ok(())
    }

    pub fn finish(mut self) -> BrokerSettings {
        for (setting, spelling) in COARSER {
            if let Some(value) = self.own.get(spelling) {
                self.topic_defaults.0.entry(setting).or_insert(value.clone());
            }
        }
        let defaults = own().filter_map(|(name, kind, default)| Some((name, kind.parse(name, default?).ok()?)));
        let all: BTreeMap<&str, Value> = defaults.chain(self.own.clone()).collect();
        let time = |name: &str| all[name].time();
        let is_on = |name: &str| all[name].is_true();
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let loopback = |port: u16| SocketAddr::from(([127, 0, 0, 1], port));
        BrokerSettings {
            http: self.http.unwrap_or(loopback(8082)),
            // A file that moves one listener may be for a second broker on the machine.
            kafka: self.kafka.or(self.http.is_none().then(|| loopback(9092))),
            advertised_kafka: self.advertised_kafka,
            creates_topics: is_on("auto.create.topics.enable"),
            dirs: self.dirs,
            tls: self.certificate.zip(self.key).map(|(certificate, key)| TlsFiles { certificate, key, loaded: None }),
            allowed_hosts: self.allowed_hosts,
            cluster: None,
            limits: Limits::of(&all),
            users: BTreeMap::new(),
            allows_anonymous: is_on(ALLOW_ANONYMOUS),
            default_partitions: all["num.partitions"].number() as u32,
            cleaner_enabled: is_on("log.cleaner.enable"),
            cleaner_threads: all.get("log.cleaner.threads").map_or(cores, |count| count.number() as usize),
            cleaner_interval: time("log.cleaner.backoff.ms")
                .min(time("log.retention.check.interval.ms"))
                .max(Duration::from_millis(10)),
            cleaner_memory: all["log.cleaner.dedupe.buffer.size"].size(),
            cleaner_rate: all[CLEANER_RATE].limit().map(Size),
            session_timeouts: time("group.min.session.timeout.ms")..=time("group.max.session.timeout.ms"),
            rebalance_delay: time("group.initial.rebalance.delay.ms"),
            producer_expiry: time("producer.id.expiration.ms"),
            topic_defaults: self.topic_defaults,
            own: self.own,
        }
    }
}

fn names() -> impl Iterator<Item = &'static str> {
    let defaults = SETTINGS.iter().filter_map(|setting| setting.broker_name);
    let special = [LISTEN_HTTP, LISTEN_KAFKA, ADVERTISE_KAFKA, LOG_DIRS, ALLOWED_HOSTS, TLS_CERTIFICATE, TLS_KEY];
    special.into_iter().chain(own().map(|(name, ..)| name)).chain(defaults)
}

pub(super) fn is_known(name: &str) -> bool {
    names().any(|known| known == name)
}

fn unknown(name: &str) -> String {
    let as_topics = SETTINGS.iter().find(|setting| [name, name.trim_start_matches("log.")].contains(&setting.name));
    let instead = match name {
        "listeners" => Some(LISTEN_KAFKA),
        "advertised.listeners" => Some(ADVERTISE_KAFKA),
        _ => (as_topics.and_then(|setting| setting.broker_name))
            .or_else(|| cluster::names().find(|known| known.strip_prefix("cluster.") == Some(name))),
    };
    match instead {
        Some(instead) => format!("unknown setting {}; for the whole broker it is {instead}", quoted(name)),
        None => name::unknown("setting", name, names()),
    }
}
