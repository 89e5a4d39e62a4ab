//! The TOML file. Names may be dotted, quoted or nested, and each fault is given its line.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value as Json, json};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};
use weir_access::{Secret, User};
use weir_base::name::{self, quoted};
use weir_base::{Cause, ErrorKind, Result, sha256};
use weir_log::disk::Access;
use weir_log::{Disk, Size};

use crate::broker::{BrokerSettings, BrokerSettingsBuilder, replica_count};
use crate::cluster::ClusterBuilder;
use crate::environment::{Environment, Variable};
use crate::limits::partition_count;
use crate::patterns::PatternSettings;
use crate::policy::PolicySpec;
use crate::registry::RegistryBuilder;
use crate::topic::TopicSettings;
use crate::topic_config::TopicConfig;

/// Where a fault is said to be, if there is no file.
const WITHOUT_FILE: &str = "the environment";

/// Why a configuration file cannot be used.
#[derive(Debug, thiserror::Error)]
enum InvalidFile {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String },
    #[error("{}", .0.join("\n"))]
    Faults(Vec<String>),
    #[error("{}: {cause}", path.display())]
    CannotServe { path: PathBuf, cause: String },
}

impl Cause for InvalidFile {
    fn kind(&self) -> ErrorKind {
        ErrorKind::InvalidConfig
    }
}

/// A configuration file that has passed every check that needs no plugin and no data.
#[derive(Clone, Debug)]
pub struct ConfigFile {
    /// Where it was read from, and is read again on a reload.
    pub path: Option<PathBuf>,
    /// The variables that override it.
    pub environment: Environment,
    /// What is outside `[topics]` and `[policies]`.
    pub broker: BrokerSettings,
    /// The `[policies.NAME]` sections, by name.
    pub policies: BTreeMap<String, FilePolicy>,
    /// The `[topics.NAME]` sections, by name. Those with patterns are among the broker's settings.
    pub topics: BTreeMap<String, FileTopic>,
}

/// A `[policies.NAME]` section.
#[derive(Clone, Debug)]
pub struct FilePolicy {
    /// The file and line.
    pub place: String,
    /// The policy that the section defines.
    pub spec: PolicySpec,
}

/// A `[topics.NAME]` section.
#[derive(Clone, Debug)]
pub struct FileTopic {
    /// The file and line.
    pub place: String,
    /// Its `partitions`.
    pub partitions: Option<u32>,
    /// Its `replication_factor`.
    pub replication_factor: Option<u32>,
    /// Its other settings.
    pub config: TopicConfig,
}

impl ConfigFile {
    /// Reads the file at `path`, if there is one, and the `environment` over it.
    pub fn read(path: Option<&Path>, environment: &Environment, disk: &dyn Disk) -> Result<Self> {
        let Some(path) = path else { return Self::parse_under(environment, "", Path::new("")) };
        let unreadable = |cause: String| InvalidFile::Unreadable { path: path.into(), cause };
        let bytes = disk.open(path, Access::Read).and_then(|file| file.read_up_to(Size(u64::MAX)));
        let text = String::from_utf8(bytes.map_err(|error| unreadable(error.to_string()))?);
        let text = text.map_err(|_| unreadable("it is not UTF-8; save it as that".into()))?;
        Ok(Self { path: Some(path.into()), ..Self::parse_under(environment, &text, path)? })
    }

    /// The same for a broker that is to serve clients, with the certificates and secrets that the settings name.
    pub fn read_for_serving(path: Option<&Path>, environment: &Environment, disk: &dyn Disk) -> Result<Self> {
        let mut file = Self::read(path, environment, disk)?;
        let ready = (file.broker.check_exposure())
            .and_then(|()| file.broker.tls.iter_mut().try_for_each(|it| it.load(disk)))
            .and_then(|()| file.broker.registry.iter_mut().try_for_each(|it| it.load(disk)))
            .and_then(|()| file.broker.cluster.iter_mut().try_for_each(|it| it.load(disk)));
        ready.map_err(|cause| InvalidFile::CannotServe {
            path: path.unwrap_or(Path::new(WITHOUT_FILE)).into(),
            cause,
        })?;
        Ok(file)
    }

