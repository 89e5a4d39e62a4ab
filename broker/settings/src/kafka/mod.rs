//! The settings of a Kafka broker, which tools expect to find and `weir import` reads.

use crate::value::ConfigType;

/// One setting of a Kafka broker.
#[derive(Clone, Copy)]
pub struct KafkaSetting {
    pub name: &'static str,
    pub config_type: ConfigType,
    pub default: Option<&'static str>,
}

/// Every setting that Kafka 4.4 lists for a broker. A test compares them with a real Kafka's.
pub fn broker_settings() -> impl Iterator<Item = KafkaSetting> {
    include_str!("broker-settings.txt").lines().filter(|line| !line.starts_with('#')).filter_map(parse)
}

/// A line is `NAME TYPE`, or `NAME TYPE=DEFAULT`.
fn parse(line: &'static str) -> Option<KafkaSetting> {
    let (name, rest) = line.split_once(' ')?;
    let mut parts = rest.splitn(2, '=');
    let config_type = match parts.next()? {
        "BOOLEAN" => ConfigType::Boolean,
        "STRING" => ConfigType::String,
        "INT" => ConfigType::Int,
        "SHORT" => ConfigType::Short,
        "LONG" => ConfigType::Long,
        "DOUBLE" => ConfigType::Double,
        "LIST" => ConfigType::List,
        "CLASS" => ConfigType::Class,
        "PASSWORD" => ConfigType::Password,
        _ => return None,
    };
    Some(KafkaSetting { name, config_type, default: parts.next() })
}
