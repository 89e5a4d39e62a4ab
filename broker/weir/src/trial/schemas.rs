//! Where a trial's schemas come from: files, a registry that is named, or the broker's.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use weir_broker::Broker;
use weir_broker::registry::{Edit, Import, Submitted};
use weir_broker::schema::SchemaId;
use weir_broker::settings::{ConfigFile, RegistrySettings};
use weir_http::Encoders;
use weir_log::OsDisk;

use crate::schema_file;

/// For schemas that are given without an id. No registry counts this far.
const VALUE_ID: u32 = i32::MAX as u32;
const KEY_ID: u32 = VALUE_ID - 1;

#[derive(clap::Args)]
pub struct SchemaOptions {
    /// A schema's file. With an ID it decodes records of that id; without, it encodes the values. May be repeated
    #[arg(long, value_name = "[ID=]FILE", value_parser = given)]
    schema: Vec<(Option<u32>, PathBuf)>,
    /// The file of a schema that encodes the keys
    #[arg(long, value_name = "FILE")]
    key_schema: Option<PathBuf>,
    /// A registry to take schemas from [default: that of --config, or else the broker's]
    #[arg(long, value_name = "URL", conflicts_with_all = ["schema", "key_schema"])]
    registry: Option<String>,
}

fn given(text: &str) -> Result<(Option<u32>, PathBuf), std::convert::Infallible> {
    let with_id = text.split_once('=').and_then(|(id, path)| Some((Some(id.parse().ok()?), path.into())));
    Ok(with_id.unwrap_or((None, text.into())))
}

impl SchemaOptions {
    /// The formats that these flags give a plugin which has no policy's table.
    pub fn formats(&self) -> impl Iterator<Item = &'static str> {
        let of_values = (!self.schema.is_empty() || self.registry.is_some()).then_some("value_format");
        of_values.into_iter().chain(self.key_schema.as_ref().map(|_| "key_format"))
    }

    /// Gives `file` the registry to ask. `reach` says how to reach the one at a URL, or else the broker's.
    pub fn choose_registry(
        &self,
        file: &mut ConfigFile,
        reach: impl FnOnce(Option<&str>) -> Result<RegistrySettings>,
    ) -> Result<()> {
        let decodes = file.policies.values().any(|policy| !policy.spec.formats.are_raw());
        let has_files = !self.schema.is_empty() || self.key_schema.is_some();
        file.broker.registry = match file.broker.registry.take() {
            _ if has_files || !decodes => None,
            Some(mut own) if self.registry.is_none() => {
                own.load(&OsDisk).map(|()| Some(own)).map_err(|cause| anyhow!(cause))?
            }
            _ => Some(reach(self.registry.as_deref())?),
        };
        Ok(())
    }

    /// Registers the files, and returns what encodes the records that name no schema.
    pub async fn register(&self, broker: &Broker) -> Result<Encoders> {
        let of_values = self.schema.iter().map(|(id, path)| (id.unwrap_or(VALUE_ID), path));
        for (id, path) in of_values.chain(self.key_schema.iter().map(|path| (KEY_ID, path))) {
            let (schema_type, text) = schema_file::read(path, None)?;
            let schema = Submitted { schema_type, text, references: Vec::new() };
            let import =
                move |edit: &mut Edit| edit.import(&id.to_string(), &schema, Import { id, guid: None, version: None });
            broker.change_subjects(import).await.with_context(|| path.display().to_string())?;
        }
        let value = self.schema.iter().any(|(id, _)| id.is_none()).then_some(SchemaId::Id(VALUE_ID));
        Ok(Encoders::new(broker, self.key_schema.as_ref().map(|_| SchemaId::Id(KEY_ID)), value))
    }
}