    /// Reads `text`, the contents of the file at `path`. The error lists every fault.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        Self::parse_under(&Environment::default(), text, path)
    }

    pub(crate) fn parse_under(environment: &Environment, text: &str, path: &Path) -> Result<Self> {
        let mut reader = Reader { text, path, environment, faults: Vec::new() };
        let file = match DeTable::parse(text) {
            Ok(root) => Some(reader.file(root.get_ref())),
            Err(error) => {
                reader.fault(error.span().unwrap_or_default(), format!("this is not valid TOML: {}", error.message()));
                None
            }
        };
        reader.faults.sort();
        let faults = reader.faults.into_iter().map(|(_, fault)| fault).collect::<Vec<_>>();
        file.filter(|_| faults.is_empty()).ok_or_else(|| InvalidFile::Faults(faults).into())
    }

    /// A hash of what the file says of the whole cluster: topics, their defaults, and policies.
    pub fn digest(&self) -> String {
        let topic = |(name, it): (&String, &FileTopic)| {
            json!([name, it.partitions, it.replication_factor, it.config.to_canonical_text()])
        };
        let topics = Vec::from_iter(self.topics.iter().map(topic));
        let policies = Vec::from_iter(self.policies.iter().map(|(name, policy)| json!([name, policy.spec])));
        let mut parts = vec![json!(self.broker.topic_defaults.to_canonical_text()), topics.into(), policies.into()];
        // A cluster has stored the digests of files without any.
        parts.extend((!self.broker.patterns.0.is_empty()).then(|| json!(self.broker.patterns)));
        sha256(json!(parts).to_string().as_bytes())
    }

    /// What is allowed, but probably not meant.
    pub fn warnings(&self) -> Vec<String> {
        let warning = |(name, topic): (&String, &FileTopic)| {
            let settings = TopicSettings::of(name, topic.config.clone(), &self.broker).ok()?;
            let mut warnings = settings.warnings(name);
            if let Some(policy) = settings.effective.policy().and_then(|policy| self.policies.get(&policy)) {
                let partitions = topic.partitions.unwrap_or(self.broker.partitions_for(name));
                warnings.extend(policy.spec.warnings(name, partitions as usize, &settings));
            }
            Some(Vec::from_iter(warnings.iter().map(|text| format!("{}: {text}", topic.place))))
        };
        self.topics.iter().filter_map(warning).flatten().chain(self.broker.warnings()).collect()
    }
}

/// A setting under its full dotted name. A list comes as its items, and any other value as a single item.
struct Line {
    name: String,
    items: Vec<String>,
    span: Range<usize>,
}

/// A table under `topics`, `policies` or `users`.
struct Section<'t> {
    name: &'t str,
    table: &'t DeTable<'t>,
    span: Range<usize>,
}

struct Reader<'a> {
    text: &'a str,
    path: &'a Path,
    environment: &'a Environment,
    /// Each fault with its position in the text, to sort by.
    faults: Vec<(usize, String)>,
}

impl<'a> Reader<'a> {
    fn file(&mut self, root: &DeTable<'_>) -> ConfigFile {
        let mut broker = BrokerSettingsBuilder::new(self.folder());
        let mut cluster = ClusterBuilder::default();
        let mut registry = RegistryBuilder::default();
        let mut rest = root.clone();
        rest.remove("topics");
        rest.remove("policies");
        rest.remove("users");
        let folder = self.folder();
        let mut set = |name: &str, items: &[String]| match name.split_once('.') {
            Some(("topic", _)) => Err("topics go in [topics.NAME] sections".into()),
            Some(("policy", _)) => Err("policies go in [policies.NAME] sections".into()),
            Some(("user", _)) => Err("users go in [users.NAME] sections".into()),
            Some(("cluster", _)) => cluster.set(name, items, folder),
            Some(("registry", _)) => registry.set(name, items, folder),
            _ => broker.set(name, items),
        };
        let variables = Vec::from_iter(self.environment.variables());
        for Line { name, items, span } in self.lines(&rest) {
            if !variables.iter().any(|variable| variable.overrides(&name)) {
                self.check(span, set(&name, &items));
            }
        }
        for Variable { name, setting, items } in variables {
            if let Err(cause) = items.and_then(|items| set(&setting, &items)) {
                self.faults.push((0, format!("{name}: {cause}")));
            }
        }
        self.check_table(root.get("tls"), broker.check_is_whole());
        let mut file = ConfigFile {
            path: None,
            environment: self.environment.clone(),
            broker: broker.finish(),
            policies: BTreeMap::new(),
            topics: BTreeMap::new(),
        };
        // A setting that a table lacks may have been refused above, so its absence is not a second fault.
        let joined =
            file.broker.join(&cluster).or_else(|cause| if self.faults.is_empty() { Err(cause) } else { Ok(()) });
        self.check_table(root.get("cluster"), joined);
        let registry = registry.finish().or_else(|cause| if self.faults.is_empty() { Err(cause) } else { Ok(None) });
        file.broker.registry = self.check_table(root.get("registry"), registry).flatten();
        self.check_table(None, TopicSettings::resolve(TopicConfig::default(), &file.broker));

        for section in self.sections(root, "users", "user") {
            file.broker.users.extend(self.user(&section).map(|user| (section.name.into(), Arc::new(user))));
        }
        let policies = self.sections(root, "policies", "policy");
        file.policies.extend(policies.iter().filter_map(|section| Some((section.name.into(), self.policy(section)?))));
        for section in policies.iter().filter(|_| file.broker.cluster.is_some()) {
            if file.policies.get(section.name).and_then(|it| it.spec.plugin()).is_some_and(|it| it.ends_with(".wasm")) {
                let remedy = "so upload it with `weir plugin deploy`, and give its name in place of the path";
                self.fault(
                    section.span.clone(),
                    format!("policy {}: every broker needs the plugin, {remedy}", section.name),
                );
            }
        }
        self.topics(root, &mut file, &policies);
        file
    }

