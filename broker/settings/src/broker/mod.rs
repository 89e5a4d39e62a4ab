//! The settings of the broker as a whole.

mod builder;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use weir_access::Users;
use weir_base::NodeId;
use weir_log::Size;

use crate::advertised::Advertised;
use crate::broker_table::{self, ADVERTISE_KAFKA, ALLOW_ANONYMOUS, LISTEN_HTTP, LISTEN_KAFKA, LOG_DIRS};
use crate::cluster::{ClusterBuilder, ClusterSettings, GROUPS_PARTITIONS};
use crate::describe::Described;
use crate::durability::Durability;
use crate::kafka;
use crate::limits::{Limits, MAX_REPLICAS};
use crate::patterns::Patterns;
use crate::registry::RegistrySettings;
use crate::tls::TlsFiles;
use crate::topic_config::TopicConfig;
use crate::topic_config::table::{SETTINGS, Setting};
use crate::value::{Kind, Value};
pub(super) use builder::BrokerSettingsBuilder;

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
    /// `[registry]`
    pub registry: Option<RegistrySettings>,
    /// What having `[cluster]`, or not, means for topics.
    pub(super) durability: Durability,
    /// What one client may take.
    pub limits: Limits,
    /// `[users.NAME]`
    pub users: Users,
    /// `allow.anonymous`
    allows_anonymous: bool,
    /// `num.partitions`
    pub default_partitions: u32,
    /// `log.cleaner.enable`
    pub cleaner_enabled: bool,
    /// `log.cleaner.threads`, or else the number of cores.
    pub cleaner_threads: usize,
    /// How long the scheduler waits between looks at each partition: the lesser of `log.cleaner.backoff.ms` and
    /// `log.retention.check.interval.ms`.
    pub cleaner_interval: Duration,
    /// `log.cleaner.dedupe.buffer.size`
    pub(super) cleaner_memory: Size,
    /// `log.cleaner.io.max.bytes.per.second`, if there is a limit.
    pub cleaner_rate: Option<Size>,
    /// `follower.replication.throttled.rate`, if there is a limit.
    pub copy_rate: Option<Size>,
    /// `log.scrub.interval.ms`, unless there is no scrub.
    pub scrub_interval: Option<Duration>,
    /// `log.scrub.io.max.bytes.per.second`, if there is a limit.
    pub scrub_rate: Option<Size>,
    /// From `group.min.session.timeout.ms` to `group.max.session.timeout.ms`.
    pub session_timeouts: RangeInclusive<Duration>,
    /// `group.initial.rebalance.delay.ms`
    pub rebalance_delay: Duration,
    /// `group.consumer.heartbeat.interval.ms`
    pub consumer_heartbeat_interval: Duration,
    /// `group.consumer.session.timeout.ms`
    pub consumer_session_timeout: Duration,
    /// `transaction.max.timeout.ms`
    pub max_transaction_timeout: Duration,
    /// `transactional.id.expiration.ms`
    pub transactional_id_expiry: Duration,
    /// `idempotency.key.expiration.ms`
    pub idempotency_key_expiry: Duration,
    /// `producer.id.expiration.ms`
    pub(super) producer_expiry: Duration,
    /// The defaults that the file gives topics, such as `log.retention.ms`, under the names that a topic has for them.
    pub topic_defaults: TopicConfig,
    /// What topics get by their names, before those defaults.
    pub patterns: Arc<Patterns>,
    /// The settings of [`broker_table::own`] that the file sets.
    own: BTreeMap<&'static str, Value>,
}

impl BrokerSettings {
    /// How many partitions a new topic gets, unless it says.
    pub fn partitions_for(&self, topic: &str) -> u32 {
        self.patterns.partitions_for(topic).unwrap_or(self.default_partitions)
    }

    /// How many replicas.
    pub fn replication_factor_for(&self, topic: &str) -> u32 {
        self.patterns.replication_factor_for(topic).unwrap_or(self.default_factor())
    }

    /// A topic's `own` settings, over those that patterns give it.
    pub fn with_patterns(&self, topic: &str, own: &TopicConfig) -> Result<TopicConfig, String> {
        let mut stated = TopicConfig::default();
        for (name, inherited) in self.patterns.settings_for(topic) {
            stated.set(name, Some(inherited.value))?;
        }
        stated.0.extend(own.0.clone());
        Ok(stated)
    }

    /// How many replicas a topic gets unless it sets `replication_factor`.
    pub fn default_factor(&self) -> u32 {
        self.cluster.as_ref().map_or(1, |cluster| cluster.default_factor)
    }

    /// Where other brokers send Kafka clients for this one.
    pub fn kafka_address(&self) -> Option<Advertised> {
        let listening = self.kafka?;
        self.advertised_kafka.clone().or_else(|| Advertised::parse(&listening.to_string()))
    }

