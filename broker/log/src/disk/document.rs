//! weir's own small files: a line of JSON with a format version, then a line with its CRC-32C.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Access, Folder};
use crate::{Error, Result, Size, crc};

/// The length of a file that is overwritten in place.
const FIXED_LEN: usize = 64;

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    body: &'a T,
}

#[derive(Deserialize)]
struct Version {
    version: u32,
}

/// A struct that is stored as a file of its own.
pub trait Document: Serialize + DeserializeOwned {
    /// The format that this build writes, and the newest that it reads.
    const VERSION: u32;

    /// The file's bytes.
    fn encode(&self) -> Vec<u8> {
        let json = serde_json::to_string(&Versioned { version: Self::VERSION, body: self })
            .expect("documents are structs with text for map keys");
        format!("{json}\n{:08x}\n", crc::of(json.as_bytes())).into_bytes()
    }

    /// Reads the bytes of the file at `path`. Anything after the second line is ignored.
    fn decode(bytes: &[u8], path: &Path) -> Result<Self> {
        let bad = |cause: String| Error::BadFile { path: path.to_owned(), cause };
        let mut lines = bytes.split(|&byte| byte == b'\n');
        let json = lines.next().unwrap_or_default();
        if lines.next() != Some(format!("{:08x}", crc::of(json)).as_bytes()) {
            return Err(bad("its checksum does not match".into()));
        }
        let Version { version } = serde_json::from_slice(json).map_err(|error| bad(error.to_string()))?;
        if version > Self::VERSION {
            return Err(Error::NewerFormat { path: path.to_owned(), found: version, known: Self::VERSION });
        }
        serde_json::from_slice(json).map_err(|error| bad(error.to_string()))
    }

    /// Reads the file, if it exists.
    fn load(folder: &Folder, name: &str) -> Result<Option<Self>> {
        folder.map(name)?.map(|bytes| Self::decode(&bytes, &folder.path().join(name))).transpose()
    }

    /// Like [`Document::load`], for a file that weir can safely do without if it is damaged.
    fn load_if_intact(folder: &Folder, name: &str) -> Result<Option<Self>> {
        match Self::load(folder, name) {
            Err(Error::BadFile { path, cause }) => {
                tracing::warn!("ignoring {}: {cause}", path.display());
                Ok(None)
            }
            other => other,
        }
    }

    /// Replaces the file durably.
    fn store(&self, folder: &Folder, name: &str) -> Result<()> {
        folder.replace(name, &self.encode())
    }

    /// For a short hint, of which an earlier one or none does no harm. It is not synced, and needs no room once it exists.
    fn overwrite(&self, folder: &Folder, name: &str) -> Result<()> {
        let mut bytes = self.encode();
        assert!(bytes.len() <= FIXED_LEN, "a hint is short");
        bytes.resize(FIXED_LEN, b'\n');
        folder.open(name, Access::Write)?.write_at(&bytes, Size(0))
    }
}
