//! Records for what was found, shaped as CoreDNS shapes them.

use std::collections::HashSet;
use std::net::IpAddr;

use hickory_proto::rr::rdata::{CNAME, NS, PTR, SOA, SRV, TXT};
use hickory_proto::rr::{Name, RData, Record};

use super::find::Target;
use crate::wire::{RecordType, Sections};

const SCHEMA_VERSION: &str = "1.1.0";
const SCHEMA_VERSION_TTL: u32 = 28800;
const MAX_DENIAL_TTL: u32 = 300;

/// Makes the records for one query. A record whose name would be too long is left out.
pub struct Records {
    pub owner: Name,
    pub zone: Name,
    pub ttl: u32,
    pub serial: u32,
}

impl Records {
    pub fn addresses(&self, targets: &[Target], qtype: RecordType) -> Vec<Record> {
        let mut seen = HashSet::new();
        let distinct = targets.iter().filter(|target| seen.insert(target.ip));
        let records = distinct.map(|target| self.own(target.ip.into()));
        records.filter(|r| r.record_type() == qtype).collect()
    }

    pub fn services(&self, targets: &[Target]) -> Sections {
        let weight = (100 / targets.len().max(1)).max(1) as u16;
        let mut sections = Sections::default();
        let (mut ports, mut addresses) = (HashSet::new(), HashSet::new());
        for target in targets {
            let Some((port, host)) = target.port.zip(within(&target.host, &self.zone)) else {
                continue;
            };
            if addresses.insert((&target.host, target.ip)) {
                let record = Record::from_rdata(host.clone(), self.ttl, target.ip.into());
                sections.additionals.push(record);
            }
            if ports.insert((&target.host, port)) {
                let data = RData::SRV(SRV::new(0, weight, port, host));
                sections.answers.push(self.own(data));
            }
        }
        sections
    }

    pub fn pointers(&self, hosts: &[String], zone: &Name) -> Vec<Record> {
        let mut seen = HashSet::new();
        let distinct = hosts.iter().filter(|host| seen.insert(*host));
        let names = distinct.filter_map(|host| within(host, zone));
        names.map(|name| self.own(RData::PTR(PTR(name)))).collect()
    }

    pub fn alias(&self, target: Name) -> Record {
        self.own(RData::CNAME(CNAME(target)))
    }

    pub fn schema_version(&self) -> Option<Record> {
        let data = RData::TXT(TXT::try_new([SCHEMA_VERSION.as_bytes()].into_iter()).ok()?);
        Some(Record::from_rdata(
            self.owner.clone(),
            SCHEMA_VERSION_TTL,
            data,
        ))
    }

    pub fn name_server(&self, ip: IpAddr) -> Sections {
        let server = self.below_zone("ns.dns");
        Sections {
            answers: vec![self.own(RData::NS(NS(server.clone())))],
            authorities: Vec::new(),
            additionals: vec![Record::from_rdata(server, self.ttl, ip.into())],
        }
    }

    pub fn soa(&self) -> Record {
        let (server, mailbox) = (self.below_zone("ns.dns"), self.below_zone("hostmaster"));
        let data = SOA::new(server, mailbox, self.serial, 7200, 1800, 86400, self.ttl);
        let ttl = self.ttl.min(MAX_DENIAL_TTL);
        Record::from_rdata(self.zone.clone(), ttl, RData::SOA(data))
    }

    fn below_zone(&self, relative: &str) -> Name {
        within(relative, &self.zone).unwrap_or_else(|| self.zone.clone())
    }

    fn own(&self, data: RData) -> Record {
        Record::from_rdata(self.owner.clone(), self.ttl, data)
    }
}

fn within(relative: &str, zone: &Name) -> Option<Name> {
    Name::from_labels(relative.split('.').map(str::as_bytes).chain(zone)).ok()
}
