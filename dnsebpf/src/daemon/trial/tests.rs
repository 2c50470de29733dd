//! The `config` thread's loop and the real loader, beside a simulated node.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::sleep;

use crate::config::{
    Cluster, CorefileSource, Fragment, FragmentKind, Loader, Settings, SourceStatus,
};
use crate::daemon::config_thread::{ConfigThread, Job, Prepared, Progress};
use crate::simulation::script::Scenario;

const COREFILE: &str = "kube-system/dnsebpf/Corefile";
/// Cluster DNS has two pods. 10.0.0.9 is dead, and 198.51.100.1 is the host's resolver.
const UPSTREAMS: &str = "
    upstream 10.0.0.1 => A 192.0.2.1
    upstream 10.0.0.2 => A 192.0.2.2
    upstream 10.0.0.9 => silence
    upstream 198.51.100.1 => NXDOMAIN
";

fn run(test: impl Future<Output = ()>) {
    crate::simulation::run(LocalSet::new().run_until(test));
}

fn forwarding(zone: &str, upstream: &str) -> String {
    format!("{zone} {{\ncache 300\nforward . {upstream}\n}}\n")
}

fn good_corefile() -> String {
    forwarding(".", "__PILLAR__CLUSTER__DNS__")
}

struct Daemon {
    scenario: Scenario,
    files: TempDir,
    api: watch::Sender<Option<Cluster>>,
    sources: Arc<Mutex<Vec<SourceStatus>>>,
    progress: watch::Receiver<Progress>,
    tasks: Vec<JoinHandle<()>>,
    names_asked: usize,
}

impl Daemon {
    async fn with(corefile: &str) -> Self {
        let mut daemon = Self::stopped().await;
        daemon.set(COREFILE, corefile);
        daemon.restart().await;
        daemon
    }

    async fn stopped() -> Self {
        let mut scenario = Scenario::new();
        scenario.node.load(". {\nerrors\n}");
        scenario.play(UPSTREAMS).await;
        let files = TempDir::new().unwrap();
        std::fs::write(files.path().join("resolv.conf"), "nameserver 198.51.100.1").unwrap();
        let cluster = Cluster {
            service_ips: vec![[10, 96, 0, 10].into()],
            endpoints: vec![([10, 0, 0, 1], 53).into()],
            fragments: Vec::new(),
        };
        Self {
            scenario,
            files,
            api: watch::Sender::new(Some(cluster)),
            sources: Arc::default(),
            progress: watch::Sender::default().subscribe(),
            tasks: Vec::new(),
            names_asked: 0,
        }
    }

    /// Starts with nothing but the state directory, and waits for the first trial.
    async fn restart(&mut self) {
        self.tasks.drain(..).for_each(|task| task.abort());
        let path = |name| self.files.path().join(name);
        let settings = Settings {
            corefile: match path("Corefile") {
                file if file.exists() => CorefileSource::File(file),
                _ => CorefileSource::BuiltIn,
            },
            resolv_conf: path("resolv.conf"),
            state_dir: path("state"),
            ..Settings::default()
        };
        let domain = settings.cluster_domain.clone();
        let mut loader = Loader::new(settings);
        loader.set_cluster(self.api.borrow().clone().unwrap());
        let first = loader.propose_first().unwrap();
        let holds_lock = watch::Sender::new(true).subscribe();
        let (mut thread, follower) = ConfigThread::new(
            loader,
            self.scenario.node.routings(),
            domain,
            self.api.subscribe(),
            watch::Sender::default().subscribe(),
            holds_lock,
        );
        self.progress = thread.progress.clone();

        let (node, sources) = (self.scenario.node.clone(), self.sources.clone());
        let main_thread = async move {
            while let Some(Job { prepared, reply }) = thread.jobs.recv().await {
                let Prepared { loaded, swap, .. } = prepared.unwrap();
                if let Some(swap) = swap.unwrap() {
                    swap.commit(&node.instance, |_| Ok(())).await.unwrap();
                }
                *sources.lock() = loaded.sources;
                reply.send(true).unwrap();
            }
        };
        self.tasks = vec![spawn_local(main_thread), spawn_local(follower.run(first))];
        let tried = self.progress.wait_for(|it| it.has_tried_sources);
        tried.await.unwrap();
    }

    fn edit(&self, change: impl FnOnce(&mut Cluster)) {
        self.api.send_modify(|it| change(it.as_mut().unwrap()));
    }

