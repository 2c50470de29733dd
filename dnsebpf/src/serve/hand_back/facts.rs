//! When the fallback may have a better answer than the daemon.

use std::time::Duration;

use crate::dataplane::ClusterDns;
use crate::resolve::forward::Reach;
use crate::resolve::{Plugin, Response};
use crate::wire::ResponseCode;

/// When a query is handed back if cluster DNS is silent. By then a second replica has been asked
/// and the first one probed, but no backup upstream has been asked.
const CLUSTER_DNS_WAIT: Duration = Duration::from_millis(550);
/// The same for other upstreams. By then a third one has been asked, and a backup.
const UPSTREAM_WAIT: Duration = Duration::from_millis(850);
/// When a waiting query is looked at. The last is for upstreams that fell silent after it was sent.
pub const CHECKS: [Duration; 4] = [
    Duration::ZERO,
    CLUSTER_DNS_WAIT,
    UPSTREAM_WAIT,
    Duration::from_millis(1500),
];
/// How long cluster DNS, and other upstreams, must have replied to nothing. These are shorter than
/// the waits, since replies to earlier queries still arrive as a silence begins.
const CLUSTER_DNS_SILENCE: Duration = Duration::from_millis(450);
const UPSTREAM_SILENCE: Duration = Duration::from_millis(600);
/// Cluster DNS is probed more often than this while it fails, so if it only refuses, it is never
/// silent for this long.
const LONG_SILENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The daemon got no answer.
    Failed,
    /// Its upstreams are silent. The daemon goes on asking them.
    Silence,
    /// The client has used up its share of the daemon.
    Overload,
    /// The daemon cannot relay such an exchange whole.
    Unsupported,
}

impl Reason {
    pub const NAMES: [&str; 4] = ["failed", "silence", "overload", "unsupported"];
}

/// What the decisions about one query depend on.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// The configuration gives the name an answer that the fallback may not know.
    pub is_configured: bool,
    pub is_in_cluster: bool,
    pub serves_stale: bool,
    /// `None` if the name is not forwarded.
    pub reach: Option<Reach>,
    pub cluster_dns: ClusterDns,
    pub fallback_works: bool,
}

impl Facts {
    /// An upstream that replies to anything is only slow, and its answer is the right one.
    pub fn is_overdue(&self, waited: Duration) -> bool {
        self.reach.is_some_and(|reach| {
            if self.is_configured {
                waited >= UPSTREAM_WAIT && reach.all_are_down && !self.serves_stale
            } else if reach.is_cluster_dns {
                self.is_cut_off()
                    || waited >= CLUSTER_DNS_WAIT && reach.silent_for >= CLUSTER_DNS_SILENCE
            } else {
                waited >= UPSTREAM_WAIT && reach.silent_for >= UPSTREAM_SILENCE
            }
        })
    }

    /// Whether pods may reach cluster DNS while we do not. An expired answer or a backup upstream's
    /// would then be worse than theirs.
    fn is_cut_off(&self) -> bool {
        let cluster_dns = self.cluster_dns;
        let is_silent_for_us = |reach: Reach| {
            let is_not_failing_aloud = reach.silent_for >= LONG_SILENCE || self.fallback_works;
            let is_still_silent =
                cluster_dns.was_silent && reach.silent_for >= cluster_dns.silence_age;
            reach.is_cluster_dns
                && (is_still_silent || cluster_dns.fails_probes && is_not_failing_aloud)
        };
        !self.is_configured && self.reach.is_some_and(is_silent_for_us)
    }

    pub fn reason_to_hold(&self, response: &Response) -> Option<Reason> {
        let asked_cluster_dns = self.reach.is_some_and(|reach| reach.is_cluster_dns);
        // Cluster DNS may say no to the node, and yes to its pods.
        let is_turned_away =
            self.cluster_dns.fails_probes && asked_cluster_dns && !response.is_definite()
                || (self.is_in_cluster || asked_cluster_dns)
                    && !self.is_configured
                    && response.answer.rcode == ResponseCode::Refused;
        match response.made_by()? {
            Plugin::Admission => (!self.is_configured).then_some(Reason::Overload),
            _ if is_own_failure(response) => {
                // A stub zone that fails one name is still the only one that may deny it.
                let is_live_stub = self.is_configured && self.reach.is_some_and(|to| !to.all_fail);
                (!is_live_stub).then_some(Reason::Failed)
            }
            Plugin::Forward | Plugin::Cache if self.is_cut_off() => Some(Reason::Failed),
            Plugin::Forward if is_turned_away && response.error.is_none() => Some(Reason::Failed),
            _ => None,
        }
    }
}