    /// Takes up the file's `[cluster]` table.
    pub(super) fn join(&mut self, table: &ClusterBuilder) -> Result<(), String> {
        self.cluster = table.finish(self.tls.is_some())?;
        self.durability = if self.cluster.is_some() { Durability::CLUSTER } else { Durability::SINGLE_BROKER };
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
    pub fn check_can_become(&self, new: &Self) -> Result<(), String> {
        let fixed = [
            (LISTEN_HTTP, self.http == new.http),
            (LISTEN_KAFKA, self.kafka == new.kafka),
            (LOG_DIRS, self.dirs == new.dirs),
            ("whether there is [tls]", self.tls.is_some() == new.tls.is_some()),
            ("[cluster], or a file that it names,", self.cluster == new.cluster),
            ("[registry], or a file that it names,", self.registry == new.registry),
            ("plugin.max.bytes", self.limits.plugins.size == new.limits.plugins.size),
            ("plugin.compile.timeout.ms", self.limits.plugins.time == new.limits.plugins.time),
            ("log.cleaner.threads", self.cleaner_threads == new.cleaner_threads),
        ];
        match fixed.into_iter().find(|&(_, is_same)| !is_same) {
            Some((name, _)) => Err(format!("{name} has changed, which takes a restart; nothing was reloaded")),
            None => Ok(()),
        }
    }

    /// Every setting that Kafka lists for a broker, and weir's own. Clients reach the broker at `advertised`.
    pub fn describe(&self, advertised: &Advertised) -> Vec<Described> {
        let own = broker_table::own().filter_map(|(name, kind, default)| self.describe_own(name, kind, default));
        let topic_defaults = SETTINGS.iter().filter_map(|setting| self.describe_topic_default(setting));
        let mut all: BTreeMap<&str, Described> = own.chain(topic_defaults).map(|it| (it.name, it)).collect();

        let mut equivalents = self.in_kafkas_terms(advertised);
        for kafka::KafkaSetting { name, config_type, default } in kafka::broker_settings() {
            let default = default.map(String::from);
            let described = match (all.remove(name), equivalents.remove(name)) {
                (Some(described), _) => Described { config_type, ..described },
                (None, Some(value)) => Described::of_broker(name, config_type, Some(value), default),
                (None, None) => Described {
                    no_effect: (!broker_table::is_known(name)).then_some("only Kafka has this setting"),
                    ..Described::of_broker(name, config_type, None, default)
                },
            };
            all.insert(name, described);
        }
        all.into_values().collect()
    }

    /// Describes one of the broker's own settings, unless it is not set and has no default.
    fn describe_own(&self, name: &'static str, kind: Kind, default: Option<&str>) -> Option<Described> {
        let from_file = self.own.get(name).map(|value| kind.show(value));
        let default = default.and_then(|text| kind.parse(name, text).ok()).map(|value| kind.show(&value));
        Some(Described::of_broker(name, kind.config_type(), from_file, default)).filter(|it| it.value.is_some())
    }

    /// The broker's setting that gives topics their default for `setting`, if there is one.
    pub(super) fn describe_topic_default(&self, setting: &Setting) -> Option<Described> {
        let from_file = self.topic_defaults.0.get(setting.name).map(Value::to_string);
        let default = self.durability.built_in_default(setting).map(|value| value.to_string());
        let described = Described::of_broker(setting.broker_name?, setting.kind.config_type(), from_file, default);
        Some(Described { no_effect: self.durability.no_effect(setting), ..described })
    }

    /// This broker's values for those of Kafka's settings whose defaults would mislead a tool.
    fn in_kafkas_terms(&self, advertised: &Advertised) -> BTreeMap<&'static str, String> {
        let node = self.cluster.as_ref().map_or(NodeId::ALONE, |cluster| cluster.node);
        let protocol = match (self.users.is_empty(), self.tls.is_some()) {
            (true, false) => "PLAINTEXT",
            (true, true) => "SSL",
            (false, false) => "SASL_PLAINTEXT",
            (false, true) => "SASL_SSL",
        };
        let groups_partitions = self.cluster.as_ref().map_or(1, |_| GROUPS_PARTITIONS);
        let dirs = Vec::from_iter(self.dirs.iter().map(|dir| dir.display().to_string())).join(",");
        let mut all = BTreeMap::from([
            ("advertised.listeners", format!("{protocol}://{advertised}")),
            ("broker.id", node.to_string()),
            ("default.replication.factor", self.default_factor().to_string()),
            ("group.coordinator.rebalance.protocols", "classic,consumer".into()),
            ("log.cleaner.threads", self.cleaner_threads.to_string()),
            ("log.dir", dirs.clone()),
            ("log.dirs", dirs),
            ("node.id", node.to_string()),
            // Offsets never expire.
            ("offsets.retention.minutes", i32::MAX.to_string()),
            ("offsets.topic.num.partitions", groups_partitions.to_string()),
            ("offsets.topic.replication.factor", self.default_factor().to_string()),
            ("process.roles", "broker,controller".into()),
            ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512".into()),
            ("transaction.state.log.num.partitions", groups_partitions.to_string()),
            ("transaction.state.log.replication.factor", self.default_factor().to_string()),
        ]);
        all.extend(self.kafka.map(|address| ("listeners", format!("{protocol}://{address}"))));
        if let Some(cluster) = &self.cluster {
            all.insert("broker.session.timeout.ms", cluster.session_timeout.as_millis().to_string());
            all.insert("replica.lag.time.max.ms", cluster.max_lag.as_millis().to_string());
        }
        all
    }
}

/// Checks a topic's `replication_factor`, as far as that can be done without counting brokers.
pub fn replica_count(factor: i64, broker: &BrokerSettings) -> Result<u32, String> {
    let allowed = u32::try_from(factor).ok().filter(|factor| (1..=MAX_REPLICAS).contains(factor));
    match &broker.cluster {
        None if factor != 1 => Err(format!("replication_factor is {factor}, and must be 1 on a single broker")),
        _ => allowed.ok_or_else(|| format!("replication_factor is {factor}, and must be from 1 to {MAX_REPLICAS}")),
    }
}