    fn set(&self, name: &str, text: &str) {
        let kind = match name {
            COREFILE => FragmentKind::Corefile,
            _ if name.ends_with(".override") => FragmentKind::Override,
            _ => FragmentKind::Import,
        };
        let (name, text) = (name.to_owned(), text.to_owned());
        self.edit(|Cluster { fragments, .. }| {
            match fragments.iter_mut().find(|it| it.name == name) {
                Some(fragment) => fragment.text = text,
                None => fragments.push(Fragment { name, kind, text }),
            }
        });
    }

    fn delete(&self, name: &str) {
        self.edit(|cluster| cluster.fragments.retain(|it| it.name != name));
    }

    fn move_cluster_dns_to(&self, endpoint: &str) {
        let endpoint = SocketAddr::new(endpoint.parse().unwrap(), 53);
        self.edit(|cluster| cluster.endpoints = vec![endpoint]);
    }

    async fn play(&mut self, script: &str) {
        self.scenario.play(script).await;
    }

    /// Asks for a new cluster name every 100 ms for this long, and expects `reply` at once.
    async fn keeps_replying(&mut self, seconds: usize, reply: &str) {
        for _ in 0..seconds * 10 {
            self.names_asked += 1;
            let name = format!("n{}.default.svc.cluster.local", self.names_asked);
            self.play(&format!("ask {name} => {reply}")).await;
            sleep(Duration::from_millis(100)).await;
        }
    }

    fn errors(&self) -> Vec<String> {
        let describe = |it: &SourceStatus| Some(format!("{}: {}", it.name, it.error.as_ref()?));
        self.sources.lock().iter().filter_map(describe).collect()
    }

    #[track_caller]
    fn assert_set_aside(&self, expected: &[(&str, &str)]) {
        let errors = self.errors();
        let fits = |(error, (name, cause)): (&String, &(&str, &str))| {
            error.contains(&format!("{name}: ")) && error.contains(cause)
        };
        let all_fit = errors.iter().zip(expected).all(fits);
        assert!(errors.len() == expected.len() && all_fit, "{errors:#?}");
    }

    fn saved_as_last_good(&self, name: &str) -> String {
        let json = std::fs::read(self.files.path().join("state/config.json")).unwrap();
        let saved: serde_json::Value = serde_json::from_slice(&json).unwrap();
        let text = &saved["state"]["good_fragments"][name];
        text.as_str().unwrap_or_default().to_owned()
    }
}

#[test]
fn no_kind_of_wrong_corefile_replaces_one_that_answers() {
    let with = |directives: &str| format!(". {{\n{directives}\n}}\n");
    for (corefile, cause) in [
        (forwarding(".", "10.0.0.9"), "10.0.0.9:53: i/o timeout"),
        (forwarding(".", "10.0.0.3"), "10.0.0.3:53 replies REFUSED"),
        (forwarding(".", "169.254.20.10"), "other than this cache"),
        (forwarding(".", "/etc/resolv.conf"), "the host's resolvers"),
        (forwarding("corp.test", "10.0.0.1"), "no server block"),
        (forwarding(".:5353", "10.0.0.1"), "no server block"),
        (
            with("bind 10.96.0.10\nforward . 10.0.0.1"),
            "at 169.254.20.10: no server block",
        ),
        (
            with("forward . 10.0.0.9 {\nfallback /etc/resolv.conf\n}"),
            "i/o timeout",
        ),
        (with("kubernetes cluster.local"), "nothing watches the API"),
    ] {
        run(async {
            let mut daemon = Daemon::with(&good_corefile()).await;
            daemon.play("upstream 10.0.0.3 => REFUSED").await;
            daemon.play("ask kept.test => A 192.0.2.1").await;
            daemon.set(COREFILE, &corefile);
            daemon.keeps_replying(6, "A 192.0.2.1").await;
            daemon.assert_set_aside(&[(COREFILE, cause)]);
            assert!(daemon.progress.borrow().is_corefile_set_aside);
            assert_eq!(daemon.saved_as_last_good(COREFILE), good_corefile());
            daemon
                .play("ask kept.test => A 192.0.2.1 from the kernel")
                .await;
        });
    }
}

