//! The programs' side and the daemon's together, with a model of the scheduler.

use std::collections::VecDeque;

use dnsebpf_common::shared::{ClientIndex, add};

use super::*;

const STEP: Duration = Duration::from_micros(10);
const BUFFER_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, Default)]
struct Fate {
    read: u32,
    /// Of those read, how many had waited long enough to be answered after 250 ms.
    late: u32,
    bypassed: u32,
}

/// Pods send at their `rates` for `seconds`. The daemon reads a query in 20 µs while it `runs`.
fn simulate(rates: &[u32], seconds: u64, runs: impl Fn(Duration) -> bool) -> Vec<Fate> {
    let fallback = Fallback::without_programs();
    let shared = fallback.backlog(false);
    let mut backlog = Backlog::new(&fallback, false, BUFFER_BYTES);
    let mut socket = VecDeque::new();
    let mut fates = vec![Fate::default(); rates.len()];
    let mut sent = vec![0; rates.len()];
    let (mut busy_until, mut next_check) = (Duration::ZERO, Duration::ZERO);
    for now in (0..seconds as u32 * 100_000).map(|step| STEP * step) {
        let now_ns = now.as_nanos() as u64;
        for (pod, &rate) in rates.iter().enumerate() {
            let client = ClientIndex::of_slot(pod as u16);
            // The pods take turns, instead of all sending at the same instant.
            let phase = 1_000_000_000 * pod as u64 / rates.len() as u64;
            while sent[pod] * 1_000_000_000 + phase < now_ns * u64::from(rate) {
                sent[pod] += 1;
                if shared.is_too_long_for(client, now_ns) {
                    add(&shared.bypassed, 1);
                    fates[pod].bypassed += 1;
                } else {
                    shared.note_sent(client, now_ns);
                    socket.push_back((pod, now));
                }
            }
        }
        assert!(socket.len() <= BUFFER_BYTES / 832, "the socket overflowed");
        if now < busy_until || !runs(now) {
            continue;
        }
        if now >= next_check {
            backlog.check(socket.is_empty(), now);
            next_check = now + CHECK_INTERVAL;
        }
        let batch = socket.len().min(32) as u32;
        for (pod, at) in socket.drain(..batch as usize) {
            fates[pod].read += 1;
            fates[pod].late += u32::from(now - at > Duration::from_millis(125));
        }
        if batch > 0 {
            backlog.note_read(batch, batch < 32, now);
            busy_until = now + STEP * 2 * batch;
        }
    }
    fates
}

fn total(fates: &[Fate], count: impl Fn(&Fate) -> u32) -> u32 {
    fates.iter().map(count).sum()
}

#[test]
fn a_daemon_that_keeps_up_is_never_bypassed() {
    let with_hiccups = |now: Duration| now.as_millis() % 500 >= 10;
    let fates = simulate(&[20_000, 1000, 10], 1, with_hiccups);
    assert_eq!(total(&fates, |fate| fate.bypassed), 0);
}

#[test]
fn a_freeze_holds_back_few_queries_however_many_pods_send_them() {
    for pods in [1, 10, 125] {
        let frozen = Duration::from_millis(100)..Duration::from_millis(1500);
        let fates = simulate(&vec![250 / pods; pods as usize], 2, |now| {
            !frozen.contains(&now)
        });
        let (late, read) = (
            total(&fates, |fate| fate.late),
            total(&fates, |fate| fate.read),
        );
        assert!((1..=24).contains(&late), "{late} with {pods} pods");
        assert!(read >= 145, "it was not used again after the freeze");
    }
}

#[test]
fn a_starved_daemon_delays_under_one_query_in_a_hundred() {
    for (pods, period_ms) in [(1, 100), (10, 150), (1, 300), (10, 300), (10, 700)] {
        let turn = |now: Duration| now.as_millis() % period_ms < 3;
        let fates = simulate(&vec![3000 / pods; pods as usize], 10, turn);
        let late = total(&fates, |fate| fate.late);
        assert!(late < 300, "{late} with {pods} pods and {period_ms} ms");
    }
}

#[test]
fn floods_are_bypassed_and_their_quiet_neighbour_is_not() {
    for floods in [1, 5] {
        let rates = [vec![100], vec![300_000 / floods; floods as usize]].concat();
        let fates = simulate(&rates, 1, |_| true);
        assert_eq!((fates[0].bypassed, fates[0].late), (0, 0));
        assert!(total(&fates, |fate| fate.read) > 40_000, "{fates:?}");
    }
}

#[test]
fn packets_that_never_arrive_do_not_send_a_neighbour_to_the_fallback() {
    let fallback = Fallback::without_programs();
    let shared = fallback.backlog(false);
    let mut backlog = Backlog::new(&fallback, false, BUFFER_BYTES);
    let [careless, neighbour] = [2, 3].map(ClientIndex::of_slot);
    for _ in 0..100 {
        shared.note_sent(careless, 0);
    }
    let later = Duration::from_millis(150);
    let is_bypassed = |client| shared.is_too_long_for(client, later.as_nanos() as u64);
    assert!(is_bypassed(careless) && !is_bypassed(neighbour));
    backlog.check(true, later);
    assert!(!is_bypassed(careless));
}
