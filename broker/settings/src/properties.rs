//! Turns the settings of Kafka's `server.properties` into weir's TOML.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use weir_base::name::quoted;

use crate::broker::BrokerSettingsBuilder;
use crate::broker_table::{ADVERTISE_KAFKA, CLEANER_RATE, LISTEN_KAFKA, LOG_DIRS, is_known};
use crate::kafka;
use crate::topic::TopicSettings;
use crate::topic_config::TopicConfig;
use crate::topic_config::table::Setting;
use crate::value::without_java_suffix;

type Properties = BTreeMap<String, String>;

/// A cleaner that waits longer than this between its looks has been turned off on purpose.
const LONGEST_WAIT_MS: i64 = 24 * 60 * 60 * 1000;

/// What becomes of one property.
enum Outcome<'a> {
    /// weir's setting of this name and value means the same.
    Carried(&'a str, String),
    /// It is left out for this reason, and weir removes nothing that Kafka kept.
    Left(String),
}

/// A configuration file with each of `properties` that weir has too, and a comment for each of the rest.
///
/// Fails if weir cannot take a value, or would remove records that Kafka kept. The error has a line
/// for each such property.
pub fn from_properties(properties: &Properties) -> Result<String, String> {
    let mut settings = BrokerSettingsBuilder::new(Path::new(""));
    let mut toml = String::new();
    let mut comments = String::new();
    let mut faults = Vec::new();
    for (name, value) in properties {
        match convert(name, value.trim(), properties) {
            Ok(Outcome::Carried(name, value)) => {
                faults.extend(settings.set(name, std::slice::from_ref(&value)).err());
                let _ = writeln!(toml, "{} = {}", toml::Value::from(name), toml_value(value));
            }
            // Only the property's name is shown, since the value may be a password.
            Ok(Outcome::Left(reason)) => _ = writeln!(comments, "#   {}: {reason}", quoted(name)),
            Err(fault) => faults.push(fault),
        }
    }
    faults.extend(TopicSettings::resolve(TopicConfig::default(), &settings.finish()).err());
    if !faults.is_empty() {
        return Err(faults.join("\n"));
    }
    Ok(if comments.is_empty() { toml } else { format!("{toml}\n# Not carried over:\n{comments}") })
}

fn toml_value(text: String) -> toml::Value {
    match (text.parse::<i64>(), text.parse::<bool>()) {
        (Ok(number), _) => number.into(),
        (_, Ok(flag)) => flag.into(),
        _ => text.into(),
    }
}

fn convert<'a>(name: &'a str, value: &str, all: &Properties) -> Result<Outcome<'a>, String> {
    if let Some((difference, remedy)) = difference(name, value, all) {
        return Err(format!("{name} is {}: {difference}; {remedy}", quoted(value)));
    }
    let left = |reason: &str| Outcome::Left(reason.into());
    let no_effect = Setting::with_broker_name(name).and_then(Setting::no_effect);
    Ok(match name {
        "listeners" => listener(LISTEN_KAFKA, value, all),
        "advertised.listeners" => listener(ADVERTISE_KAFKA, value, all),
        LOG_DIRS | "log.dir" => left("those folders are Kafka's; give weir its own, and import them"),
        "log.flush.interval.messages" => left("it would have writes acknowledged before they are synced"),
        "unclean.leader.election.enable" => left("weir never elects a replica that lacks acknowledged records"),
        "offsets.retention.minutes" => left("weir keeps a group's offsets until the group is deleted"),
        "default.replication.factor" | "replica.lag.time.max.ms" => left("in weir it goes in the [cluster] table"),
        // Kafka ignored it, so it must not take effect now, even if weir has a setting of that name.
        _ if kafka::broker_settings().all(|setting| setting.name != name) => left("Kafka 4.4 has no such setting"),
        _ if !is_known(name) => left("weir has no such setting"),
        _ => no_effect.map_or_else(|| Outcome::Carried(name, in_weirs_terms(name, value)), left),
    })
}

