//! The broker's certificate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use weir_log::disk::Access;
use weir_log::{Disk, Size};

/// The `[tls]` section.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// `tls.certificate`
    pub(super) certificate: PathBuf,
    /// `tls.key`
    pub(super) key: PathBuf,
    /// What the two files held, once a broker that is to serve has read them.
    pub loaded: Option<Arc<ServerConfig>>,
}

impl TlsFiles {
    /// Reads both files, and checks that they are a pair.
    pub(super) fn load(&mut self, disk: &dyn Disk) -> Result<(), String> {
        let certificate = self.certificate.display();
        let key = self.key.display();
        let chain = read_small_file(&self.certificate, "tls.certificate", disk)?;
        let chain = CertificateDer::pem_slice_iter(&chain).collect::<Result<Vec<_>, _>>().ok();
        let chain = (chain.filter(|chain| !chain.is_empty()))
            .ok_or_else(|| format!("{certificate} (tls.certificate) has no certificate; give one as PEM, in UTF-8"))?;
        // The parser's own error may quote a line of the key.
        let secret = PrivateKeyDer::from_pem_slice(&read_small_file(&self.key, "tls.key", disk)?).map_err(|_| {
            format!("{key} (tls.key) has no private key; give one as PEM, in UTF-8, without a passphrase")
        })?;
        let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret));
        let config = config.map_err(|error| format!("{certificate} and {key} are not a usable pair ({error}); give an X.509 version 3 certificate and its key"))?;
        self.loaded = Some(Arc::new(config));
        Ok(())
    }
}

/// The file that `setting` names, without a byte-order mark.
pub(super) fn read_small_file(path: &Path, setting: &str, disk: &dyn Disk) -> Result<Vec<u8>, String> {
    let bytes = disk.open(path, Access::Read).and_then(|file| file.read_up_to(Size::mib(1)));
    let bytes = bytes.map_err(|error| format!("cannot read {} ({setting}): {error}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
