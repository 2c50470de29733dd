//! Where packets that are not hits go.

use std::net::IpAddr;

use dnsebpf_common::{Address, Audience, Outcome, PodRole, Tag};
use dnsebpf_tests::*;

use crate::frames::Frame;
use crate::kernel::{
    DaemonState, FROM_POD, Kernel, LIVE_DAEMON, NEXT_PROGRAM, POD_SLOT, REDIRECT, TO_POD,
};

const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

fn miss(server: IpAddr) -> Frame {
    Frame::query(server, &query("new.example.test", RecordType::A))
}

fn assert_untouched(kernel: &Kernel, program: &str, frame: &[u8], outcome: Outcome) {
    let run = kernel.run(program, frame);
    assert_eq!(
        (run.action, run.outcome, &run.frame[..]),
        (NEXT_PROGRAM, outcome, frame)
    );
}

#[test]
fn other_traffic_goes_on_untouched() {
    let kernel = Kernel::load(&[FROM_POD, TO_POD]);
    let other_port = Frame {
        destination: (CLUSTER_IP, 9153).into(),
        ..Frame::tcp(CLUSTER_IP, SYN)
    };
    let arp = [&[0xff; 12][..], &[0x08, 0x06], &[0; 46]].concat();
    for frame in [
        miss(UPSTREAM).bytes(),
        miss(UPSTREAM_V6).bytes(),
        miss(CLUSTER_IP).reversed().bytes(),
        other_port.bytes(),
        arp,
    ] {
        assert_untouched(&kernel, FROM_POD, &frame, Outcome::OtherTraffic);
        assert_untouched(&kernel, TO_POD, &frame, Outcome::OtherTraffic);
    }
    kernel.set_pod_role(PodRole::LeftToCni);
    assert_untouched(
        &kernel,
        FROM_POD,
        &miss(LOCAL_IP).bytes(),
        Outcome::LeftToCni,
    );
}

#[test]
fn a_miss_is_tagged_with_its_interface_and_address() {
    let kernel = Kernel::load(&[FROM_POD]);
    for (index, server) in [LOCAL_IP, LOCAL_IP_V6, CLUSTER_IP, CLUSTER_IP_V6]
        .into_iter()
        .enumerate()
    {
        for (frame, outcome) in [
            (miss(server), Outcome::Miss),
            (Frame::tcp(server, SYN), Outcome::Steered),
        ] {
            let run = kernel.run(FROM_POD, &frame.bytes());
            assert_eq!((run.action, run.outcome), (REDIRECT, outcome));
            let steered = Frame::parse(&run.frame);
            assert_eq!(steered.source, frame.source);
            assert_eq!(
                Tag::decode(steered.destination.ip().into()),
                Some(Tag {
                    address: index as u8,
                    slot: POD_SLOT
                })
            );
        }
    }
}

#[test]
fn a_dead_frozen_or_stopping_daemon_is_bypassed() {
    const OWNER_DIED: u32 = 0x4000_0000;
    let kernel = Kernel::load(&[FROM_POD, TO_POD]);
    let absences = [
        DaemonState {
            owner: OWNER_DIED,
            ..LIVE_DAEMON
        },
        DaemonState {
            awake_until_ns: 1,
            ..LIVE_DAEMON
        },
        DaemonState {
            audience: Audience::Host,
            ..LIVE_DAEMON
        },
    ];
    for absence in absences {
        kernel.set_daemon(absence);
        for (local, cluster) in [(LOCAL_IP, CLUSTER_IP), (LOCAL_IP_V6, CLUSTER_IP_V6)] {
            for frame in [miss(local), Frame::tcp(local, SYN)] {
                let run = kernel.run(FROM_POD, &frame.bytes());
                assert_eq!(
                    (run.action, run.outcome),
                    (NEXT_PROGRAM, Outcome::FallbackTranslated)
                );
                let translated = Frame::parse(&run.frame);
                assert_eq!(
                    translated,
                    Frame {
                        destination: (cluster, 53).into(),
                        ..frame.clone()
                    }
                );

                let reply = translated.reversed().bytes();
                assert_eq!(
                    Frame::parse(&kernel.run(TO_POD, &reply).frame),
                    frame.reversed()
                );

                // The same socket now asks the ClusterIP itself, and must hear from it.
                assert_untouched(
                    &kernel,
                    FROM_POD,
                    &translated.bytes(),
                    Outcome::FallbackPassed,
                );
                assert_untouched(&kernel, TO_POD, &reply, Outcome::OtherTraffic);
            }
        }
    }
}

#[test]
fn a_connection_keeps_the_owner_that_it_had_at_syn() {
    let kernel = Kernel::load(&[FROM_POD]);
    let outcome = |kernel: &Kernel, server, flags| {
        kernel
            .run(FROM_POD, &Frame::tcp(server, flags).bytes())
            .outcome
    };
    assert_eq!(
        outcome(&kernel, CLUSTER_IP, ACK),
        Outcome::FallbackPassed,
        "opened before we came"
    );
    assert_eq!(outcome(&kernel, CLUSTER_IP, SYN), Outcome::Steered);
    kernel.set_audience(Audience::Nobody);
    assert_eq!(outcome(&kernel, CLUSTER_IP, ACK), Outcome::Steered);

    assert_eq!(outcome(&kernel, LOCAL_IP, SYN), Outcome::FallbackTranslated);
    kernel.set_audience(Audience::Everyone);
    assert_eq!(outcome(&kernel, LOCAL_IP, ACK), Outcome::FallbackTranslated);
}

#[test]
fn with_no_daemon_and_no_fallback_a_query_is_refused_at_once() {
    let kernel = Kernel::load(&[FROM_POD]);
    kernel.set_audience(Audience::Nobody);
    for (index, server) in [LOCAL_IP, LOCAL_IP_V6].into_iter().enumerate() {
        kernel.control.addresses[index]
            .fallback
            .store(Address::NONE);
        let frame = miss(server);
        let reply = frame.reply_in(&kernel.run(FROM_POD, &frame.bytes()).frame);
        assert_eq!(reply.metadata.response_code, ResponseCode::Refused);

        let reset = Frame::parse(&kernel.run(FROM_POD, &Frame::tcp(server, SYN).bytes()).frame);
        assert_eq!(
            reset.payload[4..10],
            [0, 0, 1, 1, 0x50, 0x14],
            "acknowledges the SYN, with RST"
        );
    }
}
