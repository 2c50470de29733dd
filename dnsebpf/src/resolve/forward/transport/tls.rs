//! DNS over TLS (RFC 7858).

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::config::Tls;

pub struct TlsClient {
    connector: TlsConnector,
    server_name: ServerName<'static>,
}

impl TlsClient {
    /// With no `server_name`, the certificate must name `address`.
    pub fn new(files: &Tls, server_name: Option<&str>, address: IpAddr) -> Result<Self> {
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds anywhere"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots(files.ca.as_deref())?);
        let config = match &files.identity {
            None => builder.with_no_client_auth(),
            Some((chain, key_file)) => {
                let key = PrivateKeyDer::from_pem_file(key_file)
                    .with_context(|| format!("cannot read a key from {}", key_file.display()))?;
                builder
                    .with_client_auth_cert(certificates(chain)?, key)
                    .with_context(|| format!("cannot use the key in {}", key_file.display()))?
            }
        };
        let server_name = match server_name {
            None => address.into(),
            Some(name) => ServerName::try_from(name.to_owned())
                .with_context(|| format!("`{name}` is not a TLS server name"))?,
        };
        Ok(Self {
            connector: Arc::new(config).into(),
            server_name,
        })
    }

    pub async fn connect(&self, tcp: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        self.connector.connect(self.server_name.clone(), tcp).await
    }
}

fn roots(ca: Option<&Path>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match ca {
        Some(file) => certificates(file)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    ensure!(
        !roots.is_empty(),
        "there is no CA certificate to trust: mount /etc/ssl/certs, or name a file with `tls CA`"
    );
    Ok(roots)
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .with_context(|| format!("cannot read certificates from {}", file.display()))?;
    ensure!(!found.is_empty(), "{} holds no certificate", file.display());
    Ok(found)
}