/// How weir would differ from Kafka in what it keeps or takes, and what to do about that.
fn difference(name: &str, value: &str, all: &Properties) -> Option<(&'static str, &'static str)> {
    const PAUSE: &str = "remove it, and set weir.cleaner.mode=paused on the topics that are not to be cleaned";
    let number = value.parse::<i64>().ok();
    let is_true = value.eq_ignore_ascii_case("true");
    let is_false = value.eq_ignore_ascii_case("false");
    match name {
        "log.cleaner.enable" if is_false => {
            Some(("in Kafka that stops only compaction, and in weir it would stop retention too", PAUSE))
        }
        "log.cleaner.threads" if number == Some(0) => Some(("Kafka then never compacts, and weir would", PAUSE)),
        "log.cleaner.min.cleanable.ratio"
            if without_java_suffix(value).parse() == Ok(1.0) && !has_max_compaction_lag(all) =>
        {
            Some(("Kafka then never compacts, and weir would remove segments that are all superseded", PAUSE))
        }
        "log.cleaner.backoff.ms" | "log.retention.check.interval.ms" | "log.initial.task.delay.ms"
            if number > Some(LONGEST_WAIT_MS) =>
        {
            Some(("Kafka puts off removing records for that long, and weir would not", PAUSE))
        }
        "log.retention.ms" | "log.retention.minutes" | "log.retention.hours"
            if number == Some(0) && retention_property(all) == Some(name) =>
        {
            Some(("Kafka does not start with that, and weir would delete every record", "use -1 for no limit"))
        }
        "delete.topic.enable" if !is_true => {
            Some(("weir lets topics be deleted", "remove it, and give no user the admin right on those topics"))
        }
        "remote.log.storage.system.enable" if !is_false => Some((
            "weir has no tiered storage, and cannot import records that are only in the remote tier",
            "remove it, and copy such topics with MirrorMaker",
        )),
        "log.message.timestamp.difference.max.ms" if number != Some(i64::MAX) => Some((
            "Kafka 3 refuses records by it, and Kafka 4 ignores it",
            "replace it with log.message.timestamp.before.max.ms and log.message.timestamp.after.max.ms",
        )),
        _ => None,
    }
}

fn has_max_compaction_lag(all: &Properties) -> bool {
    all.get("log.cleaner.max.compaction.lag.ms").is_some_and(|lag| lag.trim().parse() != Ok(i64::MAX))
}

/// Which of the three spellings of the retention time counts.
fn retention_property(all: &Properties) -> Option<&'static str> {
    ["log.retention.ms", "log.retention.minutes", "log.retention.hours"].into_iter().find(|&it| all.contains_key(it))
}

/// The value as weir writes it, where Kafka has other ways to say the same.
fn in_weirs_terms(name: &str, value: &str) -> String {
    match (name, value.parse::<i64>()) {
        ("log.retention.ms" | "log.retention.minutes" | "log.retention.hours", Ok(..0)) => "-1".into(),
        ("queued.max.request.bytes", Ok(..=0)) => "-1".into(),
        ("connections.max.idle.ms", Ok(..0)) => i64::MAX.to_string(),
        // In Kafka this is a double, and the largest stands for no limit.
        (CLEANER_RATE, Err(_)) => match without_java_suffix(value).parse::<f64>() {
            Ok(rate) if rate >= i64::MAX as f64 => "-1".into(),
            Ok(rate) => rate.ceil().to_string(),
            Err(_) => value.into(),
        },
        _ => value.into(),
    }
}

/// weir's `setting` for one of Kafka's lists of listeners.
fn listener(setting: &'static str, listeners: &str, all: &Properties) -> Outcome<'static> {
    let address = plain_listener(listeners, all).and_then(|address| {
        BrokerSettingsBuilder::new(Path::new("")).set(setting, std::slice::from_ref(&address))?;
        Ok(address)
    });
    address.map_or_else(Outcome::Left, |address| Outcome::Carried(setting, address))
}

/// The address of the first listener that serves clients without TLS or SASL.
fn plain_listener(listeners: &str, all: &Properties) -> Result<String, String> {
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
