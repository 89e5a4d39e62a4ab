//! Settings as Kafka's DescribeConfigs shows them.

use crate::value::ConfigType;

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
    /// Where the value comes from.
    pub source: Source,
    /// Its type.
    pub config_type: ConfigType,
    /// The value that each source gives it, in order of precedence.
    pub synonyms: Vec<Synonym>,
    /// Why the setting has no effect in weir, if it has none.
    pub no_effect: Option<&'static str>,
}

impl Described {
    /// A setting of the broker, which has the value `from_file` or else `default`.
    pub(super) fn of_broker(
        name: &'static str,
        kind: ConfigType,
        from_file: Option<String>,
        default: Option<String>,
    ) -> Self {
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
