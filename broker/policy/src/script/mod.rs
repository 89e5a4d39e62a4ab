//! Policies that are a few CEL expressions: one for each fact, and one for `delete_segment`.
//!
//! The `cel` crate parses and interprets. Around it, `compile` refuses unknown names and meters every step that could
//! grow, so that no script and no record can exhaust the broker. The `evaluator` gives the same facts faster.

mod comparisons;
mod compile;
mod errors;
mod evaluator;
mod functions;
mod guards;
mod interpreter;
mod json;
mod meter;
mod names;
mod nulls;

mod results;

mod syntax;
mod times;

use std::collections::BTreeMap;
use std::sync::Arc;

use cel::Env;
use regex::Regex;
use weir_cleaner::{Fingerprint, Judge, OnError, PartitionName, Policy};
use weir_schema::{Decoders, Wanted};

use crate::fingerprint::{RANKING_FACTS, hash};
use crate::{Format, Groups, Limits, LoadedPolicy, NamedField, UpgradeCheck, upgrade};
use compile::{Compiler, Expression, Reads};
use evaluator::{Evaluator, Program, ScalarSource};
use interpreter::Interpreter;

/// The names that a script may give an expression.
pub const EXPRESSIONS: [&str; 9] = [
    "key",
    "version",
    "tombstone",
    "keep_versions",
    "keep_until",
    "expire_at",
    "subject",
    "erases_subject",
    DELETE_SEGMENT,
];

const DELETE_SEGMENT: &str = "delete_segment";

/// Why an expression cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScriptFault {
    /// Which of [`EXPRESSIONS`].
    pub name: String,
    /// What is wrong, and where in it.
    pub cause: String,
}

/// A compiled script.
#[derive(Clone)]
pub struct Script(Arc<Compiled>);

struct Compiled {
    env: Arc<Env>,
    /// In the order of [`EXPRESSIONS`].
    expressions: [Option<Expression>; 9],
    program: Program,
    patterns: Arc<[Regex]>,
    reads: Reads,
    value_format: Format,
    limits: Limits,
    on_error: OnError,
    identity: Fingerprint,
    ranking: Fingerprint,
}

impl Script {
    /// Compiles `sources`, whose keys are among [`EXPRESSIONS`].
    pub fn compile(
        sources: &BTreeMap<String, String>,
        limits: Limits,
        on_error: OnError,
        value_format: Format,
    ) -> Result<Self, ScriptFault> {
        let mut compiler = Compiler::new(value_format);
        let mut expressions: [Option<Expression>; 9] = Default::default();

        for (place, name) in EXPRESSIONS.into_iter().enumerate() {
            let Some(source) = sources.get(name) else { continue };
            let expression =
                compiler.compile(name, source).map_err(|cause| ScriptFault { name: name.into(), cause })?;

            expressions[place] = Some(expression);
        }

        let mut parts: Vec<&[u8]> =
            sources.iter().flat_map(|(name, source)| [name.as_bytes(), source.as_bytes()]).collect();
        let on_failure = limits.on_failure(on_error);
        parts.push(&on_failure);
        let Compiler { env, patterns, reads, .. } = compiler;
        Ok(Self(Arc::new(Compiled {
            env,
            program: Program::new(&expressions, &reads.value),
            expressions,
            patterns: patterns.into(),
            reads,
            value_format,
            limits,
            on_error,
            identity: hash(&parts),
            ranking: hash(&RANKING_FACTS.map(|fact| sources.get(fact).map_or("", String::as_str).as_bytes())),
        })))
    }
}

impl Policy for Script {
    fn identity(&self) -> Fingerprint {
        self.0.identity
    }

    /// Another release may evaluate differently, and with other memory other records may fail.
    fn fingerprint(&self) -> Fingerprint {
        hash(&[&self.meaning().0, env!("CARGO_PKG_VERSION").as_bytes(), &self.0.limits.memory.0.to_le_bytes()])
    }

    fn ranking(&self) -> Fingerprint {
        self.0.ranking
    }

    fn on_error(&self) -> OnError {
        self.0.on_error
    }

    fn judge(&self, partition: PartitionName<'_>) -> Result<Box<dyn Judge>, String> {
        let interpreter = Box::new(Interpreter::new(self.0.clone(), partition));
        Ok(Box::new(Evaluator::new(self.0.clone(), partition, None, interpreter)))
    }
}

impl LoadedPolicy for Script {
    fn meaning(&self) -> Fingerprint {
        let [facts @ .., _] = &self.0.expressions;
        if facts.iter().any(Option::is_some) { upgrade::revised(self.0.identity) } else { self.0.identity }
    }

    fn upgrade_check(&self, partition: PartitionName<'_>) -> Result<UpgradeCheck, String> {
        let mut judge = Interpreter::new(self.0.clone(), partition);
        Ok(UpgradeCheck::new(move |records| judge.describe(records).is_err() || judge.saw_new_meaning()))
    }

    fn named_fields(&self) -> Vec<NamedField> {
        let expressions = self.0.expressions.iter().flatten();
        expressions.flat_map(|expression| names::fields(expression.name, &expression.parsed)).collect()
    }

    fn wanted(&self) -> Wanted {
        self.0.reads.value.clone()
    }

    fn has_typed_values(&self) -> bool {
        true
    }

    fn can_pass_over_values(&self) -> bool {
        true
    }

    fn reading_scalars(
        &self,
        partition: PartitionName<'_>,
        values: Decoders,
        general: Box<dyn Judge>,
    ) -> Box<dyn Judge> {
        match ScalarSource::new(&self.0, values) {
            Some(scalars) => Box::new(Evaluator::new(self.0.clone(), partition, Some(scalars), general)),
            None => general,
        }
    }

    fn deciding_groups(&self) -> Groups {
        let [.., delete_segment] = &self.0.expressions;
        delete_segment.as_ref().map_or(Groups::NONE, |expression| names::groups(&expression.parsed))
    }
}

#[cfg(test)]
mod tests;
