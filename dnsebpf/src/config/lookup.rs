//! Resolves an upstream or a listener that is given by name. We send the queries ourselves,
//! because libc might send them to this cache.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{Name, RecordType};

use super::facts::Facts;
use super::resolv_conf::{self, Keyword};
use super::{Zone, values};
use crate::own_socket::connect_udp;

const TIMEOUT: Duration = Duration::from_millis(500);
/// For a second try, when a load would otherwise fail for want of an address.
const LONG_TIMEOUT: Duration = Duration::from_secs(2);
const HOSTS_FILE: &str = "/etc/hosts";
/// libc's old limit. It bounds how long a load can take.
const MAX_SEARCH_DOMAINS: usize = 6;
/// How many of the addresses in use are tried. Each can delay a reload by [`TIMEOUT`].
const MAX_TRIED: usize = 2;
const FOLLOW_INTERVAL: Duration = Duration::from_secs(30);

/// A name that a load looked up, and that is looked up again in case its servers move.
#[derive(Debug)]
pub(super) struct FollowedName {
    search: Search,
    in_use: Vec<SocketAddr>,
    pub due: Instant,
}

impl FollowedName {
    pub fn new(search: Search, in_use: &[SocketAddr]) -> Self {
        Self {
            search,
            in_use: in_use.to_vec(),
            due: Instant::now() + FOLLOW_INTERVAL,
        }
    }

    pub fn has_moved(&mut self) -> bool {
        let found = self.search.addresses(TIMEOUT);
        self.due = Instant::now() + FOLLOW_INTERVAL;
        let is_up = |server: &SocketAddr| TcpStream::connect_timeout(server, TIMEOUT).is_ok();
        replaces(&found, &self.in_use, is_up)
    }
}

/// A new address empties its block's cache, and some names give another part of a pool each time. So
/// the addresses in use stay while the name has one of them, or one of them takes connections.
fn replaces(found: &[IpAddr], in_use: &[SocketAddr], is_up: impl Fn(&SocketAddr) -> bool) -> bool {
    !found.is_empty()
        && !in_use.iter().any(|server| found.contains(&server.ip()))
        && !in_use.iter().take(MAX_TRIED).any(is_up)
}

/// How one host name is looked up.
#[derive(Debug)]
pub(super) struct Search {
    /// Its addresses in the hosts file, which come before any resolver's.
    listed: Vec<IpAddr>,
    /// The names to try, in order.
    names: Vec<Zone>,
    resolvers: Vec<SocketAddr>,
}

impl Search {
    /// With no `resolvers`, it goes as for any program on the host: through the hosts file, and
    /// then by the name as it is and along the search list.
    pub fn new(name: &Zone, resolvers: &[SocketAddr], facts: &Facts) -> Self {
        let read = |path: &Path| facts.inputs.read_unwatched(path).unwrap_or_default();
        if resolvers.is_empty() {
            let path = &facts.settings.resolv_conf;
            return Self {
                listed: listed_addresses(name, &read(HOSTS_FILE.as_ref())),
                names: candidates(name, &read(path)),
                resolvers: facts.resolvers_in(path),
            };
        }
        let others = resolvers.iter().filter(|it| !facts.is_ourselves(it));
        Self {
            listed: Vec::new(),
            names: vec![name.clone()],
            resolvers: others.copied().collect(),
        }
    }

    /// The name's addresses with `port`, or else those that were last known under `key`.
    pub fn or_last_known(&self, key: &str, port: u16, facts: &Facts) -> Vec<SocketAddr> {
        let attempt = |timeout| {
            let found = self.addresses(timeout).into_iter();
            let found = found.map(|ip| SocketAddr::new(ip, port));
            facts.inputs.or_last_known(key, found.collect())
        };
        match attempt(TIMEOUT) {
            none if none.is_empty() => attempt(LONG_TIMEOUT),
            found => found,
        }
    }

    fn addresses(&self, timeout: Duration) -> Vec<IpAddr> {
        if !self.listed.is_empty() {
            return self.listed.clone();
        }
        // After a mere failure, a wildcard under a search domain would replace the real addresses.
        let ask = |name| addresses(name, &self.resolvers, timeout);
        let mut answers = self.names.iter().map_while(ask);
        answers.find(|found| !found.is_empty()).unwrap_or_default()
    }
}

/// The warning for a load that is not the daemon's, and so looks nothing up.
pub(super) fn not_checked(host: &Zone) -> String {
    format!("{host} is a host name: it is not checked here, and the node resolves it at load")
}

fn listed_addresses(name: &Zone, hosts: &str) -> Vec<IpAddr> {
    let address_in = |line: &str| {
        let mut words = values::without_comment(line).split_whitespace();
        let ip = values::ip(words.next()?).ok()?;
        (words.any(|word| word.parse::<Zone>().as_ref() == Ok(name))).then_some(ip)
    };
    let (ipv4, ipv6): (Vec<_>, _) =
        (hosts.lines().filter_map(address_in)).partition(IpAddr::is_ipv4);
    one_family(ipv4, || Ok(ipv6)).unwrap_or_default()
}

/// IPv6 addresses count only if there is no IPv4 one, or if the node has a route to them alone.
fn one_family(
    ipv4: Vec<IpAddr>,
    ipv6: impl FnOnce() -> io::Result<Vec<IpAddr>>,
) -> io::Result<Vec<IpAddr>> {
    let has_route = |&ip: &IpAddr| connect_udp(SocketAddr::new(ip, 53)).is_ok();
    if ipv4.is_empty() {
        return ipv6();
    }
    if ipv4.iter().any(has_route) {
        return Ok(ipv4);
    }
    let ipv6 = ipv6()?;
    Ok(if ipv6.iter().any(has_route) {
        ipv6
    } else {
        ipv4
    })
}

