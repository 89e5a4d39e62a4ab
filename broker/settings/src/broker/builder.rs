//! Reads the broker's settings from their names and text.

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use weir_base::name::{self, quoted};
use weir_log::Size;

use super::BrokerSettings;
use crate::advertised::Advertised;
use crate::broker_table::{
    ADVERTISE_KAFKA, ALLOW_ANONYMOUS, ALLOWED_HOSTS, CLEANER_RATE, COPY_RATE, LISTEN_HTTP, LISTEN_KAFKA, LOG_DIRS,
    SCRUB_RATE, TLS_CERTIFICATE, TLS_KEY, names, own,
};
use crate::cluster;
use crate::durability::Durability;
use crate::limits::Limits;
use crate::tls::TlsFiles;
use crate::topic_config::TopicConfig;
use crate::topic_config::table::{SETTINGS, Setting};
use crate::value::Value;

/// Coarser spellings of a topic default. The first that is set counts, unless the one in milliseconds is.
const COARSER: [(&str, &str); 4] = [
    ("retention.ms", "log.retention.minutes"),
    ("retention.ms", "log.retention.hours"),
    ("segment.jitter.ms", "log.roll.jitter.hours"),
    ("segment.ms", "log.roll.hours"),
];

/// Gathers the broker's settings one by one.
pub(crate) struct BrokerSettingsBuilder<'a> {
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
        Self {
            folder,
            http: None,
            kafka: None,
            advertised_kafka: None,
            dirs: vec![folder.join("data")],
            certificate: None,
            key: None,
            allowed_hosts: Vec::new(),
            own: BTreeMap::new(),
            topic_defaults: TopicConfig::default(),
        }
    }

    /// Sets `name`. A list comes as its items, and any other value as a single item.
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
            let rates = [(CLEANER_RATE, "cleaning"), (COPY_RATE, "catching up"), (SCRUB_RATE, "scrubbing")];
            if let Some((_, work)) = rates.iter().find(|(rate, _)| name == *rate && value.limit() == Some(0)) {
                return Err(format!("{name} is 0, which would stop all {work}; -1 is no limit"));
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
            registry: None,
            durability: Durability::SINGLE_BROKER,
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
            copy_rate: all[COPY_RATE].limit().map(Size),
            scrub_interval: all["log.scrub.interval.ms"].limit().map(Duration::from_millis),
            scrub_rate: all[SCRUB_RATE].limit().map(Size),
            session_timeouts: time("group.min.session.timeout.ms")..=time("group.max.session.timeout.ms"),
            rebalance_delay: time("group.initial.rebalance.delay.ms"),
            consumer_heartbeat_interval: time("group.consumer.heartbeat.interval.ms"),
            consumer_session_timeout: time("group.consumer.session.timeout.ms"),
            max_transaction_timeout: time("transaction.max.timeout.ms"),
            transactional_id_expiry: time("transactional.id.expiration.ms"),
            idempotency_key_expiry: time("idempotency.key.expiration.ms"),
            producer_expiry: time("producer.id.expiration.ms"),
            topic_defaults: self.topic_defaults,
            patterns: Default::default(),
            own: self.own,
        }
    }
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
