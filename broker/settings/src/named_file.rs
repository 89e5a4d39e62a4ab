//! A secret or a certificate, which a setting names by its file.

use std::fmt;
use std::path::{Path, PathBuf};

use weir_log::Disk;

use crate::tls::read_small_file;

/// A file that a setting names. It prints as its path, and never as what it holds.
#[derive(Clone, PartialEq)]
pub struct NamedFile {
    setting: &'static str,
    path: PathBuf,
    /// What the file holds, trimmed. Empty until a broker that is to serve has read the file.
    pub contents: Vec<u8>,
}

impl NamedFile {
    /// The file at `path`, which starts in `folder`.
    pub(super) fn new(setting: &'static str, folder: &Path, path: &str) -> Result<Self, String> {
        // A key that was pasted here would be shown in the error about the missing file.
        if path.is_empty() || path.contains(['\n', '\r']) || path.contains("-----") {
            return Err(format!("{setting} must be the path of a file"));
        }
        Ok(Self { setting, path: folder.join(path), contents: Vec::new() })
    }

    /// What a command was given in place of a file, by a flag or a variable of this `name`.
    pub fn given(name: &'static str, contents: Vec<u8>) -> Self {
        Self { setting: name, path: "what was given".into(), contents }
    }

    pub(super) fn load(&mut self, disk: &dyn Disk) -> Result<(), String> {
        self.contents = read_small_file(&self.path, self.setting, disk)?.trim_ascii().to_vec();
        Ok(())
    }
}

impl fmt::Debug for NamedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.path.display(), self.setting)
    }
}
