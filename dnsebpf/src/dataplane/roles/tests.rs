use Role::{ClusterDns, Excluded, LeftToCni, Served};
use futures_util::FutureExt;

use super::*;

/// A node whose clock moves with each step. Veths and addresses are small numbers.
struct Node {
    roles: Roles,
    roster: Roster,
    list_wanted: Arc<Notify>,
    review_wanted: Arc<Notify>,
    /// The peer's namespace and the addresses. A veth's index is its position.
    veths: Vec<(i32, Vec<IpAddr>)>,
    names: Vec<&'static str>,
    now: Instant,
    due: Option<Duration>,
}

fn addresses(last: Option<u8>) -> Vec<IpAddr> {
    Vec::from_iter(last.map(|last| IpAddr::from([10, 0, 0, last])))
}

impl Node {
    /// Veth 0 has a denied pod that was running before we started.
    fn new() -> Self {
        let mut node = Self {
            roles: Roles::default(),
            roster: Roster::default(),
            list_wanted: Arc::default(),
            review_wanted: Arc::default(),
            veths: vec![(0, addresses(Some(100)))],
            names: vec!["eth0"],
            now: Instant::now(),
            due: None,
        };
        node.pod("running", Some(100), LeftToCni);
        node
    }

    fn step(&mut self) -> HashMap<u32, Role> {
        self.now += Duration::from_millis(1);
        let roster_rules = RosterRules {
            roster: self.roster.clone(),
            list_wanted: self.list_wanted.clone(),
            shows_overlooked_cni: Box::new(|name| name == "cilium_host"),
            review_wanted: self.review_wanted.clone(),
        };
        self.roles
            .set_rules(PodRules::default(), Some(roster_rules), self.now);
        let veths = self.veths.iter().zip(0..);
        let veths = veths.map(|((namespace, addresses), index)| Veth {
            index,
            peer_namespace: Some(*namespace),
            addresses,
        });
        let assignment = (self.roles).assign(&Vec::from_iter(veths), &self.names, self.now);
        self.due = assignment.due;
        assignment.roles
    }

    fn pod(&mut self, name: &str, address: Option<u8>, role: Role) {
        self.roster.pods.retain(|pod| &*pod.name != name);
        self.roster.pods.push(RosterPod {
            name: name.into(),
            addresses: addresses(address),
            role,
        });
        self.step();
    }

    fn veth(&mut self, address: Option<u8>) -> u32 {
        let index = self.veths.len();
        self.veths.push((index as i32, addresses(address)));
        self.step();
        index as u32
    }

    fn role(&mut self, veth: u32) -> Role {
        self.step()[&veth]
    }

    /// Lists the Pods if that was asked for, and returns whether it was.
    fn list(&mut self) -> bool {
        let is_wanted = self.list_wanted.notified().now_or_never().is_some();
        if is_wanted {
            self.roster.listed_at = Some(self.now);
            self.step();
        }
        is_wanted
    }
}

#[test]
fn where_no_policy_denies_any_pod_a_new_one_is_served_at_once() {
    let mut node = Node::new();
    node.roster.role_of_any_pod = Some(Served);
    let (bare, known) = (node.veth(None), node.veth(Some(1)));
    assert_eq!(node.role(bare), Served);
    node.pod("web", Some(1), Served);
    assert!(!node.list());

    node.roster.role_of_any_pod = None;
    assert_eq!((node.role(bare), node.role(known)), (LeftToCni, Served));
}

#[test]
fn no_pod_is_served_while_the_roster_overlooks_a_cni() {
    let mut node = Node::new();
    node.roster.role_of_any_pod = Some(Served);
    node.pod("coredns", Some(1), ClusterDns);
    let (dns, earlier) = (node.veth(Some(1)), node.veth(Some(2)));
    node.names.push("cilium_host");
    let first = node.veth(None);
    let roles = [dns, earlier, first].map(|veth| node.role(veth));
    assert_eq!(roles, [ClusterDns, LeftToCni, LeftToCni]);
    assert!(node.review_wanted.notified().now_or_never().is_some());
}

