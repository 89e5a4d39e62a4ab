//! JSON Schema. Its records are JSON already, so a schema matters only to compatibility and to encoding.

mod documents;
mod inclusion;
mod validation;

use std::sync::{Arc, OnceLock};

use jsonschema::Validator;
use serde_json::Value;

use crate::comparison::Check;
use crate::error::{InvalidSchema, Unencodable};
use documents::Documents;

pub struct JsonSchema {
    documents: Arc<Documents>,
    /// Made when a record is first encoded.
    validator: OnceLock<Result<Validator, Unencodable>>,
    pub normal_form: String,
}

impl JsonSchema {
    pub fn parse(text: &str, imports: &[(&str, &str)]) -> Result<Self, InvalidSchema> {
        let documents = Arc::new(Documents::parse(text, imports)?);
        Ok(Self { normal_form: documents.root().json.to_string(), documents, validator: OnceLock::new() })
    }

    pub fn check_is_sound(&self) -> Result<(), InvalidSchema> {
        validation::check_against_its_draft(self.documents.root().json)?;
        self.documents.check_references()
    }

    pub fn check_reads(&self, writer: &Self) -> Check {
        inclusion::check(self.documents.root(), writer.documents.root())
    }

    pub fn encode(&self, json: &str, out: &mut Vec<u8>) -> Result<(), Unencodable> {
        let validator = self.validator.get_or_init(|| validation::validator(&self.documents));
        let instance: Value = serde_json::from_str(json).map_err(Unencodable::new)?;
        if let Err(error) = validator.as_ref().map_err(Clone::clone)?.validate(&instance) {
            let cause = Unencodable::new(error.masked());
            return Err(match error.instance_path().as_str().strip_prefix('/') {
                Some(path) => cause.within(path),
                None => cause,
            });
        }
        out.extend_from_slice(json.trim_ascii().as_bytes());
        Ok(())
    }
}
