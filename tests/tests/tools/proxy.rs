//! The proxy variables apply to the tools, and not to the daemon.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use dnsebpf_tests::*;
use serde_json::json;

#[test]
fn the_tools_use_a_proxy_and_the_daemon_goes_direct() {
    let node = Node::new();
    let listen = |ip| {
        let listener = node.run(|| TcpListener::bind((ip, 0))).unwrap();
        listener.set_nonblocking(true).unwrap();
        (listener.local_addr().unwrap(), listener)
    };
    // Neither of them ever answers.
    let ((proxy_address, proxy), (api_address, api)) = (listen(NODE_IP), listen(NODE_IP));
    let cluster =
        json!({"server": format!("https://{api_address}"), "insecure-skip-tls-verify": true});
    let kubeconfig = json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}],
    });
    let kubeconfig = node.write("/run/kubeconfig", kubeconfig.to_string());
    let start = |words: &[&str]| {
        let mut command = node.dnsebpf(words);
        command.args(["--kubeconfig", kubeconfig]);
        // Go accepts the last comma, and the kube crate does not.
        command.env("HTTPS_PROXY", format!("http://{proxy_address}"));
        command.env("NO_PROXY", "other.test,");
        Process::spawn(command)
    };

    let daemon = start(&["run", "--node-name=node"]);
    wait_for("the daemon's own connection", || api.accept().ok());
    assert!(daemon.is_running() && proxy.accept().is_err());

    let status = start(&["status", "--request-timeout=2"]);
    let (stream, _) = wait_for("the tool's connection", || proxy.accept().ok());
    let request = BufReader::new(&stream).lines().next().unwrap().unwrap();
    assert_eq!(request, format!("CONNECT {api_address} HTTP/1.1"));
    status.wait_for_log("no reply came through the API server within 2s");
}
