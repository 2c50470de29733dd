//! The `nameserver` lines of a resolv.conf.

use std::net::{SocketAddr, SocketAddrV6};

use super::values;

/// In a file that we manage, the line after this one names the cache itself.
pub const MANAGED_HEADER: &str = "# BEGIN dnsebpf: these lines go when it stops\n";

/// Each server once, in order. As in libc, a line that cannot be read is passed over.
pub fn nameservers(text: &str) -> Vec<SocketAddr> {
    let text = match text.strip_prefix(MANAGED_HEADER) {
        Some(managed) => managed.split_once('\n').unwrap_or_default().1,
        None => text,
    };
    let mut servers = Vec::new();
    for line in text.trim_start_matches('\u{feff}').split(['\n', '\r']) {
        let mut words = line
            .split(['#', ';'])
            .next()
            .unwrap_or_default()
            .split_whitespace();
        if words
            .next()
            .is_some_and(|word| word.eq_ignore_ascii_case("nameserver"))
            && let Some(server) = words.next().and_then(server)
            && !servers.contains(&server)
        {
            servers.push(server);
        }
    }
    servers
}

fn server(word: &str) -> Option<SocketAddr> {
    let Some((ip, interface)) = word.split_once('%') else {
        return values::socket_address(word, 53).ok();
    };
    let scope = interface
        .parse()
        .or_else(|_| nix::net::if_::if_nametoindex(interface));
    Some(SocketAddrV6::new(ip.parse().ok()?, 53, 0, scope.ok()?).into())
}
