//! TLS connections to one upstream, with certificates that follow their files.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::config::{Tls, TlsFiles};
use crate::stream::Stream;

/// A file system that hangs, or a busy thread pool, holds up a connection only for this long.
const FILES_TIMEOUT: Duration = Duration::from_millis(200);

/// What the upstreams with the same `tls` option share.
pub struct Credentials {
    files: Arc<tokio::sync::Mutex<TlsFiles>>,
    /// An error until the files have been usable, which fails these upstreams and nothing else.
    latest: Mutex<Result<Arc<ClientConfig>, String>>,
}

impl Credentials {
    pub fn new(tls: &Tls) -> Self {
        let files = TlsFiles::read(tls);
        Self {
            latest: Mutex::new(files.config()),
            files: Arc::new(files.into()),
        }
    }

    /// Looks at the files before each handshake, so none is made with a replaced certificate.
    async fn current(self: &Arc<Self>) -> io::Result<Arc<ClientConfig>> {
        let refresh = async {
            let (shared, mut files) = (self.clone(), self.files.clone().lock_owned().await);
            let refresh = move || {
                files.refresh();
                *shared.latest.lock() = files.config();
            };
            tokio::task::spawn_blocking(refresh).await
        };
        let _ = timeout(FILES_TIMEOUT, refresh).await;
        self.latest.lock().clone().map_err(io::Error::other)
    }
}

pub struct TlsClient {
    credentials: Arc<Credentials>,
    server_name: ServerName<'static>,
}

impl TlsClient {
    /// With no `server_name`, the certificate must name `address`.
    pub fn new(
        credentials: Arc<Credentials>,
        server_name: Option<&str>,
        address: IpAddr,
    ) -> Result<Self> {
        let server_name = match server_name {
            None => address.into(),
            Some(name) => ServerName::try_from(name.to_owned())
                .with_context(|| format!("`{name}` is not a TLS server name"))?,
        };
        Ok(Self {
            credentials,
            server_name,
        })
    }

    /// Offers `protocols` by ALPN.
    pub async fn connect<S: Stream>(
        &self,
        tcp: S,
        protocols: &[&[u8]],
    ) -> io::Result<TlsStream<S>> {
        let connector = TlsConnector::from(self.credentials.current().await?);
        let connector = connector.with_alpn(protocols.iter().map(|it| it.to_vec()).collect());
        connector.connect(self.server_name.clone(), tcp).await
    }
}
