//! Look-ups as glibc makes them in a pod: it asks for A and AAAA together, from a new socket for
//! each domain of the search list.

use std::net::{SocketAddr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dnsebpf_tests::{Endpoint, RecordType};
use rand::SeedableRng;
use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::StdRng;

use crate::bench::batch::MAX_MESSAGE;
use crate::bench::contenders::Contenders;
use crate::bench::names::{Template, id_of, kind, response_code};
use crate::bench::report::Figure;
use crate::bench::rounds::{Plan, median, only_ours, per_server};
use crate::bench::testbed::{Testbed, address};

const NAMES: u32 = 1000;
/// Each server gets this many look-ups in every slice: 500 a second.
const LOOK_UPS: usize = 125;
const SLICE: Duration = Duration::from_millis(250);
/// At the default duration, the warm-up and the measurement each last as long as the longest TTL.
const LONGEST_TTL: u32 = 30;
const SEARCH: [&str; 3] = [
    "default.svc.cluster.local",
    "svc.cluster.local",
    "cluster.local",
];

/// The A and AAAA queries of each step of a search.
type Search = Vec<[Template; 2]>;

pub fn look_ups(plan: Plan, contenders: &Contenders) -> Result<Vec<Figure>> {
    let testbed = Testbed::new(contenders)?;
    let pair = |kind, suffix: &str| {
        [RecordType::A, RecordType::AAAA]
            .map(|record_type| Template::new(kind, suffix, record_type))
    };
    let service: Search = vec![pair(kind::SERVICE, SEARCH[0])];
    let mut external: Search = SEARCH
        .iter()
        .map(|domain| pair(kind::EXTERNAL, &format!("api.example.{domain}")))
        .collect();
    external.push(pair(kind::EXTERNAL, "api.example"));
    let search_for = |number: u32| {
        if number.is_multiple_of(2) {
            &service
        } else {
            &external
        }
    };

    let zipf = WeightedIndex::new((1..=NAMES).map(|rank| 1.0 / f64::from(rank)))?;
    let mut random = StdRng::seed_from_u64(1);
    let mut servers = per_server(contenders, |_| Ok(()))?;
    let mut queries = 0;
    // Gives every server the same look-ups, and returns each one's mean time.
    let mut slice = |queries: &mut usize| {
        let end = Instant::now() + SLICE;
        let numbers: Vec<_> = (0..LOOK_UPS)
            .map(|_| zipf.sample(&mut random) as u32)
            .collect();
        *queries += numbers
            .iter()
            .map(|&number| 2 * search_for(number).len())
            .sum::<usize>();
        let [means] = Plan { rounds: 1, ..plan }.interleave(&mut servers, |server, ()| {
            testbed.pod(server).run(|| {
                let (address, start) = (address(server).socket_addr(), Instant::now());
                numbers
                    .iter()
                    .try_for_each(|&number| look_up(address, search_for(number), number))?;
                Ok([start.elapsed().as_secs_f64() * 1e6 / LOOK_UPS as f64])
            })
        })?;
        thread::sleep(end.saturating_duration_since(Instant::now()));
        anyhow::Ok(means)
    };

    let per_round = (plan.duration() * LONGEST_TTL / plan.rounds)
        .div_duration_f64(SLICE)
        .ceil() as usize;
    let slices = per_round * plan.rounds as usize;
    (0..slices).try_for_each(|_| slice(&mut 0).map(drop))?;
    let hits_before = testbed.daemon.kernel_hits();
    let means = (0..slices)
        .map(|_| slice(&mut queries))
        .collect::<Result<Vec<_>>>()?;
    let share = 100.0 * (testbed.daemon.kernel_hits() - hits_before) as f64 / queries as f64;

    let overall = contenders.servers().into_iter().map(|server| {
        let rounds = means
            .chunks(per_round)
            .map(|round| round.iter().map(|slice| slice[&server]).sum::<f64>());
        (server, median(rounds) / per_round as f64)
    });
    Ok(vec![
        Figure::new("Realistic mix, mean look-up", "µs", overall.collect()),
        Figure::new(
            "Realistic mix, answered in the kernel",
            "%",
            only_ours(share),
        ),
    ])
}

fn look_up(server: SocketAddr, search: &Search, number: u32) -> Result<()> {
    const NXDOMAIN: u8 = 3;
    let mut message = [0; MAX_MESSAGE];
    for (step, pair) in search.iter().enumerate() {
        let socket = UdpSocket::bind(SocketAddr::from(([0; 4], 0)))?;
        socket.connect(server)?;
        socket.set_read_timeout(Some(Duration::from_secs(5)))?;
        for (id, template) in pair.iter().enumerate() {
            let length = template.write(number, id as u16, &mut message);
            socket.send(&message[..length])?;
        }
        for _ in pair {
            let length = socket.recv(&mut message)?;
            let reply = &message[..length];
            let is_right = match (id_of(reply), step + 1 == search.len()) {
                (Some(0), true) => pair[0].is_answer(number, reply),
                (Some(id @ 0..2), is_last) => {
                    pair[usize::from(id)].is_reply(number, reply)
                        && response_code(reply) == if is_last { 0 } else { NXDOMAIN }
                }
                _ => false,
            };
            ensure!(is_right, "a wrong reply from {server}: {reply:02x?}");
        }
    }
    Ok(())
}
