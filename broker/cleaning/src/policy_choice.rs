//! Which policy a dry run tries.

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

impl PolicyChoice {
    /// The topic's rules, with this policy.
    pub(crate) async fn rules_for(&self, topic: &Topic, library: &Library) -> Result<Rules> {
        let rules = topic.rules();
        let slot = match self {
            Self::Current => return Ok(rules),
            Self::Named(name) => library.loaded_policy(name),
            Self::Given(spec) => library.try_policy("(dry run)", spec.clone()).await,
        };
        let unusable = |cause: String| CleaningError::UnusablePolicy { cause };
        let slot = slot.map_err(unusable)?;
        slot.identity().map_err(unusable)?;
        slot.spec().check_suits(&rules.settings).map_err(unusable)?;
        Ok(Rules { policy: Some(slot), ..rules })
    }
}
