//! Settings as Kafka's DescribeConfigs shows them.

use std::collections::BTreeMap;

use super::topic::table::{FLUSH_MESSAGES, SETTINGS, Setting};
use super::value::Kind;
use super::{Advertised, BrokerSettings, TopicSettings, Value, broker, kafka};
use crate::NodeId;

/// Where a setting's value comes from. The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The topic sets it.
    Topic = 1,
    /// The configuration file sets it for the whole broker.
    Broker = 4,
    /// Nothing sets it.
    Default = 5,
}

/// A setting's type. The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are Kafka's")]
pub enum ConfigType {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Class = 8,
    Password = 9,
}

/// A value that one source gives a setting, under the name that the setting has there.
#[derive(Clone, Debug)]
pub struct Synonym {
    /// The topic's name for the setting, or the broker's.
    pub name: &'static str,
    /// The value.
    pub value: String,
    /// The source.
    pub source: Source,
}

/// A setting as it stands.
#[derive(Clone, Debug)]
pub struct Described {
    /// Its name.
    pub name: &'static str,
    /// Its value, if it has one.
    pub value: Option<String>,
    /// Where that comes from.
    pub source: Source,
    /// Its type.
    pub config_type: ConfigType,
    /// The value that each source gives it, in order of precedence.
    pub synonyms: Vec<Synonym>,
    /// Why it changes nothing in weir, if it does not.
    pub no_effect: Option<&'static str>,
}

impl Described {
    /// A setting of the broker, which has the value `from_file` or else `default`.
    fn of_broker(name: &'static str, kind: ConfigType, from_file: Option<String>, default: Option<String>) -> Self {
        let mut synonyms = Vec::new();
        synonyms.extend(from_file.map(|value| Synonym { name, value, source: Source::Broker }));
        synonyms.extend(default.map(|value| Synonym { name, value, source: Source::Default }));
        Self {
            name,
            value: synonyms.first().map(|first| first.value.clone()),
            source: synonyms.first().map_or(Source::Default, |first| first.source),
            config_type: kind,
            synonyms,
            no_effect: None,
        }
    }
}

impl Kind {
    fn config_type(self) -> ConfigType {
        match self {
            Self::Count { max, .. } | Self::Bytes { max, .. } if max <= i32::MAX.into() => ConfigType::Int,
            Self::Count { .. } | Self::Bytes { .. } | Self::Time { .. } => ConfigType::Long,
            Self::GzipLevel => ConfigType::Int,
            Self::Ratio => ConfigType::Double,
            Self::Switch => ConfigType::Boolean,
            Self::Choice(_) | Self::PolicyName => ConfigType::String,
            Self::CleanupPolicy | Self::Replicas => ConfigType::List,
        }
    }

    /// `value` in the unit that the setting's name states. A part of an hour counts as a whole one.
    fn show(self, value: &Value) -> String {
        match (self, value) {
            (Self::Time { unit, .. }, &Value::Number(millis @ 0..)) => {
                u128::from(millis.unsigned_abs()).div_ceil(unit.as_millis()).to_string()
            }
            _ => value.to_string(),
        }
    }
}

impl TopicSettings {
    /// Every setting of the topic.
    pub fn describe(&self, broker: &BrokerSettings) -> Vec<Described> {
        SETTINGS.iter().filter_map(|setting| self.describe_one(setting, broker)).collect()
    }

    fn describe_one(&self, setting: &Setting, broker: &BrokerSettings) -> Option<Described> {
        let name = setting.name;
        let own = self.own.0.get(name);
        let inherited = broker.topic_defaults.0.get(name);
        let source = match (own, inherited) {
            (Some(_), _) => Source::Topic,
            (None, Some(_)) => Source::Broker,
            (None, None) => Source::Default,
        };
        let mut synonyms = Vec::from_iter(own.map(|value| Synonym { name, value: value.to_string(), source }));
        synonyms.extend(broker.describe_topic_default(setting).into_iter().flat_map(|default| default.synonyms));
        Some(Described {
            name,
            value: Some(own.or(inherited).or(self.effective.0.get(name))?.to_string()),
            source,
            config_type: setting.kind.config_type(),
            synonyms,
            no_effect: broker.no_effect_of(setting),
        })
    }
}

