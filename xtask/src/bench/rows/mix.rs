//! Look-ups by glibc of popular and rare names, slowly enough for their answers to expire.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use dnsebpf_tests::binary;
use rand::SeedableRng;
use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::StdRng;

use crate::bench::answers::LONGEST_TTL;
use crate::bench::contenders::Contender::Reference;
use crate::bench::contenders::Contenders;
use crate::bench::report::Figure;
use crate::bench::resolver::{Library, Resolver, Search, Target};
use crate::bench::rounds::Plan;
use crate::bench::schedule::Schedule;
use crate::bench::site::Site;

const NAMES: u32 = 1000;
const TARGETS: [Target; 3] = [Target::OwnService, Target::OtherService, Target::Outside];
const SEARCH: Search = Search::WithHostSuffix;
const PER_SECOND: u32 = 30;
/// The measurement lasts this many durations. The warm-up lasts one for each second of the longest TTL.
const DURATION_FACTOR: u32 = 40;

struct Totals {
    milliseconds: f64,
    kernel_hits: Option<u64>,
    upstream_queries: u64,
}

pub fn look_ups(plan: Plan, contenders: &Contenders) -> Result<Vec<Figure>> {
    let mut sites = Site::for_each(contenders)?;
    if contenders.with_others {
        let site = Site::of_dnsebpf(&binary(), &["--read-ahead", "off"])?;
        sites.push((Reference, site));
    }
    let resolvers = (sites.iter())
        .map(|(_, site)| site.resolver(Library::Glibc, SEARCH))
        .collect::<Result<Vec<_>>>()?;

    let zipf = WeightedIndex::new((1..=NAMES).map(|rank| 1.0 / f64::from(rank)))?;
    let mut random = StdRng::seed_from_u64(1);
    let [warm_up, measured] = [LONGEST_TTL, DURATION_FACTOR].map(|factor| {
        let count = (plan.duration() * factor * PER_SECOND).as_secs();
        Vec::from_iter((0..count).map(|_| zipf.sample(&mut random) as u32))
    });

    // Look-ups mostly wait, and one cache after another could not keep the rate. So all run at
    // once, each a little after the last.
    let (start, stagger) = (
        Instant::now(),
        Duration::from_secs(1) / PER_SECOND / sites.len() as u32,
    );
    let totals = thread::scope(|scope| {
        let mut threads = Vec::new();
        for (((contender, site), resolver), turn) in sites.iter().zip(resolvers).zip(0..) {
            let schedule = Schedule::new(start + stagger * turn, PER_SECOND);
            let numbers = [&warm_up[..], &measured];
            threads.push(scope.spawn(move || {
                let totals = run(site, resolver, schedule, numbers);
                Ok((
                    *contender,
                    totals.with_context(|| format!("through {contender}"))?,
                ))
            }));
        }
        (threads.into_iter())
            .map(|thread| thread.join().expect("look-ups do not panic"))
            .collect::<Result<Vec<_>>>()
    })?;

    let look_ups = measured.len() as f64;
    let queries: u64 = measured
        .iter()
        .map(|&number| target(number).queries(SEARCH))
        .sum();
    let figure = |quantity, unit, value: &dyn Fn(&Totals) -> Option<f64>| {
        let values =
            (totals.iter()).filter_map(|(contender, totals)| Some((*contender, value(totals)?)));
        Figure::new(format!("Realistic mix, {quantity}"), unit, values.collect())
            .reference("read-ahead off")
    };
    Ok(vec![
        figure("mean look-up", "ms", &|totals| {
            Some(totals.milliseconds / look_ups)
        })
        .charted(),
        figure("answered in the kernel", "%", &|totals| {
            Some(100.0 * totals.kernel_hits? as f64 / queries as f64)
        }),
        figure("upstream queries", "per look-up", &|totals| {
            Some(totals.upstream_queries as f64 / look_ups)
        }),
    ])
}

fn target(number: u32) -> Target {
    TARGETS[number as usize % TARGETS.len()]
}

fn run(
    site: &Site,
    mut resolver: Resolver,
    mut schedule: Schedule,
    [warm_up, measured]: [&[u32]; 2],
) -> Result<Totals> {
    let mut time = |numbers: &[u32]| {
        let look_up = |&number| {
            thread::sleep(
                schedule
                    .next_due()
                    .saturating_duration_since(Instant::now()),
            );
            schedule.advance();
            resolver.look_up(target(number), number)
        };
        numbers.iter().map(look_up).sum::<Result<Duration>>()
    };
    time(warm_up)?;
    let (hits, queries) = (site.kernel_hits(), site.upstream.queries());
    Ok(Totals {
        milliseconds: time(measured)?.as_secs_f64() * 1e3,
        kernel_hits: (site.kernel_hits().zip(hits)).map(|(after, before)| after - before),
        upstream_queries: site.upstream.queries() - queries,
    })
}
