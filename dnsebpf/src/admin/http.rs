//! `/health`, `/ready` and `/metrics`.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};

use super::web::Web;
use crate::config::{Config, Endpoint};
use crate::essential::{self, Task};
use crate::runtime::{Instance, keep_trying};
use crate::stream::Stream;

/// Past this the oldest is closed, so that idle connections cannot make a probe fail.
const MAX_CONNECTIONS: usize = 32;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 << 10;
const BACKLOG: i32 = 128;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Binding {
    Host(Endpoint),
    /// In the dataplane's namespace, where one socket serves every local address.
    Steered {
        port: u16,
    },
    /// Where the host receives a port of a local address, while another instance holds the hooks.
    Standby(SocketAddr),
}

/// The sockets that `endpoint` needs. A wildcard address includes the steered ones, as it does under
/// node-cache, which has them on a dummy interface.
fn bindings(endpoint: Endpoint, config: &Config, instance: &Instance) -> Vec<Binding> {
    let on_host = Binding::Host(endpoint);
    let Some(dataplane) = &instance.dataplane else {
        return vec![on_host];
    };
    let steered = Binding::Steered {
        port: endpoint.port,
    };
    match endpoint.ip {
        None => vec![on_host, steered],
        Some(ip) if config.addresses.steered().any(|steered| steered == ip) => {
            // A lone instance leaves the port free for the host's own services.
            let is_shared = *dataplane.shares_node().borrow();
            let on_host = dataplane.address_on_host(ip).filter(|_| is_shared);
            let standby = on_host.map(|ip| Binding::Standby((ip, endpoint.port).into()));
            [steered].into_iter().chain(standby).collect()
        }
        Some(_) => vec![on_host],
    }
}

pub struct HttpListeners {
    instance: Arc<Instance>,
    /// Each with the file that `prometheus`'s `tls` names for its port.
    open: HashMap<(Binding, Option<PathBuf>), Task>,
}

impl HttpListeners {
    pub fn new(instance: Arc<Instance>) -> Self {
        Self {
            instance,
            open: HashMap::new(),
        }
    }

    /// Opens the listeners that `config` names, and closes the others.
    pub fn set(&mut self, config: &Config) {
        let endpoints = config
            .health
            .iter()
            .chain(&config.ready)
            .chain(&config.metrics);
        let blocks = config.blocks.iter().rev();
        let web_configs: HashMap<_, _> =
            blocks.filter_map(|it| it.extension().web_config).collect();
        let mut wanted = Vec::new();
        for &at in endpoints {
            let bindings = bindings(at, config, &self.instance).into_iter();
            wanted.extend(bindings.map(|binding| (binding, web_configs.get(&at.port).cloned())));
        }
        self.open.retain(|listener, _| wanted.contains(listener));
        for listener in wanted {
            self.open
                .entry(listener)
                .or_insert_with_key(|(binding, file)| {
                    let listening =
                        listen(self.instance.clone(), *binding, file.clone().map(Web::new));
                    essential::spawn_owned("HTTP listener", listening)
                });
        }
    }
}

fn listen(
    instance: Arc<Instance>,
    binding: Binding,
    web: Option<Arc<Web>>,
) -> impl Future<Output = ()> {
    let what = match binding {
        Binding::Host(endpoint) => format!("HTTP at {endpoint}"),
        Binding::Steered { port } => format!("HTTP at port {port} of the local addresses"),
        Binding::Standby(address) => format!("HTTP at {address}, beside another instance"),
    };
    let dataplane = instance.dataplane.clone();
    let listener = keep_trying(what, move || {
        let listener = match (binding, &dataplane) {
            (Binding::Steered { port }, Some(dataplane)) => dataplane.listen_tcp(port)?,
            (Binding::Steered { .. }, None) => return Err(io::ErrorKind::AddrNotAvailable.into()),
            (Binding::Host(endpoint), _) => bind_on_host(endpoint)?,
            (Binding::Standby(address), _) => bind_as_standby(address)?,
        };
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener)
    });
    async move {
        let (listener, mut connections) = (listener.await, VecDeque::<Task>::new());
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            connections.retain(|connection| !connection.is_finished());
            if connections.len() == MAX_CONNECTIONS {
                connections.pop_front();
            }
            let serving = serve_connection(stream, instance.clone(), binding, web.clone());
            connections.push_back(Task::spawn(async {
                let _ = tokio::time::timeout(CONNECTION_LIFETIME, serving).await;
            }));
        }
    }
}

fn bind_on_host(endpoint: Endpoint) -> io::Result<std::net::TcpListener> {
    let bind = |ip| {
        let address = SocketAddr::new(ip, endpoint.port);
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        // node-cache exits if it cannot have its port, and may restart beside us. Set after `bind`, this
        // lets it share ours, but never lets us take a share of its.
        socket.set_reuse_port(true)?;
        socket.listen(BACKLOG)?;
        io::Result::Ok(socket.into())
    };
    match bind(endpoint.ip.unwrap_or(Ipv6Addr::UNSPECIFIED.into())) {
        Err(error) if endpoint.ip.is_none() && error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {
            bind(Ipv4Addr::UNSPECIFIED.into())
        }
        other => other,
    }
}

/// In an upgrade both instances have the same port. The address may not be there yet.
fn bind_as_standby(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(true)?;
    socket.set_freebind_v4(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

async fn serve_connection(
    stream: TcpStream,
    instance: Arc<Instance>,
    binding: Binding,
    web: Option<Arc<Web>>,
) {
    let (stream, session): (Box<dyn Stream>, _) = match web {
        None => (Box::new(stream), None),
        Some(web) => match web.accept(stream).await {
            Some((stream, session)) => (stream, Some(session)),
            None => return,
        },
    };
    let (instance, session) = (&*instance, session.as_ref());
    let service = service_fn(|request: hyper::Request<_>| async move {
        let (head, _) = request.into_parts();
        let response = respond(instance, binding, head.uri.path());
        Ok::<_, Infallible>(match session {
            Some(session) => session.guard(&head.headers, response).await,
            None => response.await,
        })
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let _ = connection.await;
}

async fn respond(instance: &Instance, binding: Binding, path: &str) -> Response<Full<Bytes>> {
    let config = instance.routing().config.clone();
    let is_here = |endpoints: &[Endpoint]| {
        endpoints
            .iter()
            .flat_map(|&at| bindings(at, &config, instance))
            .any(|at| at == binding)
    };
    let (status, body) = match path {
        "/health" if is_here(&config.health) => (StatusCode::OK, "OK".into()),
        "/ready" if is_here(&config.ready) => match instance.unready() {
            unready if unready.is_empty() => (StatusCode::OK, "OK".into()),
            unready => (StatusCode::SERVICE_UNAVAILABLE, unready.join(",")),
        },
        "/metrics" if is_here(&config.metrics) => match instance.scrape().await {
            Ok(page) => (StatusCode::OK, page),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        },
        _ => (StatusCode::NOT_FOUND, "Not found".into()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    let plain_text = HeaderValue::from_static(prometheus_text::CONTENT_TYPE);
    response.headers_mut().insert(CONTENT_TYPE, plain_text);
    response
}
