//! Under PREEMPT_RT a run can start while others on its CPU are unfinished.

use aya::EbpfLoader;
use aya::maps::{PerCpuArray, PerCpuValues};
use dnsebpf_common::{Outcome, PREEMPTIBLE_WORKSPACES, Workspace};
use dnsebpf_tests::*;

use crate::frames::{Entry, Frame};
use crate::kernel::{FROM_POD, Kernel, NEXT_PROGRAM, PROGRAMS, XDP};

/// A workspace, and then the number of runs that claim it.
type Slot = [u64; size_of::<Workspace>() / 8 + 1];

/// What a run leaves while it is interrupted.
const IN_USE: Slot = [1; _];

fn mark_in_use(kernel: &mut Kernel, index: u32) {
    let values = vec![IN_USE; aya::util::nr_cpus().unwrap()];
    let mut slots = PerCpuArray::try_from(kernel.map_mut("WORKSPACE")).unwrap();
    let values = PerCpuValues::try_from(values).unwrap();
    slots.set(index, values, 0).unwrap();
}

fn slots(kernel: &mut Kernel, index: u32) -> Vec<Slot> {
    let slots = PerCpuArray::<_, Slot>::try_from(kernel.map_mut("WORKSPACE")).unwrap();
    slots.get(&index, 0).unwrap().to_vec()
}

#[test]
fn a_run_takes_a_free_workspace_and_gives_it_back() {
    let mut loader = EbpfLoader::new();
    loader
        .override_global("IS_PREEMPTIBLE", &1_u8, true)
        .map_max_entries("WORKSPACE", PREEMPTIBLE_WORKSPACES);
    let mut kernel = Kernel::load_with(&mut loader, &PROGRAMS);
    let question = query("web.test", RecordType::A);
    assert!(Entry::new(&question, vec![vec![10, 0, 0, 1]]).publish(&mut kernel.cache));
    let frame = Frame::query(CLUSTER_IP, &question);
    let miss = Frame::query(CLUSTER_IP, &query("other.test", RecordType::A));

    for free in 0..PREEMPTIBLE_WORKSPACES {
        for program in [FROM_POD, XDP] {
            let reply = frame.reply_in(&kernel.run(program, &frame.bytes()).frame);
            assert_eq!(addresses(&reply), [ip("10.0.0.1")]);
        }
        for program in PROGRAMS {
            kernel.run(program, &miss.bytes());
        }
        let is_unclaimed = |slot: &Slot| slot.last() == Some(&0);
        assert!(slots(&mut kernel, free).iter().all(is_unclaimed));
        mark_in_use(&mut kernel, free);
    }

    let run = kernel.run(FROM_POD, &frame.bytes());
    assert_eq!(
        (run.action, run.outcome, run.frame),
        (NEXT_PROGRAM, Outcome::OtherTraffic, frame.bytes())
    );
    for index in 0..PREEMPTIBLE_WORKSPACES {
        assert!(slots(&mut kernel, index).iter().all(|slot| *slot == IN_USE));
    }
}
