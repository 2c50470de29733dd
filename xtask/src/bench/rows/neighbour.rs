//! Whether a pod's hot names stay in the kernel while another pod asks for new ones.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use dnsebpf_tests::LOCAL_IP;

use crate::bench::contenders::Contender::Dnsebpf;
use crate::bench::contenders::Contenders;
use crate::bench::generator::{Generator, Names};
use crate::bench::peers::{ENTRIES, our_corefile};
use crate::bench::report::{Figure, number};
use crate::bench::rounds::{Medians, Plan};
use crate::bench::testbed::{CACHED_NAMES, Testbed, hooked_pods};

const HOT_RATE: u32 = 1000;
const FLOOD_RATES: [u32; 2] = [5000, 80_000];
/// The slower flood brings more names in this time than the cache holds.
const LEAD_IN: Duration = Duration::from_secs(6);
/// The flood outlasts the other load, which may wait for lost replies.
const MARGIN: Duration = Duration::from_secs(1);

pub fn kernel_share(plan: Plan, contenders: &Contenders) -> Result<Vec<Figure>> {
    let figure = |rate| {
        let mut shares = Medians::new();
        for (build, program) in contenders.builds() {
            shares.insert(
                build,
                beside_flood(&program, rate, plan.duration() * plan.rounds)?,
            );
        }
        let rate = number(rate.into());
        let title =
            format!("Hot names while another pod asks {rate} new names/s, answered in the kernel");
        Ok(Figure::new(title, "%", shares))
    };
    FLOOD_RATES.into_iter().map(figure).collect()
}

fn beside_flood(program: &Path, rate: u32, duration: Duration) -> Result<f64> {
    let testbed = Testbed::running(program, &our_corefile(ENTRIES), &[])?;
    let neighbour = hooked_pods(&testbed.node, 1).remove(0);
    let mut hot = testbed.hits(Dnsebpf, CACHED_NAMES)?;
    let mut flood = Generator::new(&[&neighbour], LOCAL_IP, "flood.example", Names::New)?;
    // Spinning would take a core from the flood or the daemon.
    hot.spins = false;

    thread::scope(|scope| {
        let flooding = scope.spawn(|| flood.flood(rate, LEAD_IN + duration + MARGIN));
        let before = testbed.upstream.queries();
        let lead_in = hot.fixed_rate(HOT_RATE, LEAD_IN)?;
        // Any of the hot queries may have gone upstream too.
        let new_names = (testbed.upstream.queries() - before).saturating_sub(lead_in.answered);
        ensure!(
            new_names >= ENTRIES.into(),
            "{new_names} new names do not turn the cache over"
        );
        // No name of the flood is asked twice, so every hit is a hot name's.
        let (_, share) = testbed.with_kernel_share(|| hot.fixed_rate(HOT_RATE, duration))?;
        flooding.join().expect("the flood does not panic")?;
        Ok(share)
    })
}