#[test]
fn an_edit_that_answers_applies_at_once() {
    let only_local = ". {\nbind 169.254.20.10\nforward . 10.0.0.2\n}";
    for (corefile, reaction) in [
        (forwarding(".", "10.0.0.2"), "A 192.0.2.2"),
        (forwarding(".", "10.0.0.2"), "NXDOMAIN"),
        // Pods then reach the ClusterIP by the ordinary path.
        (only_local.to_owned(), "A 192.0.2.2"),
    ] {
        run(async {
            let mut daemon = Daemon::with(&good_corefile()).await;
            daemon
                .play(&format!("upstream 10.0.0.2 => {reaction}"))
                .await;
            daemon.set(COREFILE, &corefile);
            daemon.play("wait 1ms").await;
            daemon.keeps_replying(1, reaction).await;
            assert_eq!(daemon.saved_as_last_good(COREFILE), corefile);
        });
    }
}

#[test]
fn an_edit_that_is_set_aside_applies_by_itself_once_it_answers() {
    run(async {
        let mut daemon = Daemon::with(&good_corefile()).await;
        let edited = forwarding(".", "10.0.0.9");
        daemon.set(COREFILE, &edited);
        let script = "
            wait 10m
            10.0.0.9 was asked cluster.local 100..130 times
            upstream 10.0.0.9 => A 192.0.2.9
            wait 11s
        ";
        daemon.play(script).await;
        daemon.keeps_replying(1, "A 192.0.2.9").await;
        daemon.assert_set_aside(&[]);
        assert!(!daemon.progress.borrow().is_corefile_set_aside);
        assert_eq!(daemon.saved_as_last_good(COREFILE), edited);
    });
}

#[test]
fn a_cached_or_expired_answer_does_not_pass_a_trial() {
    run(async {
        let corefile = |to| format!(". {{\ncache {{\nserve_stale\n}}\nforward . {to}\n}}");
        let mut daemon = Daemon::with(&corefile("__PILLAR__CLUSTER__DNS__ 10.0.0.9")).await;
        daemon
            .play("ask cluster.local type SOA => A 192.0.2.1 within 1s")
            .await;
        // The block's fingerprint stays the same, and so would its cache.
        daemon.set(COREFILE, &corefile("10.0.0.9"));
        daemon.play("wait 5m").await;
        daemon.assert_set_aside(&[(COREFILE, "i/o timeout")]);
    });
}

#[test]
fn bad_sources_hold_up_neither_other_sources_nor_new_endpoints() {
    run(async {
        let mut daemon = Daemon::with(&good_corefile()).await;
        for n in 0..40 {
            match n {
                7 | 8 => daemon.set(&format!("bad{n}"), &forwarding("cluster.local", "10.0.0.9")),
                20 => daemon.set("a.override", "hosts {\n192.0.2.7 unlisted.test\n}"),
                30 => daemon.set("broken", "corp.test {\ncahce\n}"),
                _ => daemon.set(&format!("good{n}"), &format!("192.0.2.100 n{n}.lab")),
            }
        }
        daemon.keeps_replying(5, "A 192.0.2.1").await;
        let set_aside = [
            ("bad7", "i/o timeout"),
            ("bad8", "i/o timeout"),
            ("a.override", "no `fallthrough`"),
            ("broken", "cahce"),
        ];
        daemon.assert_set_aside(&set_aside);
        assert!(!daemon.progress.borrow().is_corefile_set_aside);
        daemon.play("ask n{31..39}.lab => A 192.0.2.100").await;

        // Each of these comes at another point of the retries, and waits for one probe at most.
        for n in 0..20 {
            let last = 1 + n % 2;
            daemon.move_cluster_dns_to(&format!("10.0.0.{last}"));
            daemon.set("good0", &format!("192.0.2.{n} n0.lab"));
            daemon
                .play(&format!("wait 1001ms\nask n0.lab => A 192.0.2.{n}"))
                .await;
            daemon.keeps_replying(1, &format!("A 192.0.2.{last}")).await;
        }
        daemon.assert_set_aside(&set_aside);

        daemon.set("bad8", &forwarding("cluster.local", "10.0.0.1"));
        daemon.delete("bad7");
        daemon.delete("a.override");
        daemon.play("wait 1001ms").await;
        daemon.keeps_replying(1, "A 192.0.2.1").await;
        daemon.assert_set_aside(&set_aside[3..]);
    });
}