/// Other directives' failures, and `max_concurrent`'s refusals, are what the operator asked for.
fn is_own_failure(response: &Response) -> bool {
    response.error.is_some()
        && response.answer.rcode == ResponseCode::ServFail
        && matches!(
            response.made_by(),
            Some(Plugin::Forward | Plugin::Kubernetes)
        )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Answer;

    const SILENT: Reach = Reach {
        is_cluster_dns: false,
        silent_for: Duration::MAX,
        primaries_fail: false,
        all_fail: false,
        all_are_down: false,
    };
    const CLUSTER_DNS: Reach = Reach {
        is_cluster_dns: true,
        ..SILENT
    };

    fn facts(reach: Reach) -> Facts {
        Facts {
            is_configured: false,
            is_in_cluster: false,
            serves_stale: false,
            reach: Some(reach),
            cluster_dns: ClusterDns::default(),
            fallback_works: false,
        }
    }

    fn wait_of(facts: Facts) -> Option<Duration> {
        CHECKS.into_iter().find(|&wait| facts.is_overdue(wait))
    }

    fn from(plugin: Plugin, response: impl Into<Response>) -> Response {
        Response {
            plugin: plugin.name(),
            ..response.into()
        }
    }

    #[test]
    fn a_silent_upstream_is_given_up_and_a_slow_one_is_not() {
        assert_eq!(wait_of(facts(CLUSTER_DNS)), Some(CLUSTER_DNS_WAIT));
        assert_eq!(wait_of(facts(SILENT)), Some(UPSTREAM_WAIT));
        for reach in [SILENT, CLUSTER_DNS] {
            let silent_for = Duration::from_millis(400);
            assert_eq!(
                wait_of(facts(Reach {
                    silent_for,
                    ..reach
                })),
                None
            );
        }
    }

    #[test]
    fn a_reply_to_an_earlier_query_does_not_hide_a_silence() {
        for (reach, expected) in [(CLUSTER_DNS, CLUSTER_DNS_WAIT), (SILENT, UPSTREAM_WAIT)] {
            let silent_for = expected - Duration::from_millis(50);
            assert!(
                facts(Reach {
                    silent_for,
                    ..reach
                })
                .is_overdue(expected)
            );
        }
    }

    #[test]
    fn a_stub_zone_is_given_up_only_once_it_is_down_and_never_for_an_expired_answer() {
        let stub = |all_are_down, serves_stale| Facts {
            is_configured: true,
            serves_stale,
            ..facts(Reach {
                all_are_down,
                ..SILENT
            })
        };
        assert_eq!(wait_of(stub(false, false)), None);
        assert_eq!(wait_of(stub(true, false)), Some(UPSTREAM_WAIT));
        assert_eq!(wait_of(stub(true, true)), None);
    }

    #[test]
    fn one_name_that_a_stub_zone_fails_is_not_handed_back() {
        let timeout = from(Plugin::Forward, Response::failure("timed out"));
        for (all_fail, expected) in [(false, None), (true, Some(Reason::Failed))] {
            let stub = Facts {
                is_configured: true,
                ..facts(Reach { all_fail, ..SILENT })
            };
            assert_eq!(stub.reason_to_hold(&timeout), expected);
        }
    }

    #[test]
    fn a_reply_from_cluster_dns_ends_its_silence() {
        let denial = from(Plugin::Forward, Answer::empty(ResponseCode::NXDomain));
        for (seconds, expected) in [(2, Some(Reason::Failed)), (0, None)] {
            let mut facts = facts(Reach {
                silent_for: Duration::from_secs(seconds),
                ..CLUSTER_DNS
            });
            facts.cluster_dns.was_silent = true;
            facts.cluster_dns.silence_age = Duration::from_secs(1);
            assert_eq!(facts.reason_to_hold(&denial), expected);
        }
    }

    #[test]
    fn what_the_upstream_or_the_operator_says_is_not_held_back() {
        let refusal = Response::error(ResponseCode::Refused, "max_concurrent");
        for response in [
            from(Plugin::Forward, Answer::empty(ResponseCode::ServFail)),
            from(Plugin::Forward, refusal),
            from(Plugin::Hosts, Response::failure("no fallthrough")),
            Response::failure("no directive answered"),
        ] {
            assert_eq!(facts(CLUSTER_DNS).reason_to_hold(&response), None);
        }
        let timeout = from(Plugin::Forward, Response::failure("timed out"));
        assert_eq!(facts(SILENT).reason_to_hold(&timeout), Some(Reason::Failed));
    }

    #[test]
    fn a_backups_answer_is_held_back_unless_cluster_dns_is_failing_everyone_aloud() {
        let answer = from(Plugin::Forward, Answer::empty(ResponseCode::NXDomain));
        let is_held = |silent_for, fallback_works| {
            let facts = Facts {
                cluster_dns: ClusterDns {
                    fails_probes: true,
                    ..ClusterDns::default()
                },
                fallback_works,
                ..facts(Reach {
                    silent_for,
                    ..CLUSTER_DNS
                })
            };
            facts.reason_to_hold(&answer).is_some()
        };
        assert!(is_held(LONG_SILENCE, false));
        assert!(is_held(Duration::ZERO, true));
        assert!(!is_held(Duration::ZERO, false));
    }
}
