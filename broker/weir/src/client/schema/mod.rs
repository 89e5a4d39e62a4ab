//! `weir schema`.

mod import;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;

use super::{Client, Options, segment};
use crate::output::{self, escaped, list, table};
use crate::schema_file::{self, Language};

#[derive(clap::Args)]
pub struct Schema {
    #[command(subcommand)]
    action: SchemaAction,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum SchemaAction {
    /// List the subjects, each with its latest version
    List,
    /// Print a schema
    Get {
        /// Its subject, such as orders-value
        #[arg(required_unless_present = "id")]
        subject: Option<String>,
        /// Its version there
        #[arg(long, default_value = "latest", value_name = "N")]
        version: String,
        /// Its id or GUID, in place of a subject
        #[arg(long, conflicts_with_all = ["subject", "version"])]
        id: Option<String>,
    },
    /// Register a schema as a subject's next version
    Add(Submission),
    /// Say whether a subject would take a schema, and fail if not
    Check(Submission),
    /// Print a subject's compatibility level, or set it
    Compatibility {
        /// The subject
        subject: String,
        /// NONE, BACKWARD, FORWARD or FULL, the last three also with _TRANSITIVE
        level: Option<String>,
    },
    /// Copy all schemas from another registry, under the ids that they have there
    Import(import::Import),
}

#[derive(clap::Args)]
struct Submission {
    /// The subject, such as orders-value
    subject: String,
    /// An .avsc, .proto or .json file
    file: PathBuf,
    /// The schema's type [default: by the file's extension]
    #[arg(long = "type", value_enum)]
    language: Option<Language>,
    /// A schema that it uses under NAME, by default in its latest version; may be repeated
    #[arg(short, long, value_name = "NAME=SUBJECT[@VERSION]", value_parser = reference)]
    reference: Vec<Value>,
}

fn reference(text: &str) -> Result<Value, &'static str> {
    let (name, target) = text.split_once('=').ok_or("write it as NAME=SUBJECT, or NAME=SUBJECT@VERSION")?;
    let versioned = target.rsplit_once('@').and_then(|(subject, version)| Some((subject, version.parse().ok()?)));
    let (subject, version) = versioned.unwrap_or((target, -1));
    Ok(json!({"name": name, "subject": subject, "version": version}))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    subject: String,
    version: i32,
    id: u32,
    schema_type: String,
}

#[derive(Deserialize)]
struct Verdict {
    is_compatible: bool,
    messages: Vec<String>,
}

impl Schema {
    pub fn run(self) -> Result<()> {
        let (client, options) = (self.options.client_under("/registry", "WEIR_SECRET")?, &self.options);
        match self.action {
            SchemaAction::List => options.show(json!(latest_versions(&client)?), |versions: Vec<Version>| {
                let row = |it: Version| [it.subject, it.version.to_string(), it.id.to_string(), it.schema_type];
                table(["SUBJECT", "VERSION", "ID", "TYPE"], versions.into_iter().map(row))
            }),
            SchemaAction::Get { subject, version, id } => {
                let by_subject =
                    || format!("{}/versions/{}", subject_path(&subject.unwrap_or_default()), segment(&version));
                let path = id.map_or_else(by_subject, |id| format!("/schemas/ids/{}", segment(&id)));
                options.show(client.get(&path)?, |reply: Value| {
                    let lines = reply["schema"].as_str().unwrap_or_default().trim_end().lines();
                    // Tabs are a schema's own indentation.
                    let shown =
                        |line: &str| Vec::from_iter(line.split('\t').map(|it| escaped(it.as_bytes()))).join("\t");
                    Vec::from_iter(lines.map(shown)).join("\n")
                })
            }
            SchemaAction::Add(submission) => {
                let reply = submission.send(&client, "")?;
                options.show(reply, |Version { subject, version, id, .. }| {
                    format!("{} has it as version {version}, with the id {id}", escaped(subject.as_bytes()))
                })
            }
            SchemaAction::Check(submission) => {
                let reply = submission.send(&client, "/compatibility")?;
                if !client.get::<Vec<String>>("/subjects")?.contains(&submission.subject) {
                    eprintln!("warning: {} has no versions to check against", escaped(submission.subject.as_bytes()));
                }
                let Verdict { is_compatible, messages } = serde_json::from_value(reply.clone())?;
                if options.json || is_compatible {
                    options.show(reply, |_: Value| "it is compatible".into())?;
                }
                ensure!(is_compatible, "it is not compatible: {}", list(messages));
                Ok(())
            }
            SchemaAction::Compatibility { subject, level } => {
                let path = format!("/config/{}?defaultToGlobal=true", segment(&subject));
                if let Some(level) = level {
                    client.send::<Value>(Method::PUT, &path, json!({"compatibility": level}))?;
                }
                options.show(client.get(&path)?, |it: Value| it["compatibilityLevel"].as_str().unwrap_or("-").into())
            }
            SchemaAction::Import(import) => output::print(import.run(&client, options.json)?),
        }
    }
}

impl Submission {
    fn send(&self, client: &Client, root: &str) -> Result<Value> {
        let (schema_type, text) = schema_file::read(&self.file, self.language)?;
        let body = json!({"schemaType": schema_type, "schema": text, "references": self.reference});
        let path = format!("{root}{}/versions", subject_path(&self.subject));
        client.send(Method::POST, &path, body).with_context(|| self.file.display().to_string())
    }
}

fn latest_versions(client: &Client) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    loop {
        let page: Vec<Value> = client.get(&format!("/schemas?latestOnly=true&offset={}", all.len()))?;
        if page.is_empty() {
            return Ok(all);
        }
        all.extend(page);
    }
}

fn subject_path(subject: &str) -> String {
    format!("/subjects/{}", segment(subject))
}
