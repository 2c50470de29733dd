//! `kubernetes`: the cluster's zone, answered from its objects.

mod find;
pub mod objects;
mod records;
mod stale;
mod store;
mod subject;

use std::any::Any;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use anyhow::Context as _;
use hickory_proto::rr;

use super::{BoxFuture, Context, Handler, Next, Request, Response};
use crate::config::{self, PodMode, Zone};
use crate::resolve::records::{follow_alias, zone_name};
use crate::wire::{Answer, DNSClass, Flags, Name, RecordType, ResponseCode, Sections};
use find::{Finder, Found};
use records::Records;
use stale::Reader;
pub use store::{Progress, Store};
use subject::Subject;

/// Keeps a store filled until the value that it returns is dropped.
pub type Feed = dyn Fn(&config::Kubernetes, Arc<Store>) -> anyhow::Result<Box<dyn Any + Send + Sync>>
    + Send
    + Sync;

struct FedStore {
    store: Arc<Store>,
    _feeding: Box<dyn Any + Send + Sync>,
}

pub struct Kubernetes {
    settings: config::Kubernetes,
    /// The zone that PTR records point into.
    primary_zone: rr::Name,
    serial: u32,
    fed: Arc<FedStore>,
    reader: Arc<Reader>,
}

impl Kubernetes {
    pub fn new(settings: &config::Kubernetes, context: &Context) -> anyhow::Result<Self> {
        let mut zones = settings.zones.0.iter();
        let primary_zone = zones.find(|zone| !zone.is_reverse());
        let primary_zone = primary_zone.map_or_else(rr::Name::root, zone_name);
        let fed = context.shared.get_or_try_make(&store_key(settings), || {
            let feed = context.kubernetes.as_ref();
            let store = Arc::new(Store::new());
            let _feeding = feed.context("nothing watches the API")?(settings, store.clone())?;
            anyhow::Ok(Arc::new(FedStore { store, _feeding }))
        });
        let fed = fed.context("kubernetes")?;
        let reader = Reader::new(settings.zones.clone(), context.invalidator.clone());
        let reader = Arc::new(reader);
        fed.store.add_reader(&reader);
        Ok(Self {
            settings: settings.clone(),
            primary_zone,
            serial: UNIX_EPOCH.elapsed().map_or(1, |age| age.as_secs() as u32),
            fed,
            reader,
        })
    }

    async fn answer(&self, request: &Request, zone: &Zone, next: Next<'_>) -> Response {
        let (query, store) = (request.query(), &self.fed.store);
        if matches!(query.qtype, RecordType::AXFR | RecordType::IXFR) {
            return Answer::empty(ResponseCode::Refused).into();
        }
        let falls_through = self.settings.fallthrough.contains(query.name().as_wire());
        if !store.is_synced() && !falls_through {
            store.wait_for_sync(self.settings.startup_timeout).await;
        }
        let subject = Subject::of(query.name(), zone);
        self.reader.note_query(&subject);
        let is_synced = store.is_synced();
        let asked = request.client.local.ip();
        let found = Finder {
            objects: &store.objects.read(),
            settings: &self.settings,
        }
        .find(&subject, asked);
        let records = Records {
            owner: query.name().to_hickory(),
            zone: zone_name(zone),
            ttl: self.settings.ttl,
            serial: self.serial,
        };
        let (mut sections, mut rcode) = (Sections::default(), ResponseCode::NoError);
        if let (Subject::NameServer, _) | (Subject::Apex, RecordType::NS) = (&subject, query.qtype)
        {
            request.mark_client_dependent();
        }
        match (found, query.qtype) {
            (Found::Missing, _) if falls_through => return next.run(request).await,
            (Found::Missing, _) if !is_synced => {
                return Response::failure("the Kubernetes API has not been read yet");
            }
            (Found::Missing, _) => rcode = ResponseCode::NXDomain,
            (_, RecordType::SOA) if subject == Subject::Apex => {
                sections.answers.push(records.soa())
            }
            (_, RecordType::NS) if subject == Subject::Apex => {
                sections = records.name_server(asked)
            }
            (_, RecordType::TXT) if subject == Subject::SchemaVersion => {
                sections.answers.extend(records.schema_version());
            }
            (Found::Targets(targets), RecordType::SRV) => sections = records.services(&targets),
            (Found::Targets(targets), qtype) => {
                sections.answers = records.addresses(&targets, qtype)
            }
            (Found::Pointers(hosts), RecordType::PTR) => {
                sections.answers = records.pointers(&hosts, &self.primary_zone);
            }
            (Found::Alias(target), RecordType::A | RecordType::AAAA | RecordType::CNAME) => {
                match alias_chain(request, &records, &target).await {
                    Ok(chain) => sections.answers = chain,
                    Err(error) => return Response::failure(format!("{error:#}")),
                }
            }
            (Found::Pointers(_) | Found::Alias(_), _) => {}
        }
        if sections.answers.is_empty() {
            sections.authorities.push(records.soa());
        }
        Answer::from_sections(query, Flags::AA, rcode, sections).into()
    }
}

impl Handler for Kubernetes {
    fn name(&self) -> &'static str {
        "kubernetes"
    }

    fn handle<'a>(&'a self, request: &'a Request, next: Next<'a>) -> BoxFuture<'a, Response> {
        let query = request.query();
        match self.settings.zones.longest_match(query.name().as_wire()) {
            Some(zone) if query.qclass == DNSClass::IN => {
                Box::pin(self.answer(request, zone, next))
            }
            _ => Box::pin(next.run(request)),
        }
    }

    fn is_ready(&self) -> bool {
        self.fed.store.is_synced()
    }
}

async fn alias_chain(
    request: &Request,
    records: &Records,
    target: &str,
) -> anyhow::Result<Vec<rr::Record>> {
    let target: Name = target.parse().context("the Service's externalName")?;
    let target = target.to_hickory();
    let mut chain = vec![records.alias(target.clone())];
    if request.query().qtype != RecordType::CNAME {
        chain.extend(follow_alias(request, &target).await?.1.answers);
    }
    Ok(chain)
}

/// Blocks whose settings need the same objects share a store, across reloads too.
fn store_key(settings: &config::Kubernetes) -> String {
    let server = (&settings.endpoint, &settings.tls, &settings.kubeconfig);
    let selectors = (&settings.labels, &settings.namespace_labels);
    let endpoints = (settings.no_endpoints, settings.endpoint_pod_names);
    let pods = settings.pods == PodMode::Verified;
    format!("{:?}", (server, selectors, endpoints, pods))
}
