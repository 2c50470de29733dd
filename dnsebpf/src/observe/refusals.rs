//! Which clients have had queries refused.

use std::sync::LazyLock;
use std::time::Duration;

use indexmap::IndexMap;
use nix::net::if_::if_indextoname;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::time::Instant;

use super::Directory;
use super::directory::PodName;
use super::series::Series;
use crate::client::{Client, ClientId};
use crate::metrics::{Labelled, counters, register};

/// How many of the latest refused clients have a series of their own.
const NAMED_CLIENTS: usize = 64;
/// Nothing shows that a client known by its address is gone, so its series goes after this long unused.
const ADDRESS_LIFETIME: Duration = Duration::from_secs(3600);
/// The log names one refused client this often at most.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// Counts refusals, in all and for the clients that were refused most recently.
pub(crate) struct Refusals {
    total: Counter,
    by_client: Labelled<4, Counter>,
    named: Mutex<IndexMap<ClientId, Named>>,
    logged_at: Mutex<Option<Instant>>,
}

struct Named {
    series: Series<4, Counter>,
    pod: Option<PodName>,
    refused_at: Instant,
}

pub(crate) static REFUSALS: LazyLock<Refusals> = LazyLock::new(|| Refusals {
    total: register(
        "dnsebpf_refused_queries",
        "Queries refused because their client had used up its share",
        Counter::default(),
    ),
    by_client: counters(
        "dnsebpf_client_refused_queries",
        "The same for each of the clients that were refused most recently",
    ),
    named: Mutex::default(),
    logged_at: Mutex::default(),
});

impl Refusals {
    pub fn count(&'static self, client: &Client) {
        self.total.inc();
        let (mut named, now) = (self.named.lock(), Instant::now());
        let directory = Directory::current();
        let pod = directory.pod(client.id);
        // A new pod's name can come later than its first refusal.
        if (named.get(&client.id)).is_some_and(|known| known.pod.as_ref() != pod) {
            named.shift_remove(&client.id);
        }
        if !named.contains_key(&client.id) && named.len() == NAMED_CLIENTS {
            named.shift_remove_index(0);
        }
        let known = named.entry(client.id).or_insert_with(|| Named {
            series: Series::new(&self.by_client, labels(client, pod)),
            pod: pod.cloned(),
            refused_at: now,
        });
        known.refused_at = now;
        known.series.inc();

        let mut logged_at = self.logged_at.lock();
        if logged_at.is_none_or(|at| now >= at + LOG_INTERVAL) {
            *logged_at = Some(now);
            tracing::warn!(
                "{} has more than its share of queries waiting, so further ones take the fallback \
                 or are refused; `dnsebpf failures` shows their names",
                directory.label(client.id)
            );
        }
    }

    /// Removes the series of the clients that are gone.
    pub fn forget_departed(&self) {
        self.named.lock().retain(|id, known| match *id {
            ClientId::Interface(index) => !interface_name(index).is_empty(),
            _ => known.refused_at.elapsed() < ADDRESS_LIFETIME,
        });
    }
}

/// Empty if there is no such interface.
fn interface_name(index: u32) -> String {
    let name = if_indextoname(index).unwrap_or_default();
    name.to_string_lossy().into_owned()
}

/// `namespace` and `pod` would collide with the labels that Prometheus gives the daemon's own pod.
fn labels(client: &Client, pod: Option<&PodName>) -> [(&'static str, String); 4] {
    let interface = match client.id {
        ClientId::Interface(index) => interface_name(index),
        _ => String::new(),
    };
    [
        ("address", client.address.ip().to_string()),
        (
            "client_namespace",
            pod.map_or("", PodName::namespace).into(),
        ),
        ("client_pod", pod.map_or("", PodName::name).into()),
        ("interface", interface),
    ]
}
