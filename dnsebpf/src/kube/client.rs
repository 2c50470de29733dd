//! Credentials, and the thread on which all API traffic runs.

use std::io;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use ::kube::client::ConfigExt;
use ::kube::config::KubeConfigOptions;
use ::kube::{Client, Config};
use anyhow::{Context, anyhow};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tokio::runtime::{Builder, Handle};
use tower::{BoxError, ServiceBuilder};
use tracing::warn;

use super::kubeconfig::Selection;
use crate::config::Tls;
use crate::essential;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_secs(10);
/// After this long a watch is renewed, in case a load balancer keeps a dead one open.
pub const WATCH_TIMEOUT: Duration = Duration::from_secs(120);

/// The runtime for all API traffic. It has its own thread, so that parsing a long list does not
/// hold up the thread that answers queries.
pub fn runtime() -> anyhow::Result<&'static Handle> {
    static RUNTIME: LazyLock<io::Result<Handle>> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        essential::spawn_thread("kube", move || runtime.block_on(std::future::pending()))?;
        Ok(handle)
    });
    let runtime = RUNTIME.as_ref();
    runtime.map_err(|error| anyhow!("cannot start the Kubernetes thread: {error}"))
}

/// Makes a client from `kubeconfig`, or else from the pod's service account. Returns `None` if
/// there is neither.
pub fn from_flag_or_pod(kubeconfig: Option<&Path>) -> anyhow::Result<Option<Client>> {
    match kubeconfig {
        Some(path) => from_kubeconfig(path, None).map(Some),
        None => Config::incluster().ok().map(connect).transpose(),
    }
}

pub fn from_kubeconfig(path: &Path, context: Option<String>) -> anyhow::Result<Client> {
    let options = KubeConfigOptions {
        context,
        ..KubeConfigOptions::default()
    };
    let read = || connect(Selection::of(super::kubeconfig::read(path)?, &options)?.into_config()?);
    read().with_context(|| format!("cannot use the kubeconfig {}", path.display()))
}

pub fn from_endpoint(url: &str, tls: &Tls) -> anyhow::Result<Client> {
    let mut config = Config::new(url.parse().with_context(|| format!("endpoint {url}"))?);
    config.root_cert = tls.ca.as_ref().map(|_| Vec::new());
    config.root_cert_file.clone_from(&tls.ca);
    if let Some((certificate, key)) = &tls.identity {
        config.auth_info.client_certificate = Some(certificate.display().to_string());
        config.auth_info.client_key = Some(key.display().to_string());
    }
    connect(config)
}

/// Builds the same client as the `kube` crate does, but with TCP keepalive. Without that, a watch
/// on an API server that has lost power would look idle until it timed out.
fn connect(config: Config) -> anyhow::Result<Client> {
    if config.proxy_url.is_some() {
        warn!("connecting to the Kubernetes API directly: proxies are not supported");
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE / 2));
    tcp.set_keepalive_retries(Some(3));
    let mut connector = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector.set_read_timeout(Some(WATCH_TIMEOUT + 2 * CONNECT_TIMEOUT));
    let _context = runtime()?.enter();
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(legacy::Builder::new(TokioExecutor::new()).build(connector));
    Ok(Client::new(service, config.default_namespace))
}