fn candidates(name: &Zone, resolv_conf: &str) -> Vec<Zone> {
    let search_list = |line| resolv_conf::arguments(line, Keyword::Search);
    let domains = resolv_conf.lines().rev().find_map(search_list);
    let domains = domains.into_iter().flatten().take(MAX_SEARCH_DOMAINS);
    let searched = domains.filter_map(|domain| format!("{name}{domain}").parse().ok());
    let mut names: Vec<Zone> = [name.clone()].into_iter().chain(searched).collect();
    // As in libc, a single label comes last. Some resolvers fail it instead of denying it.
    if name.to_string().matches('.').count() == 1 {
        names.rotate_left(1);
    }
    names
}

/// The addresses of `host`, from the first resolver that has any.
/// `None` if none has any, and none denies that there are any.
fn addresses(host: &Zone, resolvers: &[SocketAddr], timeout: Duration) -> Option<Vec<IpAddr>> {
    let mut is_denied = false;
    for &resolver in resolvers {
        let ask_for = |record_type| ask(resolver, host, record_type, timeout);
        match ask_for(RecordType::A).and_then(|ipv4| one_family(ipv4, || ask_for(RecordType::AAAA)))
        {
            Ok(found) if found.is_empty() => is_denied = true,
            Ok(mut found) => {
                // Sorting keeps a rotated answer from looking like a new configuration.
                found.sort();
                return Some(found);
            }
            Err(_) => {}
        }
    }
    is_denied.then(Vec::new)
}

fn ask(
    resolver: SocketAddr,
    host: &Zone,
    record_type: RecordType,
    timeout: Duration,
) -> io::Result<Vec<IpAddr>> {
    let name = Name::from_ascii(host.to_string()).map_err(io::Error::other)?;
    let mut query = Message::query();
    query.metadata.recursion_desired = true;
    query.add_query(Query::query(name, record_type));

    let socket = connect_udp(resolver)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.send(&query.to_vec().map_err(io::Error::other)?)?;
    let mut buffer = [0; 4096];
    let length = socket.recv(&mut buffer)?;

    let reply = Message::from_vec(&buffer[..length]).map_err(io::Error::other)?;
    if reply.metadata.id != query.metadata.id || reply.queries != query.queries {
        return Err(io::Error::other("the reply is to another query"));
    }
    let records = reply.answers.iter();
    let found: Vec<IpAddr> = records.filter_map(|record| record.data.ip_addr()).collect();
    let is_definite = !reply.metadata.truncation
        && matches!(
            reply.metadata.response_code,
            ResponseCode::NoError | ResponseCode::NXDomain
        );
    if found.is_empty() && !is_definite {
        return Err(io::Error::other("the resolver does not know"));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, UdpSocket};

    use hickory_proto::rr::{RData, Record};

    use super::*;

    /// Looks `dot.test` up at a resolver that gives it `rcode`, or no reply, and has `*.corp.test`.
    fn search(rcode: Option<ResponseCode>) -> Vec<IpAddr> {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(4 * TIMEOUT)).unwrap();
        let search = Search {
            listed: Vec::new(),
            names: candidates(&"dot.test".parse().unwrap(), "search corp.test"),
            resolvers: vec![socket.local_addr().unwrap()],
        };
        std::thread::spawn(move || {
            let mut buffer = [0; 512];
            while let Ok((length, client)) = socket.recv_from(&mut buffer) {
                let mut reply = Message::from_vec(&buffer[..length]).unwrap();
                let name = reply.queries[0].name().clone();
                if name.to_string().ends_with(".corp.test.") {
                    let address = RData::A(Ipv4Addr::new(127, 0, 0, 9).into());
                    reply.add_answer(Record::from_rdata(name, 5, address));
                } else if let Some(rcode) = rcode {
                    reply.metadata.response_code = rcode;
                } else {
                    continue;
                }
                socket.send_to(&reply.to_vec().unwrap(), client).unwrap();
            }
        });
        search.addresses(TIMEOUT)
    }

    #[test]
    fn only_a_denial_moves_on_along_the_search_list() {
        for denial in [ResponseCode::NXDomain, ResponseCode::NoError] {
            assert_eq!(search(Some(denial)), [IpAddr::from([127, 0, 0, 9])]);
        }
        for failure in [
            None,
            Some(ResponseCode::ServFail),
            Some(ResponseCode::Refused),
        ] {
            assert!(search(failure).is_empty(), "{failure:?}");
        }
        let short = candidates(&"dot".parse().unwrap(), "search corp.test");
        assert_eq!(format!("{short:?}"), "[dot.corp.test., dot.]");
    }

    #[test]
    fn a_name_has_moved_once_it_has_only_other_addresses_and_the_old_ones_are_down() {
        let [a, b, c] = [1, 2, 3].map(|host| IpAddr::from([192, 0, 2, host]));
        let in_use = [a, b].map(|ip| SocketAddr::new(ip, 853));
        let down = |_: &SocketAddr| false;
        assert!(replaces(&[c], &in_use, down) && replaces(&[a], &[], down));
        assert!(!replaces(&[b, c], &in_use, down) && !replaces(&[], &in_use, down));
        assert!(!replaces(&[c], &in_use, |server| server.ip() == b));
    }
}
