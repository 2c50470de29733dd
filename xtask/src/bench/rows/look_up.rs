//! Look-ups of which the cache holds no part, counted in round trips to the upstream.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::bench::answers::SHORTEST_TTL;
use crate::bench::contenders::Contender::{Dnsebpf, Reference};
use crate::bench::contenders::{Contender, Contenders};
use crate::bench::report::Figure;
use crate::bench::resolver::Library::{Glibc, Musl};
use crate::bench::resolver::Search::{ClusterOnly, WithHostSuffix};
use crate::bench::resolver::Target::{BriefOutside, OtherService};
use crate::bench::resolver::{Library, Resolver, Search, Target};
use crate::bench::rounds::{Medians, Plan, median};
use crate::bench::site::Site;

/// A round has one look-up for each of these in its duration.
const TIME_PER_LOOK_UP: Duration = Duration::from_millis(125);
/// dnsebpf learns a pod's search list from its first walks.
const UNMEASURED_WALKS: u32 = 3;
/// Caches that count in whole seconds keep an answer for up to one more.
const EXPIRY: Duration = Duration::from_millis(SHORTEST_TTL as u64 * 1000 + 1500);

pub fn cold(plan: Plan, contenders: &Contenders) -> Result<Vec<Figure>> {
    let sites = Site::for_each(contenders)?;
    let mut figures = Vec::new();
    let mut round_trips = Vec::new();
    for library in [Glibc, Musl] {
        // No two cases share a name, unless they are given the same numbers.
        let [outside, without_suffix, services] =
            [1, 2, 3].map(|case| (10 * library as u32 + case) * 1_000_000);
        let mut usual = Clients::start(&sites, library, WithHostSuffix, outside)?;
        let mut short = Clients::start(&sites, library, ClusterOnly, without_suffix)?;
        let mut measure = |case, clients: &mut Clients, target, first| {
            let title = format!("Look-up by {}, {case}", library.name());
            let [times, round_trip] = clients
                .measure(plan, target, first)
                .context(title.clone())?;
            round_trips.push(round_trip[&Dnsebpf]);
            anyhow::Ok(Figure::new(title, "round trips", times))
        };

        let new = measure("a new outside name", &mut usual, BriefOutside, outside)?;
        let all_expired = Instant::now() + EXPIRY;
        let case = "a new outside name, no host suffix";
        let no_suffix = measure(case, &mut short, BriefOutside, without_suffix)?;
        let case = "a Service in another namespace";
        let service = measure(case, &mut usual, OtherService, services)?;
        thread::sleep(all_expired.saturating_duration_since(Instant::now()));
        let expired = measure("an expired outside name", &mut usual, BriefOutside, outside)?;
        figures.extend(match library {
            Glibc => [
                new.charted(),
                no_suffix,
                expired.charted(),
                service.charted(),
            ],
            Musl => [new, no_suffix, expired, service],
        });
    }
    let round_trip = [(Reference, median(round_trips.into_iter()))].into();
    figures.push(
        Figure::new("Look-up, one round trip", "ms", round_trip).reference("the upstream alone"),
    );
    Ok(figures)
}

/// A pod of one kind at every site.
struct Clients<'a> {
    sites: &'a [(Contender, Site)],
    resolvers: Vec<Resolver>,
    search: Search,
}

impl<'a> Clients<'a> {
    /// The unmeasured walks take the numbers just below `first`.
    fn start(
        sites: &'a [(Contender, Site)],
        library: Library,
        search: Search,
        first: u32,
    ) -> Result<Self> {
        let mut resolvers = Vec::new();
        for (_, site) in sites {
            let mut resolver = site.resolver(library, search)?;
            median_seconds(&mut resolver, BriefOutside, first - UNMEASURED_WALKS..first)?;
            resolvers.push(resolver);
        }
        Ok(Self {
            sites,
            resolvers,
            search,
        })
    }

    /// Looks up the names from `first` on, each once. Returns the median look-up in round trips,
    /// and the round trip in milliseconds.
    fn measure(&mut self, plan: Plan, target: Target, first: u32) -> Result<[Medians; 2]> {
        let count = plan.duration().div_duration_f64(TIME_PER_LOOK_UP).ceil() as u32;
        let needed = u64::from(count) * target.queries(self.search);
        let mut turns: Vec<_> = (self.sites.iter().zip(&mut self.resolvers))
            .map(|((contender, site), resolver)| (*contender, (site, resolver, first)))
            .collect();
        plan.interleave(&mut turns, |contender, (site, resolver, next)| {
            let round_trip = site.round_trip()?.as_secs_f64();
            let before = site.upstream.queries();
            let seconds = median_seconds(resolver, target, *next..*next + count)
                .with_context(|| format!("through {contender}"))?;
            *next += count;
            // A cache that makes up denials, or keeps answers too long, would seem faster than it is.
            let asked = site.upstream.queries() - before;
            ensure!(
                asked * 10 >= needed * 9,
                "{contender} sent the upstream only {asked} of {needed} queries"
            );
            Ok([seconds / round_trip, round_trip * 1e3])
        })
    }
}

fn median_seconds(resolver: &mut Resolver, target: Target, numbers: Range<u32>) -> Result<f64> {
    let times = numbers.map(|number| Ok(resolver.look_up(target, number)?.as_secs_f64()));
    Ok(median(times.collect::<Result<Vec<_>>>()?.into_iter()))
}
