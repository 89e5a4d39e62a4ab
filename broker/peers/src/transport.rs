//! TCP connections to etcd and to other brokers, with TLS if the settings ask for it.

use std::io;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use weir_broker::cluster::{LinkError, Stream};
use weir_broker::settings::{Advertised, NamedFile};

pub async fn connect(address: &Advertised, tls: Option<&TlsConnector>) -> io::Result<Box<dyn Stream>> {
    let plain = TcpStream::connect((address.host.as_str(), address.port)).await?;
    plain.set_nodelay(true)?;
    let Some(tls) = tls else { return Ok(Box::new(plain)) };
    let name = ServerName::try_from(address.host.clone()).map_err(io::Error::other)?;
    Ok(Box::new(tls.connect(name, plain).await?))
}

/// Trusts `ca`, or else the public authorities. `identity` is a certificate to show, and its key.
pub fn config(ca: Option<&NamedFile>, identity: Option<&(NamedFile, NamedFile)>) -> Result<ClientConfig, LinkError> {
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(|error| LinkError::Refused(format!("this build of weir cannot use TLS: {error}")))?
        .with_root_certificates(roots(ca)?);
    let Some((certificate, key)) = identity else { return Ok(builder.with_no_client_auth()) };
    let chain = certificates(certificate)?;
    let private_key = PrivateKeyDer::from_pem_slice(&key.contents).map_err(|_| {
        LinkError::Refused(format!("{key:?} has no private key; give one as PEM, without a passphrase"))
    })?;
    builder.with_client_auth_cert(chain, private_key).map_err(|error| {
        LinkError::Refused(format!(
            "{key:?} does not go with {certificate:?} ({error}); give a certificate and its key"
        ))
    })
}

fn roots(ca: Option<&NamedFile>) -> Result<RootCertStore, LinkError> {
    let Some(ca) = ca else { return Ok(RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.into() }) };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(ca)?);
    if roots.is_empty() { Err(no_certificate(ca)) } else { Ok(roots) }
}

fn certificates(file: &NamedFile) -> Result<Vec<CertificateDer<'static>>, LinkError> {
    let found = Vec::from_iter(CertificateDer::pem_slice_iter(&file.contents).flatten());
    if found.is_empty() { Err(no_certificate(file)) } else { Ok(found) }
}

fn no_certificate(file: &NamedFile) -> LinkError {
    LinkError::Refused(format!("{file:?} has no certificate; give one as PEM, in UTF-8"))
}
