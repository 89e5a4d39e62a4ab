//! Turns the settings of Kafka's `server.properties` into weir's TOML.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use super::broker::{ADVERTISE_KAFKA, BrokerSettingsBuilder, LISTEN_KAFKA, LOG_DIRS, is_known};
use crate::name::quoted;

/// A configuration file with each of `properties` that weir has too, and a comment for each of the rest.
pub fn from_properties(properties: &BTreeMap<String, String>) -> String {
    let (mut toml, mut left) = (String::new(), String::new());
    for (name, value) in properties {
        // Only names are shown of what is left, since the values may be passwords.
        let _ = match carry_over(name, value.trim(), properties) {
            Ok((name, value)) => writeln!(toml, "{} = {value}", toml::Value::from(name)),
            Err(cause) => writeln!(left, "#   {}: {cause}", quoted(name)),
        };
    }
    if left.is_empty() { toml } else { format!("{toml}\n# Not carried over:\n{left}") }
}

fn carry_over<'a>(
    name: &'a str,
    value: &str,
    all: &BTreeMap<String, String>,
) -> Result<(&'a str, toml::Value), String> {
    let (name, value) = match name {
        "listeners" => (LISTEN_KAFKA, plain_listener(value, all)?),
        "advertised.listeners" => (ADVERTISE_KAFKA, plain_listener(value, all)?),
        LOG_DIRS | "log.dir" => return Err("those folders are Kafka's; give weir its own, and import them".into()),
        "log.flush.interval.messages" => return Err("it would have writes acknowledged before they are synced".into()),
        _ if is_known(name) => (name, value.into()),
        _ => return Err("weir has no such setting".into()),
    };
    BrokerSettingsBuilder::new(Path::new("")).set(name, std::slice::from_ref(&value))?;
    let bare = value.parse::<i64>().map(toml::Value::from).ok().or(value.parse::<bool>().map(toml::Value::from).ok());
    Ok((name, bare.unwrap_or(value.into())))
}

/// The address of the first listener that serves clients without TLS or SASL.
fn plain_listener(listeners: &str, all: &BTreeMap<String, String>) -> Result<String, String> {
    let list = |name: &str| all.get(name).into_iter().flat_map(|list| list.split(',')).map(str::trim);
    let is_plain = |listener: &str| {
        let mapped =
            list("listener.security.protocol.map").find_map(|pair| pair.strip_prefix(listener)?.strip_prefix(':'));
        mapped.unwrap_or(listener) == "PLAINTEXT" && list("controller.listener.names").all(|name| name != listener)
    };
    let mut listeners = listeners.split(',').filter_map(|listener| listener.trim().split_once("://"));
    let (_, address) = listeners
        .find(|(name, _)| is_plain(name))
        .ok_or("none is PLAINTEXT; set listen.kafka, with [tls] and [users.NAME] in place of Kafka's key stores")?;
    Ok(if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.into() })
}
