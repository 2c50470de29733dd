//! A real etcd and kube-apiserver, with RBAC on, inside a namespace.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};

use crate::http::HttpResponse;
use crate::namespace::Namespace;
use crate::objects::{crd_for, plural_of};
use crate::paths::tool;
use crate::process::Process;
use crate::wait::{PATIENCE, wait_until, wait_within};

const DIR: &str = "/run/apiserver";
const START_LIMIT: Duration = Duration::from_secs(240);

/// Each user's token is its name. `system:node:node` is the kubelet of a node called `node`.
const USERS: [(&str, &str); 8] = [
    ("admin", "system:masters"),
    ("system:node:node", "system:nodes"),
    ("system:node:worker", "system:nodes"),
    ("system:kube-proxy", "system:authenticated"),
    ("system:kube-controller-manager", "system:authenticated"),
    ("system:kube-scheduler", "system:authenticated"),
    ("dnsebpf", "system:authenticated"),
    ("nobody", "system:authenticated"),
];

/// Its files are in the namespace's `/run/apiserver`. Both servers end when it is dropped.
pub struct ApiServer {
    namespace: Namespace,
    address: SocketAddr,
    flags: Vec<String>,
    tls: Arc<ClientConfig>,
    server: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
}

impl ApiServer {
    pub const CA: &str = "/run/apiserver/ca.crt";
    /// Signed by [`Self::CA`], for a server or a client.
    pub const CERTIFICATE: &str = "/run/apiserver/tls.crt";
    pub const KEY: &str = "/run/apiserver/tls.key";
    pub const SERVICE_ACCOUNT_KEY: &str = "/run/apiserver/sa.key";

    /// Listens at `ip`, which the namespace must have, and waits until it is ready.
    /// `flags` add to the usual ones, or replace them.
    pub fn start(namespace: &Namespace, ip: IpAddr, flags: &[&str]) -> Self {
        let tokens = USERS.map(|(user, group)| format!("{user},{user},{user},{group}\n"));
        namespace.write(&format!("{DIR}/tokens.csv"), tokens.concat());
        namespace.sh(&format!(
            "cd {DIR}
             issue='openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
             $issue -subj /CN=ca -keyout ca.key -out ca.crt
             $issue -subj /CN=apiserver -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
                 -addext basicConstraints=CA:FALSE \
                 -addext subjectAltName=IP:{ip},IP:127.0.0.1,IP:10.96.0.1
             openssl ecparam -name prime256v1 -genkey -noout -out sa.key"
        ));
        // This etcd is too old for streaming lists.
        let usual = format!(
            "--etcd-servers=http://127.0.0.1:2379 --advertise-address={ip} --secure-port=6443
             --tls-cert-file={DIR}/tls.crt --tls-private-key-file={DIR}/tls.key
             --token-auth-file={DIR}/tokens.csv --authorization-mode=Node,RBAC
             --service-account-key-file={DIR}/sa.key --service-account-signing-key-file={DIR}/sa.key
             --service-account-issuer=https://kubernetes.default.svc
             --service-cluster-ip-range=10.96.0.0/16 --feature-gates=WatchList=false"
        );
        let flags = usual.split_whitespace().chain(flags.iter().copied());
        let mut roots = RootCertStore::empty();
        let ca = CertificateDer::from_pem_file(namespace.path(Self::CA)).expect("the CA");
        roots.add(ca).expect("a usable CA");
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .expect("TLS versions that ring supports")
            .with_root_certificates(roots);
        let api = Self {
            namespace: namespace.clone(),
            address: SocketAddr::new(ip, 6443),
            flags: flags.map(str::to_owned).collect(),
            tls: Arc::new(tls.with_no_client_auth()),
            server: Mutex::default(),
            etcd: Mutex::new(Some(start_etcd(namespace))),
        };
        api.restart();
        api
    }

    /// Kills the API server. etcd stays.
    pub fn stop(&self) {
        *self.server.lock().expect("no panic under this lock") = None;
    }

    /// Kills the API server, if it runs, and starts another on the same data.
    pub fn restart(&self) {
        let mut slot = self.server.lock().expect("no panic under this lock");
        *slot = None;
        let flags: Vec<_> = self.flags.iter().map(String::as_str).collect();
        let server = self.namespace.spawn("kube-apiserver", &flags);
        wait_within(START_LIMIT, "the API server", || {
            assert!(server.is_running(), "the API server ended");
            std::thread::sleep(Duration::from_millis(200));
            let is_there = |path| self.has_status(path, 200);
            is_there("/readyz") && is_there("/api/v1/namespaces/default/services/kubernetes")
        });
        *slot = Some(server);
    }

    /// Takes a snapshot of etcd, for [`Self::restore`].
    pub fn save_snapshot(&self) {
        self.etcdctl(&format!("snapshot save {DIR}/snapshot"));
    }

