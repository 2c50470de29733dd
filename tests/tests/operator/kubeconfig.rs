//! What the tools refuse before they reach a cluster.

use dnsebpf_tests::*;

use crate::console::words;

#[track_caller]
fn refusal(node: &Node, command: &str) -> String {
    let output = node.dnsebpf(&words(command)).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn flags_that_cannot_be_honoured_are_refused() {
    let node = Node::new();
    for (command, reason) in [
        ("cache flush --all-nodes --context a", "for --context"),
        ("status --cluster a", "for --cluster"),
        ("status --user a", "for --user"),
        ("cache flush -n shop", "drop --namespace"),
        ("cache flush -n shop --all-nodes", "drop --namespace"),
        ("cache flush --all-nodes --pod a/b", "it or --all-nodes"),
        ("explain a.test --all-nodes --pod a/b", "it or --all-nodes"),
        ("cache flush --node a --pod a/b", "it or --node"),
    ] {
        let message = refusal(&node, command);
        assert!(message.contains(reason), "{command}: {message}");
    }
}

#[test]
fn errors_show_no_secret() {
    let node = Node::new();
    let file = |cluster: &str, user: &str| {
        format!(
            "clusters: [{{name: a, cluster: {{server: 'https://127.0.0.1:1', {cluster}}}}}]\n\
             users: [{{name: a, user: {{{user}}}}}]\n"
        )
    };
    let plugin = "exec: {apiVersion: client.authentication.k8s.io/v1, command: /bin/echo, \
                  interactiveMode: Never, args: ['{status: {token: [hunter2]}}']}";
    for (text, reason) in [
        (file("", "token: hunter2, as: [a]"), "line 2"),
        (
            file("proxy-url: 'http://me:hunter2@a b'", ""),
            "`http://a b` is not a URL",
        ),
        (
            file("proxy-url: 'ftp://me:hunter2@127.0.0.1'", ""),
            "`ftp://127.0.0.1/`",
        ),
        (file("", plugin), "plugin is malformed"),
    ] {
        std::fs::write(node.path("/run/kubeconfig"), text).unwrap();
        let flags = "--kubeconfig /run/kubeconfig --cluster a --user a --insecure-skip-tls-verify";
        let message = refusal(&node, &format!("status {flags}"));
        assert!(
            message.contains(reason) && !message.contains("hunter2"),
            "{message}"
        );
    }
}
