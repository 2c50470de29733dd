//! DNS over TLS (RFC 7858).

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::config::Tls;
use crate::resolve::network::Stream;

pub struct TlsClient {
    files: Tls,
    /// Empty while the files are unusable, which fails this upstream and nothing else.
    connector: OnceLock<TlsConnector>,
    server_name: ServerName<'static>,
}

impl TlsClient {
    /// With no `server_name`, the certificate must name `address`.
    pub fn new(files: &Tls, server_name: Option<&str>, address: IpAddr) -> Result<Self> {
        let server_name = match server_name {
            None => address.into(),
            Some(name) => ServerName::try_from(name.to_owned())
                .with_context(|| format!("`{name}` is not a TLS server name"))?,
        };
        let client = Self {
            files: files.clone(),
            connector: OnceLock::new(),
            server_name,
        };
        // The loader has reported any failure, and each connection tries again.
        let _ = client.connector();
        Ok(client)
    }

    fn connector(&self) -> io::Result<&TlsConnector> {
        if let Some(connector) = self.connector.get() {
            return Ok(connector);
        }
        let config = self.files.client_config();
        let config = config.map_err(|error| io::Error::other(format!("{error:#}")))?;
        Ok(self.connector.get_or_init(|| Arc::new(config).into()))
    }

    pub async fn connect<S: Stream>(&self, tcp: S) -> io::Result<TlsStream<S>> {
        let connector = self.connector()?;
        connector.connect(self.server_name.clone(), tcp).await
    }
}
