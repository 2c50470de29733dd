//! Whether what a watch holds can be relied on.

use std::time::Duration;

use crate::kube::findings::{Reason, Ruling};
use crate::kube::query::Query;
use crate::kube::table::{Progress, Rows, WatchState};

/// Twice the longest pause between a watch's attempts.
const TIME_TO_RECOVER: Duration = Duration::from_secs(10);

/// In an outage no policy can change, so what was last read stays true. A watch that fails while
/// the API works may be missing changes.
#[derive(Clone, Copy)]
pub struct Trust {
    api_works: bool,
}

impl Trust {
    /// `witness` is a table whose watch shows whether the API works.
    pub fn by<T>(witness: &Rows<T>) -> Self {
        let is_steady = |it: Progress| it.is_following && it.since.elapsed() > TIME_TO_RECOVER;
        Self {
            api_works: witness.watches().all(|(_, _, it)| is_steady(it)),
        }
    }

    pub fn doubt(self, query: &Query, progress: Progress) -> Option<Ruling> {
        let has_fallen_behind = self.api_works
            && !progress.is_following
            && (progress.is_refused || progress.since.elapsed() > TIME_TO_RECOVER);
        if progress.state == WatchState::Listed && !has_fallen_behind {
            return None;
        }
        let name = query.resource.qualified_name();
        Some(if progress.is_refused {
            Reason::MissingRight.because(format!("we may not {}", query.right()))
        } else if has_fallen_behind {
            Reason::NotRead.because(format!("the watch of {name} fails"))
        } else {
            Reason::NotRead.because(format!("{name} have not been listed yet"))
        })
    }

    /// The doubt about the first of a table's watches that has one.
    pub fn doubt_about<T>(self, rows: &Rows<T>) -> Option<Ruling> {
        (rows.watches()).find_map(|(_, query, progress)| self.doubt(query, progress))
    }

    /// Whether the table has all of a namespace's objects.
    pub fn knows<T>(self, rows: &Rows<T>, namespace: &str) -> bool {
        self.doubt_about(rows).is_none() && rows.is_complete(namespace)
    }
}
