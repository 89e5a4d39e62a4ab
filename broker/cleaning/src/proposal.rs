//! Which policy and settings a dry run tries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_base::Result;
use weir_settings::PolicySpec;
use weir_topics::{Library, Rules, Topic};

use crate::CleaningError;

/// Which policy a dry run tries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PolicyChoice {
    /// The topic's own.
    Current,
    /// Another that the broker has.
    Named(String),
    /// One that exists only for this run.
    Given(PolicySpec),
}

/// A change that is tried without being made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    /// The policy.
    pub policy: PolicyChoice,
    /// Settings to change, as text. `None` resets one.
    pub config: BTreeMap<String, Option<String>>,
}

impl From<PolicyChoice> for Proposal {
    fn from(policy: PolicyChoice) -> Self {
        Self { policy, config: BTreeMap::new() }
    }
}

impl Proposal {
    /// The topic's rules, with this change.
    pub(crate) async fn rules_for(&self, topic: &Topic, library: &Library) -> Result<Rules> {
        let rules = if self.config.is_empty() {
            topic.rules()
        } else {
            library.admin().rules_with(topic, self.config.clone())?
        };
        let slot = match (&self.policy, &rules.policy) {
            (PolicyChoice::Current, Some(slot)) if !self.config.is_empty() => Ok(slot.clone()),
            (PolicyChoice::Current, _) => return Ok(rules),
            (PolicyChoice::Named(name), _) => library.loaded_policy(name),
            (PolicyChoice::Given(spec), _) => library.try_policy("(dry run)", spec.clone()).await,
        };
        let unusable = |cause: String| CleaningError::UnusablePolicy { cause };
        let slot = slot.map_err(unusable)?;
        slot.identity().map_err(unusable)?;
        slot.spec().check_suits(&rules.settings).map_err(unusable)?;
        let policy_revision = rules.policy_revision.filter(|_| matches!(self.policy, PolicyChoice::Current));
        Ok(Rules { policy: Some(slot), policy_revision, ..rules })
    }
}