#[test]
fn with_cluster_dns_down_an_edit_applies_but_is_judged_when_it_returns() {
    for (upstream, is_good) in [("10.0.0.1", true), ("10.0.0.9", false)] {
        run(async {
            let mut daemon = Daemon::with(&good_corefile()).await;
            daemon.play("upstream 10.0.0.1 => silence").await;
            let edited = forwarding("cluster.local", upstream) + &forwarding(".", "10.0.0.2");
            daemon.set(COREFILE, &edited);
            daemon
                .play("wait 2001ms\nask a.test => A 192.0.2.2\nwait 1m")
                .await;
            daemon.assert_set_aside(&[]);
            assert_eq!(daemon.saved_as_last_good(COREFILE), good_corefile());

            daemon
                .play("upstream 10.0.0.1 => A 192.0.2.1\nwait 15s")
                .await;
            daemon.keeps_replying(1, "A 192.0.2.1").await;
            assert_eq!(daemon.errors().is_empty(), is_good);
            assert_eq!(daemon.saved_as_last_good(COREFILE) == edited, is_good);
        });
    }
}

#[test]
fn an_unproven_edit_is_what_a_broken_one_falls_back_on_and_a_wrong_one_is_held_to() {
    run(async {
        let mut daemon = Daemon::with(&good_corefile()).await;
        let script = "upstream 10.0.0.1 => REFUSED\nupstream 10.0.0.2 cluster.local => REFUSED";
        daemon.play(script).await;
        daemon.set(COREFILE, &forwarding(".", "10.0.0.2"));
        daemon.play("wait 1m").await;
        daemon.set(COREFILE, "{");
        daemon.keeps_replying(1, "A 192.0.2.2").await;

        daemon.play("upstream 10.0.0.2 => A 192.0.2.2").await;
        daemon.set(COREFILE, &forwarding(".", "10.0.0.9"));
        daemon.keeps_replying(5, "A 192.0.2.2").await;
        daemon.assert_set_aside(&[(COREFILE, "i/o timeout")]);
    });
}

#[test]
fn an_outage_does_not_let_in_an_edit_that_has_failed() {
    run(async {
        let mut daemon = Daemon::with(&good_corefile()).await;
        daemon.set(COREFILE, &forwarding(".", "10.0.0.9"));
        daemon
            .play("wait 5s\nupstream 10.0.0.1 => silence\nwait 1m")
            .await;
        daemon.set("lab", "192.0.2.100 a.lab");
        daemon.play("wait 2s\nask a.lab => A 192.0.2.100").await;
        daemon.assert_set_aside(&[(COREFILE, "i/o timeout")]);
    });
}

#[test]
fn a_deletion_that_would_leave_the_zone_unanswered_is_set_aside_across_restarts() {
    run(async {
        let mut daemon = Daemon::stopped().await;
        daemon.move_cluster_dns_to("10.0.0.9");
        daemon.set(COREFILE, &forwarding(".", "10.0.0.2"));
        daemon.restart().await;
        daemon.delete(COREFILE);
        daemon.keeps_replying(5, "A 192.0.2.2").await;
        daemon.restart().await;
        daemon.keeps_replying(1, "A 192.0.2.2").await;
        daemon.assert_set_aside(&[(COREFILE, "i/o timeout")]);

        daemon.move_cluster_dns_to("10.0.0.1");
        daemon.play("wait 11s").await;
        daemon.keeps_replying(1, "A 192.0.2.1").await;
        assert_eq!(*daemon.sources.lock(), []);
    });
}

#[test]
fn a_restart_keeps_to_the_saved_file_if_the_new_one_fails() {
    run(async {
        let mut daemon = Daemon::stopped().await;
        let file = daemon.files.path().join("Corefile");
        std::fs::write(&file, good_corefile()).unwrap();
        daemon.restart().await;
        std::fs::write(&file, forwarding(".", "10.0.0.9")).unwrap();
        for _ in 0..2 {
            daemon.restart().await;
            daemon.keeps_replying(2, "A 192.0.2.1").await;
            daemon.assert_set_aside(&[("Corefile", "i/o timeout")]);
            assert!(daemon.progress.borrow().is_corefile_set_aside);
        }
    });
}

#[test]
fn a_first_corefile_that_fails_leaves_the_built_in_one() {
    run(async {
        let mut daemon = Daemon::with(&forwarding(".", "10.0.0.9")).await;
        daemon.keeps_replying(1, "A 192.0.2.1").await;
        daemon.assert_set_aside(&[(COREFILE, "i/o timeout")]);
    });
}
