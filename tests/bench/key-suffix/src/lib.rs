//! The benchmark's plugin: a record's key is the part after its last dash.

use weir_sdk::{Config, Facts, Key, Parts, Policy, Record, Result};

struct KeySuffix;

impl Policy for KeySuffix {
    fn new(_: &Config) -> Result<Self> {
        Ok(Self)
    }

    fn describe<'a>(&'a self, record: &Record<'a>) -> Result<Facts<'a>> {
        let suffix = record.key().and_then(|key| key.rsplit(|&byte| byte == b'-').next());
        let mut facts = Facts::new();
        facts.key = suffix.map_or(Key::None, |suffix| Key::Derived(suffix.into()));
        Ok(facts)
    }

    fn reads(&self) -> Parts {
        Parts::KEY
    }
}

weir_sdk::export!(KeySuffix);
