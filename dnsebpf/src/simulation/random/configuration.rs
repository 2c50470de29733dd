//! Random Corefiles, and a model of what each one permits.

use std::fmt::Write;
use std::net::IpAddr;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::upstreams::SERVERS;
use crate::simulation::node::{CLUSTER_IP, LOCAL_IP};

/// The zones that names are asked in. Each but the first may have blocks of its own.
pub const ZONES: [&str; 3] = ["test", "corp.test", "cluster.local"];

const SEQUENTIAL: &str = "policy sequential";
const MAX_CONCURRENT: &str = "max_concurrent 100";

#[derive(Clone, Debug)]
pub struct Configuration(Vec<Block>);

#[derive(Clone, Debug)]
pub struct Block {
    zone: &'static str,
    /// `None` serves both addresses.
    bind: Option<IpAddr>,
    pub primaries: Vec<IpAddr>,
    pub backup: Option<IpAddr>,
    forward_options: Vec<&'static str>,
    pub cache: Option<Cache>,
}

#[derive(Clone, Debug)]
pub struct Cache {
    pub max_ttl: u32,
    /// How long after its expiry an answer may be served.
    pub stale_time: Duration,
    stale_mode: &'static str,
    prefetch: bool,
}

impl Configuration {
    pub fn random(rng: &mut StdRng) -> Self {
        let mut configuration = Self(Vec::new());
        for zone in [".", ZONES[1], ZONES[2]] {
            configuration.replace_zone(zone, rng);
        }
        configuration
    }

    /// The same but for one zone, so that the other blocks and their caches are kept.
    pub fn edited(&self, rng: &mut StdRng) -> Self {
        let mut edited = self.clone();
        edited.replace_zone([".", ZONES[1], ZONES[2]].choose(rng).unwrap(), rng);
        edited
    }

    fn replace_zone(&mut self, zone: &'static str, rng: &mut StdRng) {
        self.0.retain(|block| block.zone != zone);
        let mut bindings = vec![vec![None], vec![Some(LOCAL_IP), Some(CLUSTER_IP)]];
        if zone != "." {
            bindings.extend([vec![], vec![Some(LOCAL_IP)]]);
        }
        for &bind in bindings.choose(rng).unwrap() {
            self.0.push(Block::random(zone, bind, rng));
        }
    }

    /// The block with the longest zone among those that serve `address`.
    pub fn block_for(&self, name: &str, address: IpAddr) -> &Block {
        let serving = self.0.iter().filter(|block| {
            let has_name = block.zone == "." || name.ends_with(&format!(".{}", block.zone));
            has_name && block.bind.is_none_or(|bound| bound == address)
        });
        serving.max_by_key(|block| block.zone.len()).unwrap()
    }

    pub fn corefile(&self) -> String {
        self.0.iter().map(Block::text).collect()
    }
}

impl Block {
    fn random(zone: &'static str, bind: Option<IpAddr>, rng: &mut StdRng) -> Self {
        let count = rng.random_range(1..=3);
        let mut primaries: Vec<_> = SERVERS.sample(rng, count).copied().collect();
        let mut backup = None;
        if count > 1 && rng.random_bool(0.3) {
            backup = primaries.pop();
        }
        let mut choose = |options: &[&'static str]| *options.choose(rng).unwrap();
        let forward_options = vec![
            choose(&["policy random", "policy round_robin", SEQUENTIAL]),
            choose(&["", "", "force_tcp", "prefer_udp"]),
            choose(&["", "", "max_fails 0", "max_fails 1"]),
            choose(&["", "", "", MAX_CONCURRENT]),
            choose(&["", "", "", "expire 1s", "max_idle_conns 1"]),
            choose(&["", "", "", "failfast_all_unhealthy_upstreams"]),
        ];
        let cache = Cache {
            stale_mode: choose(&["", "immediate", "verify"]),
            stale_time: Duration::from_secs(*[0, 0, 5, 30].choose(rng).unwrap()),
            max_ttl: *[3, 10, 60].choose(rng).unwrap(),
            prefetch: rng.random(),
        };
        Self {
            zone,
            bind,
            primaries,
            backup,
            forward_options,
            cache: rng.random_bool(0.85).then_some(cache),
        }
    }

    pub fn has_max_concurrent(&self) -> bool {
        self.forward_options.contains(&MAX_CONCURRENT)
    }

    /// The groups of equal upstreams, highest first.
    pub fn ranks(&self) -> impl Iterator<Item = &[IpAddr]> {
        let is_sequential = self.forward_options.contains(&SEQUENTIAL);
        let size = if is_sequential { 1 } else { usize::MAX };
        (self.primaries.chunks(size)).chain(self.backup.as_slice().chunks(1))
    }

    /// The upstreams of a higher rank than `server`.
    pub fn above(&self, server: IpAddr) -> impl Iterator<Item = IpAddr> {
        let higher = self.ranks().take_while(move |rank| !rank.contains(&server));
        higher.flatten().copied()
    }

    pub fn upstreams(&self) -> impl Iterator<Item = IpAddr> {
        self.primaries.iter().copied().chain(self.backup)
    }

    pub fn text(&self) -> String {
        let mut text = format!("{} {{\n", self.zone);
        let mut line = |line: &str| writeln!(text, "{line}").unwrap();
        if let Some(address) = self.bind {
            line(&format!("bind {address}"));
        }
        if let Some(cache) = &self.cache {
            line("cache {");
            // With no least TTL, nothing may be kept longer than its upstream said.
            line(&format!("success 1024 {} 0", cache.max_ttl));
            line(&format!("denial 1024 {} 0", cache.max_ttl));
            if !cache.stale_time.is_zero() {
                line(&format!(
                    "serve_stale {:?} {}",
                    cache.stale_time, cache.stale_mode
                ));
            }
            if cache.prefetch {
                line("prefetch 2 10s 30%");
            }
            line("}");
        }
        let primaries: Vec<_> = self.primaries.iter().map(IpAddr::to_string).collect();
        line(&format!("forward . {} {{", primaries.join(" ")));
        for option in self
            .forward_options
            .iter()
            .filter(|option| !option.is_empty())
        {
            line(option);
        }
        if let Some(backup) = self.backup {
            line(&format!("fallback {backup}"));
        }
        line("}\n}");
        text
    }
}
