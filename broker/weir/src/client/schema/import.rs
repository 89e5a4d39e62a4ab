//! `weir schema import`. It can be run again, and then copies what is new.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use ureq::http::Method;
use weir_broker::quoted;
use weir_broker::settings::RegistrySettings;

use super::subject_path;
use crate::client::{Client, Options, Refusal, segment};
use crate::output::escaped;

#[derive(clap::Args)]
pub struct Import {
    /// The other registry's URL
    from: String,
    /// The user to log in to it as, whose secret is in WEIR_FROM_SECRET
    #[arg(long, value_name = "NAME")]
    from_user: Option<String>,
    /// A PEM file with the certificate that signed its own
    #[arg(long, value_name = "FILE")]
    from_ca: Option<PathBuf>,
}

/// A version in the other registry.
struct Found {
    subject: String,
    number: i64,
    is_deleted: bool,
    schema: Value,
}

impl Import {
    pub fn run(self, to: &Client, as_json: bool) -> Result<String> {
        let url = RegistrySettings::at(&self.from).map_err(|cause| anyhow!(cause))?.url;
        let from = Options { url, user: self.from_user, ca: self.from_ca, json: false }
            .client_under("", "WEIR_FROM_SECRET")?;
        let found = read_all(&from).with_context(|| format!("cannot read the registry at {}", self.from))?;
        let found = references_first(found);

        let mut failures = Vec::new();
        let mut copied = Vec::new();
        for version in &found {
            match copy(version, to) {
                Ok(()) => copied.push(version),
                Err(error) if error.is::<Refusal>() => failures.push(format!("{}: {error}", version.name())),
                Err(error) => return Err(error),
            }
        }
        // Deleted versions come too, since records may have their ids.
        for version in copied.iter().rev().filter(|version| version.is_deleted) {
            let path = format!("{}/versions/{}", subject_path(&version.subject), version.number);
            if let Err(error) = to.send::<Value>(Method::DELETE, &path, "") {
                failures.push(format!("{}: {error}", version.name()));
            }
        }
        let subjects = BTreeSet::from_iter(copied.iter().map(|version| version.subject.as_str()));
        subjects.iter().try_for_each(|subject| copy_level(subject, &from, to))?;

        let (versions, subjects) = (copied.len(), subjects.len());
        let summary = format!("weir has {versions} versions of {subjects} subjects from there");
        ensure!(failures.is_empty(), "{}\n{summary}, and not those above", failures.join("\n"));
        Ok(if as_json { json!({"versions": versions, "subjects": subjects}).to_string() } else { summary })
    }
}

impl Found {
    fn references(&self) -> impl Iterator<Item = (String, i64)> {
        let references = self.schema["references"].as_array().into_iter().flatten();
        references.filter_map(|it| Some((it["subject"].as_str()?.into(), it["version"].as_i64()?)))
    }

    fn name(&self) -> String {
        format!("version {} of {}", self.number, quoted(&self.subject))
    }
}

fn read_all(from: &Client) -> Result<Vec<Found>> {
    let live_subjects: BTreeSet<String> = from.get("/subjects")?;
    let mut found = Vec::new();
    for subject in from.get::<Vec<String>>("/subjects?deleted=true")? {
        let path = format!("{}/versions", subject_path(&subject));
        let live: BTreeSet<i64> = if live_subjects.contains(&subject) { from.get(&path)? } else { BTreeSet::new() };
        for number in from.get::<Vec<i64>>(&format!("{path}?deleted=true"))? {
            let schema: Value = from.get(&format!("{path}/{number}?deleted=true"))?;
            let version = Found { subject: subject.clone(), number, is_deleted: !live.contains(&number), schema };
            // Without one, it would be registered under a new id.
            ensure!(version.schema["id"].as_i64() > Some(0), "{} has no id", version.name());
            found.push(version);
        }
    }
    Ok(found)
}

/// Puts each version after those that it refers to. Ids do not tell that order.
fn references_first(mut waiting: Vec<Found>) -> Vec<Found> {
    let mut ordered = Vec::new();
    loop {
        let names = BTreeSet::from_iter(waiting.iter().map(|version| (version.subject.clone(), version.number)));
        let is_ready = |version: &mut Found| version.references().all(|reference| !names.contains(&reference));
        let before = ordered.len();
        ordered.extend(waiting.extract_if(.., is_ready));
        if ordered.len() == before {
            // What is left refers to itself, and the registry will say so.
            ordered.append(&mut waiting);
            return ordered;
        }
    }
}

fn copy(version: &Found, to: &Client) -> Result<()> {
    let mut body = json!({"version": version.number});
    for member in ["id", "guid", "schemaType", "schema", "references"] {
        body[member] = version.schema[member].clone();
    }
    to.send::<Value>(Method::POST, &format!("{}/versions", subject_path(&version.subject)), body)?;
    if ["metadata", "ruleSet"].iter().any(|member| !version.schema[member].is_null()) {
        eprintln!("warning: {} was copied without its metadata and rules", escaped(version.name().as_bytes()));
    }
    Ok(())
}

/// The other registry's default is set on each subject, so that it binds no subject that was here before.
fn copy_level(subject: &str, from: &Client, to: &Client) -> Result<()> {
    let path = format!("/config/{}?defaultToGlobal=true", segment(subject));
    let theirs = from.get::<Value>(&path).or_else(|_| from.get("/config"))?["compatibilityLevel"].take();
    if theirs.is_string() && theirs != to.get::<Value>(&path)?["compatibilityLevel"] {
        to.send::<Value>(Method::PUT, &path, json!({"compatibility": theirs}))?;
    }
    Ok(())
}
