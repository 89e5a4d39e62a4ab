//! A schema in a file.

use std::path::Path;

use anyhow::{Context, Result, bail};
use weir_broker::schema::SchemaType;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Language {
    Avro,
    Protobuf,
    Json,
}

/// Its type, which by default follows from its extension, and its text.
pub fn read(path: &Path, language: Option<Language>) -> Result<(SchemaType, String)> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let schema_type = match (language, extension.to_str()) {
        (Some(Language::Avro), _) | (None, Some("avsc")) => SchemaType::Avro,
        (Some(Language::Protobuf), _) | (None, Some("proto")) => SchemaType::Protobuf,
        (Some(Language::Json), _) | (None, Some("json")) => SchemaType::Json,
        (None, _) => bail!("cannot tell the type of {}; end its name in .avsc, .proto or .json", path.display()),
    };
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = text.trim_start_matches('\u{feff}');
    Ok((schema_type, text.into()))
}