    fn topics(&mut self, root: &DeTable<'_>, file: &mut ConfigFile, policies: &[Section<'_>]) {
        let faults_before = self.faults.len();
        let sections = self.sections(root, "topics", "topic");
        let mut sound = Vec::new();
        for section in &sections {
            let faults_before = self.faults.len();
            let topic = self.topic(section, file, policies);
            sound.extend((self.faults.len() == faults_before).then(|| (section, topic.config.clone())));
            if section.name.contains('*') {
                let FileTopic { partitions, replication_factor, config, .. } = topic;
                let given = PatternSettings { partitions, replication_factor, config: config.to_text() };
                Arc::make_mut(&mut file.broker.patterns).0.insert(section.name.into(), given);
            } else {
                file.topics.insert(section.name.into(), topic);
            }
        }
        // A section may lack a setting only because a pattern's line has been refused.
        if self.faults.len() > faults_before && !file.broker.patterns.0.is_empty() {
            return;
        }
        // A pattern is checked as a topic of that name would be, with what shorter ones give.
        for (section, config) in sound {
            let suited = TopicSettings::of(section.name, config, &file.broker).and_then(|settings| {
                let policy = settings.effective.policy().and_then(|name| file.policies.get(&name));
                policy.map_or(Ok(()), |policy| policy.spec.check_suits(&settings))
            });
            self.check(section.span.clone(), suited.map_err(|cause| format!("topic {}: {cause}", section.name)));
        }
    }

    /// Reads a user. No fault quotes the secret, which may have been written there unhashed.
    fn user(&mut self, section: &Section<'_>) -> Option<User> {
        let in_user = |cause: &str| format!("user {}: {cause}", section.name);
        let (secret, rights): (Vec<Line>, _) =
            self.lines(section.table).into_iter().partition(|it| it.name == "secret");
        let (text, span) = secret.first().map_or((String::new(), &section.span), |it| (it.items.concat(), &it.span));
        let secret = Secret::parse(&text).ok_or_else(|| in_user("secret must be what `weir user hash` prints"));
        let mut user = User::new(section.name, self.check(span.clone(), secret)?);
        for Line { name, items, span } in rights {
            self.check(span, user.set(&name, &items).map_err(|cause| in_user(&cause)));
        }
        Some(user)
    }

    fn policy(&mut self, section: &Section<'_>) -> Option<FilePolicy> {
        let table = self.json_table(section.table);
        match PolicySpec::from_table(&table, Some(self.folder())) {
            Ok(spec) => Some(FilePolicy { place: self.place(&section.span), spec }),
            Err(fault) => {
                let key = section.table.keys().find(|key| Some(&**key.get_ref()) == fault.key.as_deref());
                self.fault(
                    key.map_or(section.span.clone(), Spanned::span),
                    format!("policy {}: {}", section.name, fault.cause),
                );
                None
            }
        }
    }

    fn topic(&mut self, section: &Section<'_>, file: &ConfigFile, policies: &[Section<'_>]) -> FileTopic {
        let place = self.place(&section.span);
        let config = TopicConfig::default();
        let mut topic = FileTopic { place, partitions: None, replication_factor: None, config };
        let in_topic = |cause: String| format!("topic {}: {cause}", section.name);
        for Line { name, items, span } in self.lines(section.table) {
            let text = items.join(",");
            let number =
                || text.parse().map_err(|_| format!("{name} is {}, and must be a whole number", quoted(&text)));
            let set = match name.as_str() {
                "partitions" => number().and_then(partition_count).map(|count| topic.partitions = Some(count)),
                "replication_factor" => (number().and_then(|factor| replica_count(factor, &file.broker)))
                    .map(|factor| topic.replication_factor = Some(factor)),
                "weir.policy" if !text.is_empty() && policies.iter().all(|policy| policy.name != text) => {
                    Err(name::unknown("policy", &text, policies.iter().map(|policy| policy.name)))
                }
                _ if strsim::damerau_levenshtein(&name, "partitions") <= 2 => {
                    Err(name::unknown("topic setting", &name, ["partitions"]))
                }
                _ => topic.config.set(&name, Some(&text)),
            };
            self.check(span, set.map_err(in_topic));
        }

        topic
    }

    fn sections<'t>(&mut self, root: &'t DeTable<'t>, plural: &str, kind: &'static str) -> Vec<Section<'t>> {
        let Some(all) = root.get(plural) else { return Vec::new() };
        let not_a_section = format!("write each {kind} as a [{plural}.NAME] section");
        let Some(all) = self.check(all.span(), all.get_ref().as_table().ok_or(not_a_section.clone())) else {
            return Vec::new();
        };
        let section = |(key, value): (&'t Spanned<DeString<'t>>, &'t Spanned<DeValue<'t>>)| {
            let name: &str = key.get_ref();
            let table = self.check(key.span(), value.get_ref().as_table().ok_or(not_a_section.clone()))?;
            let checked =
                if kind == "topic" && name.contains('*') { name::check_pattern(name) } else { name::check(kind, name) };
            self.check(key.span(), checked.map_err(|error| error.to_string())).map(|()| Section {
                name,
                table,
                span: key.span(),
            })
        };
        all.iter().filter_map(section).collect()
    }

    /// The settings in `table` and the tables within it.
    fn lines(&mut self, table: &DeTable<'_>) -> Vec<Line> {
        let mut lines = Vec::new();
        let mut seen = BTreeSet::new();
        let mut tables = vec![(String::new(), table)];
        while let Some((prefix, table)) = tables.pop() {
            for (key, value) in table {
                let name = format!("{prefix}{}", key.get_ref());
                let span = key.span();
                if let Some(inner) = value.get_ref().as_table() {
                    tables.push((name + ".", inner));
                } else if seen.insert(name.clone()) {
                    let text = |json: &Json| json.as_str().map_or_else(|| json.to_string(), String::from);
                    let json = self.json(value);
                    let items =
                        json.as_array().map_or_else(|| vec![text(&json)], |list| list.iter().map(text).collect());
                    lines.push(Line { name, items, span });
                } else {
                    self.fault(span, format!("{} is set twice; keep one", quoted(&name)));
                }
            }
        }
        lines
    }

    fn json_table(&mut self, table: &DeTable<'_>) -> Map<String, Json> {
        table.iter().map(|(key, value)| (key.get_ref().to_string(), self.json(value))).collect()
    }

    fn json(&mut self, value: &Spanned<DeValue<'_>>) -> Json {
        let json = match value.get_ref() {
            DeValue::String(text) => Some(text.to_string().into()),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix()).ok().map(Json::from),
            DeValue::Float(number) => {
                number.as_str().parse().ok().and_then(serde_json::Number::from_f64).map(Json::from)
            }
            DeValue::Boolean(flag) => Some((*flag).into()),
            DeValue::Datetime(time) => Some(time.to_string().into()),
            DeValue::Array(items) => Some(items.iter().map(|item| self.json(item)).collect()),
            DeValue::Table(table) => Some(self.json_table(table).into()),
        };
        self.check(value.span(), json.ok_or("this number is out of range".into())).unwrap_or_default()
    }

    fn check<T>(&mut self, span: Range<usize>, result: Result<T, String>) -> Option<T> {
        result.map_err(|cause| self.fault(span, cause)).ok()
    }

    /// For settings that are wrong together. Without a `table` that has them, no line is to blame.
    fn check_table<T>(&mut self, table: Option<&Spanned<DeValue<'_>>>, result: Result<T, String>) -> Option<T> {
        if let Some(table) = table {
            return self.check(table.span(), result);
        }
        let file = (!self.path.as_os_str().is_empty()).then(|| self.path.display().to_string());
        let variables = self.environment.names().next().map(|_| WITHOUT_FILE.to_string());
        let place = Vec::from_iter(file.into_iter().chain(variables)).join(" with ");
        result.map_err(|cause| self.faults.push((0, format!("{place}: {cause}")))).ok()
    }

    fn fault(&mut self, span: Range<usize>, cause: String) {
        self.faults.push((span.start, format!("{}: {cause}", self.place(&span))));
    }

    fn place(&self, span: &Range<usize>) -> String {
        if self.path.as_os_str().is_empty() {
            return WITHOUT_FILE.into();
        }
        let line = 1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        format!("{}:{line}", self.path.display())
    }

    fn folder(&self) -> &'a Path {
        self.path.parent().unwrap_or(Path::new(""))
    }
}
