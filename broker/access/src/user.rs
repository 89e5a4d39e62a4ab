//! Users, and their rights by pattern.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use weir_base::name::{self, quoted};
use wildmatch::WildMatch;

use crate::Secret;

const SETTINGS: [&str; 7] = ["secret", "read", "write", "admin", "groups", "transactions", "metrics"];

/// What may be done to a topic. Admin includes the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// Fetch its records, and commit offsets in it.
    Read,
    /// Produce to it.
    Write,
    /// Create, change, clean and delete it, and give orders about its records.
    Admin,
}

/// What a request takes.
#[derive(Clone, Copy, Debug)]
pub enum Need<'a> {
    /// Some right on some topic.
    Any,
    /// This right on some topic.
    Somewhere(Right),
    /// Some right on this topic.
    Describe(&'a str),
    /// This right on this topic.
    Topic(Right, &'a str),
    /// This group, and the right to read some topic.
    Group(&'a str),
    /// This group among those that the user's section states, or else admin on this topic.
    DecidingGroup {
        /// A group whose offsets let the topic's policy remove records.
        group: &'a str,
        /// That topic.
        topic: &'a str,
    },
    /// This transactional id among those that the user's section states, or else admin on every topic.
    TransactionalId(&'a str),
    /// Admin on every topic.
    Broker,
    /// A schema of other topics' subjects, which takes that too.
    Schema,
    /// `/metrics`.
    Metrics,
}

/// What a user's pattern is of.
#[derive(Clone, Copy, Debug)]
pub enum Grant {
    /// Topics on which it has this right.
    Topics(Right),
    /// Groups that it may use.
    Groups,
    /// Transactional ids that it may use.
    TransactionalIds,
    /// The broker as a whole.
    Broker,
}

/// Users by name.
pub type Users = BTreeMap<String, Arc<User>>;

/// A `[users.NAME]` section.
#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub(crate) name: String,
    pub(crate) secret: Secret,
    /// Each right's patterns, in the order of [`Right`].
    topics: [Vec<WildMatch>; 3],
    /// `None` if the section leaves them out.
    groups: Option<Vec<WildMatch>>,
    transactional_ids: Vec<WildMatch>,
    metrics: bool,
}

impl User {
    /// A user without rights.
    pub fn new(name: &str, secret: Secret) -> Self {
        Self {
            name: name.into(),
            secret,
            topics: Default::default(),
            groups: None,
            transactional_ids: Vec::new(),
            metrics: false,
        }
    }

    /// Takes one line of the section, other than the secret.
    pub fn set(&mut self, setting: &str, items: &[String]) -> Result<(), String> {
        let topics = || items.iter().map(|item| topic_pattern(setting, item)).collect::<Result<Vec<_>, _>>();
        match setting {
            "read" => self.topics[Right::Read as usize] = topics()?,
            "write" => self.topics[Right::Write as usize] = topics()?,
            "admin" => self.topics[Right::Admin as usize] = topics()?,
            "groups" => self.groups = Some(items.iter().map(|item| WildMatch::new(item)).collect()),
            "transactions" => {
                self.transactional_ids = items.iter().map(|item| id_pattern(item)).collect::<Result<_, _>>()?
            }
            "metrics" => self.metrics = items.concat().parse().map_err(|_| "metrics must be true or false")?,
            _ => return Err(name::unknown("user setting", setting, SETTINGS)),
        }
        Ok(())
    }

    /// What its section grants, with each pattern as it was written.
    pub fn grants(&self) -> Vec<(Grant, String)> {
        let rights =
            [Right::Read, Right::Write, Right::Admin].map(|right| (Grant::Topics(right), &self.topics[right as usize]));
        let all = vec![WildMatch::new("*")];
        let none = Vec::new();
        let groups = if self.has(Need::Somewhere(Right::Read)) { self.groups.as_ref().unwrap_or(&all) } else { &none };
        let (broker, ids) = if self.has(Need::Broker) { (&all, &all) } else { (&none, &self.transactional_ids) };
        let lists = rights.into_iter().chain([
            (Grant::Groups, groups),
            (Grant::TransactionalIds, ids),
            (Grant::Broker, broker),
        ]);
        lists.flat_map(|(grant, patterns)| patterns.iter().map(move |pattern| (grant, pattern.to_string()))).collect()
    }

    pub(crate) fn has(&self, need: Need<'_>) -> bool {
        let giving = |right: Right| self.topics[right as usize].iter().chain(&self.topics[Right::Admin as usize]);
        match need {
            Need::Any => self.topics.iter().flatten().next().is_some(),
            Need::Somewhere(right) => giving(right).next().is_some(),
            Need::Describe(topic) => self.topics.iter().flatten().any(|pattern| pattern.matches(topic)),
            Need::Topic(right, topic) => giving(right).any(|pattern| pattern.matches(topic)),
            Need::Group(group) => {
                self.has(Need::Somewhere(Right::Read)) && (self.groups.is_none() || self.states_group(group))
            }
            Need::DecidingGroup { group, topic } => {
                self.states_group(group) || self.has(Need::Topic(Right::Admin, topic))
            }
            Need::TransactionalId(id) => {
                self.transactional_ids.iter().any(|pattern| pattern.matches(id)) || self.has(Need::Broker)
            }
            Need::Broker | Need::Schema => giving(Right::Admin).any(|pattern| pattern.pattern_chars() == ['*']),
            Need::Metrics => self.metrics || self.has(Need::Broker),
        }
    }

    fn states_group(&self, group: &str) -> bool {
        self.groups.iter().flatten().any(|pattern| pattern.matches(group))
    }
}

fn topic_pattern(setting: &str, text: &str) -> Result<WildMatch, String> {
    // `admin = true` would quietly mean a topic of that name.
    if ["true", "false"].contains(&text) || name::check("topic", &text.replace('*', "x")).is_err() {
        return Err(format!("{setting} has {}; list topics, with * for any text, as in [\"orders.*\"]", quoted(text)));
    }
    Ok(WildMatch::new(text))
}

fn id_pattern(text: &str) -> Result<WildMatch, String> {
    if ["true", "false"].contains(&text) {
        return Err(format!(
            "transactions has {text}; list transactional ids, with * for any text, as in [\"billing-*\"]"
        ));
    }
    Ok(WildMatch::new(text))
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["read", "write", "admin"][*self as usize])
    }
}

impl fmt::Display for Need<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Any => f.write_str("a right on some topic"),
            Self::Somewhere(right) => write!(f, "{right} on some topic"),
            Self::Describe(topic) => write!(f, "a right on topic {}", quoted(topic)),
            Self::Topic(right, topic) => write!(f, "{right} on topic {}", quoted(topic)),
            Self::Group(group) => write!(f, "read on some topic, and {} among its groups", quoted(group)),
            Self::DecidingGroup { group, topic } => write!(
                f,
                "groups = [{}], since the policy of topic {} may remove what that group has committed",
                quoted(group),
                quoted(topic)
            ),
            Self::TransactionalId(id) => write!(f, "{} among its transactions", quoted(id)),
            Self::Broker => f.write_str("admin = [\"*\"]"),
            Self::Schema => f.write_str("a right on a topic whose subject has this schema"),
            Self::Metrics => f.write_str("metrics = true"),
        }
    }
}
