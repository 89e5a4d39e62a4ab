//! The settings of the broker as a whole.

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use weir_log::Size;

use super::topic::SETTINGS;
use super::value::{Kind, UNLIMITED};
use super::{MAX_PARTITIONS, TopicConfig, Value};
use crate::name::{self, quoted};

pub(super) const LISTEN_HTTP: &str = "listen.http";
pub(super) const LOG_DIRS: &str = "log.dirs";

const HOUR: Duration = Duration::from_hours(1);

/// The broker's own settings. Those that give topics their defaults are in [`SETTINGS`].
pub(super) const OWN: [(&str, Kind); 9] = [
    ("log.cleaner.backoff.ms", Kind::millis(0)),
    ("log.cleaner.dedupe.buffer.size", Kind::Bytes { min: 64 << 10, max: i64::MAX }),
    ("log.cleaner.enable", Kind::Choice(&["true", "false"])),
    ("log.cleaner.threads", Kind::Count { min: 1, max: 256 }),
    ("log.retention.check.interval.ms", Kind::millis(1)),
    ("log.retention.hours", Kind::Time { min: UNLIMITED, unit: HOUR }),
    ("log.retention.minutes", Kind::Time { min: UNLIMITED, unit: Duration::from_mins(1) }),
    ("log.roll.hours", Kind::Time { min: 1, unit: HOUR }),
    ("num.partitions", Kind::Count { min: 1, max: MAX_PARTITIONS as i64 }),
];

/// Coarser spellings of a topic default. The first that is set counts, unless the one in milliseconds is.
const COARSER: [(&str, &str); 3] = [
    ("retention.ms", "log.retention.minutes"),
    ("retention.ms", "log.retention.hours"),
    ("segment.ms", "log.roll.hours"),
];

/// The broker's settings.
#[derive(Clone, Debug, PartialEq)]
pub struct BrokerSettings {
    /// `listen.http`
    pub http: SocketAddr,
    /// `log.dirs`
    pub dirs: Vec<PathBuf>,
    pub(crate) default_partitions: u32,
    pub(crate) cleaner_enabled: bool,
    pub(crate) cleaner_threads: usize,
    /// How long the scheduler waits between looks at each partition.
    pub(crate) cleaner_interval: Duration,
    pub(crate) cleaner_memory: Size,
    pub(crate) topic_defaults: TopicConfig,
}

impl BrokerSettings {
    /// Refuses to go over to settings that only a restart can apply.
    pub(crate) fn check_can_become(&self, new: &Self) -> Result<(), String> {
        let fixed = [
            (LISTEN_HTTP, self.http == new.http),
            (LOG_DIRS, self.dirs == new.dirs),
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
    http: SocketAddr,
    dirs: Vec<PathBuf>,
    own: BTreeMap<&'static str, Value>,
    topic_defaults: TopicConfig,
}

impl<'a> BrokerSettingsBuilder<'a> {
    pub fn new(folder: &'a Path) -> Self {
        let (http, dirs) = (SocketAddr::from(([127, 0, 0, 1], 8082)), vec![folder.join("data")]);
        Self { folder, http, dirs, own: BTreeMap::new(), topic_defaults: TopicConfig::default() }
    }

    /// A list comes as its items, and anything else as one.
    pub fn set(&mut self, name: &str, items: &[String]) -> Result<(), String> {
        let text = items.join(",");
        if name == LISTEN_HTTP {
            let address = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
            let bad = || format!("{name} is {}, and must be a host and port such as \"127.0.0.1:8082\"", quoted(&text));
            self.http = address.ok_or_else(bad)?;
        } else if name == LOG_DIRS {
            self.set_dirs(items)?;
        } else if let Some(&(name, kind)) = OWN.iter().find(|(known, _)| *known == name) {
            self.own.insert(name, kind.parse(name, &text)?);
        } else if let Some(setting) = SETTINGS.iter().find(|setting| setting.broker_name == Some(name)) {
            self.topic_defaults.0.insert(setting.name, setting.kind.parse(name, &text)?);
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

    pub fn finish(mut self) -> BrokerSettings {
        for (setting, spelling) in COARSER {
            if let Some(value) = self.own.get(spelling) {
                self.topic_defaults.0.entry(setting).or_insert(value.clone());
            }
        }
        let get = |name: &str| self.own.get(name);
        let backoff = get("log.cleaner.backoff.ms").map_or(Duration::from_secs(15), Value::time);
        let retention_check = get("log.retention.check.interval.ms").map_or(Duration::from_mins(5), Value::time);
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        BrokerSettings {
            default_partitions: get("num.partitions").map_or(1, |count| count.number() as u32),
            cleaner_enabled: get("log.cleaner.enable").is_none_or(|enable| enable.to_string() == "true"),
            cleaner_threads: get("log.cleaner.threads").map_or(cores, |count| count.number() as usize),
            cleaner_interval: backoff.min(retention_check).max(Duration::from_millis(10)),
            cleaner_memory: get("log.cleaner.dedupe.buffer.size").map_or(Size::mib(128), Value::size),
            http: self.http,
            dirs: self.dirs,
            topic_defaults: self.topic_defaults,
        }
    }
}

fn unknown(name: &str) -> String {
    let as_topics = SETTINGS.iter().find(|setting| [name, name.trim_start_matches("log.")].contains(&setting.name));
    if let Some(broker_name) = as_topics.and_then(|setting| setting.broker_name) {
        return format!("unknown setting {}; for the whole broker it is {broker_name}", quoted(name));
    }
    let defaults = SETTINGS.iter().filter_map(|setting| setting.broker_name);
    let known = [LISTEN_HTTP, LOG_DIRS].into_iter().chain(OWN.map(|(name, _)| name)).chain(defaults);
    name::unknown("setting", name, known)
}