impl BrokerSettings {
    /// Every setting that Kafka lists for a broker, and weir's own. Clients reach the broker at `advertised`.
    pub fn describe(&self, advertised: &Advertised) -> Vec<Described> {
        let own = broker::own().filter_map(|(name, kind, default)| self.describe_own(name, kind, default));
        let topic_defaults = SETTINGS.iter().filter_map(|setting| self.describe_topic_default(setting));
        let mut all: BTreeMap<&str, Described> = own.chain(topic_defaults).map(|it| (it.name, it)).collect();

        let mut equivalents = self.in_kafkas_terms(advertised);
        for kafka::KafkaSetting { name, config_type, default } in kafka::broker_settings() {
            let default = default.map(String::from);
            let described = match (all.remove(name), equivalents.remove(name)) {
                (Some(described), _) => Described { config_type, ..described },
                (None, Some(value)) => Described::of_broker(name, config_type, Some(value), default),
                (None, None) => Described {
                    no_effect: (!broker::is_known(name)).then_some("only Kafka has this setting"),
                    ..Described::of_broker(name, config_type, None, default)
                },
            };
            all.insert(name, described);
        }
        all.into_values().collect()
    }

    /// `None` if it is not set and has no default.
    fn describe_own(&self, name: &'static str, kind: Kind, default: Option<&str>) -> Option<Described> {
        let from_file = self.own.get(name).map(|value| kind.show(value));
        let default = default.and_then(|text| kind.parse(name, text).ok()).map(|value| kind.show(&value));
        Some(Described::of_broker(name, kind.config_type(), from_file, default)).filter(|it| it.value.is_some())
    }

    fn describe_topic_default(&self, setting: &Setting) -> Option<Described> {
        let from_file = self.topic_defaults.0.get(setting.name).map(Value::to_string);
        let default = self.built_in_default(setting).map(|value| value.to_string());
        let described = Described::of_broker(setting.broker_name?, setting.kind.config_type(), from_file, default);
        Some(Described { no_effect: self.no_effect_of(setting), ..described })
    }

    fn no_effect_of(&self, setting: &Setting) -> Option<&'static str> {
        if setting.name == FLUSH_MESSAGES && self.cluster.is_some() {
            return Some("a cluster syncs every write");
        }
        setting.no_effect()
    }

    /// What is so of this broker, for the settings of Kafka's whose defaults would mislead a tool.
    fn in_kafkas_terms(&self, advertised: &Advertised) -> BTreeMap<&'static str, String> {
        let node = self.cluster.as_ref().map_or(NodeId::ALONE, |cluster| cluster.node);
        let protocol = match (self.users.is_empty(), self.tls.is_some()) {
            (true, false) => "PLAINTEXT",
            (true, true) => "SSL",
            (false, false) => "SASL_PLAINTEXT",
            (false, true) => "SASL_SSL",
        };
        let dirs = Vec::from_iter(self.dirs.iter().map(|dir| dir.display().to_string())).join(",");
        let mut all = BTreeMap::from([
            ("advertised.listeners", format!("{protocol}://{advertised}")),
            ("broker.id", node.to_string()),
            ("default.replication.factor", self.default_factor().to_string()),
            ("group.coordinator.rebalance.protocols", "classic".into()),
            ("log.cleaner.threads", self.cleaner_threads.to_string()),
            ("log.dir", dirs.clone()),
            ("log.dirs", dirs),
            ("node.id", node.to_string()),
            // Offsets never expire.
            ("offsets.retention.minutes", i32::MAX.to_string()),
            ("offsets.topic.num.partitions", "1".into()),
            ("offsets.topic.replication.factor", self.default_factor().to_string()),
            ("process.roles", "broker,controller".into()),
            ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512".into()),
        ]);
        all.extend(self.kafka.map(|address| ("listeners", format!("{protocol}://{address}"))));
        if let Some(cluster) = &self.cluster {
            all.insert("broker.session.timeout.ms", cluster.session_timeout.as_millis().to_string());
            all.insert("replica.lag.time.max.ms", cluster.max_lag.as_millis().to_string());
        }
        all
    }
}
