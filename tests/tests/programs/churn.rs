//! An entry that changes under a reader.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use dnsebpf_common::{Key, Reply};
use dnsebpf_tests::*;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::frames::{Entry, Frame};
use crate::kernel::{self, FROM_POD, Kernel};

const DURATION: Duration = Duration::from_secs(3);

fn stay_on(nth_cpu: usize) {
    let this_thread = Pid::from_raw(0);
    let allowed = sched_getaffinity(this_thread).unwrap();
    let cpu = (0..CpuSet::count())
        .filter(|&cpu| allowed.is_set(cpu).unwrap())
        .nth(nth_cpu);
    let mut only = CpuSet::new();
    only.set(cpu.expect("this test needs two CPUs")).unwrap();
    sched_setaffinity(this_thread, &only).unwrap();
}

/// One core replaces the entry as fast as it can, in a ring so small that its memory is reused
/// every few hundred writes. Each version repeats its number in every byte, and has its own size.
#[test]
fn a_reply_never_mixes_two_versions_of_an_entry() {
    let mut kernel = Kernel::load(&[FROM_POD]);
    let (programs, cache) = kernel.split();
    let question = with_edns(query("churn.example.test", RecordType::NULL), 1232);
    let data =
        |version: u8| vec![vec![version; 100 + usize::from(version)]; 2 + usize::from(version % 2)];
    let versions: Vec<_> = (0..=u8::MAX)
        .map(|version| Entry::new(&question, data(version)))
        .collect();
    let bodies: Vec<_> = versions.iter().map(Entry::body).collect();
    let frame = Frame::query(LOCAL_IP, &question);
    let (bytes, done) = (frame.bytes(), AtomicBool::new(false));

    let replies = thread::scope(|scope| {
        scope.spawn(|| {
            stay_on(0);
            for (entry, body) in versions
                .iter()
                .zip(&bodies)
                .cycle()
                .take_while(|_| !done.load(Ordering::Relaxed))
            {
                cache.publish(
                    &Key {
                        name: &entry.name,
                        ..entry.key
                    },
                    &Reply {
                        body,
                        ..entry.reply
                    },
                );
            }
        });
        let reader = scope.spawn(|| {
            stay_on(1);
            let deadline = Instant::now() + DURATION;
            let runs =
                std::iter::repeat_with(|| kernel::run(programs, FROM_POD, &bytes, None).unwrap().1);
            let runs = runs.take(50_000).take_while(|_| Instant::now() < deadline);
            runs.filter(|output| output.len() > bytes.len())
                .collect::<Vec<_>>()
        });
        let replies = reader.join();
        done.store(true, Ordering::Relaxed);
        replies.unwrap()
    });

    let mut seen = [false; 256];
    for reply in &replies {
        let payload = Frame::parse(reply).payload;
        let mut body = payload[frame.payload.len() - 11..payload.len() - 11].to_vec();
        let version = body[12];
        // The reply has the time left as its TTL, so the stored TTL is put back for the comparison.
        for record in body.chunks_mut(112 + usize::from(version)) {
            record[6..10].copy_from_slice(&999_u32.to_be_bytes());
        }
        assert_eq!(
            (payload[7], &body),
            (2 + version % 2, &bodies[usize::from(version)])
        );
        seen[usize::from(version)] = true;
    }
    assert!(
        seen.iter().filter(|&&seen| seen).count() > 20,
        "too little churn in {} hits",
        replies.len()
    );
}
