//! What is compared.

use dnsebpf_tests::*;

use crate::{Stage, Trial};

/// The two caches were filled, and are read, at different moments.
const TTL_DRIFT: u32 = 2;

/// Everything but the ID, as text. Record names are in lower case; the question is as it came.
pub fn describe(trial: &Trial, reply: &Message) -> String {
    render(reply, trial.scenario.corefile.contains("loadbalance"))
}

pub fn render(reply: &Message, sorts_sets: bool) -> String {
    let flags = [
        (reply.authoritative, " aa"),
        (reply.truncation, " tc"),
        (reply.recursion_desired, " rd"),
        (reply.recursion_available, " ra"),
        (reply.authentic_data, " ad"),
        (reply.checking_disabled, " cd"),
    ];
    let mut text = format!("rcode {}", u16::from(reply.response_code));
    text.extend(flags.iter().filter(|(set, _)| *set).map(|(_, name)| *name));
    for question in &reply.queries {
        text += &format!(
            " | {} {} {}",
            question.name.to_ascii(),
            question.query_class,
            question.query_type
        );
    }
    for section in [&reply.answers, &reply.authorities, &reply.additionals] {
        let mut records = section.clone();
        if sorts_sets {
            let sets = records.chunk_by_mut(|a, b| a.record_type() == b.record_type());
            sets.for_each(|set| set.sort_by_key(|record| record.data.to_string()));
        }
        let lines: Vec<_> = records
            .iter()
            .map(|record| record.to_string().to_lowercase())
            .collect();
        text += &format!(" | {}", lines.join(", "));
    }
    if let Some(edns) = &reply.edns {
        let (size, dnssec_ok) = (edns.max_payload(), edns.flags().dnssec_ok);
        text += &format!(" | opt {size} do={dnssec_ok} {:?}", edns.options().as_ref());
    }
    text
}

pub fn agree(trial: &Trial, expected: &Message, actual: &Message) -> bool {
    let mut expected = expected.clone();
    if trial.stage != Stage::Miss {
        for (theirs, ours) in records_mut(&mut expected).zip(actual.all_sections()) {
            if theirs.ttl.abs_diff(ours.ttl) <= TTL_DRIFT {
                theirs.ttl = ours.ttl;
            }
        }
    }
    describe(trial, &expected) == describe(trial, actual)
}

pub fn records_mut(reply: &mut Message) -> impl Iterator<Item = &mut Record> {
    let sections = [
        &mut reply.answers,
        &mut reply.authorities,
        &mut reply.additionals,
    ];
    sections.into_iter().flatten()
}

/// `whoami` tells each socket its port. The right one becomes zero.
pub fn hide_own_port(client: &Client, reply: &mut Message) {
    let address = match client {
        Client::Udp(socket) | Client::Unconnected(socket, _) => socket.local_addr(),
        Client::Tcp(stream) => stream.local_addr(),
    };
    let port = address.unwrap().port();
    for record in &mut reply.additionals {
        if let RData::SRV(service) = &mut record.data
            && service.port == port
        {
            service.port = 0;
        }
    }
}
