//! Gets the two answers for one round of a comparison.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{Key, query_of};
use crate::client::Client;
use crate::compare::ask_cluster_dns;
use crate::dataplane::Asker;
use crate::resolve::{Plugin, Request, Response, Routing};
use crate::wire::Answer;

/// A question that is due.
pub(crate) struct Sample {
    pub(super) key: Key,
    pub(super) asker: Asker,
    /// What a pod got, if one has asked since the last round. Cluster DNS may answer the node otherwise.
    pub(super) reply: Option<Answer>,
}

pub(crate) struct Answers {
    pub(super) key: Key,
    /// The routing that gave `ours`.
    pub(super) routing: Arc<Routing>,
    pub(super) ours: Response,
    /// `None` if cluster DNS did not reply.
    pub(super) theirs: Option<Answer>,
}

impl Sample {
    pub async fn take(self, routing: Arc<Routing>) -> Answers {
        let query = query_of(&self.key);
        let client = Client {
            address: self.asker.source,
            local: SocketAddr::new(self.asker.asked, 53),
            ..Client::DAEMON
        };
        let view = routing.steered_view(self.asker.asked, false).cloned();
        let request = Request::new(query.clone(), client, view.unwrap_or_default()).without_cache();
        let ask = async {
            if self.reply.is_some() {
                return self.reply;
            }
            let reply = ask_cluster_dns(&routing.config.addresses, &query).await;
            reply.ok().map(|reply| reply.answer)
        };
        let (ours, theirs) = tokio::join!(request.resolve(), ask);
        Answers {
            key: self.key,
            routing,
            ours,
            theirs,
        }
    }
}

impl Answers {
    /// Whether our answer needed no upstream.
    pub(super) fn is_local(&self) -> bool {
        let needs_upstream = matches!(
            self.ours.made_by(),
            Some(Plugin::Forward | Plugin::Admission)
        );
        !needs_upstream && self.ours.error.is_none()
    }

    /// How long the answers may disagree just because one of them is old.
    pub(super) fn ttl(&self) -> Duration {
        // These answer from the configuration, which cluster DNS will not catch up with.
        if matches!(self.ours.made_by(), Some(Plugin::Hosts | Plugin::Template)) {
            return Duration::ZERO;
        }
        let answers = self.theirs.iter().chain([&self.ours.answer]);
        let longest = answers.filter_map(Answer::min_ttl).max();
        Duration::from_secs(longest.unwrap_or_default().into())
    }
}
