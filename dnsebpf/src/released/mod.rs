//! The paths and types that a release made public, and that the daemon has since outgrown.
//!
//! Each public module re-exports its part of this one, hidden from the docs. The daemon's own code
//! uses none of it, apart from the type of one public field of `Instance`.

mod resolver;
mod sites;

pub(crate) use sites::Sites as RoutingCell;

pub mod cache {
    pub use crate::cache::projection::EntryMut as Slot;
    pub use crate::cache::store::TableStats as ShelfStats;
}

pub mod daemon {
    use crate::config::Settings;
    use crate::{host, kube};

    pub fn run(settings: Settings, kube: &kube::Args, host: host::Args) -> anyhow::Result<()> {
        let steering = crate::daemon::SteeringOptions::default();
        crate::daemon::serve(
            settings,
            steering,
            Default::default(),
            kube,
            host,
            Default::default(),
        )
    }
}

pub mod kubernetes {
    pub use crate::resolve::kubernetes::store::ObjectStore as Store;
}

pub mod observe {
    pub use super::sites::{Site, Sites};
    pub use crate::admin::http::HttpListeners;
    pub use crate::admin::probe::answer_probes;
    pub use crate::essential::Task;
    pub use crate::observe::transaction::Transaction as Exchange;
    pub use crate::runtime::bind::keep_trying;
    pub use crate::runtime::instance::{Instance, Phase};
    pub use crate::runtime::kernel_hits::follow_hit_events;

    pub mod admin {
        pub use crate::admin::protocol::released as protocol;
        pub use crate::admin::socket::{serve, socket_path};
        pub use crate::admin::status;

        use crate::observe::cause::Cause;
        use crate::observe::{Outcome, Transaction, tap};

        pub fn record(transaction: &Transaction, outcome: Outcome) {
            let details = tap::Details {
                outcome,
                is_handed_back: false,
                answer: &|| None,
                cause: &|| Cause::Upstream(None),
            };
            tap::record(transaction, &details);
        }
    }
}

pub mod resolve {
    pub use super::resolver::Resolver;
    pub use crate::client::{Client, ClientId, Transport};
    pub use crate::clock::now_ns;
    pub use crate::observe::cache_meter::CacheMeter;
    pub use crate::observe::label::{HitLabel, QueryType, ResponseClass};
}

impl crate::observe::Outcome {
    #[doc(hidden)]
    pub fn of(plugin_label: &str) -> Self {
        use crate::resolve::Plugin;
        Plugin::outcome(Plugin::from_label(plugin_label))
    }
}

impl crate::resolve::SharedState {
    #[doc(hidden)]
    pub fn get_or_try_make<T: std::any::Any + Send + Sync, E>(
        &self,
        key: &str,
        make: impl FnOnce() -> Result<std::sync::Arc<T>, E>,
    ) -> Result<std::sync::Arc<T>, E> {
        self.get_or_try_insert(key.to_owned(), |_| make())
    }
}
