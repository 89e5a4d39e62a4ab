//! The `[registry]` table, which names a schema registry to use in place of weir's own.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use weir_base::name;
use weir_log::Disk;

use crate::broker_table;
use crate::named_file::NamedFile;
use crate::value::Kind;

const URL: &str = "registry.url";
const USER: &str = "registry.user";
const PASSWORD: &str = "registry.password.file";
const CA: &str = "registry.tls.ca";
const CERTIFICATE: &str = "registry.tls.certificate";
const KEY: &str = "registry.tls.key";
const TIMEOUT: &str = "registry.timeout.ms";

const FILES: [&str; 4] = [PASSWORD, CA, CERTIFICATE, KEY];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_mins(10);

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    [URL, USER, TIMEOUT].into_iter().chain(FILES)
}

/// How to reach another schema registry. Each field names the setting that it comes from.
#[derive(Clone, Debug, PartialEq)]
pub struct RegistrySettings {
    /// `url`, without a slash at the end.
    pub url: String,
    /// `user` and `password.file`
    pub login: Option<(String, NamedFile)>,
    /// `tls.ca`: who signed the registry's certificate, unless a public authority did.
    pub ca: Option<NamedFile>,
    /// `tls.certificate` and `tls.key`, by which the broker identifies itself.
    pub identity: Option<(NamedFile, NamedFile)>,
    /// `timeout.ms`
    pub timeout: Duration,
}

impl RegistrySettings {
    /// The registry at `url`, without a login. The error does not quote the URL, which may have a password in it.
    pub fn at(url: &str) -> Result<Self, String> {
        let url = url.trim().trim_end_matches('/');
        let rest = url.strip_prefix("http://").or(url.strip_prefix("https://"));
        if rest.is_none_or(|rest| rest.contains(['@', '?', '#', ',']) || !rest.bytes().all(|it| it.is_ascii_graphic()))
        {
            return Err("a registry's URL is one address such as https://registry.example:8081, without a login".into());
        }
        Ok(Self { url: url.into(), login: None, ca: None, identity: None, timeout: DEFAULT_TIMEOUT })
    }

    /// Reads the files that it names.
    pub fn load(&mut self, disk: &dyn Disk) -> Result<(), String> {
        let identity = self.identity.iter_mut().flat_map(|(certificate, key)| [certificate, key]);
        for file in self.ca.iter_mut().chain(identity).chain(self.login.iter_mut().map(|(_, file)| file)) {
            file.load(disk)?;
        }
        for file in self.ca.iter().chain(self.identity.iter().map(|(certificate, _)| certificate)) {
            CertificateDer::from_pem_slice(&file.contents)
                .map_err(|_| format!("{file:?} has no certificate; give one as PEM, in UTF-8"))?;
        }
        if let Some((_, key)) =
            self.identity.as_ref().filter(|it| PrivateKeyDer::from_pem_slice(&it.1.contents).is_err())
        {
            return Err(format!("{key:?} has no private key; give one as PEM, in UTF-8, without a passphrase"));
        }
        match self.login.as_ref().filter(|(_, file)| file.contents.iter().any(u8::is_ascii_control)) {
            Some((_, file)) => Err(format!("{file:?} must be one line, saved as UTF-8")),
            None => Ok(()),
        }
    }
}

/// Gathers the table's settings one by one.
#[derive(Default)]
pub(super) struct RegistryBuilder {
    is_wanted: bool,
    at: Option<RegistrySettings>,
    user: Option<String>,
    timeout: Option<Duration>,
    files: BTreeMap<&'static str, NamedFile>,
}

impl RegistryBuilder {
    pub fn set(&mut self, name: &str, items: &[String], folder: &Path) -> Result<(), String> {
        self.is_wanted = true;
        let text = items.join(",");
        match (name, FILES.into_iter().find(|&known| known == name)) {
            (_, Some(name)) => drop(self.files.insert(name, NamedFile::new(name, folder, &text)?)),
            (URL, _) => self.at = Some(RegistrySettings::at(&text).map_err(|cause| format!("{URL}: {cause}"))?),
            (USER, _) => self.user = Some(text),
            (TIMEOUT, _) => self.timeout = Some(Kind::millis(1).parse(name, &text)?.time().min(LONGEST_TIMEOUT)),
            _ => {
                let known = [URL, USER, TIMEOUT].into_iter().chain(FILES);
                return Err(broker_table::misplaced(name).unwrap_or_else(|| name::unknown("setting", name, known)));
            }
        }
        Ok(())
    }

    /// Checks the settings together. `None` if the file has no `[registry]` table.
    pub fn finish(mut self) -> Result<Option<RegistrySettings>, String> {
        if !self.is_wanted {
            return Ok(None);
        }
        let at = self.at.ok_or_else(|| format!("[registry] needs {URL}; leave the table out for weir's own"))?;
        let [password, ca, certificate, key] = FILES.map(|setting| self.files.remove(setting));
        for (one, other, are_alike) in [
            (USER, PASSWORD, self.user.is_some() == password.is_some()),
            (CERTIFICATE, KEY, certificate.is_some() == key.is_some()),
        ] {
            if !are_alike {
                return Err(format!("{one} and {other} go together; set both, or neither"));
            }
        }
        if (ca.is_some() || key.is_some()) && !at.url.starts_with("https://") {
            return Err(format!("there are settings for TLS to the registry, so {URL} must start with https://"));
        }
        let timeout = self.timeout.unwrap_or(at.timeout);
        Ok(Some(RegistrySettings { login: self.user.zip(password), ca, identity: certificate.zip(key), timeout, ..at }))
    }
}