    /// Starts both servers again on the snapshot. The revision goes back to what it was then.
    pub fn restore(&self) {
        self.stop();
        let mut etcd = self.etcd.lock().expect("no panic under this lock");
        *etcd = None;
        self.namespace.sh(&format!("rm -r {DIR}/etcd"));
        self.etcdctl(&format!(
            "snapshot restore {DIR}/snapshot --data-dir={DIR}/etcd"
        ));
        *etcd = Some(start_etcd(&self.namespace));
        self.restart();
    }

    fn etcdctl(&self, args: &str) {
        let etcd = tool("etcd").canonicalize().expect("etcd's own directory");
        let etcdctl = etcd.with_file_name("etcdctl");
        self.namespace.sh(&format!("{} {args}", etcdctl.display()));
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// Writes a kubeconfig for one of the built-in users, `dnsebpf` or `nobody`, and returns its
    /// path in the namespace. The last two have no rights until a role is bound to them.
    pub fn kubeconfig(&self, user: &str) -> String {
        self.kubeconfig_in(&self.namespace, user)
    }

    /// Like [`Self::kubeconfig`], in a namespace that has a copy of [`Self::CA`].
    pub(crate) fn kubeconfig_in(&self, namespace: &Namespace, user: &str) -> String {
        let cluster = json!({ "server": self.url(), "certificate-authority": Self::CA });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": "test", "cluster": cluster }],
            "users": [{ "name": "user", "user": { "token": user } }],
            "contexts": [{ "name": "default", "context": { "cluster": "test", "user": "user" } }],
            "current-context": "default",
        });
        let path = format!("{DIR}/{}.kubeconfig", user.replace(':', "-"));
        namespace.write(&path, kubeconfig.to_string());
        path
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.request("GET", path, "", "")
    }

    /// Like [`Self::get`], for a request that the server may refuse.
    pub fn try_get(&self, path: &str) -> HttpResponse {
        (self.send("GET", path, "", "")).expect("reach the API server")
    }

    #[track_caller]
    pub fn delete(&self, object: &Value) {
        let path = format!("{}?gracePeriodSeconds=0", path_of(object));
        self.request("DELETE", &path, "", "");
    }

    /// Creates or updates an object by server-side apply, its `status` too, and returns the result.
    #[track_caller]
    pub fn apply(&self, object: &Value) -> Value {
        let (path, body) = (path_of(object), object.to_string());
        let apply = |part: &str| {
            let path = format!("{path}{part}?fieldManager=test&force=true");
            self.request("PATCH", &path, "application/apply-patch+yaml", &body)
        };
        let applied = apply("");
        object.get("status").map_or(applied, |_| apply("/status"))
    }

    /// Applies the CRD of this object's kind, and waits until the kind is served. Returns the CRD.
    #[track_caller]
    pub fn define_kind_of(&self, object: &Value) -> Value {
        let crd = crd_for(object);
        self.apply(&crd);
        let path = path_of(object);
        let collection = path
            .rsplit_once('/')
            .map_or("", |(collection, _)| collection);
        wait_until("the kind to be served", || self.has_status(collection, 200));
        crd
    }

    /// A deleted CRD stays until its objects have gone.
    #[track_caller]
    pub fn await_absence(&self, object: &Value) {
        wait_until("the object to go", || {
            self.has_status(&path_of(object), 404)
        });
    }

    /// False too if the server cannot be reached.
    fn has_status(&self, path: &str, status: u16) -> bool {
        let response = self.send("GET", path, "", "");
        response.is_ok_and(|response| response.status == status)
    }

    #[track_caller]
    fn request(&self, method: &str, path: &str, content_type: &str, body: &str) -> Value {
        let response = self.send(method, path, content_type, body);
        let HttpResponse { status, body } = response.expect("reach the API server");
        assert!(status < 300, "{method} {path}: {status} {body}");
        serde_json::from_str(&body).expect("JSON")
    }

    fn send(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: &str,
    ) -> io::Result<HttpResponse> {
        let socket = self.namespace.tcp_stream(self.address)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let session = ClientConnection::new(self.tls.clone(), self.address.ip().into());
        let mut stream = StreamOwned::new(session.map_err(io::Error::other)?, socket);
        let request = format!(
            "{method} {path} HTTP/1.0\r\nAuthorization: Bearer admin\r\n\
             Content-Type: {content_type}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes())?;
        let mut text = String::new();
        stream.read_to_string(&mut text)?;
        HttpResponse::parse(&text)
    }
}

fn start_etcd(namespace: &Namespace) -> Process {
    let flags = format!(
        "--data-dir={DIR}/etcd --listen-peer-urls=http://127.0.0.1:2380
         --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379"
    );
    namespace.spawn("etcd", &flags.split_whitespace().collect::<Vec<_>>())
}

fn path_of(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
    let version = text("/apiVersion").expect("an apiVersion");
    let root = if version == "v1" { "api" } else { "apis" };
    let namespace = text("/metadata/namespace").map(|name| format!("namespaces/{name}/"));
    format!(
        "/{root}/{version}/{}{}/{}",
        namespace.unwrap_or_default(),
        plural_of(text("/kind").expect("a kind")),
        text("/metadata/name").expect("a name")
    )
}
