//! A Corefile that uses as much of the language as works without a Kubernetes API.

use dnsebpf_tests::*;

/// Names that the Corefile answers by itself, with their addresses.
pub const LOCAL_NAMES: [(&str, &str); 5] = [
    ("inline.hosts.test", "192.0.2.10"),
    ("any.wild.hosts.test", "192.0.2.11"),
    ("file.hosts.test", "192.0.2.12"),
    ("7.template.test", "192.0.2.7"),
    ("alias.test", "192.0.2.10"),
];

/// Writes it to [`Rig::COREFILE`], along with the files that it names.
///
/// A cached answer is inherited only if both binaries agree on the fingerprint of its block, and
/// every directive and option goes into that fingerprint.
pub fn write_with_many_directives(rig: &Rig) {
    let bind = STEERED_IPS.map(|ip| ip.to_string()).join(" ");
    rig.write("/run/hosts", "192.0.2.12 file.hosts.test\n");
    rig.write("/run/weights", "weighted.test\n192.0.2.1 3\n192.0.2.2 1\n");
    rig.write("/run/common", format!("bind {bind}\nprometheus :9253\n"));
    rig.write(
        Rig::COREFILE,
        format!(
            r#"cluster.local in-addr.arpa ip6.arpa {{
                import common
                errors
                health {LOCAL_IP}:8080
                ready :8181
                loadbalance
                cache 300 {{
                    keepttl
                }}
                forward . __PILLAR__CLUSTER__DNS__ {{
                    force_tcp
                }}
            }}
            corp.test {{
                import common
                loadbalance weighted /run/weights {{
                    prefer 192.0.2.0/24
                }}
                cache
                forward . /etc/resolv.conf
                whoami
            }}
            . {{
                import common
                errors {{
                    consolidate 1m "timed out" warning
                }}
                log logged.test "{{remote}} {{name}} {{rcode}}" {{
                    class denial error
                }}
                nsid node-1
                bufsize 1400
                dns64 64:ff9b::/96
                chaos version-1 someone
                loadbalance round_robin
                loop
                cache {{
                    success 5000 300 10
                    denial 2000 60 10
                    prefetch 100 1m 20%
                    serve_stale 1h immediate
                    servfail 2s
                    disable denial uncached.test
                }}
                rewrite name alias.test inline.hosts.test
                rewrite continue ttl suffix .short.test 5-10
                rewrite continue type ANY HINFO
                rewrite continue rcode suffix .quiet.test SERVFAIL NXDOMAIN
                rewrite stop {{
                    name regex ^(.*)\.old\.test\.$ {{1}}.new.test
                    answer auto
                }}
                template IN A template.test {{
                    match ^(?P<last>[0-9]+)[.]
                    answer "{{{{ .Name }}}} 60 IN A 192.0.2.{{{{ .Group.last }}}}"
                    fallthrough
                }}
                template IN A bad-template.test {{
                    answer "{{{{ .Name }}}} 60 IN A {{{{ parseInt .Name 10 8 }}}}"
                }}
                hosts /run/hosts {{
                    192.0.2.10 inline.hosts.test
                    192.0.2.11 *.wild.hosts.test
                    ttl 60
                    fallthrough
                }}
                forward secure.test tls://{UPSTREAM_3} {{
                    tls_servername dns.test
                }}
                forward dead.test {UPSTREAM_2} {{
                    max_fails 1
                    health_check 100ms
                    failfast_all_unhealthy_upstreams
                }}
                forward . {UPSTREAM} {UPSTREAM_V6} {{
                    except excepted.test
                    prefer_udp
                    policy sequential
                    fallback __PILLAR__CLUSTER__DNS__
                    failover REFUSED
                    next NOTIMP
                    max_fails 3
                    health_check 1s no_rec domain probe.test
                    max_concurrent 5000
                    max_connect_attempts 9
                    packet_budget 50000
                    expire 20s
                    max_age 1m
                    max_idle_conns 4
                }}
            }}"#
        ),
    );
}
