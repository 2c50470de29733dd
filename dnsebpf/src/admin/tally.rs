//! The counts of one of `top`'s intervals, in bounded memory.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::protocol::top::{Counts, Sort};
use crate::client::ClientId;
use crate::observe::name_table::{Merge, NameTable, RARE, is_service};
use crate::wire::Name;

/// As many as fit in a hash table of 1,024 buckets.
const MAX_ROWS: usize = 896;

#[derive(Default)]
pub struct Tally {
    sort: Sort,
    pub total: Counts,
    clients: HashMap<ClientId, Counts>,
    names: NameTable<(), Counts>,
}

impl Merge for Counts {
    fn merge(&mut self, other: Self) {
        self.add(&other);
    }
}

/// A namespace's Services are many, and may each be asked seldom. Random names there are denied.
fn is_rare(name: &Name, counts: &Counts) -> bool {
    counts.queries <= RARE && (!is_service(name) || counts.nxdomain > 0)
}

impl Tally {
    /// It keeps most of what `sort` puts first.
    pub fn new(sort: Sort) -> Self {
        Self {
            sort,
            ..Self::default()
        }
    }

    pub fn add(&mut self, client: ClientId, name: &Name, counts: &Counts) {
        let sort = self.sort;
        self.total.add(counts);
        self.clients.entry(client).or_default().add(counts);
        self.names.row(name.clone(), ()).add(counts);
        // Only forged addresses make so many clients.
        if self.clients.len() >= MAX_ROWS {
            let mut keys = Vec::from_iter(self.clients.values().map(|counts| sort.key(counts)));
            let median = *keys.select_nth_unstable(MAX_ROWS / 2).1;
            self.clients.retain(|_, counts| sort.key(counts) > median);
        }
        if self.names.rows.len() >= MAX_ROWS {
            self.names.shrink(is_rare, |name, counts| {
                let exists = counts.nxdomain + counts.errors < counts.queries;
                (sort.key(counts), exists && is_service(name))
            });
        }
    }

    pub fn first_clients(&self, rows: usize) -> Vec<(ClientId, Counts)> {
        let all = self.clients.iter().map(|(id, counts)| (*id, *counts));
        first(all, self.sort, rows)
    }

    pub fn first_names(mut self, rows: usize) -> Vec<(Name, Counts)> {
        self.names.fold_random(is_rare);
        let all = self.names.rows.into_iter();
        first(all.map(|((name, ()), it)| (name, it)), self.sort, rows)
    }
}

fn first<K>(all: impl Iterator<Item = (K, Counts)>, sort: Sort, rows: usize) -> Vec<(K, Counts)> {
    let mut all = Vec::from_iter(all);
    all.sort_unstable_by_key(|(_, counts)| Reverse(sort.key(counts)));
    all.truncate(rows);
    all
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn ask(tally: &mut Tally, client: u32, name: &str, nxdomain: bool) {
        let counts = Counts {
            queries: 1,
            nxdomain: nxdomain.into(),
            ..Counts::default()
        };
        let client = ClientId::Address(Ipv4Addr::from_bits(client).into());
        tally.add(client, &name.parse().unwrap(), &counts);
        assert!(tally.clients.len().max(tally.names.rows.len()) < MAX_ROWS);
    }

    fn names(tally: Tally) -> Vec<(String, u64)> {
        let rows = tally.first_names(usize::MAX).into_iter();
        Vec::from_iter(rows.map(|(name, counts)| (name.to_string(), counts.queries)))
    }

    #[test]
    fn a_flood_neither_grows_it_nor_hides_a_busy_name_or_client() {
        let mut tally = Tally::default();
        for n in 1..=20_000 {
            ask(&mut tally, n, &format!("r{n}.corp.test"), true);
            if n % 100 == 0 {
                ask(&mut tally, 0, "api.corp.test", false);
            }
        }
        assert_eq!(tally.first_clients(1)[0].1.queries, 200);
        let expected = [("*.corp.test.", 20_000), ("api.corp.test.", 200)];
        assert_eq!(names(tally), expected.map(|(a, b)| (a.to_owned(), b)));
    }

    #[test]
    fn services_stay_apart_from_a_flood_in_their_namespace() {
        let mut tally = Tally::default();
        for n in 0..5000 {
            ask(&mut tally, 0, &format!("r{n}.a.svc.cluster.local"), true);
            if n % 100 == 0 {
                ask(&mut tally, 0, &format!("s{n}.a.svc.cluster.local"), false);
            }
        }
        let names = names(tally);
        assert_eq!(names[0], ("*.a.svc.cluster.local.".to_owned(), 5000));
        assert_eq!(names.len(), 51);
    }
}