#[test]
fn a_newcomer_is_served_once_a_later_list_shows_that_no_pod_without_a_veth_is_denied() {
    let mut node = Node::new();
    node.pod("web", None, Served);
    node.pod("coredns", None, ClusterDns);
    node.roster.listed_at = Some(node.now);
    let veth = node.veth(None);
    assert_eq!(node.role(veth), LeftToCni);
    assert!(node.list());
    assert_eq!(node.role(veth), Served);

    node.pod("later", None, LeftToCni);
    assert_eq!(node.role(veth), Served);
    node.roster.is_incomplete = true;
    assert_eq!(node.role(veth), LeftToCni);
    assert!(!node.list() && node.due.is_none());
}

#[test]
fn a_denied_pod_holds_newcomers_back_until_its_own_veth_is_known() {
    let mut node = Node::new();
    node.pod("web", None, Served);
    let (web, locked) = (node.veth(Some(1)), node.veth(Some(2)));
    // The watch had not delivered it.
    node.pod("locked", None, LeftToCni);
    node.list();
    assert_eq!((node.role(web), node.role(locked)), (LeftToCni, LeftToCni));
    node.pod("locked", Some(2), LeftToCni);
    assert_eq!((node.role(web), node.role(locked)), (Served, LeftToCni));

    node.veths.push((locked as i32, addresses(Some(3))));
    node.step();
    node.list();
    assert_eq!(node.role(locked + 1), LeftToCni);
}

#[test]
fn a_denied_pod_whose_veth_shows_no_address_is_never_served() {
    let mut node = Node::new();
    node.pod("web", None, Served);
    node.pod("sandboxed", None, LeftToCni);
    let veth = node.veth(None);
    node.list();
    node.pod("sandboxed", Some(1), LeftToCni);
    assert_eq!(node.role(veth), LeftToCni);
}

#[test]
fn a_veth_that_no_pod_explains_is_not_served() {
    let mut node = Node::new();
    let veth = node.veth(Some(1));
    node.list();
    node.pod("later", None, Served);
    assert_eq!(node.role(veth), LeftToCni);
}

#[test]
fn a_reused_address_does_not_bring_its_last_pods_role() {
    let mut node = Node::new();
    node.pod("gone", Some(1), Served);
    let veth = node.veth(Some(1));
    node.now += 2 * LEFTOVER_CLAIM_LIFETIME;
    assert_eq!(node.role(veth), LeftToCni, "during an outage");

    let mut node = Node::new();
    node.pod("gone", Some(1), Served);
    node.pod("locked", None, LeftToCni);
    let veth = node.veth(Some(1));
    node.list();
    assert_eq!(node.role(veth), LeftToCni);
    node.pod("locked", Some(1), LeftToCni);
    assert_eq!(node.role(veth), LeftToCni);
}

#[test]
fn a_pod_that_gets_its_address_again_is_believed_in_time() {
    let mut node = Node::new();
    node.pod("sticky", Some(1), Served);
    node.pod("stuck", None, LeftToCni);
    let veth = node.veth(Some(1));
    assert!(node.list());
    assert_eq!(node.role(veth), LeftToCni);
    assert!(!node.list());
    node.now += node.due.unwrap();
    node.step();
    assert!(node.list());
    assert_eq!(node.role(veth), Served);
}

#[test]
fn the_veths_that_a_daemon_finds_as_it_starts_need_no_list() {
    let mut node = Node::new();
    node.pod("saved", Some(1), Served);
    node.roles.forget_veths();
    let veth = node.veth(Some(1));
    assert_eq!(node.role(veth), Served);
    assert!(!node.list());
}

#[test]
fn a_pod_that_has_opted_out_is_not_served_before_its_address_is_known() {
    let mut node = Node::new();
    node.roster.role_of_any_pod = Some(Served);
    node.pod("plain", None, Excluded);
    let (plain, other) = (node.veth(Some(1)), node.veth(Some(2)));
    assert_eq!((node.role(plain), node.role(other)), (Excluded, Excluded));
    node.pod("plain", Some(1), Excluded);
    assert_eq!((node.role(plain), node.role(other)), (Excluded, Served));
    assert!(!node.list());
}

#[test]
fn a_newcomer_is_excluded_while_it_may_be_a_pod_that_is_not_chosen() {
    let mut node = Node::new();
    node.pod("chosen", None, Served);
    node.pod("other", None, Excluded);
    let (chosen, other) = (node.veth(Some(1)), node.veth(Some(2)));
    assert!(node.list());
    assert_eq!((node.role(chosen), node.role(other)), (Excluded, Excluded));
    node.pod("other", Some(2), Excluded);
    assert_eq!((node.role(chosen), node.role(other)), (Served, Excluded));
}
